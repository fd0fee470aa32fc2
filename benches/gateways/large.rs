//! How long a large result and a search of a large catalog take, one call at a time.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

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
const QUERIES: [&str; 3] = ["create an issue", "use this one project by id", "bench42 export_invoice"];

/// From the request until the result's last byte, and until the client has also parsed and checked it.
#[derive(Default)]
struct Times {
    arrived: Spread,
    checked: Spread,
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    results(bench).await?;
    search(bench).await
}

async fn results(bench: &mut Bench) -> Result<()> {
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
            for (until, ours, floor) in
                [("last byte", &one.arrived, &floor.arrived), ("check", &one.checked, &floor.checked)]
            {
                let measure = format!("A 1 MiB result's time over nginx's, until its {until}");
                bench.targets.at_most(measure, ours.median() / floor.median(), 1.5);
            }
        }
        let growth = ten.arrived.median() / one.arrived.median();
        bench.targets.at_most("A 10 MiB result's time over that of 1 MiB", growth, 12.0);
    }
    Ok(())
}

async fn search(bench: &mut Bench) -> Result<()> {
    let gateway = PorticoSearching.start(Upstream::Http, &bench.site)?;
    let (mut client, tools) = Client::first(&gateway, Era::Modern, "search_tools").await?;
    heading(&["Search of 10,000 tools", "ms"]);
    let mut slowest = 0.0;
    for query in QUERIES {
        let mut time = Spread::default();
        for _ in 0..3 * ROUNDS {
            let (found, latency) = client
                .request("tools/call", json!({"name": tools[0], "arguments": {"query": query}}))
                .await?;
            ensure!(
                found["content"][0]["text"].as_str().is_some_and(|text| text.contains("__")),
                "nothing was found: {found}"
            );
            time.add(millis(latency));
        }
        println!("| {query} | {time:.2} |");
        slowest = time.median().max(slowest);
    }
    bench.targets.at_most("The slowest search, ms", slowest, 5.0);
    Ok(())
}
