//! One MCP client for every transport and era. It does only what a test tells it to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::{Stream, StreamExt, future::ready};
use http::Method;
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout},
    sync::Mutex,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    task::AbortOnDropHandle,
};

use super::{Endpoint, Era, Profile, Record, Transport, column, merged, messages};
use crate::fixture::Step;

enum Destination {
    Http(Box<Endpoint>),
    Pipe(Mutex<ChildStdin>),
}

type Reader = AbortOnDropHandle<()>;

/// A connected MCP client. Dropping it closes its connections.
pub struct Client {
    pub profile: Profile,
    /// The result of `initialize` or `server/discover`.
    pub server: Value,
    /// The messages that have arrived and that no test has taken yet.
    pub inbox: Record<Value>,
    destination: Destination,
    last_id: AtomicU64,
    log_level: parking_lot::Mutex<Option<String>>,
    readers: Vec<Reader>,
}

impl Client {
    fn new(profile: Profile, destination: Destination) -> Self {
        Self {
            profile,
            server: Value::Null,
            inbox: Record::default(),
            destination,
            last_id: AtomicU64::new(0),
            log_level: parking_lot::Mutex::default(),
            readers: Vec::new(),
        }
    }

    pub async fn over_pipes((output, input): (ChildStdout, ChildStdin), profile: Profile) -> Self {
        let mut client = Self::new(profile, Destination::Pipe(Mutex::new(input)));
        let lines = FramedRead::new(output, LinesCodec::new()).filter_map(|line| ready(line.ok()));
        client
            .readers
            .push(client.read(lines.map(|line| serde_json::from_str(&line).expect("stdout is JSON"))));
        client.handshake().await
    }

    pub async fn over_http(mut endpoint: Endpoint, profile: Profile) -> Self {
        let mut client = Self::new(profile, Destination::Http(endpoint.clone().into()));
        if profile.transport == Transport::Sse {
            let mut events = messages(endpoint.send(Method::GET).await);
            let path = events.next().await.unwrap();
            endpoint.url =
                reqwest::Url::parse(&endpoint.url).unwrap().join(path.as_str().unwrap()).unwrap().into();
            client.readers.push(client.read(events));
        } else if profile.era() == Era::Legacy {
            let response = endpoint.post(profile.opening_request()).await;
            endpoint.headers.extend(
                response
                    .headers()
                    .get("mcp-session-id")
                    .map(|id| (http::HeaderName::from_static("mcp-session-id"), id.clone())),
            );
            client.server = messages(response).next().await.unwrap()["result"].take();
            endpoint =
                endpoint.with("mcp-protocol-version", client.server["protocolVersion"].as_str().unwrap());
            client.readers.push(client.read(messages(endpoint.send(Method::GET).await)));
        }
        client.destination = Destination::Http(endpoint.into());
        client.handshake().await
    }

    async fn handshake(mut self) -> Self {
        if self.server.is_null() {
            self.server = self.submit(self.profile.opening_request()).await.result().await;
        }
        if self.profile.era() == Era::Legacy {
            self.notify("notifications/initialized", json!({})).await;
        }
        self
    }

    fn read(&self, messages: impl Stream<Item = Value> + Send + 'static) -> Reader {
        let inbox = self.inbox.clone();
        AbortOnDropHandle::new(tokio::spawn(messages.map(move |message| inbox.push(message)).collect()))
    }

    /// The endpoint that the client posts to, with its session's headers.
    pub fn endpoint(&self) -> &Endpoint {
        let Destination::Http(endpoint) = &self.destination else { panic!("this client is on stdio") };
        endpoint
    }

    /// Sends any text as one message, and puts what comes back in the inbox.
    pub async fn send(&self, text: impl ToString) {
        let text = text.to_string();
        match &self.destination {
            Destination::Pipe(input) => input.lock().await.write_all((text + "\n").as_bytes()).await.unwrap(),
            Destination::Http(endpoint) => {
                messages(endpoint.post(text).await).for_each(async |message| self.inbox.push(message)).await;
            }
        }
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    async fn submit(&self, request: Value) -> Pending<'_> {
        let mut exchange = None;
        if self.profile.transport == Transport::Http {
            let endpoint = self.endpoint().mirroring(&request);
            let body = request.to_string();
            let reply = futures_util::stream::once(async move { messages(endpoint.post(body).await) });
            exchange = Some(self.read(reply.flatten()));
        } else {
            self.send(&request).await;
        }
        Pending { client: self, request, exchange }
    }

    /// Sends a request without waiting for its response.
    pub async fn begin(&self, method: &str, mut params: Value) -> Pending<'_> {
        if let Some(level) = &*self.log_level.lock() {
            params["_meta"]["io.modelcontextprotocol/logLevel"] = level.as_str().into();
        }
        self.submit(self.profile.request(self.last_id.fetch_add(1, Relaxed) + 1, method, params)).await
    }

    pub async fn result(&self, method: &str, params: Value) -> Value {
        self.begin(method, params).await.result().await
    }

    pub async fn error(&self, method: &str, params: Value) -> Value {
        self.begin(method, params).await.error().await
    }

    /// Begins a call in which a fixture takes these steps. Every such call has the same progress token.
    pub async fn run(&self, tool: &str, steps: &[Step]) -> Pending<'_> {
        self.begin(
            "tools/call",
            merged(Step::call(tool, steps), json!({"_meta": {"progressToken": "token"}})),
        )
        .await
    }

    /// Calls a fixture's tool, and returns what the fixture reports (see [`Pending::call_info`]).
    pub async fn call(&self, tool: &str) -> Value {
        self.run(tool, &[]).await.call_info().await
    }

    /// Calls a tool with plain arguments, and returns the whole response.
    pub async fn invoke(&self, tool: &str, arguments: Value) -> Value {
        self.begin("tools/call", json!({"name": tool, "arguments": arguments})).await.response().await
    }

    /// The names on the first page of tools.
    pub async fn tools(&self) -> Vec<String> {
        column(&self.result("tools/list", json!({})).await["tools"], "name")
    }

    pub async fn set_log_level(&self, level: &str) {
        match self.profile.era() {
            Era::Legacy => drop(self.result("logging/setLevel", json!({"level": level})).await),
            Era::Modern => *self.log_level.lock() = Some(level.into()),
        }
    }

    /// Subscribes to changes of the lists and of these resources, as the client's era does it.
    pub async fn watch(&self, uris: &[&str]) -> Option<Pending<'_>> {
        if self.profile.era() == Era::Legacy {
            for uri in uris {
                self.result("resources/subscribe", json!({"uri": uri})).await;
            }
            return None;
        }
        let filter = json!({
            "toolsListChanged": true,
            "promptsListChanged": true,
            "resourcesListChanged": true,
            "resourceSubscriptions": uris,
        });
        let listening = self.begin("subscriptions/listen", json!({"notifications": filter})).await;
        self.notified("notifications/subscriptions/acknowledged").await;
        Some(listening)
    }

    /// Waits for a notification, and returns its parameters.
    pub async fn notified(&self, method: &str) -> Value {
        self.inbox.take(method, |message| message["method"] == method).await["params"].take()
    }

    /// The parameter `key` of each notification with this method so far.
    pub fn notified_values(&self, method: &str, key: &str) -> Vec<Value> {
        let heard = self.inbox.matching(|message| message["method"] == method);
        heard.iter().map(|message| message["params"][key].clone()).collect()
    }
}

/// A request in flight. Over Streamable HTTP, dropping it closes its connection.
pub struct Pending<'a> {
    client: &'a Client,
    pub request: Value,
    exchange: Option<Reader>,
}

impl Pending<'_> {
    pub async fn response(&self) -> Value {
        let answers = |message: &Value| message["id"] == self.request["id"] && message["method"].is_null();
        self.client.inbox.nth(0, &format!("the response to {}", self.request["method"]), answers).await
    }

    async fn member(&self, key: &str) -> Value {
        let response = self.response().await;
        response.get(key).cloned().unwrap_or_else(|| panic!("no {key} in {response}"))
    }

    pub async fn result(&self) -> Value {
        self.member("result").await
    }

    pub async fn error(&self) -> Value {
        self.member("error").await
    }

    /// What a fixture reports of the call: its `upstream`, `tool`, `era`, `pid` and the `answers` that
    /// it got.
    pub async fn call_info(&self) -> Value {
        let result = self.result().await;
        result.get("structuredContent").cloned().unwrap_or_else(|| panic!("no account in {result}"))
    }

    /// Waits for the next question. Its `id` is a request's id or an input request's key.
    pub async fn question(&self) -> Value {
        if self.client.profile.era() == Era::Legacy {
            let asks = |message: &Value| !message["id"].is_null() && message["method"].is_string();
            return self.client.inbox.take("a question", asks).await;
        }
        let result = self.result().await;
        assert_eq!(result["resultType"], "input_required", "{result}");
        let (key, request) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
        merged(request.clone(), json!({"id": key}))
    }

    /// The parameters with which a modern client answers.
    pub async fn retry(&self, question: &Value, answer: &Value) -> Value {
        let state = self.result().await["requestState"].take();
        let responses = json!({question["id"].as_str().unwrap(): answer});
        merged(self.request["params"].clone(), json!({"requestState": state, "inputResponses": responses}))
    }

    pub async fn answer(&mut self, question: &Value, answer: &Value) {
        match self.client.profile.era() {
            Era::Legacy => {
                self.client.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer})).await
            }
            Era::Modern => {
                let params = self.retry(question, answer).await;
                *self = self.client.begin(self.request["method"].as_str().unwrap(), params).await;
            }
        }
    }

    /// Cancels the request, as the client's era and transport do it.
    pub async fn cancel(self) {
        if self.exchange.is_none() || self.client.profile.era() == Era::Legacy {
            self.client.notify("notifications/cancelled", json!({"requestId": self.request["id"]})).await;
        }
    }
}
