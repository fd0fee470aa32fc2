//! Where a request may carry a token.

use std::borrow::Cow;

use http::{HeaderMap, Uri, header::AUTHORIZATION};

/// The bearer token or Basic password, then the API key.
pub fn in_headers(headers: &HeaderMap) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii().into())
    });
    let password = || {
        let mut pair = portico_oauth::decode_basic(headers)?;
        Some(pair.split_off(memchr::memchr(b':', &pair)? + 1).into())
    };
    bearer.or_else(password).into_iter().chain(headers.get("x-api-key").map(|key| key.as_bytes().into()))
}

/// A query parameter. A `+` is not read as a space, since tokens in base64 are pasted into URLs as they are.
pub fn in_query<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, [u8]>> {
    let value = uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_encoding::percent_decode_str(value).into())
}
