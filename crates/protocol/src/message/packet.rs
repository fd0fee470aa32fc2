//! Reading the JSON-RPC envelope.

use std::fmt;

use bytes::Bytes;
use bytestring::ByteString;

use crate::{
    Id, Json, MAX_DEPTH, Message, MessageSummary, Object, Request, RpcError, Unparsed, code,
    scan::{Prescan, ScanError, Scanner, ValidValues},
};

/// The most messages in one batch.
const MAX_BATCH: usize = 256;
const BAD_ID: &str = r#""id" must be a string or a number"#;

/// What one body, line or event holds.
#[derive(Debug)]
pub enum Packet {
    /// One message.
    One(Message),
    /// An array of them, each of which is valid or invalid by itself.
    Batch(Vec<Result<Message, ParseError>>),
}

/// Why some input is not a JSON-RPC message.
#[derive(Debug)]
pub struct ParseError {
    /// What is wrong with it.
    pub error: RpcError,
    /// Its id and kind, as far as they could be read.
    pub summary: Box<MessageSummary>,
}

impl ParseError {
    #[cold]
    pub(super) fn new(code: i64, reason: impl fmt::Display, input: &[u8]) -> Self {
        Self { error: RpcError::new(code, reason), summary: Box::new(MessageSummary::of(input)) }
    }

    #[cold]
    fn of(error: ScanError, input: &str) -> Self {
        let (code, what) = match error {
            ScanError::Syntax => (code::PARSE_ERROR, "JSON"),
            _ => (code::INVALID_REQUEST, "message"),
        };
        Self::new(code, format_args!("Invalid {what}: {}", error.explain(input)), input.as_bytes())
    }

    /// The response that tells the sender.
    pub fn into_response(self) -> Message {
        Message::Response { id: self.summary.request_id().cloned(), outcome: Err(self.error) }
    }
}

impl Packet {
    /// [`Unparsed::parse`], for bytes that came in one piece.
    pub fn parse(input: Bytes) -> Result<Self, ParseError> {
        Unparsed::from(input).parse()
    }

    pub(super) fn read(
        source: &ByteString,
        prescan: Option<Prescan>,
        is_charged: bool,
    ) -> Result<Self, ParseError> {
        let valid_values = match source.len() {
            ..Prescan::MIN_BYTES => ValidValues::NONE,
            _ => prescan.unwrap_or_default().finish(source.as_bytes()),
        };
        let mut scanner = Scanner::new(source, MAX_DEPTH);
        scanner.valid_values = &valid_values;
        scanner.is_charged = is_charged;
        let packet = match scanner.peek() {
            Some(b'[') => batch(&mut scanner).map(Self::Batch),
            _ => message(&mut scanner).map(Self::One),
        };
        let packet = packet.map_err(|error| ParseError::of(error, source))?;
        if !scanner.has_line_break {
            return Ok(packet);
        }
        // stdio and SSE frame messages by line. Every break is between tokens, since the text is valid.
        drop(packet);
        Self::read(&source.replace(['\n', '\r'], " ").into(), None, false)
    }
}

/// Reads text that holds an array and no more.
fn batch(scanner: &mut Scanner<'_>) -> Result<Vec<Result<Message, ParseError>>, ScanError> {
    const BAD_SIZE: ScanError = ScanError::Shape("a batch must hold 1 to 256 messages");

    let mut elements = Vec::new();
    scanner.items(|scanner| {
        elements.push(scanner.value()?);
        if elements.len() > MAX_BATCH { Err(BAD_SIZE) } else { Ok(()) }
    })?;
    scanner.end()?;
    let read = |element: &ByteString| {
        message(&mut Scanner::new(element, MAX_DEPTH)).map_err(|error| ParseError::of(error, element))
    };
    if elements.is_empty() { Err(BAD_SIZE) } else { Ok(elements.iter().map(read).collect()) }
}

/// Reads text that holds one message and no more.
fn message(scanner: &mut Scanner<'_>) -> Result<Message, ScanError> {
    if scanner.peek() != Some(b'{') {
        scanner.skip()?;
        scanner.end()?;
        return Err(ScanError::Shape("expected an object"));
    }
    let mut envelope = Envelope::default();
    scanner.members(|scanner, name| envelope.read_member(&name, scanner))?;
    scanner.end()?;
    envelope.into_message().map_err(ScanError::Shape)
}

/// Reads an object, or `null`.
fn object(scanner: &mut Scanner<'_>, otherwise: &'static str) -> Result<Option<Object>, ScanError> {
    match scanner.peek() {
        Some(b'{') => Object::scan_with_meta(scanner).map(Some),
        Some(b'n') => scanner.skip().map(|()| None),
        _ => scanner.skip().and(Err(ScanError::Shape(otherwise))),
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
    fn read_member(&mut self, name: &str, scanner: &mut Scanner<'_>) -> Result<(), ScanError> {
        match name {
            "jsonrpc" => self.is_version_2 = scanner.text()? == r#""2.0""#,
            "id" => self.id = Some(Json::scan(scanner)?),
            "method" if scanner.peek() == Some(b'"') => {
                self.method = Some(scanner.string().map(|method| scanner.keep(method))?);
            }
            "method" => scanner.skip().and(Err(ScanError::Shape(r#""method" must be a string"#)))?,
            "params" => self.params = object(scanner, r#""params" must be an object"#)?,
            // Some servers write `null` for an empty result.
            "result" => {
                self.result = Some(object(scanner, r#""result" must be an object"#)?.unwrap_or_default())
            }
            "error" => self.error = object(scanner, r#""error" must be an object"#)?,
            _ => scanner.skip()?,
        }
        Ok(())
    }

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{samples::unusual_json, scan::Escaped};

    fn parse(text: &str) -> Result<Message, ParseError> {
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
            ("{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"m\"}\u{c}", code::PARSE_ERROR, Some(5)),
            (r#"{"id":5,"method":"m"}"#, code::INVALID_REQUEST, Some(5)),
            (r#"{"jsonrpc":"2.0","method":"m","params":[1],"id":5}"#, code::INVALID_REQUEST, Some(5)),
            (r#"{"jsonrpc":"2.0","id":null,"method":"m"}"#, code::INVALID_REQUEST, None),
            (r#"{"jsonrpc":"2.0","id":5}"#, code::INVALID_REQUEST, None),
            ("[]", code::INVALID_REQUEST, None),
            ("42", code::INVALID_REQUEST, None),
            (&deep, code::INVALID_REQUEST, Some(5)),
        ] {
            let invalid = parse(text).unwrap_err();
            assert_eq!(
                (invalid.error.code(), invalid.summary.request_id().and_then(Id::number)),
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
    fn a_large_value_is_known_to_hold_what_a_small_one_would() {
        for (inner, escaped, has_uri) in [
            ("1", Escaped::Nothing, false),
            (r#""\u00e9""#, Escaped::NonAscii, false),
            (r#"{"uri":"\/"}"#, Escaped::Anything, true),
        ] {
            for blanks in [0, Prescan::MIN_BYTES] {
                let text = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"a":[{:blanks$}{inner}]}}}}"#, "");
                let Ok(Message::Response { outcome: Ok(result), .. }) = parse(&text) else {
                    panic!("no result")
                };
                let value = result.get("a").unwrap();
                assert_eq!((value.escaped(), value.may_have_uri()), (escaped, has_uri));
            }
        }
    }

    #[test]
    fn one_bad_element_does_not_spoil_a_batch() {
        let batch = Packet::parse(Bytes::from_static(br#"[{"jsonrpc":"2.0","id":1,"method":"ping"}, 3]"#));
        let Ok(Packet::Batch(elements)) = batch else { panic!("no batch") };
        assert_eq!(elements.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false]);
    }

    #[test]
    fn a_batch_may_hold_256_messages() {
        let batch = |count| {
            Packet::parse(format!("[{}]", vec![r#"{"jsonrpc":"2.0","method":"m"}"#; count].join(",")).into())
        };
        assert!(matches!(batch(256), Ok(Packet::Batch(elements)) if elements.len() == 256));
        assert_eq!(batch(257).unwrap_err().error.code(), code::INVALID_REQUEST);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_new_id_and_name_leave_every_other_byte_alone(arguments in unusual_json(), unknown in unusual_json(), id: u64, name: String) {
            let text = format!(
                r#"{{"params":{{"x":{unknown},"name":"old","arguments":{arguments}}},"id":"a","method":"m","jsonrpc":"2.0"}}"#
            );
            let Message::Request(mut request) = parse(&text).unwrap() else { panic!("no request") };
            request.id = id.into();
            request.params.set_ignoring_case("name", name.as_str().into());
            let name = serde_json::to_string(&name).unwrap();
            let expected = format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"m","params":{{"x":{unknown},"name":{name},"arguments":{arguments}}}}}"#
            );
            prop_assert_eq!(Message::Request(request).encode(), expected);
        }

        #[test]
        fn the_summary_agrees_with_the_parser(payload in unusual_json(), id: u64) {
            let text = format!(r#"{{"result":{{"content":{payload}}},"jsonrpc":"2.0","id":{id}}}"#);
            let Message::Response { id, .. } = parse(&text).unwrap() else { panic!("no response") };
            prop_assert_eq!(MessageSummary::of(text.as_bytes()).response_id().cloned(), id);
        }

        #[test]
        fn a_message_cut_short_is_refused(payload in unusual_json(), cut: prop::sample::Index) {
            let text = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{{"a":{payload}}}}}"#);
            let part = Bytes::copy_from_slice(&text.as_bytes()[..cut.index(text.len())]);
            prop_assert!(Packet::parse(part).is_err());
        }
    }
}
