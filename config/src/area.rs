//! What a request's path is for, as far as guarding it goes.

use crate::schema::value::is_name_char;

/// Where RFC 9728 puts a protected resource's metadata, before the resource's own path.
pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";

/// A part of the gateway's HTTP surface with its own rules of entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area<'a> {
    /// `/healthz` and `/readyz`, which need no credential.
    Probe,
    /// What a client reads to learn how to sign in, from any origin.
    Discovery,
    /// `/sse`.
    SseStream,
    /// `/message`.
    SseMessage,
    /// A route of this upstream alone, whether or not there is one of that name.
    Upstream(&'a str),
    /// Everything else.
    Gateway,
}

impl<'a> Area<'a> {
    /// The area of a path, which may begin with the path of `public_url`.
    pub fn of(path: &'a str, prefix: &str) -> Self {
        match path.strip_prefix(prefix).filter(|rest| rest.starts_with('/')).unwrap_or(path) {
            "/healthz" | "/readyz" => Self::Probe,
            "/sse" => Self::SseStream,
            "/message" => Self::SseMessage,
            path if path
                .strip_prefix(RESOURCE_METADATA)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')) =>
            {
                Self::Discovery
            }
            path => {
                let name = path.strip_prefix("/mcp/").map(|name| name.strip_suffix('/').unwrap_or(name));
                name.filter(|name| (1..=64).contains(&name.len()) && name.chars().all(is_name_char))
                    .map_or(Self::Gateway, Self::Upstream)
            }
        }
    }

    /// The upstream, if it is one's own route.
    pub fn upstream(self) -> Option<&'a str> {
        match self {
            Self::Upstream(name) => Some(name),
            _ => None,
        }
    }
}
