//! `portico import` of a file with many servers, each of which has a secret.

use std::{fs, process::Command, time::Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SAME, Table};
use crate::{figures::millis, gateway::GatewayKind};

const SIZES: [usize; 2] = [200, 2000];
const ROUNDS: usize = 3;

pub fn run(table: &mut Table<'_>) -> Result<()> {
    let mut per_server = Vec::new();
    for servers in SIZES {
        let fastest =
            (0..ROUNDS).try_fold(f64::MAX, |fastest, _| anyhow::Ok(fastest.min(import(servers)?)))?;
        table.row(format!("import of {servers} servers: ms"), fastest, None);
        per_server.push(fastest / servers as f64);
    }
    let [few, many] = SIZES;
    let measure = format!("import: the time for each of {many} servers over that for each of {few}");
    table.row(measure, per_server[1] / per_server[0], Some(SAME));
    Ok(())
}

/// Returns how many milliseconds it took.
fn import(servers: usize) -> Result<f64> {
    let folder = TempDir::new()?;
    let server = |number| {
        let env = json!({"API_KEY": format!("sk-4f9c2e7a1b8d6035{number:08}")});
        (
            format!("server {number}"),
            json!({"command": "npx", "args": ["-y", format!("server-{number}")], "env": env}),
        )
    };
    let file = json!({"mcpServers": (0..servers).map(server).collect::<Value>()});
    fs::write(folder.path().join("servers.json"), format!("{file:#}"))?;
    let mut command = Command::new(GatewayKind::Portico.program());
    let started = Instant::now();
    let output = command.args(["import", "servers.json", "--json"]).current_dir(&folder).output()?;
    let took = started.elapsed();
    ensure!(output.status.success(), "the import failed: {}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let counts = ["upstreams", "variables"].map(|list| report[list].as_array().map(Vec::len));
    ensure!(
        counts == [Some(servers); 2],
        "of {servers} servers and secrets, these were imported: {counts:?}"
    );
    Ok(millis(took))
}
