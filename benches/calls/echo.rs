//! An upstream with one tool, which does as little as a server can.

use std::{
    env,
    io::{self, BufRead, BufReader, BufWriter, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::contestant::Process;

pub const STDIO: &str = "--echo-stdio";
pub const HTTP: &str = "--echo-http";

fn answer(request: &[u8]) -> Result<Option<String>> {
    let request: Value = serde_json::from_slice(request)?;
    let Some(id) = request.get("id") else { return Ok(None) };
    let result = match request["method"].as_str() {
        Some("tools/call") => {
            json!({"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]})
        }
        Some("tools/list") => {
            json!({"tools": [{"name": "echo", "description": "Echo", "inputSchema": {"type": "object"}}]})
        }
        Some("initialize") => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }),
        Some("ping") => json!({}),
        _ => {
            return Ok(Some(
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "No"}}).to_string(),
            ));
        }
    };
    Ok(Some(json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string()))
}

pub fn serve_stdio() -> Result<()> {
    let (mut input, mut output) =
        (BufReader::with_capacity(1 << 16, io::stdin()), BufWriter::new(io::stdout()));
    let mut line = Vec::new();
    while input.read_until(b'\n', &mut line)? > 0 {
        if let Some(response) = answer(&line)? {
            writeln!(output, "{response}")?;
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

pub async fn serve_http() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond)));
    }
}

async fn respond(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let response = Response::builder();
    if request.method() != Method::POST {
        return Ok(response.status(StatusCode::METHOD_NOT_ALLOWED).body(Full::default())?);
    }
    Ok(match answer(&request.into_body().collect().await?.to_bytes())? {
        Some(body) => response.header(header::CONTENT_TYPE, "application/json").body(body.into())?,
        None => response.status(StatusCode::ACCEPTED).body(Full::default())?,
    })
}

/// Starts the HTTP upstream as a process of its own, and returns it with its URL.
pub fn start_http() -> Result<(Process, String)> {
    let mut process = Process(Command::new(env::current_exe()?).arg(HTTP).stdout(Stdio::piped()).spawn()?);
    let url =
        BufReader::new(process.0.stdout.take().context("no output")?).lines().next().context("no URL")??;
    Ok((process, url))
}
