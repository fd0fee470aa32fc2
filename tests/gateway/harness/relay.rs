//! A gateway with one relay, and a client that sends paths and bodies exactly as they are given.

use axum::{body::Body, response::IntoResponse};
use bytes::Bytes;
use http::{Request, Response, Version, request};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{Gateway, Launch, entry, merged, token, within};
use crate::fixture::{Fixture, RelayTarget, RelayedRequest, Script};

pub const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

/// A gateway that relays `/up/http` to `/base` at the target. The caller `ada` may use the relay.
pub struct Relay {
    pub gateway: Gateway,
    pub target: RelayTarget,
    _up: Fixture,
}

impl Relay {
    /// Starts a relay whose upstream has these settings.
    pub async fn start(settings: Value) -> Self {
        Self::to(RelayTarget::start(None).await, settings, Launch::new).await
    }

    /// Like [`start`](Self::start), with settings for the gateway too.
    pub async fn under(config: Value, settings: Value) -> Self {
        Self::to(RelayTarget::start(None).await, settings, |base| Launch::new(merged(base, config))).await
    }

    pub async fn to(target: RelayTarget, settings: Value, launch: impl FnOnce(Value) -> Launch) -> Self {
        let up = Script::child("up").start().await;
        let upstream = up.with(merged(json!({"relay_url": format!("{}/base/", target.url)}), settings));
        let config =
            json!({"clients": [entry("ada", json!({}))], "queue_timeout": "0s", "upstreams": [upstream]});
        Self { gateway: launch(config).start().await, target, _up: up }
    }

    /// A request of ada's for a path below the relay.
    pub fn request(method: &str, path: &str) -> request::Builder {
        let request = Request::builder().method(method).uri(format!("/up/http{path}"));
        request.header("authorization", format!("Bearer {}", token("ada")))
    }

    /// Sends a request on a connection of its own, which closes when the response or this future is dropped.
    pub async fn send(&self, request: request::Builder, body: impl Into<Body>) -> Response<Body> {
        let mut request = request.body(body.into()).unwrap();
        let address = &self.gateway.address;
        let socket = TokioIo::new(TcpStream::connect(address).await.unwrap());
        let response = if request.version() == Version::HTTP_2 {
            *request.uri_mut() = format!("http://{address}{}", request.uri()).parse().unwrap();
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
            tokio::spawn(connection);
            within("a response", sender.send_request(request)).await
        } else {
            request.headers_mut().insert("host", address.parse().unwrap());
            let (mut sender, connection) = http1::handshake(socket).await.unwrap();
            tokio::spawn(connection);
            within("a response", sender.send_request(request)).await
        };
        response.unwrap().map(Body::new)
    }

    /// The status and the text of an answer that the gateway gives by itself.
    pub async fn refusal(&self, request: request::Builder) -> (u16, String) {
        let response = self.send(request, ()).await;
        assert_eq!(response.headers()["content-type"], "text/plain; charset=utf-8", "{response:?}");
        (response.status().as_u16(), whole(response.into_body()).await)
    }

    /// Returns the request as the target gets it, and the target's answer as the client gets it.
    pub async fn exchange(
        &self,
        request: request::Builder,
        body: impl Into<Body>,
        answer: impl IntoResponse,
    ) -> (Request<String>, Response<String>) {
        let serving = async {
            let RelayedRequest { head, body, reply } = self.target.next().await;
            let request = Request::from_parts(head, whole(body).await);
            reply.send(answer);
            request
        };
        let (request, response) = tokio::join!(serving, self.send(request, body));
        let (head, body) = response.into_parts();
        (request, Response::from_parts(head, whole(body).await))
    }

    /// The target's answer to a plain GET, as the client gets it.
    pub async fn answered(&self, answer: impl IntoResponse) -> Response<String> {
        self.exchange(Self::request("GET", "/a/b"), (), answer).await.1
    }
}

pub async fn whole(body: Body) -> String {
    String::from_utf8(within("a whole body", body.collect()).await.unwrap().to_bytes().into()).unwrap()
}

/// The next piece of a body, or `None` if it has broken off.
pub async fn piece(body: &mut Body) -> Option<Bytes> {
    within("more of a body", body.frame()).await.expect("the body is not over").ok()?.into_data().ok()
}
