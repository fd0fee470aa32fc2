//! The JSON-RPC envelope.

use bytes::Bytes;
use bytestring::ByteString;

use crate::{Json, Object, RpcError, object::write_string};

/// A request id: a string or a number, kept as its sender wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(Json);

impl Id {
    /// The id that a value stands for, if it can be one.
    pub fn new(value: &Json) -> Option<Self> {
        // Ids outlive their messages, which may be large.
        matches!(value.text().as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'))
            .then(|| Self(value.detached()))
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        Self::new(&Json::parse(str::from_utf8(bytes).ok()?)?)
    }

    /// The number behind an id that the gateway issued. Some peers echo it as a string, or as `1.0`.
    pub fn number(&self) -> Option<u64> {
        let digits = self.0.text().trim_matches('"');
        digits.strip_suffix(".0").unwrap_or(digits).parse().ok()
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self(number.into())
    }
}

impl From<Id> for Json {
    fn from(id: Id) -> Self {
        id.0
    }
}

/// A message that expects a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// What the response will repeat.
    pub id: Id,
    /// What is asked.
    pub method: ByteString,
    /// The parameters; empty if there were none.
    pub params: Object,
}

/// One JSON-RPC message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Expects a response.
    Request(Request),
    /// Expects none.
    Notification {
        /// What happened.
        method: ByteString,
        /// The parameters; empty if there were none.
        params: Object,
    },
    /// Ends a request.
    Response {
        /// The request's id, absent from an error about a request that could not be read.
        id: Option<Id>,
        /// The result or the error.
        outcome: Result<Object, RpcError>,
    },
}

impl Message {
    /// A request.
    pub fn request(id: impl Into<Id>, method: &'static str, params: Object) -> Self {
        Self::Request(Request { id: id.into(), method: ByteString::from_static(method), params })
    }

    /// A notification.
    pub fn notification(method: &'static str, params: Object) -> Self {
        Self::Notification { method: ByteString::from_static(method), params }
    }

    /// The response to the request with this id.
    pub fn response(id: Id, outcome: Result<Object, RpcError>) -> Self {
        Self::Response { id: Some(id), outcome }
    }

    /// The notification that withdraws the request with this id.
    pub fn cancellation(id: impl Into<Id>) -> Self {
        Self::notification("notifications/cancelled", Object::new().with("requestId", id.into()))
    }

    /// Serialises the message between two pieces of framing.
    pub(crate) fn encode_between(&self, before: &str, after: &str) -> Bytes {
        let (id, method, key, body) = match self {
            Self::Request(Request { id, method, params }) => {
                (Some(id.0.text()), Some(method), ",\"params\":", params)
            }
            Self::Notification { method, params } => (None, Some(method), ",\"params\":", params),
            Self::Response { id, outcome } => {
                let id = Some(id.as_ref().map_or("null", |id| id.0.text()));
                match outcome {
                    Ok(result) => (id, None, ",\"result\":", result),
                    Err(error) => (id, None, ",\"error\":", error.members()),
                }
            }
        };
        let mut out = String::with_capacity(before.len() + body.size() + after.len() + 128);
        out.extend([before, "{\"jsonrpc\":\"2.0\""]);
        if let Some(id) = id {
            out.extend([",\"id\":", id]);
        }
        if let Some(method) = method {
            out.push_str(",\"method\":");
            write_string(method, &mut out);
        }
        if method.is_none() || !body.is_empty() {
            out.push_str(key);
            body.write(&mut out);
        }
        out.extend(["}", after]);
        out.into()
    }

    /// Serialises the message, on one line.
    pub fn encode(&self) -> Bytes {
        self.encode_between("", "")
    }
}
