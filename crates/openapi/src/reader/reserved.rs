//! The parameters that are never arguments, because they belong to the gateway or to HTTP itself.

use std::collections::HashSet;

use http::HeaderName;

use crate::{document::Document, request::loose_name};

const RESERVED_HEADERS: [&str; 22] = [
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "http2-settings",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    // These would make the request one for another operation.
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
const RESERVED_HEADER_PREFIXES: [&str; 2] = ["proxy-", "x-forwarded-"];
/// Several frameworks take the method from a parameter or a field of this name.
pub const METHOD_OVERRIDE: &str = "_method";

pub struct Reserved {
    headers: HashSet<String>,
    /// The loose names of the API keys in the query and in cookies.
    pub query: HashSet<String>,
    pub cookies: HashSet<String>,
    has_configured_cookies: bool,
}

impl Reserved {
    pub fn new(document: &Document<'_>, configured: &[HeaderName]) -> Self {
        let headers = configured.iter().map(HeaderName::as_str).chain(RESERVED_HEADERS);
        let mut reserved = Self {
            headers: headers.map(loose_header).collect(),
            query: HashSet::new(),
            cookies: HashSet::new(),
            has_configured_cookies: configured.contains(&http::header::COOKIE),
        };
        let components = document.root.get("components").into_iter();
        let schemes = components.flat_map(|components| components.members_of("securitySchemes"));
        for (_, scheme) in schemes.chain(document.root.members_of("securityDefinitions")) {
            let scheme = document.resolve(scheme).unwrap_or(scheme);
            let Ok(Some(name)) = document.text(scheme, "name") else { continue };
            match scheme.text_of("in") {
                Some("header") => reserved.headers.insert(loose_header(name)),
                Some("query") => reserved.query.insert(loose_name(name)),
                Some("cookie") => reserved.cookies.insert(loose_name(name)),
                _ => continue,
            };
        }
        reserved
    }

    /// `place` is the parameter's `in`.
    pub fn contains(&self, place: &str, name: &str) -> bool {
        match place {
            "header" => {
                let name = loose_header(name);
                self.headers.contains(&name)
                    || RESERVED_HEADER_PREFIXES.iter().any(|start| name.starts_with(start))
            }
            "query" => self.query.contains(&loose_name(name)),
            "cookie" => self.has_configured_cookies || self.cookies.contains(&loose_name(name)),
            _ => false,
        }
    }
}

/// CGI and its heirs read `X_Key` and `X-Key` as one header.
fn loose_header(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}
