//! Redacting the strings of a JSON value in one pass, and leaving every other byte as it is.

use std::{borrow::Cow, fmt, ops::Range};

use serde::{Deserializer, de::Visitor};

use super::{MIN_IN_RESULTS, Matcher};
use crate::{Json, Object, scan::strings};

/// Members whose values are the protocol's own words.
const PROTOCOL_KEYS: &[&str] =
    &["type", "mimeType", "role", "method", "mode", "id", "toolUseId", "elicitationId", "name", "uri"];

/// Which strings the operator's patterns apply to. Known secrets are looked for in all, and in keys too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patterns {
    Nowhere,
    OutsideProtocol,
    Everywhere,
}

struct Edit {
    range: Range<usize>,
    text: Json,
}

/// An object that is still open. Whether its `data` or `blob` is binary may show only in a later member.
#[derive(Default)]
struct Open {
    is_media: bool,
    is_resource: bool,
    data: Option<Range<usize>>,
    blob: Option<Range<usize>>,
}

/// The value with its secrets replaced, or `None` if it has none.
pub fn redact(value: &Json, matcher: &Matcher, patterns: Patterns) -> Option<Json> {
    let source = value.text();
    if !matcher.could_match(value, patterns != Patterns::Nowhere) {
        return None;
    }
    let (mut edits, mut open, mut key, mut at) = (Vec::new(), Vec::<Open>::new(), Cow::Borrowed(""), 0);
    let mut check = |range: Range<usize>, with_patterns: bool| {
        if let Some(text) = matcher.replace(&decode(&source[range.clone()]), with_patterns) {
            edits.push(Edit { range, text: text.into() });
        }
    };
    while let Some(start) =
        memchr::memchr3(b'"', b'{', b'}', &source.as_bytes()[at..]).map(|offset| at + offset)
    {
        at = start + 1;
        match source.as_bytes()[start] {
            b'{' => open.push(Open::default()),
            b'}' => {
                let Open { is_media, is_resource, data, blob } = open.pop().unwrap_or_default();
                let texts = data.filter(|_| !is_media).into_iter().chain(blob.filter(|_| !is_resource));
                texts.for_each(|range| check(range, patterns != Patterns::Nowhere));
            }
            _ => {
                at = strings::end(source.as_bytes(), start).map_or(source.len(), |end| end.at);
                let string = start..at;
                if source[at..].trim_ascii_start().starts_with(':') {
                    key = decode(&source[string.clone()]);
                    check(string, false);
                    continue;
                }
                let key = if source[..start].trim_ascii_end().ends_with(':') { &*key } else { "" };
                match (key, open.last_mut()) {
                    ("data", Some(Open { data: slot @ None, .. }))
                    | ("blob", Some(Open { blob: slot @ None, .. })) => *slot = Some(string),
                    (_, object) => {
                        if let Some(object) = object {
                            object.is_media |= key == "type"
                                && matches!(&source[string.clone()], r#""image""# | r#""audio""#);
                            object.is_resource |= matches!(key, "uri" | "mimeType" | "name");
                        }
                        check(
                            string,
                            patterns == Patterns::Everywhere
                                || patterns == Patterns::OutsideProtocol && !PROTOCOL_KEYS.contains(&key),
                        );
                    }
                }
            }
        }
    }
    edits.sort_unstable_by_key(|edit| edit.range.start);
    (!edits.is_empty()).then(|| value.spliced(edits.iter().map(|edit| (edit.range.clone(), &edit.text))))
}

/// Redacts the names of an object that has been taken apart, and says whether any held a secret. Short names
/// stay, since they may be the protocol's own.
pub fn redact_names(object: &mut Object, matcher: &Matcher) -> bool {
    let redacted = |name: &str| (name.len() >= MIN_IN_RESULTS).then(|| matcher.replace(name, false))?;
    let found = object.iter().any(|(name, _)| redacted(name).is_some());
    if found {
        for (name, value) in std::mem::take(object).iter() {
            object.push(redacted(name).as_deref().unwrap_or(name), value.clone());
        }
    }
    found
}

/// The text of a JSON string. Read as bytes, so that a lone surrogate cannot shield a secret beside it.
fn decode(quoted: &str) -> Cow<'_, str> {
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    if quoted.contains('\\') {
        serde_json::Deserializer::from_str(quoted)
            .deserialize_bytes(Lossy)
            .map_or(Cow::Borrowed(quoted), Cow::Owned)
    } else {
        Cow::Borrowed(quoted.trim_matches('"'))
    }
}
