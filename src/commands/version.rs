//! `portico version`.

use std::env::consts::{ARCH, OS};

use portico_protocol::Revision;
use serde_json::json;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico version
  portico version --json | jq -r .version")]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { json }: Arguments) -> anyhow::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let revisions = Revision::ALL.map(Revision::name);
    output::line(if json {
        format!("{:#}", json!({"version": version, "os": OS, "arch": ARCH, "revisions": revisions}))
    } else {
        format!("portico {version} ({OS} {ARCH})\nMCP revisions: {}", revisions.join(", "))
    })
}
