//! Where a request may carry a token.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, Uri, header::AUTHORIZATION};

/// The bearer token or Basic password, then the API key.
pub fn in_headers(headers: &HeaderMap) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let authorization = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at(memchr::memchr(b' ', value.as_bytes())?);
        if scheme.eq_ignore_ascii_case(b"bearer") {
            return Some(token.trim_ascii().into());
        }
        let mut pair = BASE64_STANDARD
            .decode(token.trim_ascii())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case(b"basic"))?;
        Some(pair.split_off(memchr::memchr(b':', &pair)? + 1).into())
    });
    authorization.into_iter().chain(headers.get("x-api-key").map(|key| key.as_bytes().into()))
}

/// A query parameter. A `+` stays one, since tokens in base64 are pasted into URLs as they are.
pub fn in_query<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, [u8]>> {
    let value = uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_encoding::percent_decode_str(value).into())
}
