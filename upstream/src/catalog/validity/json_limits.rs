//! JSON that is well formed, but that the parsers in some SDKs refuse.

use std::{borrow::Cow, sync::LazyLock};

use portico_protocol::Json;
use regex::{Captures, Regex};

use super::Repairs;

/// The Rust SDK reads 127 levels, of which the message around an entry takes a few.
const MAX_DEPTH: usize = 120;
/// Python refuses to convert a longer integer.
const MAX_NUMBER_LENGTH: usize = 4300;

/// The entry in a form that every SDK can parse.
pub fn readable(entry: &Json, repairs: &mut Repairs) -> Result<Json, String> {
    let mut depth = 0;
    for token in tokens(entry.text()) {
        match token {
            "[" | "{" if depth == MAX_DEPTH => {
                return Err(format!("it is nested over {MAX_DEPTH} levels deep"));
            }
            "[" | "{" => depth += 1,
            "]" | "}" => depth -= 1,
            _ if token.len() > MAX_NUMBER_LENGTH && is_number(token) => {
                return Err(format!("it has a number of over {MAX_NUMBER_LENGTH} digits"));
            }
            _ => {}
        }
    }
    let repaired = without_lone_surrogates(entry.text());
    if repaired == entry.text() {
        return Ok(entry.clone());
    }
    repairs.add("half of a surrogate pair is replaced");
    Json::check(&repaired)
}

/// Replaces halves of surrogate pairs, which JavaScript servers produce when they cut a text within an emoji.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)|\\.")
            .expect("the pattern is valid")
    });
    if !text.contains(r"\ud") && !text.contains(r"\uD") {
        return text.into();
    }
    ESCAPE
        .replace_all(text, |escape: &Captures<'_>| escape.get(1).map_or(&escape[0], |_| r"\ufffd").to_owned())
}

/// The value with the largest finite number in place of each that JavaScript would read as infinite.
pub fn with_finite_numbers(value: &Json) -> Json {
    let is_infinite = |token: &str| is_number(token) && token.parse().is_ok_and(f64::is_infinite);
    if !tokens(value.text()).any(is_infinite) {
        return value.clone();
    }
    let finite = tokens(value.text()).map(|token| match is_infinite(token) {
        true if token.starts_with('-') => "-1.7976931348623157e308",
        true => "1.7976931348623157e308",
        false => token,
    });
    Json::parse(&finite.collect::<String>()).unwrap_or_else(|| value.clone())
}

fn is_number(token: &str) -> bool {
    matches!(token.as_bytes(), [b'-' | b'0'..=b'9', ..])
}

/// Splits valid JSON into its strings, its numbers, and single characters.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let bytes = rest.as_bytes();
        let length = match bytes.first()? {
            b'"' => string_length(bytes)?,
            b'-' | b'0'..=b'9' => {
                bytes.iter().take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)).count()
            }
            _ => 1,
        };
        let token;
        (token, rest) = rest.split_at_checked(length)?;
        Some(token)
    })
}

fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut position = 1;
    loop {
        position += memchr::memchr2(b'"', b'\\', bytes.get(position..)?)?;
        if bytes[position] == b'"' {
            return Some(position + 1);
        }
        position += 2;
    }
}
