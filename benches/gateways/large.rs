//! How long a large result takes, one call at a time.

use std::time::Instant;

use anyhow::Result;

use crate::{
    Bench,
    client::{Client, Era},
    contestant::{Contestant::*, Running, Upstream},
    echo::Large,
    figures::{Spread, heading, millis, percentile},
};

const ROUNDS: usize = 21;
/// The calls in a round, for each of the results.
const CALLS: [usize; 3] = [21, 21, 3];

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
    times: [Times; 3],
}

impl Row {
    async fn round(&mut self, texts: &[String; 3]) -> Result<()> {
        for (((large, calls), text), time) in
            Large::ALL.into_iter().zip(CALLS).zip(texts).zip(&mut self.times)
        {
            let (mut arrived, mut checked) = (Vec::new(), Vec::new());
            for _ in 0..calls {
                let started = Instant::now();
                arrived.push(self.client.echo(&self.tool, Some((large, text))).await?);
                checked.push(started.elapsed());
            }
            time.arrived.add(millis(percentile(&mut arrived, 50)));
            time.checked.add(millis(percentile(&mut checked, 50)));
        }
        Ok(())
    }
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let (texts, mut rows) = (Large::ALL.map(Large::prose), Vec::new());
    for upstream in Upstream::BOTH {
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
    for _ in 0..ROUNDS {
        for row in &mut rows {
            row.round(&texts).await?;
        }
    }
    heading(&[
        "Upstream",
        "Gateway",
        "Client",
        "1 MiB, last byte, ms",
        "1 MiB, checked, ms",
        "1 MiB with escaped accents, last byte, ms",
        "10 MiB, last byte, ms",
    ]);
    for Row { upstream, gateway, era, times: [one, escaped, ten], .. } in &rows {
        let names = [upstream.name(), gateway.contestant.name(), era.revision()].join(" | ");
        println!(
            "| {names} | {:.2} | {:.2} | {:.2} | {} |",
            one.arrived, one.checked, escaped.arrived, ten.arrived
        );
    }
    judge(bench, &rows);
    Ok(())
}

fn judge(bench: &mut Bench, rows: &[Row]) {
    let over_http = |contestant| {
        rows.iter().filter(move |row| row.upstream == Upstream::Http && row.gateway.contestant == contestant)
    };
    for Row { era, times: [one, escaped, ten], .. } in over_http(Portico) {
        let mut aim = |measure, figures: Spread, limit| {
            bench.targets.at_most(format!("HTTP, {}: {measure}", era.revision()), figures.median(), limit);
        };
        if let Some(Row { times: [floor, escaped_floor, _], .. }) = over_http(Nginx).next() {
            aim("a 1 MiB result's time over nginx's", one.arrived.over(&floor.arrived), 1.5);
            aim("the same with escaped accents", escaped.arrived.over(&escaped_floor.arrived), 1.5);
        }
        aim("a 10 MiB result's time over that of 1 MiB", ten.arrived.over(&one.arrived), 12.0);
    }
}
