//! No secret survives, however JSON spells it and wherever it stands, and nothing else changes.
//!
//! The input is a JSON object's members, in which `@`, `^` and `~` stand for spellings of the secrets.

use std::sync::LazyLock;

use portico_protocol::{Json, redact::Redactor};
use serde_json::Value;

/// The secrets overlap: the second begins within the first.
const SECRETS: [&str; 2] = ["sk-live/01\"é😀-4567", "4567-second\\secret"];
const SPELLINGS: [(char, &str); 3] = [
    ('@', r#"sk-live/01\"é😀-4567"#),
    ('^', r#"\u0073k-live\/01\u0022\u00E9\ud83d\ude00-4567"#),
    ('~', r"-second\\secret"),
];

static REDACTOR: LazyLock<Redactor> =
    LazyLock::new(|| Redactor::new(&SECRETS.map(String::from), &[], &[], true).unwrap());

pub fn check(input: &str) {
    let free = REDACTOR.text(&input.replace('@', SECRETS[0]).replace('~', SECRETS[1])).into_owned();
    assert!(!has_secret(&free), "{free}");

    let spelt =
        SPELLINGS.iter().fold(input.to_owned(), |text, (mark, spelling)| text.replace(*mark, spelling));
    for key in ["content", "structuredContent", "_meta"] {
        let Some(before) = Json::parse(&format!(r#"{{"{key}":{{{spelt}}}}}"#)).and_then(|json| json.object())
        else {
            return;
        };
        let mut after = before.clone();
        assert_eq!(REDACTOR.content(&mut after), after != before);
        let after = Json::parse(after.to_json().text()).expect("what comes out is JSON");
        let Some(before) = before.to_json().read::<Value>() else { return };
        let after: Value = after.read().unwrap();
        assert!(!leaks(&after), "{after}");
        assert!(after == before || before.to_string().contains("4567"), "{after}");
    }
}

fn has_secret(text: &str) -> bool {
    SECRETS.iter().any(|secret| text.contains(secret))
}

/// A blob is searched only as base64, so text in its place is passed on. So is what the bridge is to give back.
fn leaks(value: &Value) -> bool {
    let is_exempt = |key: &str, member: &Value| match key {
        "data" => member.is_string() && (value["type"] == "image" || value["type"] == "audio"),
        "blob" => member.is_string() && ["uri", "mimeType", "name"].iter().any(|key| value[key].is_string()),
        _ => key == "cursor",
    };
    match value {
        Value::String(text) => has_secret(text),
        Value::Array(items) => items.iter().any(leaks),
        Value::Object(members) => {
            members.iter().any(|(key, member)| has_secret(key) || !is_exempt(key, member) && leaks(member))
        }
        _ => false,
    }
}
