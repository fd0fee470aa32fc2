//! The envelope agrees with `serde_json` on what is JSON and on what a message says, and writing a message
//! out changes none of it. The summary agrees with the envelope, however its input is cut, and the
//! envelope with itself.

use portico_protocol::{Json, Message, MessageBuffer, MessageSummary, Object, Packet, Unparsed, code};
use serde_json::{Value, json, value::RawValue};

pub fn check(input: &[u8]) {
    let mut in_pieces = MessageSummary::default();
    input.chunks(3).for_each(|piece| in_pieces.feed(piece));
    let summary = MessageSummary::of(input);
    assert_eq!(
        (summary.request_id(), summary.response_id()),
        (in_pieces.request_id(), in_pieces.response_id())
    );
    check_whole(input);
    check_large(input);
}

fn check_whole(input: &[u8]) {
    let text = str::from_utf8(input).ok().map(|text| text.trim_start_matches('\u{feff}'));
    let is_json = text.is_some_and(|text| serde_json::from_str::<&RawValue>(text).is_ok());
    // Not all JSON fits a `Value`: a lone surrogate does not, nor does a huge number.
    let value = text.and_then(|text| serde_json::from_str::<Value>(text).ok());
    match Packet::parse(input.to_vec().into()) {
        Ok(Packet::One(message)) => {
            assert!(is_json);
            check_message(&message, value.as_ref());
        }
        Ok(Packet::Batch(messages)) => {
            assert!(is_json);
            for (index, message) in messages.iter().enumerate() {
                message
                    .iter()
                    .for_each(|message| check_message(message, value.as_ref().map(|all| &all[index])));
            }
        }
        Err(malformed) => {
            assert!(malformed.error.code() != code::PARSE_ERROR || value.is_none(), "{malformed:?}");
            // Of two members with one name, a `Value` has only the last.
            let is_plain = |value: &Value| text == Some(&value.to_string());
            assert!(!value.is_some_and(|value| is_request(&value) && is_plain(&value)), "{malformed:?}");
            serde_json::from_slice::<&RawValue>(&malformed.into_response().encode()).unwrap();
        }
    }
}

/// Only a long message is prescanned. So the input is carried in one, across the edge of a chunk, and its first few
/// `~` stand for long runs of blanks.
fn check_large(input: &[u8]) {
    let head = format!("{:<1$}", r#"{"jsonrpc":"2.0","id":1,"result":{"a":["#, 4096 - input.len() % 512 / 2);
    let parts: Vec<_> = input.splitn(5, |byte| *byte == b'~').collect();
    let whole = [head.as_bytes(), &parts.join(&[b' '; 2040][..]), b"]}}"].concat();
    check_whole(&whole);
    let mut buffer = MessageBuffer::default();
    whole.chunks(1 + 7 * input.len()).for_each(|piece| buffer.push(piece));
    let [gathered, at_once] = [Unparsed::from(buffer).parse(), Packet::parse(whole.into())];
    assert_eq!(format!("{gathered:?}"), format!("{at_once:?}"));
}

fn is_request(value: &Value) -> bool {
    let has_id = value["id"].is_string() || value["id"].is_number();
    let has_outcome = value.get("result").or(value.get("error")).is_some();
    value["jsonrpc"] == "2.0"
        && has_id
        && value["method"].is_string()
        && value["params"].is_object()
        && !has_outcome
}

fn check_message(message: &Message, source: Option<&Value>) {
    let encoded = message.encode();
    assert!(!encoded.contains(&b'\n') && !encoded.contains(&b'\r'));
    let Ok(Packet::One(again)) = Packet::parse(encoded.clone()) else { panic!("{encoded:?} does not parse") };
    assert_eq!(again, *message);
    match message {
        Message::Request(request) if encoded.len() < 256 => {
            assert_eq!(MessageSummary::of(&encoded).request_id(), Some(&request.id))
        }
        Message::Response { id, .. } if encoded.len() < 256 => {
            assert_eq!(MessageSummary::of(&encoded).response_id(), id.as_ref())
        }
        _ => {}
    }

    let Some(source) = source else { return };
    let read = |json: Json| json.read::<Value>().unwrap();
    let assert_holds = |key: &str, object: &Object| {
        assert_eq!(
            read(object.to_json()),
            if source[key].is_null() { json!({}) } else { source[key].clone() }
        );
    };
    match message {
        Message::Request(request) => {
            assert_eq!(
                (&read(request.id.clone().into()), &json!(&*request.method)),
                (&source["id"], &source["method"])
            );
            assert_holds("params", &request.params);
        }
        Message::Notification { method, params } => {
            assert_eq!((None, &json!(&**method)), (source.get("id"), &source["method"]));
            assert_holds("params", params);
        }
        Message::Response { outcome: Ok(result), .. } => assert_holds("result", result),
        Message::Response { outcome: Err(_), .. } => assert!(source["error"].is_object()),
    }
}
