//! Redacting the strings of a JSON value in one pass, and leaving every other byte as it is.

use std::{borrow::Cow, fmt, ops::Range};

use serde::{Deserializer, de::Visitor};

use super::{MIN_IN_RESULTS, Matcher};
use crate::{Json, Object, scan::strings};

/// Members whose values are the protocol's own words.
const PROTOCOL_KEYS: &[&str] = &[
    "type",
    "mimeType",
    "role",
    "method",
    "mode",
    "id",
    "toolUseId",
    "elicitationId",
    "name",
    "uri",
    "digest",
];

/// Which strings the operator's patterns apply to. Known secrets are looked for in all, and in keys too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patterns {
    Nowhere,
    OutsideProtocol,
    Everywhere,
}

/// An object that is still open. Whether its `data` or `blob` is binary may show only in a later member.
#[derive(Default)]
struct OpenObject {
    is_media: bool,
    is_resource: bool,
    data: Option<Range<usize>>,
    blob: Option<Range<usize>>,
}

impl OpenObject {
    /// Takes note of a member that is a string, and returns whether its check has to wait for the object's end.
    fn defers(&mut self, key: &str, source: &str, string: Range<usize>) -> bool {
        self.is_media |= key == "type" && matches!(&source[string.clone()], r#""image""# | r#""audio""#);
        self.is_resource |= matches!(key, "uri" | "mimeType" | "name");
        match key {
            "data" if self.data.is_none() => self.data = Some(string),
            "blob" if self.blob.is_none() => self.blob = Some(string),
            _ => return false,
        }
        true
    }
}

/// The value with its secrets replaced, or `None` if it has none. Blobs are left to [`blobs`](super::blobs).
pub fn redact(value: &Json, matcher: &Matcher, patterns: Patterns) -> Option<Json> {
    let source = value.text();
    if !matcher.could_match(value, patterns != Patterns::Nowhere) {
        return None;
    }
    let mut edits = Vec::new();
    let mut check = |range: Range<usize>, with_patterns: bool| {
        if let Some(text) = matcher.replace(&decode(&source[range.clone()]), with_patterns) {
            edits.push((range, Json::from(text)));
        }
    };
    let mut open = Vec::<OpenObject>::new();
    let mut key = Cow::Borrowed("");
    let mut at = 0;
    while let Some(offset) = memchr::memchr3(b'"', b'{', b'}', &source.as_bytes()[at..]) {
        let start = at + offset;
        at = start + 1;
        match source.as_bytes()[start] {
            b'{' => open.push(OpenObject::default()),
            b'}' => {
                let OpenObject { is_media, is_resource, data, blob } = open.pop().unwrap_or_default();
                let texts = data.filter(|_| !is_media).into_iter().chain(blob.filter(|_| !is_resource));
                texts.for_each(|range| check(range, patterns != Patterns::Nowhere));
            }
            _ => {
                at = strings::end(source.as_bytes(), start).map_or(source.len(), |end| end.at);
                if source[at..].trim_ascii_start().starts_with(':') {
                    key = decode(&source[start..at]);
                    check(start..at, false);
                    continue;
                }
                let key = if source[..start].trim_ascii_end().ends_with(':') { &*key } else { "" };
                if !open.last_mut().is_some_and(|object| object.defers(key, source, start..at)) {
                    let outside_protocol =
                        patterns == Patterns::OutsideProtocol && !PROTOCOL_KEYS.contains(&key);
                    check(start..at, patterns == Patterns::Everywhere || outside_protocol);
                }
            }
        }
    }
    edits.sort_unstable_by_key(|(range, _)| range.start);
    (!edits.is_empty()).then(|| value.spliced(edits.iter().map(|(range, text)| (range.clone(), text))))
}

/// Redacts the names of an object's members, and replaces each value for which `redact_value` gives another.
/// Returns whether anything changed. Short names stay, since they may be the protocol's own.
pub fn redact_members(
    object: &mut Object,
    matcher: &Matcher,
    redact_value: impl Fn(&str, &Json) -> Option<Json>,
) -> bool {
    let redact_name = |name: &str| (name.len() >= MIN_IN_RESULTS).then(|| matcher.replace(name, false))?;
    let mut found = object.iter().any(|(name, _)| redact_name(name).is_some());
    if found {
        for (name, value) in std::mem::take(object).iter() {
            object.push(redact_name(name).as_deref().unwrap_or(name), value.clone());
        }
    }
    for (name, value) in object.iter_mut() {
        if let Some(redacted) = redact_value(name, value) {
            *value = redacted;
            found = true;
        }
    }
    found
}

/// The text of a JSON string. It is read as bytes, so that a lone surrogate cannot hide a secret beside it.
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

    if !quoted.contains('\\') {
        return Cow::Borrowed(quoted.trim_matches('"'));
    }
    serde_json::Deserializer::from_str(quoted)
        .deserialize_bytes(Lossy)
        .map_or(Cow::Borrowed(quoted), Cow::Owned)
}
