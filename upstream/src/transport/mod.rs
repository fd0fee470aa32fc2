//! The three transports: stdio, Streamable HTTP and HTTP+SSE. A transport moves messages, and knows nothing of what
//! they mean. A fourth leads to a server inside the gateway.

mod address;
mod body;
mod built_in;
mod child;
mod client;
mod cookies;
mod dial;
mod direct;
mod endpoint;
mod error;
mod pipe;
mod reply_limiter;
mod rest_api;
mod sse;
mod status;
mod stderr;
mod streamable;

use std::sync::Arc;

use futures_util::stream::BoxStream;
use http::HeaderMap;
use portico_protocol::{
    Caller, FailureReason, Message, MessageSummary, Packet, ParseError, framing::Frame, printable,
};

pub use self::{
    address::without_secrets,
    body::EventStream,
    built_in::BuiltIn,
    child::{Child, EXIT_DELAY},
    client::HttpClient,
    cookies::Cookies,
    endpoint::{CallerHeaders, Connections, Credentials, Endpoint, HttpResult, Payload, PreparedRequest},
    error::{Extent, TransportError},
    pipe::Pipe,
    rest_api::RestApi,
    sse::Sse,
    stderr::{StderrHistory, StderrTail},
    streamable::Streamable,
};

pub enum Transport {
    Pipe(Pipe),
    Streamable(Arc<Streamable>),
    Sse(Arc<Sse>),
    BuiltIn(BuiltIn),
}

/// The HTTP exchange that carries one message. Nothing is sent until it is polled.
pub type Delivery = BoxStream<'static, Result<Message, TransportError>>;

impl Transport {
    /// Sends a message, or returns the exchange that will send it. `caller` is that of the call behind the message.
    /// Only a transport that [has an exchange for each request](Self::is_streamable) uses `headers`.
    pub fn send(
        &self,
        message: &Message,
        headers: HeaderMap,
        caller: Option<&Caller>,
    ) -> Result<Option<Delivery>, TransportError> {
        match self {
            Self::Pipe(pipe) => pipe.send(message).map(|()| None),
            Self::Streamable(http) => Ok(Some(Arc::clone(http).post(message, headers, caller.cloned()))),
            Self::Sse(sse) => Ok(Some(Arc::clone(sse).post(message, caller.cloned()))),
            Self::BuiltIn(server) => Ok(server.receive(message, headers, caller.cloned())),
        }
    }

    /// Where it sends its HTTP requests, if it does.
    pub fn endpoint(&self) -> Option<&Arc<Endpoint>> {
        match self {
            Self::Streamable(http) => Some(&http.endpoint),
            Self::Sse(sse) => Some(&sse.endpoint),
            Self::BuiltIn(server) => Some(&server.rest_api()?.endpoint),
            Self::Pipe(_) => None,
        }
    }

    /// The REST API that it leads to, if it does.
    pub fn rest_api(&self) -> Option<&RestApi> {
        if let Self::BuiltIn(server) = self { server.rest_api() } else { None }
    }

    /// Whether the upstream can tell its requests from another link's, and so may keep state for it.
    pub fn has_session(&self) -> bool {
        match self {
            Self::Streamable(http) => http.has_session(),
            Self::Pipe(_) | Self::Sse(_) => true,
            Self::BuiltIn(_) => false,
        }
    }

    /// The transport's name, as an upstream's `kind` gives it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pipe(_) => "stdio",
            Self::Streamable(_) => "http",
            Self::Sse(_) => "sse",
            Self::BuiltIn(server) => server.name(),
        }
    }

    /// Drops the cookies that it keeps for these callers.
    pub fn forget_cookies(&self, is_dropped: impl Fn(&Caller) -> bool) {
        if let Self::Streamable(http) = self
            && let Some(cookies) = &http.caller_cookies
        {
            cookies.forget(is_dropped);
        }
    }

    /// Whether each reply comes in its request's own exchange, rather than on one stream that all share.
    pub fn is_streamable(&self) -> bool {
        matches!(self, Self::Streamable(_) | Self::BuiltIn(_))
    }
}

/// A frame that holds no usable message.
pub struct Unreadable {
    pub summary: Box<MessageSummary>,
    pub error: TransportError,
}

/// The messages in a frame. A 2025-03-26 server may send several at once.
pub fn unpack(frame: Frame) -> impl Iterator<Item = Result<Message, Unreadable>> {
    let unreadable = |ParseError { summary, error, .. }| {
        let detail = format_args!("sent something that is not MCP: {error}");
        Unreadable { summary, error: TransportError::sent(FailureReason::BadResponse, detail) }
    };
    let oversized = |summary| Unreadable { summary, error: TransportError::too_large() };
    let (only, batch) = match frame {
        Frame::Oversized(summary) => (Some(Err(oversized(summary))), Vec::new()),
        Frame::Whole(bytes) => match bytes.parse() {
            Ok(Packet::One(message)) => (Some(Ok(message)), Vec::new()),
            Ok(Packet::Batch(messages)) => (None, messages),
            Err(error) => (None, vec![Err(error)]),
        },
    };
    only.into_iter().chain(batch.into_iter().map(move |message| message.map_err(unreadable)))
}

/// Whether a failure of this kind may pass by itself, and so says nothing about what the server supports.
pub fn is_transient(reason: FailureReason) -> bool {
    matches!(reason, FailureReason::Unavailable | FailureReason::Disconnected | FailureReason::Overloaded)
}

/// The start of some bytes from an upstream, fit for a log line or an error.
pub fn excerpt(bytes: &[u8], limit: usize) -> String {
    let start = bytes.trim_ascii();
    printable(&String::from_utf8_lossy(&start[..start.len().min(4 * limit + 4)]), limit).to_string()
}
