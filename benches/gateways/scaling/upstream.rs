//! The echo server, with any number of tools of a usual size, and with very large results and floods of log messages.

use std::env;

use anyhow::{Context, Result};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::{echo, payload};

/// It is followed by the number of tools, and by whether the server says that it announces changes to them.
pub const STDIO: &str = "--scaling-stdio";
/// One line of the result that is redacted. Its order number is the only thing that the patterns match.
pub const ACCENTED_LINE: &str =
    "Renée a réglé la commande ORD-123456 à Besançon, près de l'hôtel où Zoë a dîné.\n";

/// An upstream that all callers share. Its tools are `echo`, and those that [`tool_name`] names from 1 on.
pub fn settings(name: &str, tools: usize, announces_changes: bool) -> Result<Value> {
    let arguments = [STDIO.to_owned(), tools.to_string(), announces_changes.to_string()];
    Ok(json!({"name": name, "command": env::current_exe()?, "args": arguments, "instance": "shared"}))
}

pub fn tool_name(number: usize) -> String {
    if number == 0 { "echo".into() } else { format!("update_record_{number}") }
}

/// As many of [`payload::record`] as take about this many bytes.
pub fn records(bytes: usize) -> Value {
    let count = bytes / (payload::record(500).to_string().len() + 1);
    json!({"issues": (0..count).map(payload::record).collect::<Value>()})
}

fn tool(number: usize) -> Value {
    let parameter = |name: &str| {
        let description = format!("The {name} that the record is to have from now on, or nothing to keep it");
        (name.to_owned(), json!({"type": "string", "description": description}))
    };
    let properties: Value = ["text", "title", "owner", "state"].into_iter().map(parameter).collect();
    let description = format!("Changes a record in table {number}. ").repeat(6);
    json!({"name": tool_name(number), "description": description, "inputSchema": {"type": "object", "properties": properties}})
}

pub fn serve(arguments: &[String]) -> Result<()> {
    let [tools, announces_changes] = arguments.first_chunk().context("too few arguments")?;
    let list = json!({"tools": (0..tools.parse()?).map(tool).collect::<Value>()}).to_string();
    let capabilities = json!({"tools": {"listChanged": announces_changes.parse::<bool>()?}, "logging": {}});
    let info = json!({"name": "scaling", "version": "1"});
    let introduction =
        json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info});
    echo::serve_lines(|line| {
        let request: Value = serde_json::from_slice(line)?;
        let arguments = &request["params"]["arguments"];
        let result = match request["method"].as_str() {
            Some("initialize") => introduction.to_string(),
            Some("tools/list") => list.clone(),
            _ if let Some(result) = large_result(arguments) => result.to_string(),
            _ => return Ok([echo::answer(line, false)?, log_messages(arguments)].concat()),
        };
        Ok(vec![format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request["id"]).into()])
    })
}

fn large_result(arguments: &Value) -> Option<Value> {
    if let Some(lines) = arguments["accented_lines"].as_u64() {
        return Some(json!({"content": [{"type": "text", "text": ACCENTED_LINE.repeat(lines as usize)}]}));
    }
    let records = records(arguments["structured_bytes"].as_u64()? as usize);
    let text = if arguments["is_repeated"] == true { format!("{records:#}") } else { "The issues".into() };
    Some(json!({"content": [{"type": "text", "text": text}], "structuredContent": records}))
}

/// They follow the response, so that they belong to no call. Only the last is an error.
fn log_messages(arguments: &Value) -> Vec<Bytes> {
    let count = arguments["log_messages"].as_u64().unwrap_or(0);
    let message = |number| {
        let level = if number == count { "error" } else { "info" };
        let params = format!(r#"{{"level":"{level}","data":"message {number}"}}"#);
        format!("\n{{\"jsonrpc\":\"2.0\",\"method\":\"notifications/message\",\"params\":{params}}}").into()
    };
    (1..=count).map(message).collect()
}
