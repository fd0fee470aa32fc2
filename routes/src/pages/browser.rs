//! The cookies of the pages that people use.

use std::time::Duration;

use axum::response::AppendHeaders;
use cookie::{Cookie, SameSite};
use http::{HeaderMap, HeaderName, header};
use portico_config::Config;
use portico_protocol::random_id;

use crate::cookies;

const KNOWN_USER_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy)]
pub enum BrowserCookie {
    /// A random id. A request in progress is signed with it, so no other browser or site can go on with one.
    Id,
    /// Proof that a user has signed in with this browser before.
    KnownUser,
    /// The session at `/account`. It is the only one of these that signs anyone in.
    Session,
}

impl BrowserCookie {
    /// With the `__Host-` prefix, no neighbouring host can set the cookie.
    fn name(self, is_secure: bool) -> String {
        let name = match self {
            Self::Id => "portico_browser",
            Self::KnownUser => "portico_known",
            Self::Session => "portico_account",
        };
        [if is_secure { "__Host-" } else { "" }, name].concat()
    }

    /// The id that a browser has, or a new one. It keeps its id, or a sign-in in another of its tabs would fail.
    pub fn id_or_new(config: &Config, request: &HeaderMap) -> String {
        Self::Id.read(config, request).filter(|id| id.is_ascii()).unwrap_or_else(random_id)
    }

    pub fn read(self, config: &Config, request: &HeaderMap) -> Option<String> {
        cookies::read(request, &self.name(is_https(config, request)))
    }

    /// The header that sets the cookie, or removes it if the value is empty. It is `Lax`, because the person arrives
    /// from other sites.
    pub fn set(self, config: &Config, request: &HeaderMap, value: &str) -> SetCookie {
        let is_secure = is_https(config, request);
        let mut cookie = Cookie::build((self.name(is_secure), value))
            .path("/")
            .http_only(true)
            .secure(is_secure)
            .same_site(SameSite::Lax)
            .build();
        let lifetime = match self {
            _ if value.is_empty() => Some(Duration::ZERO),
            Self::KnownUser => Some(KNOWN_USER_LIFETIME),
            Self::Id | Self::Session => None,
        };
        cookie.set_max_age(lifetime.and_then(|lifetime| lifetime.try_into().ok()));
        AppendHeaders([(header::SET_COOKIE, cookie.to_string())])
    }
}

/// A part of a response that adds one cookie to those that it sets.
pub type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

/// Whether people reach the gateway over HTTPS.
pub fn is_https(config: &Config, request: &HeaderMap) -> bool {
    let is_proxied = || request.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    config
        .public_url
        .as_ref()
        .map_or_else(|| config.tls.is_some() || is_proxied(), |url| url.scheme() == "https")
}
