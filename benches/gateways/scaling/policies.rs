//! Many callers who each have a policy of their own, and have all listed their tools when the config is reloaded.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::{Table, stall, upstream};
use crate::{
    client::{Client, Era},
    gateway::Running,
};

const UPSTREAMS: usize = 10;
const TOOLS_EACH: usize = 100;
const TOOLS: usize = UPSTREAMS * TOOLS_EACH;
/// The stall in this time, with no work, shows how much of any other is the machine's own.
const QUIET_TIME: Duration = Duration::from_secs(1);

pub async fn run(table: &mut Table<'_>) -> Result<()> {
    for (policies, megabytes) in [(100, 50.0), (1000, 100.0)] {
        let upstreams =
            (0..UPSTREAMS).map(|number| upstream::settings(&format!("up{number}"), TOOLS_EACH, true));
        let client = |number| json!({"name": format!("client{number}"), "token": token(number), "deny": ["quiet", tool(number, "/")]});
        let config = stall::config(upstreams.collect::<Result<_>>()?, (0..policies).map(client).collect())?;
        let gateway = Arc::new(Running::portico(config)?);
        Client::when_ready(&gateway, Era::Legacy, "echo").await?;
        for number in 0..policies {
            check_list(&gateway, number).await?;
        }
        let stall = stall::of(&gateway, async || gateway.reload().await).await?;
        check_list(&gateway, policies - 1).await?;

        let case = format!("{TOOLS} tools, {policies} policies, all listed");
        table.peak_memory(format!("{case}, then reloaded"), &gateway, Some(megabytes))?;
        table.row(format!("{case}: stall of an unchanged reload, ms"), stall, Some(10.0));
        let noise = stall::of(&gateway, async || {
            sleep(QUIET_TIME).await;
            Ok(())
        })
        .await?;
        table.row(format!("{case}: stall of a second in which nothing happens, ms"), noise, None);
    }
    Ok(())
}

fn token(number: usize) -> String {
    format!("portico_{number:032}")
}

/// The tool that the policy of this number denies.
fn tool(number: usize, separator: &str) -> String {
    format!("up{}{separator}{}", number / TOOLS_EACH, upstream::tool_name(number % TOOLS_EACH))
}

/// Lists a caller's tools in a session, which stays.
async fn check_list(gateway: &Running, number: usize) -> Result<()> {
    let mut client = Client::connect_with(gateway, Era::Legacy, Some(&token(number))).await?;
    let (list, _) = client.request("tools/list", json!({})).await?;
    let names = list["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str());
    let allowed = (0..TOOLS).filter(|other| *other != number).map(|other| tool(other, "__"));
    ensure!(names.eq(allowed), "client {number} has the wrong list");
    Ok(())
}
