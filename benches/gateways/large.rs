//! How long a large result takes, one call at a time.

use std::time::Instant;

use anyhow::Result;

use crate::{
    Bench,
    client::{Client, Era},
    contestant::{Contestant::*, Upstream},
    echo::prose,
    figures::{Spread, heading, millis, percentile},
};

const ROUNDS: usize = 7;
/// Each size in MiB, with the calls in a round.
const SIZES: [(usize, usize); 2] = [(1, 30), (10, 5)];

/// From the request until the result's last byte, and until the client has also parsed and checked it.
#[derive(Default)]
struct Times {
    arrived: Spread,
    checked: Spread,
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let (texts, mut rows) = (SIZES.map(|(mib, _)| prose(mib)), Vec::new());
    for upstream in Upstream::BOTH {
        for contestant in bench
            .field(&[Portico, Nginx, McpProxy, Mcpstead])
            .into_iter()
            .filter(|contestant| !contestant.eras(upstream).is_empty())
        {
            let gateway = contestant.start(upstream, &bench.site)?;
            let (client, tools) = Client::first(&gateway, Era::Legacy, "echo").await?;
            rows.push((upstream, gateway, client, tools, <[Times; 2]>::default()));
        }
    }
    for _ in 0..ROUNDS {
        for (_, _, client, tools, times) in &mut rows {
            for (((mib, calls), text), time) in SIZES.into_iter().zip(&texts).zip(times) {
                let (mut arrived, mut checked) = (Vec::new(), Vec::new());
                for _ in 0..calls {
                    let started = Instant::now();
                    arrived.push(client.echo(&tools[0], Some((mib, text))).await?);
                    checked.push(started.elapsed());
                }
                time.arrived.add(millis(percentile(&mut arrived, 50)));
                time.checked.add(millis(percentile(&mut checked, 50)));
            }
        }
    }
    heading(&["Upstream", "Gateway", "1 MiB, last byte, ms", "1 MiB, checked, ms", "10 MiB, last byte, ms"]);
    for (upstream, gateway, .., [one, ten]) in &rows {
        let (upstream, gateway) = (upstream.name(), gateway.contestant.name());
        println!("| {upstream} | {gateway} | {:.2} | {:.2} | {} |", one.arrived, one.checked, ten.arrived);
    }
    let over_http = |contestant| {
        rows.iter().find(|row| row.0 == Upstream::Http && row.1.contestant == contestant).map(|row| &row.4)
    };
    if let Some([one, ten]) = over_http(Portico) {
        if let Some([floor, _]) = over_http(Nginx) {
            let ratio = one.arrived.median() / floor.arrived.median();
            bench.targets.at_most("A 1 MiB result's time over nginx's", ratio, 1.5);
        }
        let growth = ten.arrived.median() / one.arrived.median();
        bench.targets.at_most("A 10 MiB result's time over that of 1 MiB", growth, 12.0);
    }
    Ok(())
}
