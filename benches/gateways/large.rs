//! How long a large result takes, one call at a time.

use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

use crate::{
    Bench,
    client::{Client, Era},
    contestant::{Contestant::*, Running, Upstream},
    figures::{Spread, heading, millis, percentile},
    payload::Large,
};

const KINDS: usize = Large::ALL.len();
const ROUNDS: usize = 25;
/// The calls in a round, for each of the results.
const CALLS: [usize; KINDS] = [21, 21, 21, 7, 3];

/// From the request until the result's last byte, and until the client has also parsed and checked it.
#[derive(Default)]
struct Times {
    arrived: Spread,
    checked: Spread,
}

struct Row {
    upstream: Upstream,
    gateway: Running,
    era: Era,
    client: Client,
    tool: String,
    /// For each of the results.
    times: [Times; KINDS],
}

impl Row {
    /// The first result finds the connections and caches cold, so each is first in its turn.
    async fn round(&mut self, first: usize, values: &[Value; KINDS]) -> Result<()> {
        for kind in (first..first + KINDS).map(|kind| kind % KINDS) {
            let (large, value, time) = (Large::ALL[kind], &values[kind], &mut self.times[kind]);
            let (mut arrived, mut checked) = (Vec::new(), Vec::new());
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
    let (values, mut rows) = (Large::ALL.map(Large::value), Vec::new());
    for upstream in Upstream::ALL {
        for contestant in bench.field(&[Portico, Nginx, McpProxy, Mcpstead]) {
            for &era in contestant.eras(upstream) {
                let gateway = contestant.start(upstream, &bench.site)?;
                let (client, mut tools) = Client::first(&gateway, era, "echo").await?;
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
        let names = [upstream.name(), gateway.contestant.name(), era.revision()].join(" | ");
        let ones = [&prose.arrived, &prose.checked, &escaped.arrived, &nested.arrived, &structured.arrived];
        println!("| {names} | {} | {} |", ones.map(|time| format!("{time:.2}")).join(" | "), ten.arrived);
    }
    judge(bench, &rows);
    Ok(())
}

fn judge(bench: &mut Bench, rows: &[Row]) {
    const ONES: [&str; KINDS - 1] = ["prose", "escaped accents", "JSON within text", "structured content"];
    let of = |contestant| rows.iter().filter(move |row| row.gateway.contestant == contestant);
    for Row { upstream, era, times: times @ [prose, .., ten], .. } in of(Portico) {
        let mut aim = |measure: &str, figures: Spread, limit| {
            bench.targets.at_most(
                format!("{}, {}: {measure}", upstream.name(), era.revision()),
                figures.median(),
                limit,
            );
        };
        let floors = of(Nginx).filter(|row| row.upstream == *upstream).flat_map(|row| &row.times);
        for ((name, ours), floor) in ONES.into_iter().zip(times).zip(floors) {
            aim(&format!("the time of 1 MiB of {name} over nginx's"), ours.arrived.over(&floor.arrived), 1.5);
        }
        aim("a 10 MiB result's time over that of 1 MiB", ten.arrived.over(&prose.arrived), 12.0);
    }
}
