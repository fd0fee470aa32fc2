//! What anything that passes HTTP on must do to its headers.

use http::{HeaderMap, HeaderName, header};

const HOP_BY_HOP_HEADERS: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The items of a header that holds a list, and may be repeated.
pub fn list_items(headers: &HeaderMap, name: HeaderName, separator: u8) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(move |list| list.as_bytes().split(move |&byte| byte == separator)).map(<[u8]>::trim_ascii)
}

/// Removes the headers that are about one connection (RFC 9110, section 7.6.1).
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = list_items(headers, header::CONNECTION, b',');
    let listed: Vec<_> = listed.filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    listed.iter().for_each(|name| drop(headers.remove(name)));
    // `Transfer-Encoding` overrides `Content-Length`, which must not take effect once the other is removed.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    HOP_BY_HOP_HEADERS.into_iter().for_each(|name| drop(headers.remove(name)));
}
