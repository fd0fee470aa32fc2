//! How long a search of a large catalog takes.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    Bench,
    client::{Client, Era},
    contestant::{Contestant::PorticoSearching, Upstream},
    figures::{Spread, heading, millis},
};

const SEARCHES: usize = 21;
/// Each with a tool that it has to find.
const QUERIES: [(&str, &str); 3] = [
    ("create an issue", "__create_issue"),
    ("use this one project by id", "bench0__"),
    ("bench42 export_invoice", "bench42__export_invoice"),
];

pub async fn run(bench: &mut Bench) -> Result<()> {
    let gateway = PorticoSearching.start(Upstream::Http, &bench.site)?;
    let (mut client, tools) = Client::first(&gateway, Era::Modern, "search_tools").await?;
    heading(&["Search of 10,000 tools", "ms"]);
    let mut slowest = 0.0;
    for (query, tool) in QUERIES {
        let mut time = Spread::default();
        for _ in 0..SEARCHES {
            let (found, latency) = client
                .request("tools/call", json!({"name": tools[0], "arguments": {"query": query}}))
                .await?;
            ensure!(
                found["content"][0]["text"].as_str().is_some_and(|text| text.contains(tool)),
                "{tool} was not found: {found}"
            );
            time.add(millis(latency));
        }
        println!("| {query} | {time:.2} |");
        slowest = time.range().1.max(slowest);
    }
    bench.targets.at_most("The slowest search, ms", slowest, 5.0);
    Ok(())
}
