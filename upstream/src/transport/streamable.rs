//! The Streamable HTTP transport: each message is a POST, and its reply is that POST's body.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_stream::try_stream;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header};
use portico_protocol::{
    Caller, FailureReason, Message, Revision, code,
    framing::Frame,
    headers::{self, EVENT_STREAM, JSON, is_media_type},
};

use super::{
    Delivery, Endpoint, Events, Extent, Payload, TransportError, content::Content, cookies::Cookies, status,
    unpack,
};

const ACCEPT_BOTH: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const DEFAULT_RETRY: Duration = Duration::from_millis(500);
const MIN_RETRY: Duration = Duration::from_millis(50);
/// A balancer that has cut a stream may need a moment before it takes the next request.
const RESUME_ATTEMPTS: u32 = 3;

pub struct Streamable {
    endpoint: Arc<Endpoint>,
    session: OnceLock<HeaderValue>,
    revision: OnceLock<HeaderValue>,
    cookies: Cookies,
}

impl Streamable {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, session: OnceLock::new(), revision: OnceLock::new(), cookies: Cookies::default() }
    }

    pub fn is_reachable(&self) -> bool {
        self.endpoint.is_reachable()
    }

    /// Names this revision on every later request.
    pub fn speak(&self, revision: Revision) {
        self.revision.get_or_init(|| HeaderValue::from_static(revision.name()));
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
        let (expects_reply, opens_session) = match message {
            Message::Request(request) => (true, request.method == "initialize"),
            _ => (false, false),
        };
        try_stream! {
            let headers = || {
                let mut headers = self.headers(extra.clone(), ACCEPT_BOTH);
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
                headers
            };
            let response = self.endpoint.send(&self.cookies, Method::POST, headers, body).await?;
            if !response.status().is_success() {
                yield Box::pin(self.rejection(response)).await?;
                return;
            }
            let (head, body) = response.into_parts();
            if let Some(id) = head.headers.get(headers::SESSION_ID).filter(|_| opens_session) {
                self.session.get_or_init(|| id.clone());
            }
            if !expects_reply {
                return;
            }
            if !is_media_type(head.headers.get(header::CONTENT_TYPE), EVENT_STREAM) {
                let body = self.endpoint.read(body, caller.as_ref()).await?;
                status::web_page(&head.headers, &body).map_or(Ok(()), Err)?;
                for message in unpack(Frame::Whole(body)) {
                    yield message.map_err(|unreadable| unreadable.fault)?;
                }
                return;
            }
            let mut events = self.endpoint.events(body);
            loop {
                let frame;
                (events, frame) = self.next_frame(events, caller.as_ref()).await?;
                for message in unpack(frame) {
                    match message {
                        Ok(response @ Message::Response { .. }) => {
                            events.finish();
                            yield response;
                            return;
                        }
                        Ok(message) => yield message,
                        Err(unreadable) if unreadable.summary.response_id().is_some() => Err(unreadable.fault)?,
                        Err(unreadable) if unreadable.fault.reason == FailureReason::MessageTooLarge => Err(unreadable.fault)?,
                        Err(_) => {}
                    }
                }
            }
        }
        .boxed()
    }

    /// The next message of a reply. A legacy server may end the stream early and have it resumed.
    async fn next_frame(
        &self,
        mut events: Events,
        caller: Option<&Caller>,
    ) -> Result<(Events, Frame), TransportError> {
        let mut resume_from = None;
        loop {
            let frame;
            (events, frame) = self.endpoint.next_message(events, caller).await;
            let fault = match frame {
                Ok(Some(frame)) => return Ok((events, frame)),
                Err(fault) if fault.reason == FailureReason::Overloaded => return Err(fault),
                Ok(None) => {
                    TransportError::sent(FailureReason::Disconnected, "ended its reply without a result")
                }
                Err(fault) => fault,
            };
            resume_from = Self::resume_point(&events).or(resume_from);
            if resume_from.is_none() {
                return Err(fault);
            }
            let pause = events.decoder.retry().unwrap_or(DEFAULT_RETRY).max(MIN_RETRY);
            events = Box::pin(self.resume(&resume_from, pause)).await.ok_or(fault)?;
        }
    }

    async fn resume(&self, from: &Option<HeaderValue>, pause: Duration) -> Option<Events> {
        for attempt in 1..=RESUME_ATTEMPTS {
            tokio::time::sleep(pause.saturating_mul(attempt)).await;
            match self.listen(from.clone()).await {
                Err(TransportError {
                    reason:
                        FailureReason::Unavailable | FailureReason::Disconnected | FailureReason::Overloaded,
                    extent: Extent::Message,
                    ..
                }) => {}
                outcome => return outcome.ok(),
            }
        }
        None
    }

    pub fn resume_point(events: &Events) -> Option<HeaderValue> {
        HeaderValue::from_bytes(events.decoder.last_id()?).ok()
    }

    /// Reads an error status. The upstream's own JSON-RPC error is passed on, unless it is about the
    /// gateway's connection rather than the request.
    async fn rejection(&self, response: Response<Content>) -> Result<Message, TransportError> {
        let (head, body) = response.into_parts();
        let (status, body) = (head.status, self.endpoint.read(body, None).await.unwrap_or_default());
        let fault = self.endpoint.refusal(&head, &body);
        let (id, error) = match unpack(Frame::Whole(body)).next() {
            Some(Ok(Message::Response { id, outcome: Err(error) })) => {
                (id.filter(|id| id.number().is_some()), Some(error))
            }
            _ => (None, None),
        };
        // The TypeScript SDK's own examples say 400 where the specification says 404. An error with the
        // request's id is about the request, which may have run, unless it is a transport's own.
        let blames_session =
            ["session", "not initialized"].iter().any(|word| fault.detail.to_lowercase().contains(word));
        let disowns = match (&id, &error) {
            (Some(_), Some(error)) => {
                blames_session && [-32000, -32001, code::INVALID_REQUEST].contains(&error.code())
            }
            _ => blames_session || status == StatusCode::NOT_FOUND,
        };
        match (status.as_u16(), error) {
            (401 | 403, _) => Err(fault),
            (404 | 400, _) if self.session.get().is_some() && disowns => Err(TransportError {
                extent: Extent::Session,
                ..TransportError::unsent(FailureReason::Disconnected, "has ended its session")
            }),
            (_, Some(error)) if id.is_some() && error.code() != code::UNSUPPORTED_REVISION => {
                Ok(Message::Response { id, outcome: Err(error) })
            }
            (400 | 404 | 405, _) => Err(TransportError { extent: Extent::Doubt, ..fault }),
            _ => Err(fault),
        }
    }

    /// Opens a legacy session's stream for unsolicited messages, or resumes a stream.
    pub async fn listen(&self, resume_from: Option<HeaderValue>) -> Result<Events, TransportError> {
        let headers = || {
            let resume = resume_from.clone().map(|id| (header::HeaderName::from_static("last-event-id"), id));
            self.headers(resume.into_iter().collect(), HeaderValue::from_static(EVENT_STREAM))
        };
        let response = self.endpoint.send(&self.cookies, Method::GET, headers, Payload::EMPTY).await?;
        if !response.status().is_success() {
            let (head, body) = response.into_parts();
            let plain = self.endpoint.refusal(&head, &[]);
            return Err(self.rejection(Response::from_parts(head, body)).await.err().unwrap_or(plain));
        }
        if !is_media_type(response.headers().get(header::CONTENT_TYPE), EVENT_STREAM) {
            return Err(TransportError::unsent(
                FailureReason::BadResponse,
                "did not answer with an event stream",
            ));
        }
        Ok(self.endpoint.events(response.into_body()))
    }

    /// Ends the session, if there is one. Servers may decline, so the answer does not matter.
    pub async fn end_session(&self) {
        if self.session.get().is_some() {
            let headers = || self.headers(HeaderMap::new(), ACCEPT_BOTH);
            drop(self.endpoint.send(&self.cookies, Method::DELETE, headers, Payload::EMPTY).await);
        }
    }
}
