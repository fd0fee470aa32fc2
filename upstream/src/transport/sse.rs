//! The HTTP+SSE transport: messages go out by POST, and all come back on one stream.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, future::ready, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use portico_protocol::{
    Caller, FailureReason, Message,
    framing::{Frame, SseEvent},
    headers::{EVENT_STREAM, JSON},
};

use super::{Cookies, Delivery, Endpoint, EventStream, Extent, Payload, TransportError, address::Address};

pub struct Sse {
    pub endpoint: Arc<Endpoint>,
    post_address: ArcSwap<Address>,
    cookies: Cookies,
}

impl Sse {
    /// Opens the stream and waits for it to say where to post.
    pub async fn open(endpoint: Arc<Endpoint>) -> Result<(Self, EventStream), TransportError> {
        let accept = || HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        let cookies = Cookies::default();
        let (head, body, address) =
            endpoint.send_to(&endpoint.location, None, &cookies, Method::GET, accept, Payload::EMPTY).await?;
        if !head.status.is_success() {
            return Err(endpoint.status_error(&head, &[]));
        }
        let mut events = endpoint.events(&head, body)?;
        while let Some(event) = events.next().await? {
            if let SseEvent::Endpoint(Frame::Whole(reference)) = event {
                let post_address = ArcSwap::from_pointee(address.resolve(&reference)?);
                return Ok((Self { endpoint, post_address, cookies }, events));
            }
        }
        let detail = "closed its event stream without naming an endpoint";
        Err(TransportError::unsent(FailureReason::BadResponse, detail))
    }

    /// Posts a message. The reply comes on the shared stream, so the delivery yields nothing unless the POST fails.
    pub fn post(self: Arc<Self>, message: &Message, caller: Option<Caller>) -> Delivery {
        let body = Payload::of(message);
        let posted = async move {
            let headers = || HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static(JSON))]);
            let (head, body, _) = self
                .endpoint
                .send_to(&self.post_address, caller.as_ref(), &self.cookies, Method::POST, headers, body)
                .await?;
            let body = self.endpoint.read(body, None).await.unwrap_or_default();
            if head.status.is_success() {
                return Ok(());
            }
            let extent = if head.status == StatusCode::NOT_FOUND { Extent::Session } else { Extent::Message };
            Err(TransportError { extent, ..self.endpoint.status_error(&head, &body) })
        };
        stream::once(posted).filter_map(|posted| ready(posted.err().map(Err))).boxed()
    }
}
