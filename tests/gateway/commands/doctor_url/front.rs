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

use super::{Walk, doctor};
use crate::{
    fixture::{Authority, host_with},
    harness::{Gateway, Launch, Record, merged, web},
    sign_in::flow::user,
};

pub fn login() -> Value {
    json!({"login": {"users": [user("ada", json!({}))]}})
}

/// A fault. Where it has a path, it affects every path that starts so.
#[derive(Clone)]
pub enum Plant {
    /// Answers in the gateway's place, with a status and a header.
    Answer(&'static str, u16, (&'static str, String)),
    /// The same, with a body.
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
    plants: Mutex<Vec<Plant>>,
    requests: Record<String>,
}

pub struct Front {
    pub url: String,
    authority: Authority,
    shared: Arc<Shared>,
    _serving: AbortOnDropHandle<()>,
}

impl Front {
    /// One whose certificate is for `host`.
    pub async fn named(host: &str) -> Self {
        let (authority, shared) = (Authority::new(), Arc::<Shared>::default());
        let router = Router::new().fallback(pass_on).with_state(Arc::clone(&shared));
        let (url, _serving) = host_with(router, Some(authority.acceptor(host, "http/1.1"))).await;
        Self { url, authority, shared, _serving }
    }

    pub async fn before(settings: Value) -> (Self, Gateway) {
        let front = Self::named("127.0.0.1").await;
        let gateway = front.lead_to(settings).await;
        (front, gateway)
    }

    pub async fn lead_to(&self, settings: Value) -> Gateway {
        let gateway = Gateway::start(merged(json!({"public_url": self.url}), settings)).await;
        *self.shared.target.lock() = gateway.url("");
        gateway
    }

    pub fn plant(&self, plants: impl IntoIterator<Item = Plant>) {
        *self.shared.plants.lock() = Vec::from_iter(plants);
    }

    /// The verb and path of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.all()
    }

    /// The command for one of its paths, trusting its certificate.
    pub fn doctor(&self, path: &str) -> Launch {
        doctor(&format!("{}{path}", self.url)).trusting(&self.authority)
    }

    pub async fn walk(&self) -> Walk {
        Walk::of(self.doctor("/mcp")).await
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let ((mut head, body), plants) = (request.into_parts(), shared.plants.lock().clone());
    let path = head.uri.path().to_owned();
    shared.requests.push(format!("{} {path}", head.method));
    for plant in &plants {
        let answer = Response::builder();
        match plant.clone() {
            Plant::Answer(at, status, (name, value)) if path.starts_with(at) => {
                return answer.status(status).header(name, value).body(Body::empty()).unwrap();
            }
            Plant::Body(at, status, body) if path.starts_with(at) => {
                return answer.status(status).body(body.into()).unwrap();
            }
            Plant::Hang(at) if path.starts_with(at) => std::future::pending().await,
            Plant::Strip(name) => drop(head.headers.remove(name)),
            _ => {}
        }
    }
    let url = format!("{}{path}", shared.target.lock());
    let onward =
        web().request(head.method, url).headers(head.headers).body(to_bytes(body, usize::MAX).await.unwrap());
    let response = onward.send().await.unwrap();
    let (status, mut headers) = (response.status(), response.headers().clone());
    let mut body = response.text().await.unwrap();
    for plant in plants {
        match plant {
            Plant::Patch(at, members) if path.starts_with(at) => {
                body = serde_json::from_str(&body).map_or(body, |json| merged(json, members).to_string());
            }
            Plant::Strip(name) => drop(headers.remove(name)),
            _ => {}
        }
    }
    headers.remove("content-length");
    headers.remove("transfer-encoding");
    (status, headers, body).into_response()
}
