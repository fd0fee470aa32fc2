//! Whether a result's text repeats its structured content, as it does in the results that the SDKs build.
//!
//! A parsed value takes ten times the memory of its text, so two values are compared by their fingerprints.

use std::{
    cell::LazyCell,
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher, RandomState},
};

use portico_protocol::Json;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// Whether one of the texts is the structured value as JSON, or the string that is its only member.
pub fn is_repeated<'a>(structured: &Json, mut texts: impl Iterator<Item = &'a str>) -> bool {
    let key = RandomState::new();
    let members = LazyCell::new(|| structured.object().unwrap_or_default());
    let only_string = LazyCell::new(|| {
        let mut values = members.iter().map(|(_, value)| value);
        values.next().filter(|_| values.next().is_none())?.string()
    });
    let expected = LazyCell::new(|| Fingerprint(&key).of(structured.text()));
    let numbers = LazyCell::new(|| long_numbers(structured.text()));
    texts.any(|text| {
        text == structured.text()
            || only_string.as_deref() == Some(text)
            || Fingerprint(&key).of(text).is_some_and(|found| Some(found) == *expected)
                && long_numbers(text) == *numbers
    })
}

/// Numbers that may differ and still parse to the same float.
fn long_numbers(json: &str) -> BTreeSet<&str> {
    let numbers = json.split(|c: char| !c.is_ascii_digit() && c != '.');
    numbers.filter(|number| number.len() > f64::DIGITS as usize).collect()
}

/// Hashes a value whatever its spacing, its escapes and the order of its members. The key is random, so no upstream can
/// choose two values with one fingerprint.
#[derive(Clone, Copy)]
struct Fingerprint<'a>(&'a RandomState);

impl Fingerprint<'_> {
    /// `None` if the text is not JSON.
    fn of(self, text: &str) -> Option<u64> {
        let mut json = serde_json::Deserializer::from_str(text);
        self.deserialize(&mut json).ok().filter(|_| json.end().is_ok())
    }
}

impl<'de> DeserializeSeed<'de> for Fingerprint<'_> {
    type Value = u64;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<u64, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Fingerprint<'_> {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(self.0.hash_one("null"))
    }

    fn visit_bool<E>(self, value: bool) -> Result<u64, E> {
        Ok(self.0.hash_one(("boolean", value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(self.0.hash_one(("unsigned", value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u64, E> {
        Ok(self.0.hash_one(("negative", value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<u64, E> {
        Ok(self.0.hash_one(("float", value.to_bits())))
    }

    fn visit_str<E>(self, value: &str) -> Result<u64, E> {
        Ok(self.0.hash_one(("string", value)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u64, A::Error> {
        let mut hash = self.0.hash_one("array");
        while let Some(item) = items.next_element_seed(self)? {
            hash = self.0.hash_one(("item", hash, item));
        }
        Ok(hash)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<u64, A::Error> {
        // A sum is the same in any order.
        let mut sum = 0_u64;
        while let Some(member) = members.next_entry_seed(self, self)? {
            sum = sum.wrapping_add(self.0.hash_one(("member", member)));
        }
        Ok(self.0.hash_one(("object", sum)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_and_the_order_of_members_make_no_difference_and_all_else_does() {
        let structured = Json::literal(r#"{"a":[1,-2,0.5],"b":{"é":null,"d":true}}"#);
        for (text, expected) in [
            ("{\"b\": {\"d\": true, \"\\u00e9\": null},\n \"a\": [1, -2, 5e-1]}", true),
            (r#"{"a":[-2,1,0.5],"b":{"é":null,"d":true}}"#, false),
            (r#"{"a":[1,-2,0.5],"b":{"é":true,"d":null}}"#, false),
            (r#"{"a":["1",-2,0.5],"b":{"é":null,"d":true}}"#, false),
            (r#"{"a":[1,[-2,0.5]],"b":{"é":null,"d":true}}"#, false),
            (r#"{"a":[1,-2,0.5],"b":{"é":null}}"#, false),
            (r#"{"a":[1,-2,0.5],"b":{"é":null,"d":true}} and more"#, false),
        ] {
            assert_eq!(is_repeated(&structured, ["prose", text].into_iter()), expected, "{text}");
        }
    }

    #[test]
    fn a_string_is_repeated_only_if_it_is_the_only_member() {
        assert!(is_repeated(&Json::literal(r#"{"result":"a\nb"}"#), ["a\nb"].into_iter()));
        assert!(!is_repeated(&Json::literal(r#"{"result":"a","more":1}"#), ["a"].into_iter()));
    }
}
