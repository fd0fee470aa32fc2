//! The route table: the gateway's own paths and who may reach each, and so which paths an upstream may take.

use std::sync::Arc;

use crate::{Config, RESOURCE_METADATA, Result, UpstreamConfig, value::is_name_char};

/// Where RFC 8414 and OpenID Connect put an authorization server's metadata.
pub const ISSUER_METADATA: [&str; 2] =
    ["/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"];

/// The page at which a person manages their own accounts.
pub const ACCOUNT: &str = "/account";
/// Where an issuer sends back a person who signs in to that page.
pub const ACCOUNT_SIGNED_IN: &str = "/account/signed-in";

/// The pages on which people confirm and approve calls are below this.
const ACCOUNT_REQUESTS: &str = "/account/requests";
const MCP: &str = "/mcp";
const TOOLS: &str = "/tools";
const RELAY: &str = "/http";

/// Every path of the gateway's own. The router serves these alone, the HTTP layers admit a request by its path's
/// [`Area`], and no upstream's route may shadow one of them.
pub const ROUTE_TABLE: &[Route] = &[
    route(MCP, Area::Gateway, Handler::Mcp),
    route("/mcp/", Area::Gateway, Handler::Mcp),
    route("/mcp/{upstream}", Area::Endpoint("{upstream}"), Handler::UpstreamMcp),
    route("/mcp/{upstream}/", Area::Endpoint("{upstream}"), Handler::UpstreamMcp),
    route("/sse", Area::SseStream, Handler::SseStream),
    route("/message", Area::SseMessage, Handler::SseMessage),
    route("/mcps", Area::Gateway, Handler::Upstreams),
    route("/mcp-definitions", Area::Gateway, Handler::Definitions),
    route("/startup-exposition", Area::Gateway, Handler::ExposedTools),
    route("/results/{handle}", Area::Gateway, Handler::TruncatedResult),
    route("/openapi.json", Area::Gateway, Handler::OpenApi),
    route("/metrics", Area::Gateway, Handler::Metrics),
    route("/healthz", Area::Probe, Handler::Liveness),
    route("/readyz", Area::Probe, Handler::Readiness),
    subtree("/admin", Area::Admin, Handler::Admin),
    subtree(RESOURCE_METADATA, Area::Discovery, Handler::ResourceMetadata),
    subtree(ISSUER_METADATA[0], Area::Discovery, Handler::OAuth(OAuthHandler::Metadata)),
    subtree(ISSUER_METADATA[1], Area::Discovery, Handler::OAuth(OAuthHandler::Metadata)),
    route("/oauth/jwks", Area::Discovery, Handler::Keys),
    route("/oauth/register", Area::Discovery, Handler::OAuth(OAuthHandler::Register)),
    route("/oauth/token", Area::Discovery, Handler::OAuth(OAuthHandler::Token)),
    route("/oauth/revoke", Area::Discovery, Handler::OAuth(OAuthHandler::Revoke)),
    route("/oauth/authorize", Area::SignIn, Handler::OAuth(OAuthHandler::Authorize)),
    route("/oauth/callback", Area::SignIn, Handler::OAuth(OAuthHandler::Callback)),
    route(ACCOUNT, Area::Account, Handler::Account(AccountHandler::Overview)),
    route("/account/", Area::Account, Handler::Account(AccountHandler::Overview)),
    route("/account/revoke", Area::Account, Handler::Account(AccountHandler::Revoke)),
    route("/account/sign-in", Area::Account, Handler::Account(AccountHandler::SignIn)),
    route(ACCOUNT_SIGNED_IN, Area::Account, Handler::Account(AccountHandler::SignedIn)),
    route("/account/sign-out", Area::Account, Handler::Account(AccountHandler::SignOut)),
    subtree("/account/connect", Area::Account, Handler::Account(AccountHandler::Connect)),
    subtree(ACCOUNT_REQUESTS, Area::Account, Handler::Account(AccountHandler::Request)),
    route("/account/callback", Area::Account, Handler::Account(AccountHandler::Callback)),
    route("/account/continue", Area::Account, Handler::Account(AccountHandler::Continue)),
    subtree("/account/assets", Area::Account, Handler::Account(AccountHandler::Assets)),
];

/// The page on which a request for consent is answered, at a gateway with this URL.
pub fn request_url(gateway_url: &str, id: &str) -> String {
    format!("{}{ACCOUNT_REQUESTS}/{id}", gateway_url.trim_end_matches('/'))
}

/// A row of the [`ROUTE_TABLE`].
pub struct Route {
    /// The path, in which `{name}` stands for one segment.
    pub path: &'static str,
    /// Whether the paths below it belong to the row too.
    pub has_subpaths: bool,
    /// Who may reach it.
    pub area: Area<'static>,
    /// What serves it.
    pub handler: Handler,
}

const fn route(path: &'static str, area: Area<'static>, handler: Handler) -> Route {
    Route { path, has_subpaths: false, area, handler }
}

const fn subtree(path: &'static str, area: Area<'static>, handler: Handler) -> Route {
    Route { path, has_subpaths: true, area, handler }
}

/// Names the code that serves a [`Route`]. The router matches on it, so no row can lack that code.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the route table gives the path of each")]
pub enum Handler {
    Mcp,
    UpstreamMcp,
    SseStream,
    SseMessage,
    Upstreams,
    Definitions,
    ExposedTools,
    TruncatedResult,
    OpenApi,
    Metrics,
    Liveness,
    Readiness,
    Admin,
    ResourceMetadata,
    Keys,
    OAuth(OAuthHandler),
    Account(AccountHandler),
}

/// The handlers of the pages at `/account`, which exist only if a person has something to manage there.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the route table gives the path of each")]
pub enum AccountHandler {
    Overview,
    Revoke,
    SignIn,
    SignedIn,
    SignOut,
    Connect,
    Request,
    Callback,
    Continue,
    Assets,
}

/// The handlers of the authorization server, which exist only if people can sign in.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the route table gives the path of each")]
pub enum OAuthHandler {
    Metadata,
    Register,
    Token,
    Revoke,
    Authorize,
    Callback,
}

/// A set of paths with the same rules for who may reach them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area<'a> {
    /// Open to anyone, under any host name.
    Probe,
    /// What a client calls in order to sign in. It is open to anyone, from any origin.
    Discovery,
    /// The web UI, which has a login of its own and admits no other origin.
    Admin,
    /// A person's own pages, which likewise ask who they are and admit no other origin.
    Account,
    /// The pages on which a person signs in, which are open to anyone.
    SignIn,
    /// Needs a credential, which may be in the query.
    SseStream,
    /// Needs a credential, or the ticket of a stream that had one in its query.
    SseMessage,
    /// Needs a credential for the upstream of this name, whether or not there is one.
    Endpoint(&'a str),
    /// `/{route}/tools`, which needs a credential for that upstream.
    Tools(Routed<'a>),
    /// `/{route}/http`, likewise. A path that only looks like one is here too, so that strangers see no difference.
    Relay(Option<Routed<'a>>),
    /// Needs a credential. Unknown paths are here too.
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
    /// Whether the authentication layer lets a request in without a credential.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Probe | Self::Discovery | Self::Admin | Self::Account | Self::SignIn)
    }

    /// The upstream that the path belongs to, if it belongs to one.
    pub fn upstream(self) -> Option<&'a str> {
        match self {
            Self::Endpoint(upstream)
            | Self::Tools(Routed { upstream, .. })
            | Self::Relay(Some(Routed { upstream, .. })) => Some(upstream),
            _ => None,
        }
    }
}

/// Finds the [`Area`] of a path. The HTTP layers and the router share it, so that they cannot disagree.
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
        if let Some(rest) = below(path, MCP) {
            let name = rest.strip_prefix('/').map(|name| name.strip_suffix('/').unwrap_or(name));
            return name
                .filter(|name| (1..=64).contains(&name.len()) && name.chars().all(is_name_char))
                .map_or(Area::Gateway, Area::Endpoint);
        }
        let covers =
            |row: &&Route| below(path, row.path).is_some_and(|rest| rest.is_empty() || row.has_subpaths);
        if let Some(row) = ROUTE_TABLE.iter().find(covers) {
            return row.area;
        }
        let routed = |part| {
            self.routes.iter().find_map(|(route, upstream)| {
                Some(Routed { upstream, rest: below(below(path, route)?, part)? })
            })
        };
        match (routed(TOOLS), routed(RELAY)) {
            (Some(tools), _) => Area::Tools(tools),
            (_, None) if !path.split('/').skip(2).any(|segment| segment == &RELAY[1..]) => Area::Gateway,
            (_, relay) => Area::Relay(relay),
        }
    }
}

/// Adds an upstream unless its name or its route is taken.
pub(crate) fn add_upstream(config: &mut Config, upstream: UpstreamConfig) -> Result<(), String> {
    let route = &upstream.route;
    if is_reserved(route, config.path_prefix()) {
        return Err(format!(
            "the route {route} would shadow one of the gateway's own paths; set another `route`"
        ));
    }
    for other in &config.upstreams {
        let name = &other.name;
        if *name == upstream.name {
            return Err(format!("there is already an upstream named `{name}`"));
        }
        if overlap(&other.route, route) {
            return Err(format!("upstream `{name}` already has this route, or one that would shadow it"));
        }
    }
    config.upstreams.push(Arc::new(upstream));
    Ok(())
}

/// Whether a route begins with the same segment as one of the gateway's own paths, or as the path of `public_url`.
///
/// An upstream may well be named `account`, and none of those pages is below `/tools` or `/http`. So of them, only
/// the subtrees are taken.
pub(crate) fn is_reserved(route: &str, prefix: &str) -> bool {
    let begins_alike = |path: &str| path.split('/').nth(1) == route.split('/').nth(1);
    let takes = |row: &Route| match row.area {
        Area::Account => row.has_subpaths && below(route, row.path).is_some(),
        _ => begins_alike(row.path),
    };
    begins_alike(prefix) || ROUTE_TABLE.iter().any(takes)
}

/// The route for an upstream whose name is reserved. No name has a dot, so no other upstream can have it.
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
    fn a_request_for_each_row_of_the_route_table_gets_the_area_of_that_row() {
        let paths = Paths { prefix: "/gw".into(), routes: Vec::new() };
        for row in ROUTE_TABLE {
            let area = if row.area.upstream().is_some() { Area::Endpoint("upstream") } else { row.area };
            let path = row.path.replace(['{', '}'], "");
            assert_eq!(paths.area(&path), area, "{path}");
            assert_eq!(paths.area(&format!("/gw{path}")), area, "{path}");
            assert_eq!(
                paths.area(&format!("{path}/x")).is_open(),
                area.is_open() && row.has_subpaths,
                "{path}"
            );
        }
    }

    /// A new name here would refuse configurations that load today.
    #[test]
    fn the_route_table_reserves_these_names_and_no_others() {
        let names: std::collections::BTreeSet<_> = ROUTE_TABLE
            .iter()
            .filter_map(|row| row.path.split('/').nth(1))
            .filter(|name| is_reserved(&format!("/{name}"), ""))
            .collect();
        let expected = ".well-known admin healthz mcp mcp-definitions mcps message metrics oauth openapi.json \
                        readyz results sse startup-exposition";
        assert_eq!(Vec::from_iter(names).join(" "), expected);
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
                && is_reserved("/account/connect", "")
                && !is_reserved("/account/books", "")
        );
    }
}
