//! Turning a request's replies into one HTTP response.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{StatusCode, header};
use portico_protocol::{Era, Message, framing::Framing, server::Outbound};

use crate::{
    error::rpc_status,
    response::{Accepts, event_stream, json},
    session::{Replies, Session},
};

/// A reply that takes longer gets its headers now, and heartbeats until it is ready.
const STREAM_DELAY: Duration = Duration::from_secs(5);

/// A response extension, which says that the large parts of the body count against `buffer_limit` already.
#[derive(Clone, Copy)]
pub struct AlreadyCharged;

/// The replies to one POST. If the connection drops, a modern request is cancelled. In the legacy era
/// that is not a cancellation, so the call runs to its end and its replies are discarded.
pub struct Exchange {
    replies: Option<Replies>,
    era: Era,
    session: Option<Arc<Session>>,
}

impl Exchange {
    pub fn new(replies: Replies, era: Era, session: Option<Arc<Session>>) -> Self {
        Self { replies: Some(replies), era, session }
    }

    /// Responds with plain JSON if the response comes first and soon, and with an event stream otherwise.
    pub async fn respond(mut self, accepts: Accepts) -> Response {
        let era = self.era;
        if !accepts.events {
            let response = self.filter(|reply| std::future::ready(reply.is_response())).next().await;
            return response.map_or_else(|| StatusCode::NO_CONTENT.into_response(), |one| as_json(era, &one));
        }
        let fits_json = |first: &Outbound| {
            first.is_response() && (accepts.json || rpc_status(era, first) != StatusCode::OK)
        };
        let first = match tokio::time::timeout(STREAM_DELAY, self.next()).await {
            Ok(Some(first)) if fits_json(&first) => return as_json(era, &first),
            Ok(Some(first)) => first.encode(Framing::Sse),
            Ok(None) | Err(_) => Framing::HEARTBEAT,
        };
        event_stream(stream::iter([first]).chain(self.map(|reply| reply.encode(Framing::Sse))))
    }
}

/// Makes a JSON-RPC response the whole body, without copying its large values.
fn as_json(era: Era, response: &Outbound) -> Response {
    let status = rpc_status(era, response);
    let Outbound::One(message) = response else { return json(status, response.encode(Framing::Body)) };
    let Some(pieces) = message.encode_shared() else { return json(status, message.encode()) };
    let length: usize = pieces.iter().map(Bytes::len).sum();
    let mut response = json(status, Bytes::new());
    *response.body_mut() = Body::from_stream(stream::iter(pieces).map(Ok::<_, Infallible>));
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    response.extensions_mut().insert(AlreadyCharged);
    response
}

impl Stream for Exchange {
    type Item = Outbound;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outbound>> {
        let Some(replies) = &mut self.replies else { return Poll::Ready(None) };
        let reply = ready!(replies.poll_next_unpin(cx));
        if reply.as_ref().is_none_or(Outbound::is_response) {
            self.replies = None;
        }
        Poll::Ready(reply)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let (Some(mut replies), Era::Legacy) = (self.replies.take(), self.era) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let session = self.session.take();
        runtime.spawn(async move {
            while let Some(reply) = replies.next().await {
                if let (Outbound::One(Message::Request(question)), Some(session)) = (reply, &session) {
                    drop(session.take_question(&question.id));
                }
            }
        });
    }
}
