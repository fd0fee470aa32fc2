//! Reading a request's cookies.

use cookie::Cookie;
use http::{HeaderMap, header};

/// The first value under this name that is not empty. Browsers send the cookie with the longest path first.
pub fn read(headers: &HeaderMap, name: &str) -> Option<String> {
    let lists = headers.get_all(header::COOKIE).iter().map(|list| String::from_utf8_lossy(list.as_bytes()));
    let mut cookies = lists.flat_map(Cookie::split_parse).flatten();
    let found = cookies.find(|cookie| cookie.name() == name && !cookie.value().is_empty());
    found.map(|cookie| cookie.value().to_owned())
}
