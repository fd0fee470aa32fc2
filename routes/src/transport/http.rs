//! What the HTTP transports share: refusing a request, and writing an event stream.

use std::{convert::Infallible, fmt::Display, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use portico_protocol::{
    CallError, Era, Id, LimitExceeded, Message, Revision, RpcError,
    framing::Framing,
    headers::{self, EVENT_STREAM, JSON},
};
use tokio::time::timeout;

/// Well under the 60 seconds after which proxies usually give up on a quiet connection.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// An HTTP error status, with a JSON-RPC error that says why.
pub struct Rejection(pub StatusCode, pub Box<Message>);

impl Rejection {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self::of(status, RpcError::invalid_request(why))
    }

    #[cold]
    pub fn of(status: StatusCode, error: RpcError) -> Self {
        Self(status, Box::new(Message::Response { id: None, outcome: Err(error) }))
    }

    /// The same error as the response to a request whose id is known.
    pub fn answering(mut self, request: Id) -> Self {
        if let Message::Response { id, .. } = &mut *self.1 {
            *id = Some(request);
        }
        self
    }

    pub fn unavailable(why: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    /// A cap's refusal of a request that has not become a call, so that only its headers can tell its era.
    pub fn overloaded(refusal: LimitExceeded, request: &HeaderMap) -> Self {
        metrics::counter!("portico_refusals_total", "reason" => refusal.limit.name()).increment(1);
        let is_modern = request.get(headers::REVISION).is_some_and(|name| name == Revision::MODERN.name());
        let era = if is_modern { Era::Modern } else { Era::Legacy };
        Self::of(StatusCode::TOO_MANY_REQUESTS, CallError::Limited(refusal).into_rpc(era))
    }

    pub fn wrong_method(allowed: &'static str) -> Response {
        ([(header::ALLOW, allowed)], Self::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("Use {allowed}")))
            .into_response()
    }

    #[cold]
    pub fn bad_request(response: impl Into<Box<Message>>) -> Self {
        Self(StatusCode::BAD_REQUEST, response.into())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let retry_after = (self.0 == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (retry_after, json(self.0, self.1.encode())).into_response()
    }
}

pub fn json(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

pub fn not_found() -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, "Nothing is here. MCP is at /mcp, and /mcps lists the REST routes")
}

/// An event stream, with a heartbeat whenever it has been quiet for a while.
pub fn event_stream(events: impl Stream<Item = Bytes> + Send + Unpin + 'static) -> Response {
    let beating = stream::unfold(events, |mut events| async {
        let event = timeout(HEARTBEAT, events.next()).await.unwrap_or(Some(Framing::HEARTBEAT))?;
        Some((Ok::<_, Infallible>(event), events))
    });
    let headers = [
        // Without a charset, some clients read a text type as Latin-1.
        (header::CONTENT_TYPE, "text/event-stream; charset=utf-8"),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers.map(|(name, value)| (name, HeaderValue::from_static(value))), Body::from_stream(beating))
        .into_response()
}

/// What a client's `Accept` header allows. Without one, anything.
#[derive(Clone, Copy)]
pub struct Accepts {
    pub json: bool,
    pub events: bool,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut values = headers.get_all(header::ACCEPT).into_iter().peekable();
        let is_absent = values.peek().is_none();
        let mut accepts = Self { json: is_absent, events: is_absent };
        for range in values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')) {
            let essence = range.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
            let is_any_of =
                |names: [&str; 3]| names.iter().any(|name| essence.eq_ignore_ascii_case(name.as_bytes()));
            accepts.json |= is_any_of([JSON, "application/*", "*/*"]);
            accepts.events |= is_any_of([EVENT_STREAM, "text/*", "*/*"]);
        }
        accepts
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_quiet_stream_has_a_heartbeat_every_fifteen_seconds() {
        let (started, mut body) = (Instant::now(), event_stream(stream::pending()).into_body());
        for beat in 1..=3 {
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), Framing::HEARTBEAT);
            assert_eq!(started.elapsed(), HEARTBEAT * beat);
        }
    }
}
