//! JSON that is carried rather than interpreted.

use std::{borrow::Cow, fmt};

use bytestring::ByteString;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{MAX_DEPTH, Outline};

/// The most members in an object that the gateway takes apart. Each costs more to index than to send.
const MAX_MEMBERS: usize = 65_536;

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
        if Outline::nests_too_deeply(text.as_bytes()) {
            return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        let value: &RawValue = serde_json::from_str(text).map_err(|error| error.to_string())?;
        Ok(Self(value.get().replace(['\n', '\r'], " ").into()))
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

    pub(crate) fn within(source: &ByteString, value: &RawValue) -> Self {
        Self(source.slice_ref(value.get()))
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
        Members(&self.0).deserialize(&mut serde_json::Deserializer::from_str(&self.0)).ok()?
    }

    /// How many elements it has, if it is an array. Counting them takes no memory.
    pub fn count(&self) -> Option<usize> {
        self.read::<Vec<de::IgnoredAny>>().map(|items| items.len())
    }

    /// The elements, if the value is an array.
    pub fn items(&self) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = self.read()?;
        Some(items.into_iter().map(|item| Self::within(&self.0, item)).collect())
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

/// A JSON object split at its top level only. Members keep their order and their bytes.
///
/// Of two members with one name the last counts, as it does in JavaScript and Python.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Object(Vec<(ByteString, Json)>);

impl Object {
    /// An object with no members.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Whether it has no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A member's value.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// A member's value, if it is a string.
    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.string()
    }

    /// A member's value, if it is an object.
    pub fn object(&self, key: &str) -> Option<Self> {
        self.get(key)?.object()
    }

    /// Whether a member is `true`.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key) == Some(&Json::TRUE)
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// The members, in order, with values that can be replaced.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&str, &mut Json)> {
        self.0.iter_mut().map(|(name, value)| (&**name, value))
    }

    /// Replaces a member where it stands, or adds it at the end.
    pub fn set(&mut self, key: &'static str, value: impl Into<Json>) {
        self.replace(key, value.into(), |name| name == key);
    }

    /// [`set`](Self::set) for a member that routing relies on. It also removes the member's spellings
    /// in other cases, which Go's decoder would read in its place.
    pub fn pin(&mut self, key: &'static str, value: Json) {
        self.replace(key, value, |name| name.eq_ignore_ascii_case(key));
    }

    fn replace(&mut self, key: &'static str, value: Json, matches: impl Fn(&str) -> bool) {
        let mut fresh = Some((ByteString::from_static(key), value));
        self.0.retain_mut(|member| !matches(&member.0) || fresh.take().map(|new| *member = new).is_some());
        self.0.extend(fresh);
    }

    /// [`set`](Self::set), for chaining.
    #[must_use]
    pub fn with(mut self, key: &'static str, value: impl Into<Json>) -> Self {
        self.set(key, value);
        self
    }

    /// Adds a member unless one of that name is there.
    pub fn fill(&mut self, key: &'static str, value: Json) {
        if self.get(key).is_none() {
            self.0.push((ByteString::from_static(key), value));
        }
    }

    /// Adds a member whose name comes from data, without looking for one of the same name.
    pub fn push(&mut self, key: &str, value: impl Into<Json>) {
        self.0.push((key.into(), value.into()));
    }

    /// Removes a member and returns its value.
    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    /// Removes a member and returns its own members: none, if it was absent or no object.
    pub fn take_object(&mut self, key: &str) -> Self {
        self.take(key).and_then(|value| value.object()).unwrap_or_default()
    }

    /// Sets a member to an object, unless that object is empty.
    pub fn set_unless_empty(&mut self, key: &'static str, value: Self) {
        if !value.is_empty() {
            self.set(key, value);
        }
    }

    /// The length of the serialised object, not counting escapes in member names.
    pub fn size(&self) -> usize {
        let members: usize = self.0.iter().map(|(name, value)| name.len() + value.0.len() + 4).sum();
        (members + 1).max(2)
    }

    /// Serialises the object.
    pub fn to_json(&self) -> Json {
        let mut text = String::with_capacity(self.size());
        self.write(&mut text);
        Json(text.into())
    }

    pub(crate) fn write(&self, out: &mut String) {
        out.push('{');
        for (index, (name, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            write_string(name, out);
            out.push(':');
            out.push_str(&value.0);
        }
        out.push('}');
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_json().fmt(f)
    }
}

pub(crate) fn write_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(Json::of(text).text());
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// A string that borrows from the source unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Text<'_> {
    pub(crate) fn within(self, source: &ByteString) -> ByteString {
        match self.0 {
            Cow::Borrowed(text) => source.slice_ref(text),
            Cow::Owned(text) => text.into(),
        }
    }
}

/// Reads an object, or `null`, whose members stay slices of the source.
#[derive(Clone, Copy)]
pub(crate) struct Members<'a>(pub &'a ByteString);

impl<'de> DeserializeSeed<'de> for Members<'de> {
    type Value = Option<Object>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Option<Object>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    // The default would quote the string, which may be huge or secret.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::invalid_type(de::Unexpected::Other("string"), &self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<Text<'de>, &RawValue>()? {
            if members.len() == MAX_MEMBERS {
                return Err(de::Error::custom(format_args!("an object has over {MAX_MEMBERS} members")));
            }
            members.push((name.within(self.0), Json::within(self.0, value)));
        }
        Ok(Some(Object(members)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(text: &'static str) -> Object {
        Json::literal(text).object().unwrap()
    }

    #[test]
    fn members_keep_their_order_and_their_digits() {
        let mut value = object(r#"{"z": 9007199254740993, "name": "a", "f": [0.60, 1e400]}"#);
        value.set("name", "b");
        assert_eq!(value.to_json().text(), r#"{"z":9007199254740993,"name":"b","f":[0.60, 1e400]}"#);
        assert_eq!(value.size(), value.to_json().text().len());
    }

    #[test]
    fn the_last_of_two_members_counts_however_its_name_is_escaped() {
        let mut value = object(r#"{"name":"a","n\u0061me":"b"}"#);
        assert_eq!(value.string("name").unwrap(), "b");
        assert_eq!(value.take("name"), Some("b".into()));
        assert!(value.is_empty());
    }

    #[test]
    fn pinning_leaves_one_spelling_of_a_member() {
        let mut value = object(r#"{"name":"a","NAME":"hidden","name":"b","x":1}"#);
        value.pin("name", "c".into());
        assert_eq!(value.to_json().text(), r#"{"name":"c","x":1}"#);
    }

    #[test]
    fn a_name_that_needs_escapes_gets_them_back() {
        assert_eq!(object(r#"{"a\"\n":1}"#).to_json().text(), r#"{"a\"\n":1}"#);
    }
}
