//! What a request's path is for, and which paths an upstream may take.

use std::sync::Arc;

use crate::{Config, RESOURCE_METADATA, Result, UpstreamConfig, value::is_name_char};

/// Where RFC 8414 and OpenID Connect put an authorization server's metadata.
pub const ISSUER_METADATA: [&str; 2] =
    ["/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"];

/// The first segments of the gateway's own paths.
const RESERVED: &[&str] = &[
    ".well-known",
    "admin",
    "healthz",
    "mcp",
    "mcp-definitions",
    "mcps",
    "message",
    "metrics",
    "oauth",
    "openapi.json",
    "readyz",
    "results",
    "sse",
    "startup-exposition",
];
const TOOLS: &str = "/tools";
const RELAY: &str = "/http";

/// A part of the gateway's HTTP surface with its own rules of entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area<'a> {
    /// `/healthz` and `/readyz`, which need no credential.
    Probe,
    /// What a client calls in order to sign in, from any origin.
    Discovery,
    /// `/admin`, which has a login of its own and admits no other origin.
    Admin,
    /// The pages on which a person signs in.
    SignIn,
    /// `/sse`.
    SseStream,
    /// `/message`.
    SseMessage,
    /// `/mcp/{upstream}`, whether or not there is one of that name.
    Endpoint(&'a str),
    /// `/{route}/tools`.
    Tools(Routed<'a>),
    /// `/{route}/http`. A path that only looks like one is here too, so that strangers see no difference.
    Relay(Option<Routed<'a>>),
    /// Everything else.
    Gateway,
}

/// A path below an upstream's route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Routed<'a> {
    /// The upstream's name.
    pub upstream: &'a str,
    /// What follows `/tools` or `/http`: nothing, or a slash and more.
    pub rest: &'a str,
}

impl<'a> Area<'a> {
    /// The upstream, if the path is one's alone.
    pub fn upstream(self) -> Option<&'a str> {
        match self {
            Self::Endpoint(upstream)
            | Self::Tools(Routed { upstream, .. })
            | Self::Relay(Some(Routed { upstream, .. })) => Some(upstream),
            _ => None,
        }
    }
}

/// The one reading of paths that the guards and the routes share, so that they cannot disagree.
#[derive(Clone, Debug, Default)]
pub struct Paths {
    /// The path of `public_url`, which a request may or may not still have.
    pub prefix: String,
    /// Each route with its upstream's name.
    pub routes: Vec<(String, String)>,
}

/// What is left of a path that begins with these whole segments.
fn below<'a>(path: &'a str, base: &str) -> Option<&'a str> {
    path.strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Paths {
    /// The paths of a configuration.
    pub fn of(config: &Config) -> Self {
        let routes = config.upstreams.iter().map(|upstream| (upstream.route.clone(), upstream.name.clone()));
        Self { prefix: config.path_prefix().to_owned(), routes: routes.collect() }
    }

    /// The area that a path is in.
    pub fn area<'a>(&'a self, path: &'a str) -> Area<'a> {
        // Comparing with an empty `String` has `memcmp` touch an unmapped page, which is slow with AVX-512.
        let rest = if self.prefix.is_empty() { None } else { below(path, &self.prefix) };
        let path = rest.filter(|rest| !rest.is_empty()).unwrap_or(path);
        if let Some(rest) = below(path, "/mcp") {
            let name = rest.strip_prefix('/').map(|name| name.strip_suffix('/').unwrap_or(name));
            return name
                .filter(|name| (1..=64).contains(&name.len()) && name.chars().all(is_name_char))
                .map_or(Area::Gateway, Area::Endpoint);
        }
        let routed = |part| {
            self.routes.iter().find_map(|(route, upstream)| {
                Some(Routed { upstream, rest: below(below(path, route)?, part)? })
            })
        };
        match path {
            "/healthz" | "/readyz" => Area::Probe,
            "/sse" => Area::SseStream,
            "/message" => Area::SseMessage,
            _ if below(path, "/admin").is_some() => Area::Admin,
            "/oauth/authorize" | "/oauth/callback" => Area::SignIn,
            "/oauth/jwks" | "/oauth/register" | "/oauth/revoke" | "/oauth/token" => Area::Discovery,
            _ if [RESOURCE_METADATA]
                .iter()
                .chain(&ISSUER_METADATA)
                .any(|base| below(path, base).is_some()) =>
            {
                Area::Discovery
            }
            _ => match (routed(TOOLS), routed(RELAY)) {
                (Some(tools), _) => Area::Tools(tools),
                (_, None) if !path.split('/').skip(2).any(|segment| segment == &RELAY[1..]) => Area::Gateway,
                (_, relay) => Area::Relay(relay),
            },
        }
    }
}

/// Adds an upstream unless its name or its route is taken.
pub(crate) fn add_upstream(config: &mut Config, upstream: UpstreamConfig) -> Result<(), String> {
    if is_reserved(&upstream.route, config.path_prefix()) {
        return Err(format!(
            "the route {} would shadow one of the gateway's own paths; set another `route`",
            upstream.route
        ));
    }
    for other in &config.upstreams {
        let name = &other.name;
        if *name == upstream.name {
            return Err(format!("there is already an upstream named `{name}`"));
        }
        if overlap(&other.route, &upstream.route) {
            return Err(format!("upstream `{name}` already has this route, or one that would shadow it"));
        }
    }
    config.upstreams.push(Arc::new(upstream));
    Ok(())
}

/// Whether a route would stand among the gateway's own paths, with or without the path of `public_url`.
pub(crate) fn is_reserved(route: &str, prefix: &str) -> bool {
    let first = route.split('/').nth(1);
    first.is_some_and(|first| RESERVED.contains(&first)) || first == prefix.split('/').nth(1)
}

/// The route for an upstream whose name cannot be one. No name has a dot, so no other upstream has it.
pub(crate) fn spare_route(name: &str, prefix: &str) -> Option<String> {
    is_reserved(&format!("/{name}"), prefix).then(|| format!("/{name}.server"))
}

/// Whether some path would belong to both routes.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    let is_within = |inner, outer| {
        below(inner, outer).is_some_and(|rest| {
            rest.is_empty() || [TOOLS, RELAY].iter().any(|part| below(rest, part).is_some())
        })
    };
    is_within(one, other) || is_within(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_belongs_to_the_route_whose_whole_segments_it_begins_with() {
        let routes =
            [("/git", "git"), ("/git/lab", "lab")].map(|(route, name)| (route.to_owned(), name.to_owned()));
        let paths = Paths { prefix: "/gw".into(), routes: routes.into() };
        let routed = |upstream, rest| Routed { upstream, rest };
        for (path, area) in [
            ("/git/tools", Area::Tools(routed("git", ""))),
            ("/gw/git/lab/tools/http", Area::Tools(routed("lab", "/http"))),
            ("/git/http/lab/tools", Area::Relay(Some(routed("git", "/lab/tools")))),
            ("/github/http/x", Area::Relay(None)),
            ("/git/toolshed", Area::Gateway),
            ("/gw/mcp/git/", Area::Endpoint("git")),
            ("/mcp/git/tools", Area::Gateway),
            ("/gwhealthz", Area::Gateway),
        ] {
            assert_eq!(paths.area(path), area, "{path}");
        }
    }

    #[test]
    fn routes_may_nest_but_not_below_tools_or_http() {
        assert!(overlap("/a", "/a") && overlap("/a", "/a/http") && overlap("/a/tools/b", "/a"));
        assert!(!overlap("/a", "/a/b") && !overlap("/a", "/ab/http") && !overlap("/a", "/a/https"));
        assert!(
            is_reserved("/mcp/x", "")
                && is_reserved("/gw", "/gw/one")
                && !is_reserved("/mcpx", "/gw")
                && !is_reserved("/a", "")
        );
    }
}
