//! How long a large result takes, one call at a time.

use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::{
    Bench,
    client::{Client, Era},
    figures::{Samples, heading, millis, percentile},
    gateway::{GatewayKind::*, Running, Upstream},
    payload::LargeResult,
};

const KINDS: usize = LargeResult::ALL.len();
const ROUNDS: usize = 25;
/// The calls in a round, for each of the results.
const CALLS: [usize; KINDS] = [21, 21, 21, 7, 3];

/// From the request until the result's last byte, and until the client has also parsed and checked it.
#[derive(Default)]
struct Times {
    arrived: Samples,
    checked: Samples,
}

struct Row {
    upstream: Upstream,
    gateway: Running,
    era: Era,
    client: Client,
    tool: String,
    /// The times for each kind of large result.
    times: [Times; KINDS],
}

impl Row {
    /// Measures every kind of result. The first finds connections and caches cold, so `first` rotates.
    async fn round(&mut self, first: usize, values: &[Value; KINDS]) -> Result<()> {
        for kind in (first..first + KINDS).map(|kind| kind % KINDS) {
            let large = LargeResult::ALL[kind];
            let value = &values[kind];
            let time = &mut self.times[kind];
            let mut arrived = Vec::new();
            let mut checked = Vec::new();
            for _ in 0..CALLS[kind] {
                let started = Instant::now();
                arrived.push(self.client.echo(&self.tool, Some((large, value))).await?);
                checked.push(started.elapsed());
            }
            time.arrived.add(millis(percentile(&mut arrived, 50)));
            time.checked.add(millis(percentile(&mut checked, 50)));
        }
        Ok(())
    }
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let values = LargeResult::ALL.map(LargeResult::value);
    let mut rows = Vec::new();
    for upstream in Upstream::ALL {
        for kind in bench.selected(&[Portico, Nginx, McpProxy, Mcpstead]) {
            for &era in kind.eras(upstream) {
                let gateway = kind.start(upstream, &bench.http_upstream)?;
                let (client, mut tools) = Client::when_ready(&gateway, era, "echo").await?;
                rows.push(Row {
                    upstream,
                    gateway,
                    era,
                    client,
                    tool: tools.remove(0),
                    times: Default::default(),
                });
            }
        }
    }
    for round in 0..ROUNDS {
        for row in &mut rows {
            row.round(round, &values).await?;
        }
    }
    heading(&[
        "Upstream",
        "Gateway",
        "Client",
        "Prose, ms",
        "Prose, checked, ms",
        "Escaped accents, ms",
        "JSON within text, ms",
        "Structured, ms",
        "10 MiB of prose, ms",
    ]);
    for Row { upstream, gateway, era, times: [prose, escaped, nested, structured, ten], .. } in &rows {
        let names = [upstream.name(), gateway.kind.name(), era.revision()].join(" | ");
        let one_mib_times =
            [&prose.arrived, &prose.checked, &escaped.arrived, &nested.arrived, &structured.arrived];
        println!(
            "| {names} | {} | {} |",
            one_mib_times.map(|time| format!("{time:.2}")).join(" | "),
            ten.arrived
        );
    }
    check_targets(bench, &rows);
    Ok(())
}

fn check_targets(bench: &mut Bench, rows: &[Row]) {
    const ONE_MIB_NAMES: [&str; KINDS - 1] =
        ["prose", "escaped accents", "JSON within text", "structured content"];
    let of = |kind| rows.iter().filter(move |row| row.gateway.kind == kind);
    for Row { upstream, era, times: times @ [prose, .., ten], .. } in of(Portico) {
        let mut add_target = |measure: &str, figures: Samples, limit| {
            bench.targets.at_most(
                format!("{}, {}: {measure}", upstream.name(), era.revision()),
                figures.median(),
                limit,
            );
        };
        let baselines = of(Nginx).filter(|row| row.upstream == *upstream).flat_map(|row| &row.times);
        for ((name, ours), baseline) in ONE_MIB_NAMES.into_iter().zip(times).zip(baselines) {
            add_target(
                &format!("the time of 1 MiB of {name} over nginx's"),
                ours.arrived.over(&baseline.arrived),
                1.5,
            );
        }
        add_target("a 10 MiB result's time over that of 1 MiB", ten.arrived.over(&prose.arrived), 12.0);
    }
}
