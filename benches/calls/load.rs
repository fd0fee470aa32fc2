//! Clients that call as fast as they are answered, and check every answer.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

const CONNECTIONS: usize = 32;
const ARGUMENT_BYTES: usize = 100;
const STARTUP: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub fn revision(self) -> &'static str {
        match self {
            Self::Legacy => "2025-11-25",
            Self::Modern => "2026-07-28",
        }
    }
}

pub struct Load {
    clients: Vec<Client>,
    tool: String,
}

impl Load {
    pub async fn connect(address: SocketAddr, path: &'static str, era: Era) -> Result<Self> {
        let deadline = Instant::now() + STARTUP;
        let tool = loop {
            match async { Client::connect(address, path, era).await?.find_echo().await }.await {
                Ok(tool) => break tool,
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context("the gateway did not come up"));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        Ok(Self {
            clients: try_join_all((0..CONNECTIONS).map(|_| Client::connect(address, path, era))).await?,
            tool,
        })
    }

    /// The latency of every call made in this time.
    pub async fn run(&mut self, time: Duration) -> Result<Vec<Duration>> {
        let end = Instant::now() + time;
        let clients = self
            .clients
            .iter_mut()
            .enumerate()
            .map(|(number, client)| client.call_until(end, number, &self.tool));
        Ok(try_join_all(clients).await?.concat())
    }
}

struct Client {
    sender: SendRequest<Full<Bytes>>,
    host: String,
    path: &'static str,
    era: Era,
    session: Option<HeaderValue>,
    last_id: u64,
}

impl Client {
    async fn connect(address: SocketAddr, path: &'static str, era: Era) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut client = Self { sender, host: address.to_string(), path, era, session: None, last_id: 0 };
        if era == Era::Legacy {
            let info = json!({"name": "bench", "version": "1"});
            client
                .request(
                    "initialize",
                    json!({"protocolVersion": era.revision(), "capabilities": {}, "clientInfo": info}),
                )
                .await?;
            client.post(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
        }
        Ok(client)
    }

    async fn find_echo(&mut self) -> Result<String> {
        let result = self.request("tools/list", json!({})).await?;
        let mut names =
            result["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str());
        Ok(names.find(|name| name.ends_with("echo")).context("the tool is not listed")?.to_owned())
    }

    async fn call_until(&mut self, end: Instant, number: usize, tool: &str) -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        while Instant::now() < end {
            let text = format!("{:x<ARGUMENT_BYTES$}", format!("{number}-{}", self.last_id));
            let started = Instant::now();
            let result =
                self.request("tools/call", json!({"name": tool, "arguments": {"text": text}})).await?;
            latencies.push(started.elapsed());
            ensure!(result["content"][0]["text"] == text, "wrong result: {result}");
        }
        Ok(latencies)
    }

    async fn request(&mut self, method: &str, mut params: Value) -> Result<Value> {
        if self.era == Era::Modern {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": self.era.revision(),
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
            });
        }
        self.last_id += 1;
        let body = self
            .post(&json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}))
            .await?;
        let body = str::from_utf8(&body)?;
        let mut response: Value = serde_json::from_str(
            body.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(body),
        )?;
        ensure!(
            response["id"] == self.last_id && response["result"].is_object(),
            "wrong response: {response}"
        );
        Ok(response["result"].take())
    }

    async fn post(&mut self, message: &Value) -> Result<Bytes> {
        let mut request = Request::post(self.path)
            .header(header::HOST, &self.host)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header("mcp-protocol-version", self.era.revision());
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        for (name, value) in [("mcp-method", &message["method"]), ("mcp-name", &message["params"]["name"])] {
            if let (Era::Modern, Some(value)) = (self.era, value.as_str()) {
                request = request.header(name, value);
            }
        }
        self.sender.ready().await?;
        let (mut head, body) =
            self.sender.send_request(request.body(message.to_string().into())?).await?.into_parts();
        self.session = head.headers.remove("mcp-session-id").or(self.session.take());
        Ok(body.collect().await?.to_bytes())
    }
}
