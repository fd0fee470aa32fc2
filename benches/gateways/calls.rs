//! What a small `tools/call` costs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;

use crate::{
    Bench,
    chart::Bar,
    client::{Client, Era},
    figures::{Samples, heading, millis, percentile},
    gateway::{GatewayKind, GatewayKind::*, Running, SECOND_TOKEN, Upstream},
    http_upstream::PORTS,
};

const GATEWAYS: [GatewayKind; 11] = [
    Portico,
    PorticoWithJwt,
    PorticoTwoCallers,
    PorticoOwnAccounts,
    PorticoWithRule,
    PorticoManyTools,
    PorticoManyPorts,
    Nginx,
    NginxManyPorts,
    McpProxy,
    Mcpstead,
];
const CONNECTIONS: usize = 32;
const ROUNDS: usize = 21;
const WARM_UP_DURATION: Duration = Duration::from_millis(300);
const LOADED_ROUND_DURATION: Duration = Duration::from_millis(500);
/// A lone call's time is mostly that of waking cores, which varies quickly, so these rounds are many
/// and short.
const ROUNDS_ALONE: usize = 101;
const ALONE_ROUND_DURATION: Duration = Duration::from_millis(20);

struct Row {
    gateway: Running,
    era: Era,
    clients: Vec<Client>,
    tools: Vec<String>,
    /// Picks each call's tool. Round-robin would never need two connections to one port.
    random: Rng,
    cpu: Samples,
    rate: Samples,
    p99: Samples,
    p50_alone: Samples,
}

impl Row {
    async fn start(gateway: Running, era: Era) -> Result<Self> {
        let (_, tools) = Client::when_ready(&gateway, era, "echo").await?;
        let has_many_upstreams = [PorticoManyTools, PorticoManyPorts].contains(&gateway.kind);
        ensure!(!has_many_upstreams || tools.len() == PORTS, "only {} upstreams have started", tools.len());
        let second_token = gateway.kind.has_two_callers().then_some(SECOND_TOKEN);
        let token = |number: usize| second_token.filter(|_| number % 2 == 1).or(gateway.token.as_deref());
        let clients = (0..CONNECTIONS).map(|number| Client::connect_with(&gateway, era, token(number)));
        let clients = try_join_all(clients).await?;
        let [cpu, rate, p99, p50_alone] = Default::default();
        let mut row =
            Self { gateway, era, clients, tools, random: Rng::with_seed(0), cpu, rate, p99, p50_alone };
        // A connection that stays silent until its row's first turn would be closed by then.
        row.load(CONNECTIONS, Duration::ZERO).await?;
        Ok(row)
    }

    /// Has `connections` clients call back to back for `time`, and returns the latency of each call.
    async fn load(&mut self, connections: usize, time: Duration) -> Result<Vec<Duration>> {
        let end = Instant::now() + time;
        let tools = &self.tools;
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
        self.load(CONNECTIONS, WARM_UP_DURATION).await?;
        let before = self.gateway.process.cpu_times()?;
        let mut latencies = self.load(CONNECTIONS, LOADED_ROUND_DURATION).await?;
        let spent = self.gateway.process.cpu_times()?.since(&before);
        let calls = latencies.len() as f64;
        self.cpu.add(1e3 * millis(spent) / calls);
        self.rate.add(calls / millis(LOADED_ROUND_DURATION));
        self.p99.add(millis(percentile(&mut latencies, 99)));
        Ok(())
    }

    async fn round_alone(&mut self) -> Result<()> {
        let mut latencies = self.load(1, ALONE_ROUND_DURATION).await?;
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
        for kind in bench.selected(&GATEWAYS) {
            for &era in kind.eras(upstream) {
                rows.push(Row::start(kind.start(upstream, &bench.http_upstream)?, era).await?);
            }
        }
        // The gateways take turns, so that changes in the machine's load affect them all alike.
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
        check_targets(bench, upstream, &rows);
        for Row { gateway: Running { kind, .. }, era, cpu, rate, p99, p50_alone, .. } in rows {
            println!(
                "| {} | {} | {} | {cpu} | {rate} | {p99} | {p50_alone:.0} |",
                upstream.name(),
                kind.name(),
                era.revision()
            );
            bars.push(Bar { upstream, kind, era, cpu });
        }
    }
    Ok(bars)
}

fn check_targets(bench: &mut Bench, upstream: Upstream, rows: &[Row]) {
    // A peer with no modern era is compared by its legacy figure.
    let find = |kind, era| {
        let mut own = rows.iter().filter(|row| row.gateway.kind == kind);
        own.clone().find(|row| row.era == era).or(own.next())
    };
    for ours in rows.iter().filter(|row| row.gateway.kind == Portico) {
        let mut add_target = |measure: &str, figure, limit| {
            bench.targets.at_most(
                format!("{}, {}: {measure}", upstream.name(), ours.era.revision()),
                figure,
                limit,
            )
        };
        let limits: &[_] = if upstream == Upstream::Stdio {
            &[(McpProxy, 0.5)]
        } else {
            &[(Mcpstead, 2.0 / 3.0), (Nginx, 1.25)]
        };
        for (theirs, limit) in limits.iter().filter_map(|&(peer, limit)| Some((find(peer, ours.era)?, limit)))
        {
            add_target(
                &format!("CPU over {}'s", theirs.gateway.kind.name()),
                ours.cpu.over(&theirs.cpu).median(),
                limit,
            );
        }
        for peer in [McpProxy, Mcpstead].into_iter().filter_map(|peer| find(peer, ours.era)) {
            let name = peer.gateway.kind.name();
            add_target(
                &format!("{name}'s throughput over Portico's"),
                peer.rate.over(&ours.rate).median(),
                1.0,
            );
            add_target(&format!("p99 over {name}'s"), ours.p99.over(&peer.p99).median(), 1.0);
            add_target(
                &format!("p50 alone over {name}'s"),
                ours.p50_alone.over(&peer.p50_alone).median(),
                1.0,
            );
        }
        let is_variant = |kind: GatewayKind| kind.is_portico() && kind != Portico;
        for variant in rows.iter().filter(|row| row.era == ours.era && is_variant(row.gateway.kind)) {
            add_target(
                &format!("CPU of \"{}\" over Portico's", variant.gateway.kind.name()),
                variant.cpu.over(&ours.cpu).median(),
                1.1,
            );
        }
    }
}
