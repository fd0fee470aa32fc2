//! An ingress with TLS, which misbehaves as it is told to.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Report, doctor};
use crate::{
    fixture::{Authority, host_with},
    harness::{Gateway, Launch, Record, http_client, merged},
    sign_in::flow::user,
};

pub fn login() -> Value {
    json!({"login": {"users": [user("ada", json!({}))]}})
}

/// A fault of the ingress. Where it has a path, it affects every path with that prefix.
#[derive(Clone)]
pub enum IngressFault {
    /// Answers in the gateway's place, with a status and a header.
    Answer(&'static str, u16, (&'static str, String)),
    /// Answers in the gateway's place, with a status and a body.
    Body(&'static str, u16, String),
    /// Replaces members of the gateway's JSON.
    Patch(&'static str, Value),
    Hang(&'static str),
    /// Removes a header, in both directions.
    Strip(&'static str),
}

#[derive(Default)]
struct Shared {
    target: Mutex<String>,
    injected: Mutex<Vec<IngressFault>>,
    requests: Record<String>,
}

pub struct Ingress {
    pub url: String,
    authority: Authority,
    shared: Arc<Shared>,
    _serving: AbortOnDropHandle<()>,
}

impl Ingress {
    /// Starts an ingress whose certificate is for `host`.
    pub async fn named(host: &str) -> Self {
        let authority = Authority::new();
        let shared = Arc::<Shared>::default();
        let router = Router::new().fallback(pass_on).with_state(Arc::clone(&shared));
        let (url, _serving) = host_with(router, Some(authority.acceptor(host, "http/1.1"))).await;
        Self { url, authority, shared, _serving }
    }

    pub async fn in_front_of(settings: Value) -> (Self, Gateway) {
        let ingress = Self::named("127.0.0.1").await;
        let gateway = ingress.start_gateway(settings).await;
        (ingress, gateway)
    }

    pub async fn start_gateway(&self, settings: Value) -> Gateway {
        let gateway = Gateway::start(merged(json!({"public_url": self.url}), settings)).await;
        *self.shared.target.lock() = gateway.url("");
        gateway
    }

    pub fn inject(&self, injected: impl IntoIterator<Item = IngressFault>) {
        *self.shared.injected.lock() = Vec::from_iter(injected);
    }

    /// The verb and path of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.all()
    }

    /// The `doctor` command for a path at this ingress, set up to trust its certificate.
    pub fn doctor(&self, path: &str) -> Launch {
        doctor(&format!("{}{path}", self.url)).trusting(&self.authority)
    }

    pub async fn report(&self) -> Report {
        Report::of(self.doctor("/mcp")).await
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let injected = shared.injected.lock().clone();
    let path = head.uri.path().to_owned();
    shared.requests.push(format!("{} {path}", head.method));
    for fault in &injected {
        let answer = Response::builder();
        match fault.clone() {
            IngressFault::Answer(at, status, (name, value)) if path.starts_with(at) => {
                return answer.status(status).header(name, value).body(Body::empty()).unwrap();
            }
            IngressFault::Body(at, status, body) if path.starts_with(at) => {
                return answer.status(status).body(body.into()).unwrap();
            }
            IngressFault::Hang(at) if path.starts_with(at) => std::future::pending().await,
            IngressFault::Strip(name) => drop(head.headers.remove(name)),
            _ => {}
        }
    }
    let url = format!("{}{path}", shared.target.lock());
    let onward = http_client()
        .request(head.method, url)
        .headers(head.headers)
        .body(to_bytes(body, usize::MAX).await.unwrap());
    let response = onward.send().await.unwrap();
    let status = response.status();
    let mut headers = response.headers().clone();
    let mut body = response.text().await.unwrap();
    for fault in injected {
        match fault {
            IngressFault::Patch(at, members) if path.starts_with(at) => {
                body = serde_json::from_str(&body).map_or(body, |json| merged(json, members).to_string());
            }
            IngressFault::Strip(name) => drop(headers.remove(name)),
            _ => {}
        }
    }
    headers.remove("content-length");
    headers.remove("transfer-encoding");
    (status, headers, body).into_response()
}
