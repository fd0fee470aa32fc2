//! A reload that restarts many children.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Table, stall, upstream};
use crate::{
    client::{Client, Era},
    gateway::Running,
};

pub async fn run(table: &mut Table<'_>) -> Result<()> {
    for (children, limit) in [(20, None), (200, Some(20.0))] {
        let mut tools = 1;
        let gateway = Arc::new(Running::portico(config(children, tools)?)?);
        let (mut client, _) = Client::when_ready(&gateway, Era::Legacy, "echo").await?;
        let restart = async || {
            // Each new child has one more tool, which shows that it has taken over.
            tools += 1;
            gateway.write_config(config(children, tools)?)?;
            gateway.reload().await?;
            let (list, _) = client.request("tools/list", json!({})).await?;
            let listed = list["tools"].as_array().map_or(0, Vec::len);
            ensure!(listed == children * tools + 1, "{listed} tools are listed after the reload");
            Ok(())
        };
        let stall = stall::of(&gateway, restart).await?;
        table.row(format!("a reload that restarts {children} children: stall, ms"), stall, limit);
    }
    Ok(())
}

fn config(children: usize, tools: usize) -> Result<Value> {
    let upstreams = (0..children).map(|number| upstream::settings(&format!("up{number}"), tools, true));
    let mut config = stall::config(upstreams.collect::<Result<_>>()?, Vec::new())?;
    config["startup_wait"] = "1m".into();
    // Each new tool would be warned of.
    config["log_level"] = "error".into();
    Ok(config)
}
