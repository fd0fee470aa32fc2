//! What the HTTP transports share: reading a body, refusing a request, and writing an event stream.

use std::{convert::Infallible, fmt::Display, time::Duration};

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use portico_protocol::{
    Id, Message, RpcError,
    framing::Framing,
    headers::{EVENT_STREAM, JSON, is_media_type},
};
use tokio::time::{Instant, timeout, timeout_at};

/// The longest silence in the middle of a request body.
const BODY_STALL: Duration = Duration::from_secs(10);
/// The slowest upload, in bytes a second, so that a trickle cannot hold a connection for ever.
const MIN_UPLOAD_RATE: u64 = 4096;
/// How long a refused body is read and discarded. Closing on unread data resets the connection, and the
/// client might never see the refusal.
const DISCARD: Duration = Duration::from_secs(2);
/// Well under the 60 seconds after which proxies usually give up on a quiet connection.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// An HTTP error status, with a JSON-RPC error that says why.
pub struct Rejection(pub StatusCode, pub Box<Message>);

impl Rejection {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self::of(status, RpcError::invalid_request(why))
    }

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

    pub fn wrong_method(allowed: &'static str) -> Response {
        ([(header::ALLOW, allowed)], Self::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("Use {allowed}")))
            .into_response()
    }

    pub fn bad_request(response: impl Into<Box<Message>>) -> Self {
        Self(StatusCode::BAD_REQUEST, response.into())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        json(self.0, self.1.encode())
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
        (header::CONTENT_TYPE, EVENT_STREAM),
        (header::CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers.map(|(name, value)| (name, HeaderValue::from_static(value))), Body::from_stream(beating))
        .into_response()
}

/// Reads a body that says that it is JSON.
pub async fn read_json(headers: &HeaderMap, body: Body, limit: usize) -> Result<Bytes, Rejection> {
    if is_media_type(headers.get(header::CONTENT_TYPE), JSON) {
        return read_body(headers, body, limit).await;
    }
    discard(headers, body);
    Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"))
}

/// Reads a body of at most `limit` bytes.
pub async fn read_body(headers: &HeaderMap, mut body: Body, limit: usize) -> Result<Bytes, Rejection> {
    let read = match headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        true => Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "A compressed body is not accepted")),
        false => read(&mut body, limit).await,
    };
    if read.as_ref().is_err_and(|Rejection(status, _)| *status != StatusCode::REQUEST_TIMEOUT) {
        discard(headers, body);
    }
    read
}

fn discard(headers: &HeaderMap, mut body: Body) {
    // A client that waits for `100 Continue` has sent nothing, and reading would invite it to.
    if !headers.contains_key(header::EXPECT) {
        tokio::spawn(timeout(DISCARD, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

async fn read(body: &mut Body, limit: usize) -> Result<Bytes, Rejection> {
    let too_large = || {
        Rejection::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("The request is larger than body_limit ({limit} bytes)"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (started, mut collected) = (Instant::now(), Vec::new());
    let mut deadline = started + BODY_STALL;
    while !body.is_end_stream() {
        let chunk = match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => break,
            Ok(Some(Err(_))) => {
                return Err(Rejection::new(StatusCode::BAD_REQUEST, "The request body was cut off"));
            }
            Err(_) => return Err(Rejection::new(StatusCode::REQUEST_TIMEOUT, "The request body stalled")),
        };
        if collected.len() + chunk.len() > limit {
            return Err(too_large());
        }
        if collected.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        }
        collected.extend_from_slice(&chunk);
        deadline = Instant::now()
            .min(started + Duration::from_secs(collected.len() as u64 / MIN_UPLOAD_RATE))
            + BODY_STALL;
    }
    Ok(collected.into())
}

/// What a client's `Accept` header allows. Without one, anything.
#[derive(Clone, Copy)]
pub struct Accepts {
    pub json: bool,
    pub events: bool,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut accepts = Self {
            json: !headers.contains_key(header::ACCEPT),
            events: !headers.contains_key(header::ACCEPT),
        };
        for range in headers
            .get_all(header::ACCEPT)
            .iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        {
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
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_quiet_stream_has_a_heartbeat_every_fifteen_seconds() {
        let (started, mut body) = (Instant::now(), event_stream(stream::pending()).into_body());
        for beat in 1..=3 {
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), Framing::HEARTBEAT);
            assert_eq!(started.elapsed(), HEARTBEAT * beat);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_trickles_is_refused_but_a_slow_one_is_read() {
        let upload = |chunk: usize| {
            Body::from_stream(stream::iter(0..10).then(move |_| async move {
                tokio::time::sleep(Duration::from_secs(5)).await;
                Ok::<_, Infallible>(vec![b' '; chunk])
            }))
        };
        assert_eq!(read(&mut upload(1), usize::MAX).await.err().unwrap().0, StatusCode::REQUEST_TIMEOUT);
        assert_eq!(read(&mut upload(30_000), usize::MAX).await.ok().unwrap().len(), 300_000);
    }
}
