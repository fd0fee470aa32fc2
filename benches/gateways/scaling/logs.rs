//! Log messages outside any call, for a caller who has one open stream and many idle sessions.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::time::timeout;

use super::{Table, stall, upstream};
use crate::{
    client::{Client, Era},
    gateway::Running,
};

const MESSAGES: usize = 5000;
const FLOOD_TIMEOUT: Duration = Duration::from_secs(300);

pub async fn run(table: &mut Table<'_>) -> Result<()> {
    for (sessions, limit) in [(1000, None), (10_000, Some(10.0))] {
        let config = stall::config(vec![upstream::settings("noisy", 1, true)?], Vec::new())?;
        let gateway = Arc::new(Running::portico(config)?);
        let (mut client, _) = Client::when_ready(&gateway, Era::Legacy, "echo").await?;
        for _ in 0..sessions {
            Client::connect(&gateway, Era::Legacy).await?;
        }
        // Only the last message is for this stream, so its queue cannot overflow.
        let mut listener = Client::connect(&gateway, Era::Legacy).await?;
        listener.request("logging/setLevel", json!({"level": "error"})).await?;
        let mut stream = listener.listen().await?;
        let flood = async || {
            let arguments = json!({"text": "sent", "log_messages": MESSAGES});
            let (result, _) =
                client.request("tools/call", json!({"name": "noisy__echo", "arguments": arguments})).await?;
            ensure!(result["content"][0]["text"] == "sent", "wrong result: {result}");
            timeout(FLOOD_TIMEOUT, last_message(&mut stream)).await?
        };
        let stall = stall::of(&gateway, flood).await?;
        table.row(format!("{MESSAGES} log messages, {sessions} idle sessions: stall, ms"), stall, limit);
    }
    Ok(())
}

async fn last_message(stream: &mut Incoming) -> Result<()> {
    let mut text = String::new();
    while !text.contains(&format!("message {MESSAGES}")) {
        let frame = stream.frame().await.context("the stream has ended")??;
        text += &String::from_utf8_lossy(&frame.into_data().unwrap_or_default());
    }
    ensure!(text.matches("notifications/message").count() == 1, "a message below the level has come");
    Ok(())
}
