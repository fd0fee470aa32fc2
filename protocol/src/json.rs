//! JSON that is carried rather than interpreted.

use std::{borrow::Cow, fmt};

use bytestring::ByteString;
use serde::{Deserialize, Serialize};

use crate::{
    MAX_DEPTH, Object,
    scan::{Flaw, Scanner},
};

/// One valid JSON value on one line, exactly as its sender spelt it. Cloning shares the bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(ByteString);

impl Json {
    /// `null`.
    pub const NULL: Self = Self::literal("null");
    /// `true`.
    pub const TRUE: Self = Self::literal("true");
    /// `{}`.
    pub const EMPTY: Self = Self::literal("{}");

    /// Wraps source text that is known to be valid JSON on one line.
    pub const fn literal(text: &'static str) -> Self {
        Self(ByteString::from_static(text))
    }

    /// Serialises a value. One that JSON cannot express becomes `null`.
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Self {
        serde_json::to_string(value).map_or(Self::NULL, |text| Self(text.into()))
    }

    /// Checks text that is not part of a message by the same rules as one.
    pub fn check(text: &str) -> Result<Self, String> {
        let source = ByteString::from(text);
        let mut scanner = Scanner::new(&source, MAX_DEPTH);
        match scanner.value().and_then(|value| scanner.end().map(|()| value)) {
            Ok(value) => Ok(Self(value.replace(['\n', '\r'], " ").into())),
            Err(flaw) => Err(flaw.explain(text)),
        }
    }

    /// [`check`](Self::check), for when the reason does not matter.
    pub fn parse(text: &str) -> Option<Self> {
        Self::check(text).ok()
    }

    /// Joins values into an array.
    pub fn array(items: impl IntoIterator<Item = Self>) -> Self {
        let mut text = String::from("[");
        for item in items {
            if text.len() > 1 {
                text.push(',');
            }
            text.push_str(item.text());
        }
        text.push(']');
        Self(text.into())
    }

    /// The value that the scanner has come to.
    pub(crate) fn scan(scanner: &mut Scanner<'_>) -> Result<Self, Flaw> {
        scanner.value().map(Self)
    }

    /// Wraps text that has been put together from valid pieces.
    pub(crate) fn written(text: String) -> Self {
        Self(text.into())
    }

    /// The gateway puts a few levels of its own around what it has let in.
    fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.0, 2 * MAX_DEPTH)
    }

    /// The value with some of the values inside it replaced. The ranges are in order.
    pub(crate) fn spliced<'a>(
        &self,
        edits: impl Iterator<Item = (std::ops::Range<usize>, &'a Self)>,
    ) -> Self {
        let (mut text, mut done) = (String::with_capacity(self.0.len()), 0);
        for (range, value) in edits {
            text.extend([&self.0[done..range.start], value.text()]);
            done = range.end;
        }
        Self((text + &self.0[done..]).into())
    }

    /// The source text.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// A copy that does not keep the rest of its message in memory.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self(self.text().into())
    }

    /// Deserialises the value, if it has that shape.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_str(&self.0).ok()
    }

    /// The value, if it is a string.
    pub fn string(&self) -> Option<Cow<'_, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') { self.read().map(Cow::Owned) } else { Some(Cow::Borrowed(inner)) }
    }

    /// Whether the value is an object.
    pub fn is_object(&self) -> bool {
        self.0.starts_with('{')
    }

    /// The members, if the value is an object.
    pub fn object(&self) -> Option<Object> {
        Object::scan(&mut self.scanner()).ok()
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

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Json> for bytes::Bytes {
    fn from(json: Json) -> Self {
        json.0.into_bytes()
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
        Self(number.to_string().into())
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
