//! The chart in the manual: CPU per call, as bars with their ranges.

use crate::{
    client::Era,
    figures::Samples,
    gateway::{GatewayKind, Upstream},
};

const LEFT: f64 = 280.0;
const WIDTH: f64 = 410.0;
const ROW_HEIGHT: usize = 22;

pub struct Bar {
    pub upstream: Upstream,
    pub kind: GatewayKind,
    pub era: Era,
    pub cpu: Samples,
}

pub fn svg(bars: &[Bar]) -> String {
    let scale = WIDTH / bars.iter().map(|bar| bar.cpu.range().1).fold(0.0, f64::max);
    let mut lines = Vec::new();
    let mut y = 0;
    for group in bars.chunk_by(|one, next| one.upstream == next.upstream) {
        y += ROW_HEIGHT + 8;
        lines.push(format!(r#"<text x="12" y="{y}" font-weight="600">CPU per call in µs, {} upstream (less is better)</text>"#, group[0].upstream.name()));
        for Bar { kind, era, cpu, .. } in group {
            y += ROW_HEIGHT;
            let colour = if kind.is_portico() { "#2f5bd7" } else { "#a4abb8" };
            let (least, most) = cpu.range();
            let [length, least, most] = [cpu.median(), least, most].map(|figure| figure * scale);
            let median = cpu.median();
            lines.push(format!(
                r##"<g transform="translate({LEFT} {y})"><text x="-8" text-anchor="end">{} · {}</text><rect y="-12" width="{length:.1}" height="15" rx="2" fill="{colour}"/><path d="M{least:.1} -4.5H{most:.1}" stroke="#1a1d23"/><text x="{:.1}">{median:.0}</text></g>"##,
                kind.name(),
                era.revision(),
                most + 6.0,
            ));
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"740\" height=\"{}\" font-family=\"system-ui, sans-serif\" font-size=\"13\" fill=\"#1a1d23\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        y + ROW_HEIGHT,
        lines.join("\n")
    )
}
