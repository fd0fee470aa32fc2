//! The chart in the manual: CPU per call, as bars with their ranges.

use crate::{
    client::Era,
    contestant::{Contestant, Upstream},
    figures::Spread,
};

const LEFT: f64 = 280.0;
const WIDTH: f64 = 410.0;
const PITCH: usize = 22;

pub struct Bar {
    pub upstream: Upstream,
    pub contestant: Contestant,
    pub era: Era,
    pub cpu: Spread,
}

pub fn svg(bars: &[Bar]) -> String {
    let scale = WIDTH / bars.iter().map(|bar| bar.cpu.range().1).fold(0.0, f64::max);
    let (mut lines, mut y) = (Vec::new(), 0);
    for group in bars.chunk_by(|one, next| one.upstream == next.upstream) {
        y += PITCH + 8;
        lines.push(format!(r#"<text x="12" y="{y}" font-weight="600">CPU per call in µs, {} upstream (less is better)</text>"#, group[0].upstream.name()));
        for Bar { contestant, era, cpu, .. } in group {
            y += PITCH;
            let (colour, (least, most)) =
                (if contestant.is_portico() { "#2f5bd7" } else { "#a4abb8" }, cpu.range());
            let ([length, least, most], median) =
                ([cpu.median(), least, most].map(|figure| figure * scale), cpu.median());
            lines.push(format!(
                r##"<g transform="translate({LEFT} {y})"><text x="-8" text-anchor="end">{} · {}</text><rect y="-12" width="{length:.1}" height="15" rx="2" fill="{colour}"/><path d="M{least:.1} -4.5H{most:.1}" stroke="#1a1d23"/><text x="{:.1}">{median:.0}</text></g>"##,
                contestant.name(),
                era.revision(),
                most + 6.0,
            ));
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"740\" height=\"{}\" font-family=\"system-ui, sans-serif\" font-size=\"13\" fill=\"#1a1d23\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        y + PITCH,
        lines.join("\n")
    )
}
