//! A URL at an upstream, and where the upstream may send the gateway from it.

use http::Uri;
use portico_protocol::{FailureReason, printable};
use url::{Position, Url};

use super::TransportError;

/// One URL, in the form that cookies need and in the form that hyper needs.
pub struct Address {
    pub url: Url,
    pub uri: Uri,
}

impl Address {
    pub fn new(mut url: Url) -> Result<Self, TransportError> {
        url.set_fragment(None);
        _ = (url.set_username(""), url.set_password(None));
        match url.as_str().parse() {
            Ok(uri) => Ok(Self { url, uri }),
            Err(error) => Err(unusable(format!("has an unusable URL: {error}")).caused_by(error)),
        }
    }

    /// Whether its path is another's, or lies below that.
    pub fn is_below(&self, other: &Self) -> bool {
        let rest = self.url.path().strip_prefix(other.url.path().trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Resolves a URL that the upstream gave. One on another origin is refused, since it would be sent the
    /// upstream's credentials.
    pub fn resolve(&self, reference: &[u8]) -> Result<Self, TransportError> {
        let next = str::from_utf8(reference).ok().and_then(|text| self.url.join(text).ok());
        let mut next = next.ok_or_else(|| unusable("points to something that is not a URL"))?;
        let is_same_site = next.host() == self.url.host() && next.port().or(self.url.port()).is_none();
        // A site may send plain HTTP on to HTTPS. And a server behind a balancer that ends TLS writes
        // `http` in its links, where it means `https`.
        if is_same_site && matches!((self.url.scheme(), next.scheme()), ("http", "https") | ("https", "http"))
        {
            _ = next.set_scheme("https");
        } else if next.origin() != self.url.origin() {
            let next = without_secrets(&next);
            return Err(unusable(format!("points to another origin ({next}); set url to its final address")));
        }
        Self::new(next)
    }
}

fn unusable(detail: impl std::fmt::Display) -> TransportError {
    TransportError::unsent(FailureReason::Unavailable, detail)
}

/// A URL for an error message, without its user or its query.
pub fn without_secrets(url: &Url) -> String {
    printable(&format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]), 200)
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_stays_on_the_origin_or_moves_to_its_https_form() {
        for (from, reference, expected) in [
            ("http://a.test:81/mcp", "x?y#z", Some("http://a.test:81/x?y")),
            ("http://a.test/mcp", "http://eve:pw@a.test/x", Some("http://a.test/x")),
            ("http://a.test/mcp", "https://a.test/mcp", Some("https://a.test/mcp")),
            ("https://a.test/mcp", "http://a.test/mcp/", Some("https://a.test/mcp/")),
            ("https://a.test:81/mcp", "http://a.test:81/mcp", None),
            ("http://a.test/mcp", "https://a.test:81/mcp", None),
            ("http://a.test/mcp", "https://b.test/mcp", None),
        ] {
            let next = Address::new(from.parse().unwrap()).unwrap().resolve(reference.as_bytes());
            assert_eq!(next.ok().map(|next| next.uri.to_string()).as_deref(), expected, "{from} {reference}");
        }
    }
}
