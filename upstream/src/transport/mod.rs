//! The three transports. A wire moves messages and knows nothing of what they mean.

mod address;
mod body;
mod child;
mod client;
mod content;
mod cookies;
mod dial;
mod endpoint;
mod fault;
mod intake;
mod pipe;
mod program;
mod socket;
mod sse;
mod status;
mod stderr;
mod streamable;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use http::HeaderMap;
use portico_protocol::{Caller, FailureReason, Message, MessageSummary, Packet, framing::Frame, printable};

pub use self::{
    body::Events,
    child::Child,
    client::Client,
    cookies::Cookies,
    endpoint::{Endpoint, Payload},
    fault::{Extent, TransportError},
    pipe::Pipe,
    sse::Sse,
    stderr::{StderrHistory, StderrTail},
    streamable::Streamable,
};

pub enum Transport {
    Pipe(Pipe),
    Streamable(Arc<Streamable>),
    Sse(Arc<Sse>),
}

/// The HTTP exchange that carries one message: nothing is sent until it is polled.
pub type Delivery = BoxStream<'static, Result<Message, TransportError>>;

impl Transport {
    /// Sends a message, or returns the exchange that will. Only Streamable HTTP uses `headers`, and
    /// charges the reply to `caller` itself.
    pub fn send(
        &self,
        message: &Message,
        headers: HeaderMap,
        caller: Option<&Caller>,
    ) -> Result<Option<Delivery>, TransportError> {
        match self {
            Self::Pipe(pipe) => pipe.send(message).map(|()| None),
            Self::Streamable(streamable) => {
                Ok(Some(Arc::clone(streamable).post(message, headers, caller.cloned())))
            }
            Self::Sse(sse) => Ok(Some(Arc::clone(sse).post(message))),
        }
    }

    /// Whether each reply comes in its request's own exchange, rather than on one stream that all share.
    pub fn is_streamable(&self) -> bool {
        matches!(self, Self::Streamable(_))
    }
}

/// A frame that holds no usable message.
pub struct Unreadable {
    pub summary: Box<MessageSummary>,
    pub fault: TransportError,
}

/// The messages in a frame. A 2025-03-26 server may send several at once.
pub fn unpack(frame: Frame) -> impl Iterator<Item = Result<Message, Unreadable>> {
    let (first, rest) = match frame {
        Frame::Oversized(summary) => {
            (Some(Err(Unreadable { summary, fault: TransportError::too_large() })), Vec::new())
        }
        Frame::Whole(bytes) => match bytes.parse() {
            Ok(Packet::One(message)) => (Some(Ok(message)), Vec::new()),
            Ok(Packet::Batch(messages)) => (None, messages),
            Err(malformed) => (None, vec![Err(malformed)]),
        },
    };
    first.into_iter().chain(rest.into_iter().map(|message| {
        message.map_err(|malformed| Unreadable {
            summary: malformed.summary,
            fault: TransportError::sent(
                FailureReason::BadResponse,
                format_args!("sent something that is not MCP: {}", malformed.error),
            ),
        })
    }))
}

/// The start of some bytes from an upstream, fit for a log line or an error.
pub fn excerpt(bytes: &[u8], limit: usize) -> String {
    let start = bytes.trim_ascii();
    printable(&String::from_utf8_lossy(&start[..start.len().min(4 * limit + 4)]), limit).to_string()
}
