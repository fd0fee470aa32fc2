//! Taking an argument's value apart, and escaping its pieces.

use std::{borrow::Cow, collections::HashSet};

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use portico_protocol::{Json, Object};

use crate::{error::quoted, types::Types};

/// A name is written again for each item, so both are bounded.
pub const MAX_ITEMS: usize = 10_000;
pub const TOO_MANY_ITEMS: &str = "has over 10,000 items";
const MAX_NAME_BYTES: usize = 256;

/// Makes a text safe for its place in the request.
pub type Escape = fn(&str) -> Cow<'_, str>;

pub fn escape_for_url(text: &str) -> Cow<'_, str> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).into()
}

/// Escapes only what a cookie cannot hold, since not every server decodes cookies.
pub fn escape_for_cookie(text: &str) -> Cow<'_, str> {
    const RESERVED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\').add(b'%');
    utf8_percent_encode(text, RESERVED).into()
}

pub fn unescaped(text: &str) -> Cow<'_, str> {
    text.into()
}

/// A name as the most lenient server reads it: in any case, without an index, and with PHP's replacements.
pub fn loose_name(name: &str) -> String {
    let stem = name.trim_start_matches([' ', '[', ']']).split(['[', ']', '\0']).next().unwrap_or_default();
    unicase::UniCase::new(stem).to_folded_case().replace(['.', ' '], "_")
}

/// Refuses a value of another type. On the wire `5`, `"5"` and `[5]` are alike, but to a rule they are not.
pub fn check_type(value: &Json, allowed: Types) -> Result<(), String> {
    if allowed.overlaps(Types::of(value)) { Ok(()) } else { Err(format!("must be {allowed}")) }
}

/// A string's content, or any other value as it was written.
pub fn text(value: &Json) -> Result<Cow<'_, str>, String> {
    if Types::of(value) != Types::STRING {
        return Ok(value.text().into());
    }
    value.string().ok_or_else(|| "has half of a surrogate pair".into())
}

pub fn items(array: &Json) -> Result<Vec<Json>, String> {
    let is_short = array.count().is_some_and(|count| count <= MAX_ITEMS);
    is_short.then(|| array.items()).flatten().ok_or_else(|| TOO_MANY_ITEMS.into())
}

/// An object's members, none of which is there twice: a rule may have seen only one of the two.
pub fn members(object: &Json) -> Result<Object, String> {
    let members = object.object().ok_or("must be an object")?;
    let mut seen = HashSet::new();
    for (name, _) in members.iter() {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err("has a member whose name is empty or too long".into());
        }
        if !seen.insert(name) {
            return Err(format!("has the member {} twice", quoted(name)));
        }
    }
    Ok(members)
}
