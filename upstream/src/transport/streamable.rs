//! The Streamable HTTP transport: each message is a POST, and its reply is that POST's body.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_stream::try_stream;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header, response::Parts};
use portico_protocol::{
    Caller, FailureReason, Message, code,
    framing::Frame,
    headers::{self, EVENT_STREAM, JSON, is_media_type},
};

use super::{
    Cookies, Delivery, Endpoint, EventStream, Extent, Payload, TransportError, Unreadable, body::DecodedBody,
    cookies::CallerCookies, is_transient, status, unpack,
};

const ACCEPT_BOTH: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const DEFAULT_RESUME_DELAY: Duration = Duration::from_millis(500);
const MIN_RESUME_DELAY: Duration = Duration::from_millis(50);
/// A balancer that has cut a stream may need a moment before it takes the next request.
const RESUME_ATTEMPTS: u32 = 3;

pub struct Streamable {
    pub endpoint: Arc<Endpoint>,
    session: OnceLock<HeaderValue>,
    /// Once the handshake has set this, every request names it.
    pub revision: OnceLock<HeaderValue>,
    cookies: Cookies,
    /// If there are these, `cookies` is only for the gateway's own requests.
    pub(super) caller_cookies: Option<CallerCookies>,
    /// Whether the answer to `initialize` set a cookie, which may be all that names a session.
    has_session_cookie: AtomicBool,
}

/// What the response to a POST holds.
enum PostResponse {
    /// A notification or a response has been accepted.
    Accepted,
    /// An error status came with the upstream's own JSON-RPC error.
    Error(Message),
    Whole(Frame),
    Events(EventStream),
}

impl Streamable {
    pub fn new(endpoint: Arc<Endpoint>, separates_cookies: bool) -> Self {
        Self {
            endpoint,
            session: OnceLock::new(),
            revision: OnceLock::new(),
            cookies: Cookies::default(),
            caller_cookies: separates_cookies.then(CallerCookies::default),
            has_session_cookie: AtomicBool::new(false),
        }
    }

    pub fn has_session(&self) -> bool {
        self.session.get().is_some() || self.has_session_cookie.load(Relaxed)
    }

    fn cookies_of(&self, caller: Option<&Caller>) -> Option<Arc<Cookies>> {
        Some(self.caller_cookies.as_ref()?.of(caller?))
    }

    fn headers(&self, mut headers: HeaderMap, accept: HeaderValue) -> HeaderMap {
        headers.reserve(8);
        headers.insert(header::ACCEPT, accept);
        for (name, value) in [(headers::SESSION_ID, &self.session), (headers::REVISION, &self.revision)] {
            if let Some(value) = value.get() {
                headers.insert(name, value.clone());
            }
        }
        headers
    }

    pub fn post(self: Arc<Self>, message: &Message, extra: HeaderMap, caller: Option<Caller>) -> Delivery {
        let body = Payload::of(message);
        let is_request = matches!(message, Message::Request(_));
        let opens_session = matches!(message, Message::Request(request) if request.method == "initialize");
        try_stream! {
            match self.send_post(body, &extra, is_request, opens_session, caller.as_ref()).await? {
                PostResponse::Accepted => {}
                PostResponse::Error(response) => yield response,
                PostResponse::Whole(frame) => for message in unpack(frame) {
                    yield message.map_err(|unreadable| unreadable.error)?;
                },
                PostResponse::Events(mut events) => loop {
                    let frame;
                    (events, frame) = self.next_frame(events, caller.as_ref()).await?;
                    for message in event_messages(frame) {
                        if let Ok(response @ Message::Response { .. }) = message {
                            events.finish();
                            return yield response;
                        }
                        yield message?;
                    }
                },
            }
        }
        .boxed()
    }

    async fn send_post(
        &self,
        body: Payload,
        extra: &HeaderMap,
        is_request: bool,
        opens_session: bool,
        caller: Option<&Caller>,
    ) -> Result<PostResponse, TransportError> {
        let headers = || {
            let mut headers = self.headers(extra.clone(), ACCEPT_BOTH);
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
            headers
        };
        let own = self.cookies_of(caller);
        let cookies = own.as_deref().unwrap_or(&self.cookies);
        let (head, body) = self.endpoint.send_for(caller, cookies, Method::POST, headers, body).await?;
        if !head.status.is_success() {
            return Box::pin(self.read_error_response(&head, body)).await.map(PostResponse::Error);
        }
        if opens_session {
            head.headers.get(headers::SESSION_ID).inspect(|&id| _ = self.session.set(id.clone()));
            self.has_session_cookie.store(!self.cookies.is_unused(), Relaxed);
        }
        if !is_request {
            return Ok(PostResponse::Accepted);
        }
        if is_media_type(head.headers.get(header::CONTENT_TYPE), EVENT_STREAM) {
            return Ok(PostResponse::Events(EventStream::new(body, self.endpoint.message_limit)));
        }
        let body = self.endpoint.read(body, caller).await?;
        status::reject_web_page(&head.headers, &body)?;
        Ok(PostResponse::Whole(Frame::Whole(body)))
    }

    /// The next message of a reply. A legacy server may end the stream early and have it resumed.
    async fn next_frame(
        &self,
        mut events: EventStream,
        caller: Option<&Caller>,
    ) -> Result<(EventStream, Frame), TransportError> {
        let mut resume_from = None;
        loop {
            let frame;
            (events, frame) = self.endpoint.reply_limiter.next(events, caller).await;
            let error = match frame {
                Ok(Some(frame)) => return Ok((events, frame)),
                Err(error) if error.reason == FailureReason::Overloaded => return Err(error),
                Ok(None) => {
                    TransportError::sent(FailureReason::Disconnected, "ended its reply without a result")
                }
                Err(error) => error,
            };
            resume_from = Self::resume_point(&events).or(resume_from);
            if resume_from.is_none() {
                return Err(error);
            }
            let delay = events.decoder.retry().unwrap_or(DEFAULT_RESUME_DELAY).max(MIN_RESUME_DELAY);
            events = Box::pin(self.resume(&resume_from, delay, caller)).await.ok_or(error)?;
        }
    }

    async fn resume(
        &self,
        from: &Option<HeaderValue>,
        delay: Duration,
        caller: Option<&Caller>,
    ) -> Option<EventStream> {
        for attempt in 1..=RESUME_ATTEMPTS {
            tokio::time::sleep(delay.saturating_mul(attempt)).await;
            match self.listen(from.clone(), caller).await {
                Err(error) if is_transient(error.reason) && error.extent == Extent::Message => {}
                outcome => return outcome.ok(),
            }
        }
        None
    }

    /// The id of a stream's last event, from which the stream can be resumed.
    pub fn resume_point(events: &EventStream) -> Option<HeaderValue> {
        HeaderValue::from_bytes(events.decoder.last_id()?).ok()
    }

    /// Reads an error status. The upstream's own JSON-RPC error is passed on, unless it is about the
    /// gateway's connection rather than the request.
    async fn read_error_response(&self, head: &Parts, body: DecodedBody) -> Result<Message, TransportError> {
        let body = self.endpoint.read(body, None).await.unwrap_or_default();
        let summary = status::summary(&body).to_lowercase();
        let status_error = self.endpoint.status_error(head, &body);
        let (id, error) = match unpack(Frame::Whole(body)).next() {
            Some(Ok(Message::Response { id, outcome: Err(error) })) => {
                (id.filter(|id| id.number().is_some()), Some(error))
            }
            _ => (None, None),
        };
        // The TypeScript SDK's examples answer 400 for a lost session, where the specification says 404, so the body
        // has to tell. An error with the request's id is about the request, which may have run, unless its code is
        // one that SDKs use for their transports.
        let blames_session = summary.contains("session") || summary.contains("not initialized");
        let has_lost_session = match (&id, &error) {
            (Some(_), Some(error)) => {
                blames_session && [-32000, -32001, code::INVALID_REQUEST].contains(&error.code())
            }
            _ => blames_session || head.status == StatusCode::NOT_FOUND,
        };
        match (head.status.as_u16(), error) {
            (401 | 403, _) => Err(status_error),
            (404 | 400, _) if self.session.get().is_some() && has_lost_session => Err(TransportError {
                extent: Extent::Session,
                ..TransportError::unsent(FailureReason::Disconnected, "has ended its session")
            }),
            (_, Some(error)) if id.is_some() && error.code() != code::UNSUPPORTED_REVISION => {
                Ok(Message::Response { id, outcome: Err(error) })
            }
            (400 | 404 | 405, _) => Err(TransportError { extent: Extent::EraInDoubt, ..status_error }),
            _ => Err(status_error),
        }
    }

    /// Opens a legacy session's stream for unsolicited messages, or resumes a stream.
    pub async fn listen(
        &self,
        resume_from: Option<HeaderValue>,
        caller: Option<&Caller>,
    ) -> Result<EventStream, TransportError> {
        let headers = || {
            let resume = resume_from.clone().map(|id| (header::HeaderName::from_static("last-event-id"), id));
            self.headers(resume.into_iter().collect(), HeaderValue::from_static(EVENT_STREAM))
        };
        let own = self.cookies_of(caller);
        let cookies = own.as_deref().unwrap_or(&self.cookies);
        let (head, body) =
            self.endpoint.send_for(caller, cookies, Method::GET, headers, Payload::EMPTY).await?;
        if !head.status.is_success() {
            let error = self.read_error_response(&head, body).await.err();
            return Err(error.unwrap_or_else(|| self.endpoint.status_error(&head, &[])));
        }
        self.endpoint.events(&head, body)
    }

    /// Ends the session, if there is one. Servers may decline, so the answer does not matter.
    pub async fn end_session(&self) {
        if self.session.get().is_some() {
            let _permit = self.endpoint.connections.ending_sessions.acquire().await;
            let headers = || self.headers(HeaderMap::new(), ACCEPT_BOTH);
            drop(self.endpoint.send(&self.cookies, Method::DELETE, headers, Payload::EMPTY).await);
        }
    }
}

/// The messages in one event of a reply. An unreadable one is skipped, unless it may have been the response.
fn event_messages(frame: Frame) -> impl Iterator<Item = Result<Message, TransportError>> {
    let may_be_response = |unreadable: &Unreadable| {
        unreadable.summary.response_id().is_some()
            || unreadable.error.reason == FailureReason::MessageTooLarge
    };
    let kept = unpack(frame).filter(move |message| message.as_ref().err().is_none_or(may_be_response));
    kept.map(|message| message.map_err(|unreadable| unreadable.error))
}
