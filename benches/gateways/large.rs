//! How long a large result takes, one call at a time.

use std::time::Instant;

use anyhow::Result;

use crate::{
    Bench,
    client::{Client, Era},
    contestant::{Contestant::*, Running, Upstream},
    echo::prose,
    figures::{Spread, heading, millis, percentile},
};

const ROUNDS: usize = 21;
/// Each size in MiB, with the calls in a round.
const SIZES: [(usize, usize); 2] = [(1, 21), (10, 3)];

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
    /// For each of the sizes.
    times: [Times; 2],
}

impl Row {
    async fn round(&mut self, texts: &[String; 2]) -> Result<()> {
        for (((mib, calls), text), time) in SIZES.into_iter().zip(texts).zip(&mut self.times) {
            let (mut arrived, mut checked) = (Vec::new(), Vec::new());
            for _ in 0..calls {
                let started = Instant::now();
                arrived.push(self.client.echo(&self.tool, Some((mib, text))).await?);
                checked.push(started.elapsed());
            }
            time.arrived.add(millis(percentile(&mut arrived, 50)));
            time.checked.add(millis(percentile(&mut checked, 50)));
        }
        Ok(())
    }
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let (texts, mut rows) = (SIZES.map(|(mib, _)| prose(mib)), Vec::new());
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
        "10 MiB, last byte, ms",
    ]);
    for Row { upstream, gateway, era, times: [one, ten], .. } in &rows {
        let names = [upstream.name(), gateway.contestant.name(), era.revision()].join(" | ");
        println!("| {names} | {:.2} | {:.2} | {} |", one.arrived, one.checked, ten.arrived);
    }
    judge(bench, &rows);
    Ok(())
}

fn judge(bench: &mut Bench, rows: &[Row]) {
    let over_http = |contestant| {
        rows.iter().filter(move |row| row.upstream == Upstream::Http && row.gateway.contestant == contestant)
    };
    for Row { era, times: [one, ten], .. } in over_http(Portico) {
        let mut aim = |measure, figures: Spread, limit| {
            bench.targets.at_most(format!("HTTP, {}: {measure}", era.revision()), figures.median(), limit);
        };
        if let Some(Row { times: [floor, _], .. }) = over_http(Nginx).next() {
            aim("a 1 MiB result's time over nginx's", one.arrived.over(&floor.arrived), 1.5);
        }
        aim("a 10 MiB result's time over that of 1 MiB", ten.arrived.over(&one.arrived), 12.0);
    }
}
