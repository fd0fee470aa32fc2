//! An MCP server that does as little as a server can.

use std::{
    io::{self, BufRead, BufReader, BufWriter, Write},
    sync::LazyLock,
};

use anyhow::Result;
use bytes::Bytes;
use serde_json::{Value, json};

use crate::payload::LargeResult;

pub const STDIO: &str = "--echo-stdio";
pub const WITH_MANY_TOOLS: &str = "--many-tools";
pub const MANY_TOOLS: usize = 100;

fn tools(has_many_tools: bool) -> Value {
    const VERBS: [&str; 10] =
        ["get", "list", "create", "update", "delete", "search", "move", "copy", "watch", "export"];
    const NOUNS: [&str; 10] =
        ["issue", "file", "branch", "user", "invoice", "page", "table", "event", "message", "label"];
    let others = (1..MANY_TOOLS).filter(|_| has_many_tools).map(|number| {
        let verb = VERBS[number % 10];
        let noun = NOUNS[number / 10];
        let schema = json!({"type": "object", "properties": {"id": {"type": "string", "description": format!("Which {noun}")}}});
        json!({"name": format!("{verb}_{noun}"), "description": format!("Use this to {verb} one {noun} of a project, by its id."), "inputSchema": schema})
    });
    [json!({"name": "echo", "description": "Echo", "inputSchema": {"type": "object"}})]
        .into_iter()
        .chain(others)
        .collect()
}

/// The pieces of the response, if there is one. A call gets its `text` back, and then the `large` that
/// it names.
pub fn answer(request: &[u8], has_many_tools: bool) -> Result<Vec<Bytes>> {
    static RESTS: LazyLock<[Bytes; LargeResult::ALL.len()]> =
        LazyLock::new(|| LargeResult::ALL.map(|large| large.rest().into()));
    static LISTS: LazyLock<[Bytes; 2]> =
        LazyLock::new(|| [false, true].map(|has_many_tools| tools(has_many_tools).to_string().into()));

    let request: Value = serde_json::from_slice(request)?;
    let Some(id) = request.get("id") else { return Ok(Vec::new()) };
    let outcome = match request["method"].as_str() {
        Some("tools/call") => {
            let arguments = &request["params"]["arguments"];
            let start = format!(
                r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":{}}}"#,
                arguments["text"]
            );
            return Ok(match arguments["large"].as_u64() {
                Some(large) => vec![start.into(), RESTS[large as usize].clone()],
                None => vec![(start + "]}}").into()],
            });
        }
        Some("tools/list") => {
            let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"tools":"#);
            return Ok(vec![start.into(), LISTS[usize::from(has_many_tools)].clone(), "}}".into()]);
        }
        Some("initialize") => (
            "result",
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}),
        ),
        Some("ping") => ("result", json!({})),
        _ => ("error", json!({"code": -32601, "message": "No"})),
    };
    Ok(vec![json!({"jsonrpc": "2.0", "id": id, outcome.0: outcome.1}).to_string().into()])
}

pub fn serve_stdio(has_many_tools: bool) -> Result<()> {
    serve_lines(|line| answer(line, has_many_tools))
}

/// Answers each line of standard input with the pieces that `answer` gives, and a line break if there are any.
pub fn serve_lines(answer: impl Fn(&[u8]) -> Result<Vec<Bytes>>) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, io::stdin());
    let mut output = BufWriter::new(stdout()?);
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        let pieces = answer(&line)?;
        pieces
            .iter()
            .map(Bytes::as_ref)
            .chain(pieces.first().map(|_| &b"\n"[..]))
            .try_for_each(|piece| output.write_all(piece))?;
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// Standard output without its buffering by line.
fn stdout() -> io::Result<std::fs::File> {
    Ok(std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?.into())
}
