//! Portico beside nginx and other MCP gateways. Linux only, since it reads `/proc`.
//!
//! ```text
//! cargo bench --bench gateways                   everything, and the chart in docs/
//! cargo bench --bench gateways -- calls large    only these parts: calls, large, search, footprint, openapi, clone, relay
//! cargo bench --bench gateways -- scaling        how the work grows; `--only=policies` and so on pick a measurement
//! cargo bench --bench gateways -- --alone        only Portico, so nothing is installed
//! cargo bench --bench gateways -- relevance DIR  how often a search finds the right tool in the labelled data of DIR
//! ```
//!
//! `PORTICO_BIN` names a gateway to measure in place of this build. This program is also every upstream.

mod calls;
mod chart;
mod client;
mod clone;
mod echo;
mod figures;
mod footprint;
mod gateway;
mod http_upstream;
mod issuer;
mod large;
mod openapi;
mod payload;
mod process;
mod relay;
mod relevance;
mod scaling;
mod search;
mod sessions;
mod sleeping;

use std::env;

use anyhow::{Result, ensure};

use self::{figures::Targets, gateway::GatewayKind, http_upstream::HttpUpstream};

const PARTS: [&str; 8] = ["calls", "large", "search", "footprint", "openapi", "clone", "scaling", "relay"];

/// The state that all parts of the benchmark share.
struct Bench {
    http_upstream: HttpUpstream,
    has_peers: bool,
    targets: Targets,
}

impl Bench {
    /// Returns those of these gateways that this run measures. With `--alone`, that is only Portico.
    fn selected(&self, kinds: &[GatewayKind]) -> Vec<GatewayKind> {
        kinds.iter().copied().filter(|kind| self.has_peers || kind.is_portico()).collect()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    if has(echo::STDIO) {
        return echo::serve_stdio(has(echo::WITH_MANY_TOOLS));
    }
    if has(scaling::upstream::STDIO) {
        return scaling::upstream::serve(&arguments[1..]);
    }
    if has(http_upstream::SERVE) {
        return http_upstream::serve().await;
    }
    if let Some(at) = arguments.iter().position(|argument| argument == relevance::PART) {
        return relevance::run(&arguments[at + 1..]).await;
    }
    let mut parts = arguments.iter().filter(|argument| !argument.starts_with("--"));
    let is_whole = parts.clone().next().is_none();
    let needs_peers = is_whole || parts.clone().any(|part| part != "scaling");
    ensure!(parts.all(|part| PARTS.contains(&part.as_str())), "the parts are {}", PARTS.join(", "));
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut bench = Bench {
        http_upstream: HttpUpstream::start()?,
        has_peers: needs_peers && !has("--alone"),
        targets: Targets::default(),
    };
    for kind in bench.selected(&GatewayKind::PEERS) {
        kind.install()?;
    }
    if is_whole || has("calls") {
        let bars = calls::run(&mut bench).await?;
        if is_whole && bench.has_peers {
            std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.svg"), chart::svg(&bars))?;
        }
    }
    if is_whole || has("large") {
        large::run(&mut bench).await?;
    }
    if is_whole || has("search") {
        search::run(&mut bench).await?;
    }
    if is_whole || has("footprint") {
        footprint::run(&mut bench).await?;
        sessions::run(&mut bench).await?;
    }
    if is_whole || has("openapi") {
        openapi::run(&mut bench).await?;
    }
    if is_whole || has("clone") {
        clone::run(&mut bench).await?;
    }
    if is_whole || has("scaling") {
        scaling::run(&mut bench.targets, &arguments).await?;
    }
    bench.targets.print();
    // This part runs last, since missing its target fails the run.
    if is_whole || has("relay") {
        relay::run(&bench).await?;
    }
    Ok(())
}
