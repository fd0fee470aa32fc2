//! The two forms of response, JSON and an event stream, and which of them a client accepts.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use portico_protocol::{
    framing::Framing,
    headers::{EVENT_STREAM, JSON},
};
use tokio::time::timeout;

/// This is well under the 60 seconds after which proxies usually give up on a quiet connection.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

pub fn json(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}

/// An event stream, with a heartbeat whenever it has been quiet for a while.
pub fn event_stream(events: impl Stream<Item = Bytes> + Send + Unpin + 'static) -> Response {
    let beating = stream::unfold(events, |mut events| async {
        let event = timeout(HEARTBEAT_INTERVAL, events.next()).await.unwrap_or(Some(Framing::HEARTBEAT))?;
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

/// What a client's `Accept` header allows. If there is none, it allows both.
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
        let started = Instant::now();
        let mut body = event_stream(stream::pending()).into_body();
        for beat in 1..=3 {
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), Framing::HEARTBEAT);
            assert_eq!(started.elapsed(), HEARTBEAT_INTERVAL * beat);
        }
    }
}
