//! What a small `tools/call` costs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;

use crate::{
    Bench,
    chart::Bar,
    client::{Client, Era},
    contestant::{Contestant, Contestant::*, Running, Upstream},
    figures::{Spread, heading, millis, percentile},
    site::PORTS,
};

const FIELD: [Contestant; 8] =
    [Portico, PorticoWithJwt, PorticoCrowded, PorticoScattered, Nginx, NginxScattered, McpProxy, Mcpstead];
const CONNECTIONS: usize = 32;
const ROUNDS: usize = 21;
const WARM_UP: Duration = Duration::from_millis(300);
const LOADED: Duration = Duration::from_millis(500);
/// One call's time is mostly that of waking cores, which changes from moment to moment. So turns are shorter.
const ROUNDS_ALONE: usize = 101;
const ALONE: Duration = Duration::from_millis(20);

struct Row {
    gateway: Running,
    era: Era,
    clients: Vec<Client>,
    tools: Vec<String>,
    /// Picks each call's tool. Strict turns would never need two connections to one port.
    random: Rng,
    cpu: Spread,
    rate: Spread,
    p99: Spread,
    p50_alone: Spread,
}

impl Row {
    async fn start(gateway: Running, era: Era) -> Result<Self> {
        let (_, tools) = Client::first(&gateway, era, "echo").await?;
        let is_crowd = [PorticoCrowded, PorticoScattered].contains(&gateway.contestant);
        ensure!(!is_crowd || tools.len() == PORTS, "only {} upstreams have started", tools.len());
        let clients = try_join_all((0..CONNECTIONS).map(|_| Client::connect(&gateway, era))).await?;
        let [cpu, rate, p99, p50_alone] = Default::default();
        Ok(Self { gateway, era, clients, tools, random: Rng::with_seed(0), cpu, rate, p99, p50_alone })
    }

    /// The latency of each call that so many clients make in this time, each as soon as its last is answered.
    async fn load(&mut self, connections: usize, time: Duration) -> Result<Vec<Duration>> {
        let (end, tools) = (Instant::now() + time, &self.tools);
        let clients = self.clients.iter_mut().take(connections).map(|client| (client, self.random.fork()));
        let clients = clients.map(async |(client, mut random)| {
            let mut latencies = Vec::new();
            while latencies.is_empty() || Instant::now() < end {
                latencies.push(client.echo(&tools[random.usize(..tools.len())], None).await?);
            }
            anyhow::Ok(latencies)
        });
        Ok(try_join_all(clients).await?.concat())
    }

    async fn round(&mut self) -> Result<()> {
        self.load(CONNECTIONS, WARM_UP).await?;
        let before = self.gateway.process.cpu_times()?;
        let mut latencies = self.load(CONNECTIONS, LOADED).await?;
        let (spent, calls) = (self.gateway.process.cpu_times()?.since(&before), latencies.len() as f64);
        self.cpu.add(1e3 * millis(spent) / calls);
        self.rate.add(calls / millis(LOADED));
        self.p99.add(millis(percentile(&mut latencies, 99)));
        Ok(())
    }

    async fn round_alone(&mut self) -> Result<()> {
        let mut latencies = self.load(1, ALONE).await?;
        self.p50_alone.add(1e3 * millis(percentile(&mut latencies, 50)));
        Ok(())
    }
}

pub async fn run(bench: &mut Bench) -> Result<Vec<Bar>> {
    heading(&[
        "Upstream",
        "Gateway",
        "Client",
        "CPU per call, µs",
        "Thousand calls a second",
        "p99, ms",
        "p50 alone, µs",
    ]);
    let mut bars = Vec::new();
    for upstream in Upstream::ALL {
        let mut rows = Vec::new();
        for contestant in bench.field(&FIELD) {
            for &era in contestant.eras(upstream) {
                rows.push(Row::start(contestant.start(upstream, &bench.site)?, era).await?);
            }
        }
        // Taking turns spreads the machine's moods evenly.
        for _ in 0..ROUNDS {
            for row in &mut rows {
                row.round().await?;
            }
        }
        for _ in 0..ROUNDS_ALONE {
            for row in &mut rows {
                row.round_alone().await?;
            }
        }
        judge(bench, upstream, &rows);
        for Row { gateway: Running { contestant, .. }, era, cpu, rate, p99, p50_alone, .. } in rows {
            println!(
                "| {} | {} | {} | {cpu} | {rate} | {p99} | {p50_alone:.0} |",
                upstream.name(),
                contestant.name(),
                era.revision()
            );
            bars.push(Bar { upstream, contestant, era, cpu });
        }
    }
    Ok(bars)
}

fn judge(bench: &mut Bench, upstream: Upstream, rows: &[Row]) {
    // A peer with no modern era is compared by its legacy figure.
    let find = |contestant, era| {
        let mut own = rows.iter().filter(|row| row.gateway.contestant == contestant);
        own.clone().find(|row| row.era == era).or(own.next())
    };
    for ours in rows.iter().filter(|row| row.gateway.contestant == Portico) {
        let mut aim = |measure: &str, figure, limit| {
            bench.targets.at_most(
                format!("{}, {}: {measure}", upstream.name(), ours.era.revision()),
                figure,
                limit,
            )
        };
        let rivals: &[_] = if upstream == Upstream::Stdio {
            &[(McpProxy, 0.5)]
        } else {
            &[(Mcpstead, 2.0 / 3.0), (Nginx, 1.25)]
        };
        for (theirs, limit) in
            rivals.iter().filter_map(|&(rival, limit)| Some((find(rival, ours.era)?, limit)))
        {
            aim(
                &format!("CPU over {}'s", theirs.gateway.contestant.name()),
                ours.cpu.over(&theirs.cpu).median(),
                limit,
            );
        }
        for peer in [McpProxy, Mcpstead].into_iter().filter_map(|peer| find(peer, ours.era)) {
            let name = peer.gateway.contestant.name();
            aim(&format!("{name}'s throughput over Portico's"), peer.rate.over(&ours.rate).median(), 1.0);
            aim(&format!("p99 over {name}'s"), ours.p99.over(&peer.p99).median(), 1.0);
            aim(&format!("p50 alone over {name}'s"), ours.p50_alone.over(&peer.p50_alone).median(), 1.0);
        }
        for variant in rows.iter().filter(|row| {
            row.era == ours.era
                && [PorticoWithJwt, PorticoCrowded, PorticoScattered].contains(&row.gateway.contestant)
        }) {
            aim(
                &format!("CPU of \"{}\" over Portico's", variant.gateway.contestant.name()),
                variant.cpu.over(&ours.cpu).median(),
                1.1,
            );
        }
    }
}
