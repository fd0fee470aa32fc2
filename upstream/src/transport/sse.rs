//! The HTTP+SSE transport: messages go out by POST, and all come back on one stream.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, future::ready, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use portico_protocol::{
    FailureReason, Message,
    framing::{Frame, SseEvent},
    headers::{EVENT_STREAM, JSON, is_media_type},
};

use super::{
    Delivery, Endpoint, Events, Extent, Payload, TransportError, address::Address, cookies::Cookies,
};

pub struct Sse {
    endpoint: Arc<Endpoint>,
    post_to: ArcSwap<Address>,
    cookies: Cookies,
}

impl Sse {
    /// Opens the stream and waits for it to say where to post.
    pub async fn open(endpoint: Arc<Endpoint>) -> Result<(Self, Events), TransportError> {
        let accept = || HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        let cookies = Cookies::default();
        let (response, address) =
            endpoint.send_to(&endpoint.location, &cookies, Method::GET, accept, Payload::EMPTY).await?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            return Err(endpoint.refusal(&head, &[]));
        }
        if !is_media_type(head.headers.get(header::CONTENT_TYPE), EVENT_STREAM) {
            return Err(TransportError::unsent(
                FailureReason::BadResponse,
                "did not answer with an event stream",
            ));
        }
        let mut events = endpoint.events(body);
        while let Some(event) = events.next().await? {
            if let SseEvent::Endpoint(Frame::Whole(reference)) = event {
                let post_to = ArcSwap::from_pointee(address.resolve(&reference)?);
                return Ok((Self { endpoint, post_to, cookies }, events));
            }
        }
        Err(TransportError::unsent(
            FailureReason::BadResponse,
            "closed its event stream without naming an endpoint",
        ))
    }

    /// Yields nothing unless the POST fails.
    pub fn post(self: Arc<Self>, message: &Message) -> Delivery {
        let body = Payload::of(message);
        let posted = async move {
            let headers = || HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(JSON))]);
            let (response, _) =
                self.endpoint.send_to(&self.post_to, &self.cookies, Method::POST, headers, body).await?;
            let (head, body) = response.into_parts();
            let body = self.endpoint.read(body, None).await.unwrap_or_default();
            match head.status {
                status if status.is_success() => Ok(()),
                StatusCode::NOT_FOUND => {
                    Err(TransportError { extent: Extent::Session, ..self.endpoint.refusal(&head, &body) })
                }
                _ => Err(self.endpoint.refusal(&head, &body)),
            }
        };
        stream::once(posted).filter_map(|posted| ready(posted.err().map(Err))).boxed()
    }
}
