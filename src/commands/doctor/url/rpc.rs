//! Single MCP requests over Streamable HTTP. Unlike an upstream's link, it hides no status and retries nothing.

use http::{HeaderValue, Method, header};
use portico_oauth::{FetchError, read_body};
use portico_protocol::{
    Era, Revision,
    framing::{Frame, SseDecoder, SseEvent},
    headers::{self, EVENT_STREAM, JSON, is_media_type},
    meta,
};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::{Probe, Token};

const MAX_MESSAGE: usize = 64 << 20;

pub struct Client<'a> {
    probe: &'a Probe,
    token: Option<&'a Token>,
    /// It is `None` until the handshake has settled it.
    pub revision: Option<Revision>,
    pub session: Option<HeaderValue>,
    last_id: u64,
}

impl<'a> Client<'a> {
    pub fn new(probe: &'a Probe, token: Option<&'a Token>) -> Self {
        Self { probe, token, revision: None, session: None, last_id: 0 }
    }

    pub async fn request(&mut self, method: &str, mut params: Value) -> Result<Response, FetchError> {
        self.last_id += 1;
        if self.is_modern() {
            params["_meta"] = json!({
                meta::REVISION: Revision::MODERN.name(),
                meta::CLIENT_CAPABILITIES: {},
                meta::CLIENT_INFO: identity(),
            });
        }
        self.post(method, json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}))
            .await
    }

    pub async fn notify(&self, method: &str) -> Result<Response, FetchError> {
        self.post(method, json!({"jsonrpc": "2.0", "method": method})).await
    }

    /// Ends the session, if there is one. A server may decline to.
    pub async fn close(self) {
        if self.session.is_some() {
            drop(portico_oauth::send(Method::DELETE, &self.probe.url, |delete| self.identify(delete)).await);
        }
    }

    fn is_modern(&self) -> bool {
        self.revision.is_some_and(|revision| revision.era() == Era::Modern)
    }

    async fn post(&self, method: &str, message: Value) -> Result<Response, FetchError> {
        let prepare = |post| {
            let post = self.identify(post).header(header::ACCEPT, format!("{JSON}, {EVENT_STREAM}"));
            let post = if self.is_modern() { post.header(headers::METHOD, method) } else { post };
            post.header(header::CONTENT_TYPE, JSON).body(message.to_string())
        };
        portico_oauth::send(Method::POST, &self.probe.url, prepare).await
    }

    fn identify(&self, request: RequestBuilder) -> RequestBuilder {
        let known = [
            (header::AUTHORIZATION, self.token.map(|token| token.header.clone())),
            (headers::REVISION, self.revision.map(|revision| HeaderValue::from_static(revision.name()))),
            (headers::SESSION_ID, self.session.clone()),
        ];
        request.headers(known.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

fn identity() -> Value {
    json!({"name": "portico-doctor", "version": env!("CARGO_PKG_VERSION")})
}

pub fn initialize_params() -> Value {
    json!({"protocolVersion": Revision::LAST_LEGACY.name(), "capabilities": {}, "clientInfo": identity()})
}

/// The JSON-RPC response in a body or an event stream, or null if there is none.
pub async fn read(mut response: Response) -> Result<Value, FetchError> {
    if !is_media_type(response.headers().get(header::CONTENT_TYPE), EVENT_STREAM) {
        return Ok(serde_json::from_slice(&read_body(response, MAX_MESSAGE).await?).unwrap_or_default());
    }
    let url = response.url().clone();
    let mut decoder = SseDecoder::new(MAX_MESSAGE);
    while let Some(chunk) = response.chunk().await.map_err(|error| FetchError::of_request(&url, error))? {
        let mut input = &chunk[..];
        while let Some(event) = decoder.next(&mut input) {
            if let SseEvent::Message(Frame::Whole(data)) = event
                && let Ok(message) = serde_json::from_slice::<Value>(&data)
                && message.get("method").is_none()
            {
                return Ok(message);
            }
        }
    }
    Ok(Value::Null)
}

/// The message of an error response after a colon, or nothing if there is none.
pub fn error_suffix(message: &Value) -> String {
    message["error"]["message"].as_str().map(|suffix| format!(": {suffix}")).unwrap_or_default()
}
