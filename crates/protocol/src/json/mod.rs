//! JSON that is carried rather than interpreted.

mod object;
mod readable;

use std::{
    borrow::Cow,
    fmt,
    hash::{Hash, Hasher},
    ops::Range,
};

use bytestring::ByteString;
use serde::{Deserialize, Serialize};

pub(crate) use self::object::write_string;
pub use self::{
    object::Object,
    readable::{canonical, indented, with_visible_characters},
};
use crate::scan::{Escaped, Findings, MAX_DEPTH, ScanError, Scanner};

/// One valid JSON value on one line, exactly as its sender wrote it. Cloning shares the bytes.
#[derive(Clone)]
pub struct Json {
    text: ByteString,
    findings: Findings,
    is_charged: bool,
}

impl Json {
    /// `null`.
    pub const NULL: Self = Self::literal("null");
    /// `true`.
    pub const TRUE: Self = Self::literal("true");
    /// `{}`.
    pub const EMPTY: Self = Self::literal("{}");

    /// Wraps source text that is known to be valid JSON on one line.
    pub const fn literal(text: &'static str) -> Self {
        Self::uncharged(ByteString::from_static(text), Findings::ALL)
    }

    const fn uncharged(text: ByteString, findings: Findings) -> Self {
        Self { text, findings, is_charged: false }
    }

    /// Serialises a value. One that JSON cannot express becomes `null`.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        serde_json::to_string(value).map_or(Self::NULL, Self::from_valid_text)
    }

    /// Checks text that is not part of a message by the same rules as one.
    pub fn check(text: &str) -> Result<Self, String> {
        let source = ByteString::from(text);
        let mut scanner = Scanner::new(&source, MAX_DEPTH);
        match scanner.value().and_then(|value| scanner.end().map(|()| value)) {
            Ok(value) => Ok(Self::uncharged(value.replace(['\n', '\r'], " ").into(), scanner.findings)),
            Err(error) => Err(error.explain(text)),
        }
    }

    /// [`check`](Self::check), for when the reason does not matter.
    pub fn parse(text: &str) -> Option<Self> {
        Self::check(text).ok()
    }

    /// Joins values into an array.
    pub fn array(items: impl IntoIterator<Item = Self>) -> Self {
        // A text that grew as it went would leave copies of itself behind, which for a long list are megabytes.
        let items = Vec::from_iter(items);
        let mut text = String::with_capacity(2 + items.iter().map(|item| item.text.len() + 1).sum::<usize>());
        text.push('[');
        for item in items {
            if text.len() > 1 {
                text.push(',');
            }
            text.push_str(item.text());
        }
        text.push(']');
        Self::from_valid_text(text)
    }

    /// Reads the scanner's next value.
    pub(crate) fn scan(scanner: &mut Scanner<'_>) -> Result<Self, ScanError> {
        scanner.findings = Findings::NONE;
        Ok(Self { text: scanner.value()?, findings: scanner.findings, is_charged: scanner.is_charged })
    }

    /// Wraps text that has been put together from valid pieces.
    pub(crate) fn from_valid_text(text: String) -> Self {
        Self::uncharged(text.into(), Findings::ALL)
    }

    /// A scanner whose depth limit allows for the levels that the gateway wraps around a value.
    pub(crate) fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.text, 2 * MAX_DEPTH)
    }

    /// The value with some of the values inside it replaced. The ranges are in order.
    pub(crate) fn spliced<'a>(&self, edits: impl Iterator<Item = (Range<usize>, &'a Self)>) -> Self {
        let mut text = String::with_capacity(self.text.len());
        let mut done = 0;
        for (range, value) in edits {
            text.extend([&self.text[done..range.start], value.text()]);
            done = range.end;
        }
        Self::from_valid_text(text + &self.text[done..])
    }

    /// The source text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Which characters it may write with optional escapes.
    pub(crate) fn escaped(&self) -> Escaped {
        self.findings.escaped
    }

    /// Whether an object in it may have a member whose name is written `"uri"`. The answer takes no search.
    pub fn may_have_uri(&self) -> bool {
        self.findings.has_uri
    }

    /// Whether it is known to count against a quota for as long as its bytes live.
    pub(crate) fn is_charged(&self) -> bool {
        self.is_charged
    }

    /// A copy that does not keep the rest of its message in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self::uncharged(self.text().into(), self.findings)
    }

    /// Deserialises the value, if it has that shape.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(&self.text).ok()
    }

    /// The value, if it is a string.
    pub fn string(&self) -> Option<Cow<'_, str>> {
        string(&self.text)
    }

    /// Whether the value is an object.
    pub fn is_object(&self) -> bool {
        self.text.starts_with('{')
    }

    /// The members, if the value is an object.
    pub fn object(&self) -> Option<Object> {
        Object::scan(&mut self.scanner()).ok()
    }

    /// The members with these names that are strings, if the value is an object. It keeps none of the others.
    pub fn strings<const N: usize>(&self, names: [&str; N]) -> [Option<Cow<'_, str>>; N] {
        let mut found = [const { None }; N];
        let read = self.scanner().members(|scanner, name| {
            let value = scanner.text()?;
            if let Some(position) = names.iter().position(|wanted| *wanted == name) {
                found[position] = string(value);
            }
            Ok(())
        });
        read.map_or([const { None }; N], |()| found)
    }

    /// The elements, if the value is an array.
    pub fn items(&self) -> Option<Vec<Self>> {
        let mut items = Vec::new();
        self.scanner().items(|scanner| Self::scan(scanner).map(|item| items.push(item))).ok()?;
        Some(items)
    }

    /// How many elements it has, if it is an array. Counting them takes no memory.
    pub fn count(&self) -> Option<usize> {
        let mut count = 0;
        self.scanner().items(|scanner| scanner.skip().map(|()| count += 1)).ok()?;
        Some(count)
    }
}

fn string(value: &str) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(value).ok() } else { Some(Cow::Borrowed(inner)) }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Json {}

impl Hash for Json {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<Json> for bytes::Bytes {
    fn from(json: Json) -> Self {
        json.text.into_bytes()
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::of(text)
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::of(&text)
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Self {
        Self::from_valid_text(number.to_string())
    }
}

impl From<bool> for Json {
    fn from(flag: bool) -> Self {
        Self::literal(if flag { "true" } else { "false" })
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        object.to_json()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_picked_out_as_from_the_whole_object() {
        for (text, expected) in [
            (r#"{"b":"x","c":{"a":"inner"},"\u0061":"\n"}"#, [Some("\n"), Some("x")]),
            (r#"{"a":"first","a":"last","b":"first","b":1}"#, [Some("last"), None]),
            (r#"["a","b"]"#, [None, None]),
        ] {
            assert_eq!(Json::literal(text).strings(["a", "b"]).each_ref().map(Option::as_deref), expected);
        }
    }

    #[test]
    fn a_uri_is_noticed_only_as_a_members_name_in_its_own_value() {
        let list = r#"[{"uri":1},"uri",[{"a":{"b":0, "uri" :1}}],{"a":"uri","uris":"\"uri\":"}]"#;
        let found: Vec<_> = Json::literal(list).items().unwrap().iter().map(Json::may_have_uri).collect();
        assert_eq!(found, [true, false, true, false]);
    }

    #[test]
    fn an_optional_escape_is_noticed_anywhere_in_its_own_value_and_in_no_other() {
        let escapes =
            [(r"\/", Escaped::Anything), (r"\u007f", Escaped::Anything), (r"\u0080", Escaped::NonAscii)];
        for ((escape, kind), before) in
            escapes.into_iter().flat_map(|escape| (0..200).map(move |before| (escape, before)))
        {
            let string = format!(r#""{}{escape}{}""#, "a".repeat(before), "a".repeat(100));
            let list = Json::parse(&format!(r#"[{string},"\n",{{{string}:1}},[{string},"b"]]"#)).unwrap();
            let found: Vec<_> = list.items().unwrap().iter().map(Json::escaped).collect();
            assert_eq!((found, list.escaped()), (vec![kind, Escaped::Nothing, kind, kind], kind));
        }
    }
}
