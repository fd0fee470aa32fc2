//! The gateway's URL as a client sees it.

use http::{header, request::Parts};
use portico_config::Config;

use crate::pages::is_https;

/// `public_url`, or else the address to which a request was sent. It has no last slash.
pub fn of(config: &Config, head: &Parts) -> String {
    if let Some(url) = configured(config) {
        return url.to_owned();
    }
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host.or(head.uri.authority().map(|host| host.as_str()));
    // The host ends up in commands that someone will paste, and in links.
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    let host = host.filter(|host| host.bytes().all(is_plain));
    let scheme = if is_https(config, &head.headers) { "https" } else { "http" };
    format!("{scheme}://{}", host.map_or(config.listen_addr.to_string(), str::to_owned))
}

/// `public_url`, without its last slash.
pub fn configured(config: &Config) -> Option<&str> {
    Some(config.public_url.as_ref()?.as_str().trim_end_matches('/'))
}
