//! Which proxy, if any, the environment names for a URL.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use portico_protocol::printable;
use url::{Position, Url};

use crate::no_proxy;

const SOCKS_PORT: u16 = 1080;

/// A proxy whose scheme is `http`, `https` or `socks5h`. It has no `Debug`, since it may hold a password.
#[derive(Clone)]
pub struct Proxy {
    /// The URL, with its user and password.
    pub(crate) url: Url,
    /// The environment variable that names the proxy.
    pub variable: &'static str,
}

/// A proxy variable that cannot be obeyed. Going around the proxy instead could send traffic where it must not go.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{variable} {reason}; Portico can use http://, https://, socks5:// and socks5h:// proxies")]
pub struct ProxyError {
    variable: &'static str,
    reason: String,
}

impl Proxy {
    /// The proxy for requests to `target`. There is never one for loopback.
    pub fn for_url(target: &Url) -> Result<Option<Self>, ProxyError> {
        Self::choose(target, |name| std::env::var(name).ok())
    }

    /// Like [`for_url`](Self::for_url), with the variables that `read` gives.
    pub fn choose(target: &Url, read: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, ProxyError> {
        let first_set = |names: &[&'static str]| {
            names.iter().find_map(|&name| Some((name, read(name).filter(|value| !value.trim().is_empty())?)))
        };
        let is_exempt = target.host_str().is_some_and(portico_config::is_loopback)
            || first_set(&["NO_PROXY", "no_proxy"]).is_some_and(|(_, list)| no_proxy::matches(&list, target));
        let names = match target.scheme() {
            "https" => ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"],
            _ => ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"],
        };
        let setting = first_set(&names).filter(|_| !is_exempt);
        setting.map(|(variable, value)| Self::parse(variable, value.trim())).transpose()
    }

    /// No error quotes more than the scheme, since the rest may hold a password.
    fn parse(variable: &'static str, value: &str) -> Result<Self, ProxyError> {
        let unusable = |reason: &str| ProxyError { variable, reason: reason.to_owned() };
        let has_scheme = value.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(':'));
        let url = Url::parse(&if has_scheme { value.to_owned() } else { format!("http://{value}") });
        let mut url = url
            .ok()
            .filter(|url| url.has_host() && !url[Position::BeforePath..].contains('@'))
            .ok_or_else(|| unusable("is not a URL (percent-encode any / ? or # in its password)"))?;
        match url.scheme() {
            "http" | "https" => {}
            // The proxy looks names up under either scheme, as it does for httpx and Go. A network that
            // needs a proxy often cannot resolve outside names itself.
            "socks5" | "socks5h" => {
                _ = url.set_scheme("socks5h");
                _ = url.set_port(url.port().or(Some(SOCKS_PORT)));
            }
            scheme => return Err(unusable(&format!("has the scheme {}://", printable(scheme, 20)))),
        }
        Ok(Self { url, variable })
    }

    /// Whether the proxy speaks SOCKS5 rather than HTTP.
    pub fn is_socks(&self) -> bool {
        self.url.scheme() == "socks5h"
    }

    /// The proxy's scheme, host and port.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.url.scheme(), &self.url[Position::BeforeHost..Position::AfterPort])
    }

    /// The proxy's user name and password, if it has either.
    pub fn credentials(&self) -> Option<(String, String)> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let has_any = !self.url.username().is_empty() || self.url.password().is_some();
        has_any.then(|| (decoded(self.url.username()), decoded(self.url.password().unwrap_or_default())))
    }

    /// The same as the value of a `Proxy-Authorization` header.
    pub fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.credentials()?;
        let mut value: HeaderValue =
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).try_into().ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(target: &str, variables: &[(&str, &str)]) -> Result<Option<Proxy>, ProxyError> {
        let read =
            |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| (*value).into());
        Proxy::choose(&target.parse().unwrap(), read)
    }

    #[test]
    fn the_first_variable_that_is_set_for_the_scheme_decides() {
        let variables =
            [("HTTPS_PROXY", " "), ("https_proxy", "a.test:3128"), ("ALL_PROXY", "socks5://b.test")];
        let origin = |target| chosen(target, &variables).unwrap().map(|proxy| proxy.origin());
        assert_eq!(origin("https://example.com").unwrap(), "http://a.test:3128");
        assert_eq!(origin("http://example.com").unwrap(), "socks5h://b.test:1080");
        assert_eq!([origin("http://localhost:1"), origin("https://[::1]")], [None, None]);
    }

    #[test]
    fn a_password_is_decoded_and_never_quoted() {
        let proxy = |value| chosen("http://example.com", &[("HTTP_PROXY", value)]);
        for value in ["http://ada:p%40ss@a.test", "ada:p@ss@a.test:8080", "socks5://ada:p@ss@a.test"] {
            assert_eq!(proxy(value).unwrap().unwrap().credentials(), Some(("ada".into(), "p@ss".into())));
        }
        for value in
            ["socks4://ada:hunter2@a.test", "http://ada:hunter2/x@a.test", "http://ada:1/hunter2@a.test"]
        {
            let error = proxy(value).err().unwrap().to_string();
            assert!(error.starts_with("HTTP_PROXY ") && !error.contains("hunter2"), "{error}");
        }
    }
}
