//! The JSON-RPC envelope.

mod packet;
mod summary;
mod unparsed;

use bytes::Bytes;
use bytestring::ByteString;

pub use self::{
    packet::{Packet, ParseError},
    summary::MessageSummary,
    unparsed::{MessageBuffer, Unparsed, with_guard},
};
use crate::{Json, Object, RpcError, json::write_string};

/// A request id: a string or a number, kept as its sender wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(Json);

impl Id {
    /// The id that a value stands for, if it can be one.
    pub fn new(value: &Json) -> Option<Self> {
        // The id is copied, because it outlives its message, which may be large.
        matches!(value.text().as_bytes().first(), Some(b'"' | b'-' | b'0'..=b'9'))
            .then(|| Self(value.detached()))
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
    /// The size up to which a message is not charged to `buffer_limit`. The caps on calls and connections
    /// already bound how many there can be.
    pub const SMALL: usize = 16 << 10;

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

    /// Its parameters, result or error, and what is written before them.
    fn body(&self) -> (&'static str, &Object) {
        match self {
            Self::Request(Request { params, .. }) | Self::Notification { params, .. } => {
                (",\"params\":", params)
            }
            Self::Response { outcome: Ok(result), .. } => (",\"result\":", result),
            Self::Response { outcome: Err(error), .. } => (",\"error\":", error.members()),
        }
    }

    /// `write_value` is given the value of each member of its body.
    fn write(&self, out: &mut String, write_value: impl FnMut(&Json, &mut String)) {
        let (id, method) = match self {
            Self::Request(Request { id, method, .. }) => (Some(id.0.text()), Some(method)),
            Self::Notification { method, .. } => (None, Some(method)),
            Self::Response { id, .. } => (Some(id.as_ref().map_or("null", |id| id.0.text())), None),
        };
        out.push_str("{\"jsonrpc\":\"2.0\"");
        if let Some(id) = id {
            out.extend([",\"id\":", id]);
        }
        if let Some(method) = method {
            out.push_str(",\"method\":");
            write_string(method, out);
        }
        let (key, body) = self.body();
        if method.is_none() || !body.is_empty() {
            out.push_str(key);
            body.write(out, write_value);
        }
        out.push('}');
    }

    /// Serialises the message between two pieces of framing.
    pub(crate) fn encode_between(&self, before: &str, after: &str) -> Bytes {
        let mut out = String::with_capacity(before.len() + self.body().1.size() + after.len() + 128);
        out.push_str(before);
        self.write(&mut out, |value, out| out.push_str(value.text()));
        out.push_str(after);
        out.into()
    }

    /// Serialises the message, on one line.
    pub fn encode(&self) -> Bytes {
        self.encode_between("", "")
    }

    /// Serialises the message in pieces that need no new charge, because its large values share the charged bytes
    /// that they arrived in. Returns `None` if it has no such value, or if the rest is not small.
    pub fn encode_shared(&self) -> Option<Vec<Bytes>> {
        let is_shared = |value: &Json| value.is_charged() && value.text().len() > Message::SMALL;
        let (_, body) = self.body();
        let shared: usize =
            body.iter().filter(|(_, value)| is_shared(value)).map(|(_, value)| value.text().len()).sum();
        if shared == 0 || body.size() - shared > Message::SMALL {
            return None;
        }
        let mut pieces = Vec::<Bytes>::new();
        let mut rest = String::new();
        self.write(&mut rest, |value, rest| match is_shared(value) {
            true => pieces.extend([std::mem::take(rest).into(), value.clone().into()]),
            false => rest.push_str(value.text()),
        });
        pieces.push(rest.into());
        // The id may be long too.
        (pieces.iter().map(Bytes::len).sum::<usize>() - shared <= Message::SMALL).then_some(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A response in which each `LARGE` is a string too large to go uncounted.
    fn response(id: &str, result: &str) -> Unparsed {
        let large = format!("\"{}\"", "x".repeat(Message::SMALL));
        Bytes::from(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#).replace("LARGE", &large))
            .into()
    }

    fn parse(source: Unparsed) -> Message {
        match source.parse().unwrap() {
            Packet::One(message) => message,
            Packet::Batch(mut messages) => messages.remove(0).unwrap(),
        }
    }

    #[test]
    fn shared_pieces_spell_the_message_and_keep_its_charge() {
        let charge = std::sync::Arc::new(());
        let message = parse(response("1", r#"{"a":LARGE,"b":2,"c":[LARGE]}"#).with_charge(charge.clone()));
        let pieces = message.encode_shared().unwrap();
        assert_eq!((pieces.len(), pieces.concat()), (5, message.encode().into()));
        drop(message);
        assert_eq!(std::sync::Arc::strong_count(&charge), 2);
        drop(pieces);
        assert_eq!(std::sync::Arc::strong_count(&charge), 1);
    }

    #[test]
    fn a_message_is_not_shared_if_anything_large_in_it_has_no_charge() {
        let changed = |change: fn(&Json) -> Json| {
            let mut message = parse(response("1", r#"{"a":LARGE,"b":[LARGE]}"#).with_charge(()));
            let Message::Response { outcome: Ok(result), .. } = &mut message else { panic!("no result") };
            result.set("b", change(result.get("b").unwrap()));
            message
        };
        // Its responses may be for several callers, and only one of them is charged.
        let batch = Bytes::from([b"[", &response("1", r#"{"a":LARGE}"#)[..], b"]"].concat());
        assert!(changed(Json::clone).encode_shared().is_some());
        for (case, message) in [
            ("never charged", parse(response("1", r#"{"a":LARGE}"#))),
            ("put on one line", parse(response("1", "{\"a\":\nLARGE}").with_charge(()))),
            ("a long id", parse(response("LARGE", r#"{"a":LARGE}"#).with_charge(()))),
            ("in a batch", parse(Unparsed::from(batch).with_charge(()))),
            ("copied", changed(Json::detached)),
            ("written anew", changed(|list| Json::array(list.items().unwrap()))),
        ] {
            assert!(message.encode_shared().is_none(), "{case}");
        }
    }
}
