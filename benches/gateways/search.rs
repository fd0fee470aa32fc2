//! How long a search of a large catalog takes.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    Bench,
    client::{Client, Era},
    figures::{Samples, heading, millis},
    gateway::{GatewayKind::PorticoSearching, Upstream},
};

const SEARCHES: usize = 21;
/// Just over the time for which a list is trusted when its upstream announces no changes, as these do not.
const STALE_LIST_DELAY: Duration = Duration::from_millis(10_100);
const SEARCHES_AFTER_A_PAUSE: usize = 3;
/// The queries, each with a tool that it has to find.
const QUERIES: [(&str, &str); 3] = [
    ("create an issue", "__create_issue"),
    ("use this one project by id", "bench0__"),
    ("bench42 export_invoice", "bench42__export_invoice"),
];

pub async fn run(bench: &mut Bench) -> Result<()> {
    heading(&["Search of 10,000 tools", "Client", "ms"]);
    for era in Era::BOTH {
        measure(bench, era).await?;
    }
    Ok(())
}

async fn measure(bench: &mut Bench, era: Era) -> Result<()> {
    let gateway = PorticoSearching.start(Upstream::Http, &bench.http_upstream)?;
    let (mut client, tools) = Client::when_ready(&gateway, era, "search_tools").await?;
    let search = async |client: &mut Client, (query, tool): (&str, &str)| {
        let (found, latency) =
            client.request("tools/call", json!({"name": tools[0], "arguments": {"query": query}})).await?;
        ensure!(
            found["content"][0]["text"].as_str().is_some_and(|text| text.contains(tool)),
            "{tool} was not found: {found}"
        );
        Ok(millis(latency))
    };
    let mut times = <[Samples; QUERIES.len() + 1]>::default();
    let mut after_pause = Samples::default();
    for _ in 0..SEARCHES {
        let [by_query @ .., after_call] = &mut times;
        for (query, time) in QUERIES.into_iter().zip(by_query) {
            time.add(search(&mut client, query).await?);
        }
        client.echo("bench7__echo", None).await?;
        after_call.add(search(&mut client, QUERIES[0]).await?);
    }
    for _ in 0..SEARCHES_AFTER_A_PAUSE {
        tokio::time::sleep(STALE_LIST_DELAY).await;
        after_pause.add(search(&mut client, QUERIES[0]).await?);
    }
    let names =
        QUERIES.map(|(query, _)| query).into_iter().chain(["The first, after a call: one list is reread"]);
    let era = era.revision();
    names.zip(&times).for_each(|(name, time)| println!("| {name} | {era} | {time:.2} |"));
    println!("| The first, after a pause: all 100 lists are reread | {era} | {after_pause} |");
    let slowest = times.iter().map(|time| time.range().1).fold(0.0, f64::max);
    bench.targets.at_most(format!("{era}: the slowest search, ms"), slowest, 5.0);
    bench.targets.at_most(format!("{era}: a search that waits for 100 lists, ms"), after_pause.median(), 5.0);
    Ok(())
}
