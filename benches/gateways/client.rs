//! An MCP client on one connection, which checks every answer.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{gateway::Running, payload::LargeResult};

const ARGUMENT_BYTES: usize = 100;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Modern];

    pub fn revision(self) -> &'static str {
        match self {
            Self::Legacy => "2025-11-25",
            Self::Modern => "2026-07-28",
        }
    }
}

pub struct Client {
    sender: SendRequest<Full<Bytes>>,
    path: &'static str,
    era: Era,
    headers: HeaderMap,
    /// The connection's local port, which makes this client's arguments unique.
    port: u16,
    last_id: u64,
}

impl Client {
    pub async fn connect(gateway: &Running, era: Era) -> Result<Self> {
        Self::connect_with(gateway, era, gateway.token.as_deref()).await
    }

    pub async fn connect_with(gateway: &Running, era: Era, token: Option<&str>) -> Result<Self> {
        let stream = TcpStream::connect(gateway.address).await?;
        stream.set_nodelay(true)?;
        let port = stream.local_addr()?.port();
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, gateway.address.to_string().try_into()?);
        headers.insert(header::CONTENT_TYPE, "application/json".try_into()?);
        headers.insert(header::ACCEPT, "application/json, text/event-stream".try_into()?);
        headers.insert("mcp-protocol-version", era.revision().try_into()?);
        let mut client = Self { sender, path: gateway.path, era, headers, port, last_id: 0 };
        token.map(|token| client.sign_in(token)).transpose()?;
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

    /// Sends this token from now on.
    pub fn sign_in(&mut self, token: &str) -> Result<()> {
        self.headers.insert(header::AUTHORIZATION, format!("Bearer {token}").try_into()?);
        Ok(())
    }

    /// Waits for a gateway that is starting, and returns a client with the names of its echo tools.
    pub async fn when_ready(gateway: &Running, era: Era, suffix: &str) -> Result<(Self, Vec<String>)> {
        let attempt = async || {
            let mut client = Self::connect(gateway, era).await?;
            let (listed, _) = client.request("tools/list", json!({})).await?;
            let names =
                listed["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["name"].as_str());
            let names: Vec<_> = names.filter(|name| name.ends_with(suffix)).map(str::to_owned).collect();
            ensure!(!names.is_empty(), "the tool is not listed");
            Ok((client, names))
        };
        loop {
            match attempt().await {
                Err(_) if gateway.started.elapsed() < STARTUP_TIMEOUT => {
                    std::thread::sleep(Duration::from_micros(200))
                }
                outcome => {
                    return outcome
                        .map_err(|error| error.context(format!("{} did not come up", gateway.kind.name())));
                }
            }
        }
    }

    /// Calls an echo tool, and returns how long that took. With `large`, the result must hold that value too.
    pub async fn echo(&mut self, tool: &str, large: Option<(LargeResult, &Value)>) -> Result<Duration> {
        let text = format!("{:x<ARGUMENT_BYTES$}", format!("{}-{}", self.port, self.last_id));
        let mut arguments = json!({"text": text});
        if let Some((large, _)) = large {
            arguments["large"] = (large as usize).into();
        }
        let (result, latency) =
            self.request("tools/call", json!({"name": tool, "arguments": arguments})).await?;
        ensure!(
            result["content"][0]["text"] == text
                && large
                    .map_or(result["content"][1].is_null(), |(large, value)| result.pointer(large.pointer())
                        == Some(value)),
            "wrong result: {:.300}",
            result.to_string()
        );
        Ok(latency)
    }

    /// Sends a request, and returns the result and the time until its last byte.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<(Value, Duration)> {
        let message = self.message(method, params);
        let (body, latency) = self.post(&message).await?;
        let body = str::from_utf8(&body)?;
        let mut response: Value = serde_json::from_str(
            body.lines().rev().find_map(|line| line.strip_prefix("data:")).unwrap_or(body),
        )?;
        ensure!(
            response["id"] == self.last_id && response["result"].is_object(),
            "wrong response: {body:.300}"
        );
        Ok((response["result"].take(), latency))
    }

    /// Turns the connection into a stream of announcements, which stays open while the body is kept.
    pub async fn listen(mut self) -> Result<Incoming> {
        let response = match self.era {
            Era::Legacy => self.send(Method::GET, self.headers.clone(), Bytes::new()).await?,
            Era::Modern => {
                let wanted = json!({"notifications": {"toolsListChanged": true}});
                let message = self.message("subscriptions/listen", wanted);
                self.send(Method::POST, self.headers_for(&message)?, message.to_string().into()).await?
            }
        };
        let is_stream = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        ensure!(is_stream, "the stream was refused with {}", response.status());
        Ok(response.into_body())
    }

    fn message(&mut self, method: &str, mut params: Value) -> Value {
        if self.era == Era::Modern {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": self.era.revision(),
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
            });
        }
        self.last_id += 1;
        json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
    }

    fn headers_for(&self, message: &Value) -> Result<HeaderMap> {
        let mut headers = self.headers.clone();
        for (name, value) in [("mcp-method", &message["method"]), ("mcp-name", &message["params"]["name"])] {
            if let (Era::Modern, Some(value)) = (self.era, value.as_str()) {
                headers.insert(name, value.try_into()?);
            }
        }
        Ok(headers)
    }

    async fn post(&mut self, message: &Value) -> Result<(Bytes, Duration)> {
        let headers = self.headers_for(message)?;
        let body = message.to_string().into();
        let started = Instant::now();
        let (mut head, body) = self.send(Method::POST, headers, body).await?.into_parts();
        let body = body.collect().await?;
        let latency = started.elapsed();
        if let Some(session) = head.headers.remove("mcp-session-id") {
            self.headers.insert("mcp-session-id", session);
        }
        Ok((body.to_bytes(), latency))
    }

    async fn send(&mut self, method: Method, headers: HeaderMap, body: Bytes) -> Result<Response<Incoming>> {
        let mut request = Request::builder().method(method).uri(self.path).body(body.into())?;
        *request.headers_mut() = headers;
        self.sender.ready().await?;
        Ok(self.sender.send_request(request).await?)
    }
}
