//! The cookies that tell one browser from another. None of them signs anyone in.

use std::time::Duration;

use cookie::{Cookie, SameSite};
use http::{HeaderMap, HeaderName, header};

use super::AuthServer;
use crate::cookies;

const KNOWN_USER_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy)]
pub enum BrowserCookie {
    /// A random id. A request in progress is signed with it, so no other browser or site can go on with one.
    Id,
    /// Proof that a user has signed in with this browser before.
    KnownUser,
}

impl BrowserCookie {
    /// With the `__Host-` prefix, no neighbouring host can set the cookie.
    fn name(self, server: &AuthServer) -> String {
        let name = match self {
            Self::Id => "portico_browser",
            Self::KnownUser => "portico_known",
        };
        [if is_secure(server) { "__Host-" } else { "" }, name].concat()
    }

    pub fn read(self, server: &AuthServer, headers: &HeaderMap) -> Option<String> {
        cookies::read(headers, &self.name(server))
    }

    /// The header that sets the cookie. It is `Lax`, because the person arrives from other sites.
    pub fn set(self, server: &AuthServer, value: &str) -> [(HeaderName, String); 1] {
        let mut cookie = Cookie::build((self.name(server), value))
            .path("/")
            .http_only(true)
            .secure(is_secure(server))
            .same_site(SameSite::Lax)
            .build();
        cookie.set_max_age(KNOWN_USER_LIFETIME.try_into().ok().filter(|_| matches!(self, Self::KnownUser)));
        [(header::SET_COOKIE, cookie.to_string())]
    }
}

fn is_secure(server: &AuthServer) -> bool {
    server.oauth.resource.scheme() == "https"
}
