//! A JSON object whose members are carried rather than interpreted.

use std::{borrow::Cow, fmt};

use bytestring::ByteString;

use crate::{
    Json,
    scan::{Escaped, ScanError, Scanner},
};

/// The most members in an object that the gateway takes apart. Each costs more to index than to send.
const MAX_MEMBERS: usize = 65_536;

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

    /// Takes apart the scanner's next object. Its members stay slices of the source.
    pub(crate) fn scan(scanner: &mut Scanner<'_>) -> Result<Self, ScanError> {
        let mut members = Vec::new();
        scanner.members(|scanner, name| {
            if members.len() == MAX_MEMBERS {
                return Err(ScanError::Shape("an object has over 65536 members"));
            }
            members.push((scanner.keep(name), Json::scan(scanner)?));
            Ok(())
        })?;
        Ok(Self(members))
    }

    /// Scans `params` or `result`, and fails if its `_meta` has too many members or a name with a bad escape.
    /// Such a `_meta` could not be taken apart later, and would then be mistaken for an absent one.
    pub(crate) fn scan_with_meta(scanner: &mut Scanner<'_>) -> Result<Self, ScanError> {
        const SHORTEST_MEMBER: usize = r#""":0,"#.len();

        let object = Self::scan(scanner)?;
        if let Some(meta) = object.get("_meta").filter(|meta| meta.is_object())
            && (meta.text().len() > MAX_MEMBERS * SHORTEST_MEMBER || meta.escaped() != Escaped::Nothing)
        {
            Self::scan(&mut meta.scanner())?;
        }
        Ok(object)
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
    pub fn set_ignoring_case(&mut self, key: &'static str, value: Json) {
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

    /// Removes a member and returns its own members: none, if it was absent or not an object.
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
        let members: usize = self.0.iter().map(|(name, value)| name.len() + value.text().len() + 4).sum();
        (members + 1).max(2)
    }

    /// Serialises the object.
    pub fn to_json(&self) -> Json {
        let mut text = String::with_capacity(self.size());
        self.write(&mut text, |value, text| text.push_str(value.text()));
        Json::from_valid_text(text)
    }

    pub(crate) fn write(&self, out: &mut String, mut write_value: impl FnMut(&Json, &mut String)) {
        out.push('{');
        for (index, (name, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(',');
            }
            write_string(name, out);
            out.push(':');
            write_value(value, out);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Packet, code};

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
    fn setting_while_ignoring_case_leaves_one_spelling_of_a_member() {
        let mut value = object(r#"{"name":"a","NAME":"hidden","name":"b","x":1}"#);
        value.set_ignoring_case("name", "c".into());
        assert_eq!(value.to_json().text(), r#"{"name":"c","x":1}"#);
    }

    #[test]
    fn a_name_that_needs_escapes_gets_them_back() {
        assert_eq!(object(r#"{"a\"\n":1}"#).to_json().text(), r#"{"a\"\n":1}"#);
    }

    /// Checks what comes of these members in `params`, in a result, and in the `_meta` of each.
    fn assert_error(members: &str, reason: Option<&str>) {
        for template in [
            r#""method":"m","params":{MEMBERS}"#,
            r#""method":"m","params":{"_meta":{MEMBERS}}"#,
            r#""result":{MEMBERS}"#,
            r#""result":{"_meta":{MEMBERS}}"#,
        ] {
            let message = format!(r#"{{"jsonrpc":"2.0","id":1,{}}}"#, template.replace("MEMBERS", members));
            let error = Packet::parse(message.into()).err().map(|invalid| invalid.error);
            assert_eq!(
                error.map(|error| (error.code(), error.message().to_string())),
                reason.map(|reason| (code::INVALID_REQUEST, format!("Invalid message: {reason}"))),
                "{template}"
            );
        }
    }

    #[test]
    fn params_a_result_and_their_meta_may_each_have_65536_members() {
        let members = |count| vec![r#""":0"#; count].join(",");
        assert_error(&members(65_536), None);
        assert_error(&members(65_537), Some("an object has over 65536 members"));
    }

    #[test]
    fn half_of_a_surrogate_pair_is_refused_in_their_names_and_carried_in_their_values() {
        assert_error(r#""\ud83d\ude00":"\ud83d","a":{"\ud83d":0}"#, None);
        assert_error(r#""\ud83d":0"#, Some("a name has half of a surrogate pair"));
    }
}
