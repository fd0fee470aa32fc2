//! Redacting and truncating very large results.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use portico_protocol::redact::MARKER;
use serde_json::{Value, json};

use super::{
    Table, stall,
    upstream::{self, ACCENTED_LINE},
};
use crate::{
    client::{Client, Era},
    gateway::Running,
};

const MB: usize = 1_000_000;
const PATTERNS: [&str; 5] = [
    r"\bORD-\d{6}\b",
    r"\b\d{3}-\d{2}-\d{4}\b",
    r"\b(?:\d[ -]?){13,16}\b",
    r"\b[\w.+-]+@[\w-]+\.\w{2,}\b",
    r"(?i)\bsecret\s*=\s*\S+",
];
const MAX_RESULT_BYTES: usize = 50_000;

pub async fn redaction(table: &mut Table<'_>) -> Result<()> {
    let mut config = stall::config(vec![upstream::settings("large", 1, true)?], Vec::new())?;
    config["redact"] = json!({"patterns": PATTERNS});
    let gateway = Arc::new(Running::portico(config)?);
    let (mut client, _) = Client::when_ready(&gateway, Era::Legacy, "echo").await?;
    for (megabytes, limit) in [(1, None), (10, Some(20.0))] {
        let lines = megabytes * MB / ACCENTED_LINE.len();
        let expected = ACCENTED_LINE.replace("ORD-123456", MARKER).repeat(lines);
        let redact = async || {
            let text = call(&mut client, "large__echo", json!({"accented_lines": lines})).await?;
            ensure!(text == expected, "wrongly redacted: {text:.300}");
            Ok(())
        };
        let stall = stall::of(&gateway, redact).await?;
        table.row(format!("five patterns on {megabytes} MB of accented text: stall, ms"), stall, limit);
    }
    Ok(())
}

pub async fn truncation(table: &mut Table<'_>) -> Result<()> {
    // The text of the last result is indented and escaped, so that result has about 39 MB in all.
    for (megabytes, is_repeated, limit) in
        [(4, false, None), (39, false, Some(160.0)), (14, true, Some(160.0))]
    {
        let mut large = upstream::settings("large", 1, true)?;
        large["max_result_bytes"] = MAX_RESULT_BYTES.into();
        let gateway = Running::portico(json!({"upstreams": [large]}))?;
        let (mut client, tools) = Client::when_ready(&gateway, Era::Legacy, "echo").await?;
        let arguments = json!({"structured_bytes": megabytes * MB, "is_repeated": is_repeated});
        let first = call(&mut client, &tools[0], arguments).await?;
        let repeated = if is_repeated { " that its text repeats" } else { "" };
        table.peak_memory(
            format!("truncating {megabytes} MB of structured content{repeated}"),
            &gateway,
            limit,
        )?;

        let records = upstream::records(megabytes * MB);
        let whole = if is_repeated { format!("{records:#}") } else { format!("The issues\n{records}") };
        check_ends(&mut client, &first, &whole).await?;
    }
    Ok(())
}

/// Checks the first and the last page of a truncated text.
async fn check_ends(client: &mut Client, first: &str, whole: &str) -> Result<()> {
    let (shown, notice) = first.rsplit_once('\n').context("the result has no notice")?;
    ensure!(shown.len() > MAX_RESULT_BYTES / 2 && whole.starts_with(shown), "wrong start: {shown:.300}");
    let offset = whole.floor_char_boundary(whole.len() - MAX_RESULT_BYTES / 2);
    let last =
        call(client, "gate_read_result", json!({"handle": notice.split('"').nth(1), "offset": offset}))
            .await?;
    ensure!(last == whole[offset..], "wrong end: {last:.300}");
    Ok(())
}

/// Calls a tool, and returns the texts of its result with line breaks between them.
async fn call(client: &mut Client, tool: &str, arguments: Value) -> Result<String> {
    let (result, _) = client.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
    let texts = result["content"].as_array().into_iter().flatten().filter_map(|block| block["text"].as_str());
    Ok(texts.collect::<Vec<_>>().join("\n"))
}
