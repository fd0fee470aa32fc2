//! The JSON-RPC envelope.

use std::fmt;

use bytes::Bytes;
use bytestring::ByteString;
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{error::Category, value::RawValue};

use crate::{
    Json, Object, Outline, RpcError, code,
    json::{Members, Text, write_string},
};

/// The deepest nesting passed on. Parsers on the far side recurse, and one crash hurts every caller.
pub const MAX_DEPTH: usize = 200;

/// The most messages in one batch.
const MAX_BATCH: usize = 256;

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

    pub(crate) fn parse(bytes: Bytes) -> Option<Self> {
        let source = ByteString::try_from(bytes).ok()?;
        Self::new(&Json::within(&source, serde_json::from_str(&source).ok()?))
    }

    /// The number behind an id that the gateway issued. Some peers echo it as a string, or as `1.0`.
    pub fn number(&self) -> Option<u64> {
        self.0.text().trim_matches('"').trim_end_matches(".0").parse().ok()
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

/// What one body, line or event holds.
#[derive(Debug)]
pub enum Packet {
    /// One message.
    One(Message),
    /// An array of them, each sound or not by itself.
    Batch(Vec<Result<Message, Malformed>>),
}

/// Input that is no JSON-RPC message.
#[derive(Debug)]
pub struct Malformed {
    /// What is wrong with it.
    pub error: RpcError,
    /// What could be made of it all the same.
    pub outline: Box<Outline>,
}

impl Malformed {
    fn new(code: i64, problem: impl fmt::Display, input: &[u8]) -> Self {
        Self { error: RpcError::new(code, problem), outline: Box::new(Outline::of(input)) }
    }

    fn from_serde(error: &serde_json::Error, input: &str) -> Self {
        match error.classify() {
            Category::Data => {
                Self::new(code::INVALID_REQUEST, format_args!("Invalid message: {error}"), input.as_bytes())
            }
            _ => Self::new(code::PARSE_ERROR, format_args!("Invalid JSON: {error}"), input.as_bytes()),
        }
    }

    /// The response that tells the sender.
    pub fn into_response(self) -> Message {
        Message::Response { id: self.outline.asks().cloned(), outcome: Err(self.error) }
    }
}

impl Packet {
    /// Parses the envelope and the top level of `params` or `result`, in one pass and without copying.
    pub fn parse(input: Bytes) -> Result<Self, Malformed> {
        if Outline::nests_too_deeply(&input) {
            let problem = format_args!("Invalid message: nested more than {MAX_DEPTH} levels deep");
            return Err(Malformed::new(code::INVALID_REQUEST, problem, &input));
        }
        let source = ByteString::try_from(input.clone()).map_err(|error| {
            Malformed::new(code::PARSE_ERROR, format_args!("Invalid JSON: {error}"), &input)
        })?;
        let source = on_one_line(source.slice_ref(source.trim_start_matches('\u{feff}').trim_ascii()))?;
        if !source.starts_with('[') {
            return Message::parse(&source).map(Self::One);
        }
        // Elements of no size take no memory, so an overlong batch is refused before it costs any.
        let elements: Vec<IgnoredAny> =
            serde_json::from_str(&source).map_err(|error| Malformed::from_serde(&error, &source))?;
        if !(1..=MAX_BATCH).contains(&elements.len()) {
            let problem = format_args!("Invalid batch: it must hold 1 to {MAX_BATCH} messages");
            return Err(Malformed::new(code::INVALID_REQUEST, problem, &[]));
        }
        let elements: Vec<&RawValue> =
            serde_json::from_str(&source).map_err(|error| Malformed::from_serde(&error, &source))?;
        Ok(Self::Batch(
            elements.iter().map(|element| Message::parse(&source.slice_ref(element.get()))).collect(),
        ))
    }
}

/// Turns line breaks between tokens into spaces, since stdio and SSE frame messages by line.
fn on_one_line(source: ByteString) -> Result<ByteString, Malformed> {
    if memchr::memchr2(b'\n', b'\r', source.as_bytes()).is_none() {
        return Ok(source);
    }
    // A break inside a string is an error, which the replacement would hide.
    serde_json::from_str::<IgnoredAny>(&source).map_err(|error| Malformed::from_serde(&error, &source))?;
    Ok(source.replace(['\n', '\r'], " ").into())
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

    fn parse(source: &ByteString) -> Result<Self, Malformed> {
        let invalid = |problem: &str| {
            Malformed::new(
                code::INVALID_REQUEST,
                format_args!("Invalid message: {problem}"),
                source.as_bytes(),
            )
        };
        if !source.starts_with('{') {
            serde_json::from_str::<IgnoredAny>(source)
                .map_err(|error| Malformed::from_serde(&error, source))?;
            return Err(invalid("expected an object"));
        }
        let mut deserializer = serde_json::Deserializer::from_str(source);
        deserializer
            .deserialize_map(EnvelopeVisitor(source))
            .and_then(|envelope| deserializer.end().map(|()| envelope))
            .map_err(|error| Malformed::from_serde(&error, source))?
            .into_message()
            .map_err(invalid)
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

#[derive(Default)]
struct Envelope {
    is_version_2: bool,
    id: Option<Json>,
    method: Option<ByteString>,
    params: Option<Object>,
    result: Option<Object>,
    error: Option<Object>,
}

impl Envelope {
    fn into_message(self) -> Result<Message, &'static str> {
        if !self.is_version_2 {
            return Err(r#""jsonrpc" must be "2.0""#);
        }
        let id = self.id.as_ref().and_then(Id::new);
        let params = self.params.unwrap_or_default();
        match (self.method, self.error, self.result) {
            (Some(method), ..) if self.id.is_none() => Ok(Message::Notification { method, params }),
            (Some(method), ..) => Ok(Message::Request(Request { id: id.ok_or(BAD_ID)?, method, params })),
            (None, Some(error), _) => {
                Ok(Message::Response { id, outcome: Err(RpcError::from_members(error)) })
            }
            (None, None, Some(result)) => Ok(Message::response(id.ok_or(BAD_ID)?, Ok(result))),
            (None, None, None) => Err(r#"it needs a "method", a "result" or an "error""#),
        }
    }
}

const BAD_ID: &str = r#""id" must be a string or a number"#;

struct EnvelopeVisitor<'a>(&'a ByteString);

impl<'de> Visitor<'de> for EnvelopeVisitor<'de> {
    type Value = Envelope;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON-RPC message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Envelope, A::Error> {
        let (source, mut envelope) = (self.0, Envelope::default());
        while let Some(Text(key)) = map.next_key()? {
            match &*key {
                "jsonrpc" => envelope.is_version_2 = map.next_value::<&RawValue>()?.get() == r#""2.0""#,
                "id" => envelope.id = Some(Json::within(source, map.next_value()?)),
                "method" => envelope.method = Some(map.next_value::<Text<'de>>()?.within(source)),
                "params" => envelope.params = map.next_value_seed(Members(source))?,
                // Some servers write `null` for an empty result.
                "result" => envelope.result = Some(map.next_value_seed(Members(source))?.unwrap_or_default()),
                "error" => envelope.error = map.next_value_seed(Members(source))?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(envelope)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Message, Malformed> {
        Packet::parse(Bytes::copy_from_slice(text.as_bytes())).map(|packet| match packet {
            Packet::One(message) => message,
            Packet::Batch(_) => panic!("a batch"),
        })
    }

    #[test]
    fn each_kind_of_bad_input_has_its_code_and_keeps_its_id() {
        let deep = format!(r#"{{"id":5,"method":"m","params":{{"a":{}}}}}"#, "[".repeat(100_000));
        for (text, code, id) in [
            ("", code::PARSE_ERROR, None),
            (r#"{"jsonrpc":"2.0","id":5,"method":"m","#, code::PARSE_ERROR, Some(5)),
            ("{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"a\nb\"}", code::PARSE_ERROR, Some(5)),
            (r#"{"jsonrpc":"2.0","id":5,"method":"m"} x"#, code::PARSE_ERROR, Some(5)),
            (r#"{"id":5,"method":"m"}"#, code::INVALID_REQUEST, Some(5)),
            (r#"{"jsonrpc":"2.0","method":"m","params":[1],"id":5}"#, code::INVALID_REQUEST, Some(5)),
            (r#"{"jsonrpc":"2.0","id":null,"method":"m"}"#, code::INVALID_REQUEST, None),
            (r#"{"jsonrpc":"2.0","id":5}"#, code::INVALID_REQUEST, None),
            ("[]", code::INVALID_REQUEST, None),
            ("42", code::INVALID_REQUEST, None),
            (&deep, code::INVALID_REQUEST, Some(5)),
        ] {
            let malformed = parse(text).unwrap_err();
            assert_eq!(
                (malformed.error.code(), malformed.outline.asks().and_then(Id::number)),
                (code, id),
                "{text:.80}"
            );
        }
    }

    #[test]
    fn a_pretty_printed_message_with_a_byte_order_mark_leaves_on_one_line() {
        let message =
            parse("\u{feff}{\r\n \"jsonrpc\": \"2.0\", \"method\": \"m\",\n \"params\": {\"a\": [\n1]}\n}\n");
        assert_eq!(message.unwrap().encode(), r#"{"jsonrpc":"2.0","method":"m","params":{"a":[ 1]}}"#);
    }

    #[test]
    fn one_bad_element_does_not_spoil_a_batch() {
        let batch = Packet::parse(Bytes::from_static(br#"[{"jsonrpc":"2.0","id":1,"method":"ping"}, 3]"#));
        let Ok(Packet::Batch(elements)) = batch else { panic!("no batch") };
        assert_eq!(elements.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false]);
    }

    /// JSON text in spellings that a parser and printer would not give back.
    fn spelt_json() -> impl Strategy<Value = String> {
        let leaf = prop_oneof![
            "-?[1-9][0-9]{0,25}(\\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?",
            r#""([a-z{}\[\]:, é😀]|\\["\\/nt]|\\u[0-9a-fA-F]{4}){0,12}""#,
            "true|false|null",
        ];
        leaf.prop_recursive(4, 32, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4)
                    .prop_map(|items| format!("[{}]", items.join(" , "))),
                prop::collection::vec(("id|name|result|x", inner), 0..4).prop_map(|members| {
                    let members: Vec<_> =
                        members.iter().map(|(key, value)| format!("\"{key}\" :{value}")).collect();
                    format!("{{{}}}", members.join(","))
                }),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_new_id_and_name_leave_every_other_byte_alone(arguments in spelt_json(), unknown in spelt_json(), id: u64, name: String) {
            let text = format!(
                r#"{{"params":{{"x":{unknown},"name":"old","arguments":{arguments}}},"id":"a","method":"m","jsonrpc":"2.0"}}"#
            );
            let Message::Request(mut request) = parse(&text).unwrap() else { panic!("no request") };
            request.id = id.into();
            request.params.pin("name", name.as_str().into());
            let name = serde_json::to_string(&name).unwrap();
            let expected = format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"m","params":{{"x":{unknown},"name":{name},"arguments":{arguments}}}}}"#
            );
            prop_assert_eq!(Message::Request(request).encode(), expected);
        }

        #[test]
        fn the_outline_agrees_with_the_parser(payload in spelt_json(), id: u64) {
            let text = format!(r#"{{"result":{{"content":{payload}}},"jsonrpc":"2.0","id":{id}}}"#);
            let Message::Response { id, .. } = parse(&text).unwrap() else { panic!("no response") };
            prop_assert_eq!(Outline::of(text.as_bytes()).answers().cloned(), id);
        }

        #[test]
        fn a_message_cut_short_is_refused(payload in spelt_json(), cut: prop::sample::Index) {
            let text = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"a":{payload}}}}}"#);
            let part = Bytes::copy_from_slice(&text.as_bytes()[..cut.index(text.len())]);
            prop_assert!(Packet::parse(part).is_err());
        }
    }
}
