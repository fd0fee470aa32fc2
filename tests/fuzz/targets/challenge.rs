//! Any `WWW-Authenticate` header can be read, and a quoted value comes back as it was, whatever it holds.

#[path = "../../../crates/oauth/src/challenge.rs"]
mod parser;

use http::{HeaderMap, HeaderValue, header::WWW_AUTHENTICATE};
use parser::Challenge;

fn read(header: &[u8]) -> Option<Challenge> {
    Challenge::of(&HeaderMap::from_iter([(WWW_AUTHENTICATE, HeaderValue::from_bytes(header).ok()?)]))
}

pub fn check(input: &[u8]) {
    assert!(read(input).is_none() || input.windows(6).any(|word| word.eq_ignore_ascii_case(b"bearer")));
    let Some(text) = str::from_utf8(input).ok().filter(|text| HeaderValue::from_str(text).is_ok()) else {
        return;
    };
    let quoted = text.replace('\\', r"\\").replace('"', r#"\""#);
    let header =
        format!(r#"Basic realm="{quoted}", Bearer realm="{quoted}", scope="{quoted}", DPoP error="x""#);
    let scope = Some(text.to_owned()).filter(|text| !text.is_empty());
    assert_eq!(read(header.as_bytes()), Some(Challenge { scope, ..Challenge::default() }));
}
