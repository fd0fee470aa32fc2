//! How quickly a gateway has the tools of GitHub's OpenAPI document, and in how much memory.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    Bench,
    client::{Client, Era},
    figures::{Samples, heading, millis},
    gateway::{Running, target},
};

const OPERATIONS: usize = 1234;
const ROUNDS: usize = 7;
const INSTALL: &str =
    "source tests/interop/provision.sh; use_recent_node; provision api-documents install_api_documents";

pub async fn run(bench: &mut Bench) -> Result<()> {
    let installed =
        Command::new("bash").args(["-euc", INSTALL]).current_dir(env!("CARGO_MANIFEST_DIR")).status()?;
    ensure!(installed.success(), "cannot install GitHub's document");
    heading(&["OpenAPI document", "Tools", "Start to the whole list, ms", "Peak memory, MB"]);
    let [mut start, mut peak] = <[Samples; 2]>::default();
    for _ in 0..ROUNDS {
        let gateway = serve(&bench.http_upstream.url("/"))?;
        let (_, tools) = Client::when_ready(&gateway, Era::Legacy, "").await?;
        start.add(millis(gateway.started.elapsed()));
        ensure!(tools.len() == OPERATIONS, "{} of {OPERATIONS} tools are listed", tools.len());
        // The list is saved and pinned after it has been served.
        tokio::time::sleep(Duration::from_secs(1)).await;
        peak.add(gateway.process.peak_memory()? / 1e6);
    }
    println!("| GitHub's, 13 MB | {OPERATIONS} | {start:.0} | {peak:.0} |");
    bench.targets.at_most("start to the list of GitHub's document, ms", start.median(), 1000.0);
    bench.targets.at_most("peak memory with GitHub's document, MB", peak.median(), 100.0);
    Ok(())
}

/// Starts a gateway that has no saved lists. `url` stands in for GitHub.
fn serve(url: &str) -> Result<Running> {
    let upstream =
        json!({"name": "github", "openapi": target("interop/api-documents/api.github.com.json"), "url": url});
    Running::portico(json!({"upstreams": [upstream]}))
}
