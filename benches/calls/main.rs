//! What a `tools/call` costs a gateway, end to end. Linux only, since it reads `/proc`.
//!
//! `cargo bench` measures Portico; `cargo bench -- --peers` installs other gateways and measures them in
//! the same run. This program is also the upstream that they all call.

mod contestant;
mod echo;
mod load;

use std::{env, time::Duration};

use anyhow::Result;

use self::{
    contestant::{Contestant, Running, Upstream},
    load::{Era, Load},
};

const ROUNDS: usize = 5;
const WARM_UP: Duration = Duration::from_millis(500);
const ROUND: Duration = Duration::from_secs(2);

struct Sample {
    cpu_per_call: Duration,
    calls_per_second: f64,
    p99: Duration,
}

struct Row {
    gateway: Running,
    era: Era,
    load: Load,
    samples: Vec<Sample>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let has = |flag: &str| env::args().any(|argument| argument == flag);
    if has(echo::STDIO) {
        return echo::serve_stdio();
    }
    if has(echo::HTTP) {
        return echo::serve_http().await;
    }
    let contestants: &[_] = if has("--peers") { &Contestant::ALL } else { &[Contestant::Portico] };
    for contestant in contestants {
        contestant.install()?;
    }
    let (_echo, url) = echo::start_http()?;

    println!("| Upstream | Gateway | Client | CPU per call, µs (range) | Calls a second | p99, ms |");
    println!("|---|---|---|---|---|---|");
    for upstream in [Upstream::Stdio, Upstream::Http(url)] {
        let mut rows = Vec::new();
        for (contestant, era) in contestants
            .iter()
            .flat_map(|contestant| contestant.eras(&upstream).iter().map(move |era| (contestant, *era)))
        {
            let gateway = contestant.start(&upstream)?;
            let mut load = Load::connect(gateway.address, gateway.path, era).await?;
            load.run(WARM_UP).await?;
            rows.push(Row { gateway, era, load, samples: Vec::new() });
        }
        // Taking turns spreads the machine's moods evenly.
        for _ in 0..ROUNDS {
            for row in &mut rows {
                row.measure().await?;
            }
        }
        rows.iter().for_each(|row| row.print(&upstream));
    }
    Ok(())
}

impl Row {
    async fn measure(&mut self) -> Result<()> {
        let before = self.gateway.cpu_time()?;
        let mut latencies = self.load.run(ROUND).await?;
        let spent = self.gateway.cpu_time()? - before;
        latencies.sort_unstable();
        self.samples.push(Sample {
            cpu_per_call: spent / u32::try_from(latencies.len())?,
            calls_per_second: latencies.len() as f64 / ROUND.as_secs_f64(),
            p99: latencies[latencies.len() * 99 / 100],
        });
        Ok(())
    }

    /// The least, the median and the greatest.
    fn spread(&self, figure: impl Fn(&Sample) -> f64) -> [f64; 3] {
        let mut figures: Vec<_> = self.samples.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        [figures[0], figures[figures.len() / 2], figures[figures.len() - 1]]
    }

    fn print(&self, upstream: &Upstream) {
        let [least, cpu, most] = self.spread(|sample| sample.cpu_per_call.as_secs_f64() * 1e6);
        let [_, rate, _] = self.spread(|sample| sample.calls_per_second);
        let [_, p99, _] = self.spread(|sample| sample.p99.as_secs_f64() * 1e3);
        let (upstream, gateway, era) = (upstream.name(), self.gateway.name, self.era.revision());
        println!(
            "| {upstream} | {gateway} | {era} | {cpu:.1} ({least:.1} to {most:.1}) | {rate:.0} | {p99:.1} |"
        );
    }
}
