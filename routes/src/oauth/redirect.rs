//! Where a code may be sent.

use url::{Position, Url};

const MAX_URI_LENGTH: usize = 1000;
/// Schemes whose URLs a browser runs, reads from its own machine, or fetches in the clear.
const NOT_AN_APP: &[&str] = &[
    "about",
    "blob",
    "chrome",
    "content",
    "data",
    "file",
    "filesystem",
    "ftp",
    "intent",
    "jar",
    "javascript",
    "livescript",
    "mhtml",
    "mocha",
    "res",
    "resource",
    "vbscript",
    "view-source",
    "ws",
    "wss",
];

/// Where a redirect URI leads.
#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    /// A web site, by its host and any port.
    Site(String),
    /// A program that listens on the browser's own machine.
    Loopback,
    /// Whichever app has claimed this scheme there.
    App(String),
}

impl Destination {
    /// Reads a URI as a browser would. An error completes the sentence "a redirect URI must ...".
    pub fn of(uri: &str) -> Result<Self, &'static str> {
        // Parsers disagree about spaces and backslashes, and a header cannot hold control characters.
        if uri.len() > MAX_URI_LENGTH || !uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') {
            return Err("be at most 1000 ASCII characters, with no space or backslash");
        }
        let url = Url::parse(uri).map_err(|_| "be an absolute URI")?;
        if url.fragment().is_some() || url.authority().contains('@') {
            return Err("have no fragment and no user");
        }
        match url.scheme() {
            // Without its slashes, `https:path` is relative to the page that redirects.
            "http" | "https" if !uri[url.scheme().len()..].starts_with("://") => Err("be an absolute URI"),
            "http" | "https" if portico_oauth::is_local(&url) => Ok(Self::Loopback),
            "https" => Ok(Self::Site(url[Position::BeforeHost..Position::AfterPort].to_owned())),
            "http" => Err("use https, unless it is on loopback"),
            scheme if NOT_AN_APP.contains(&scheme) => Err("use https or an app's own scheme"),
            scheme => Ok(Self::App(scheme.to_owned())),
        }
    }
}

/// Whether a URI is the registered one, letter for letter. A program on loopback takes whichever port is free.
pub fn matches(registered: &str, asked: &str) -> bool {
    fn around_port(uri: &str) -> Option<(&str, &str)> {
        let authority = uri.find("://").filter(|_| Destination::of(uri) == Ok(Destination::Loopback))? + 3;
        let (site, rest) =
            uri.split_at(uri[authority..].find(['/', '?']).map_or(uri.len(), |end| authority + end));
        // VS Code spells the root both with and without its slash.
        let rest = rest.strip_prefix('/').unwrap_or(rest);
        Some((site.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':').unwrap_or(site), rest))
    }
    registered == asked || around_port(registered).is_some_and(|parts| Some(parts) == around_port(asked))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_loopback_and_apps_may_be_registered() {
        for (uri, destination) in [
            ("https://claude.ai/api/mcp/auth_callback", Destination::Site("claude.ai".into())),
            ("https://localhost.example:8443/cb?a=b", Destination::Site("localhost.example:8443".into())),
            ("http://localhost:6274/cb", Destination::Loopback),
            ("http://[::1]/", Destination::Loopback),
            ("cursor://anysphere.cursor-mcp/oauth/callback", Destination::App("cursor".into())),
            ("com.example.app:/cb", Destination::App("com.example.app".into())),
        ] {
            assert_eq!(Destination::of(uri), Ok(destination));
        }
    }

    #[test]
    fn scripts_cleartext_and_ambiguous_uris_may_not() {
        for uri in [
            "javascript:alert(1)",
            "JaVaScRiPt://a/%0aalert(1)",
            " javascript:alert(1)",
            "java\tscript:alert(1)",
            "data:text/html,x",
            "vbscript:x",
            "blob:https://a/b",
            "file:///etc/passwd",
            "http://example.com/cb",
            "http://localhost.example.com/",
            "http://127.0.0.1@example.com/",
            "https://example.com\\@claude.ai/",
            "https://a/#fragment",
            "https:example.com",
            "/cb",
            "",
        ] {
            assert!(Destination::of(uri).is_err(), "{uri}");
        }
    }

    #[test]
    fn only_a_loopback_port_may_differ() {
        for (registered, asked) in [
            ("http://127.0.0.1/cb", "http://127.0.0.1:49152/cb"),
            ("http://localhost:1/cb?a", "http://localhost:2/cb?a"),
            ("http://[::1]:1", "http://[::1]"),
            ("http://127.0.0.1:33418", "http://127.0.0.1:33418/"),
        ] {
            assert!(matches(registered, asked), "{asked}");
        }
        for (registered, asked) in [
            ("https://a.example/cb", "https://a.example:8443/cb"),
            ("https://a.example/cb", "https://a.example/cb/"),
            ("https://a.example/cb", "https://A.example/cb"),
            ("https://a.example/cb", "https://a.example/cb?x"),
            ("http://127.0.0.1/cb", "http://127.0.0.2/cb"),
            ("http://127.0.0.1/cb", "http://localhost/cb"),
            ("http://127.0.0.1/cb", "http://127.0.0.1:1/x/../cb"),
            ("http://127.0.0.1/cb", "http://127.0.0.1:1@a.example/cb"),
            ("app://localhost:1/cb", "app://localhost:2/cb"),
        ] {
            assert!(!matches(registered, asked), "{asked}");
        }
    }
}
