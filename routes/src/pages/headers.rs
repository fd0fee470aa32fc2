//! The headers that keep a page from being framed, cached, or made to run what others wrote.

use http::{HeaderMap, HeaderName, HeaderValue, header};

const FIXED_HEADERS: [(&str, &str); 4] = [
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // Under `no-referrer` a form would send `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// Adds the security headers to a response. Its Content-Security-Policy lets it load only what `allowed` names.
///
/// A page whose forms lead to other sites must not name a `form-action`, since browsers apply that to every redirect
/// that follows.
pub fn add_security_headers(headers: &mut HeaderMap, allowed: &str) {
    let policy = format!("default-src 'none'; {allowed}; frame-ancestors 'none'; base-uri 'none'");
    headers
        .extend(HeaderValue::try_from(policy).ok().map(|policy| (header::CONTENT_SECURITY_POLICY, policy)));
    for (name, value) in FIXED_HEADERS {
        headers.entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
}
