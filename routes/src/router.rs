//! Gives each row of the [route table](ROUTE_TABLE) its handler. No other path of the gateway's own is served.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Request, State},
    response::Response,
    routing::{MethodRouter, any, get, post},
};
use http::StatusCode;
use portico_config::{Area, Handler, ROUTE_TABLE};
use portico_protocol::Via;
use portico_upstream::Supervisor;

use crate::{
    account::{AccountPages, TokenCheck},
    admin::Admin,
    context::RequestContext,
    discovery,
    error::Rejection,
    gateway::Gateway,
    oauth::AuthServer,
    relay, rest, scrape,
    transport::{sse, streamable},
};

/// The gateway's HTTP routes. They also answer under the path of `public_url`, for an ingress that does
/// not strip it.
pub fn router(
    gateway: &Arc<Gateway>,
    supervisor: &Arc<Supervisor>,
    admin: Option<&Arc<Admin>>,
    check_token: TokenCheck,
) -> Router {
    let supervisor = Extension(Arc::clone(supervisor));
    let get_only = |handler: MethodRouter<_>| handler.fallback(async || Rejection::wrong_method("GET"));
    let server = AuthServer::new(gateway);
    let account = AccountPages::new(gateway, server.clone(), check_token);
    let mut router = Router::new();
    for route in ROUTE_TABLE {
        let handler = match route.handler {
            Handler::Mcp => any(streamable::merged),
            Handler::UpstreamMcp => any(streamable::single),
            Handler::SseStream => get(sse::open),
            Handler::SseMessage => post(sse::post),
            Handler::Upstreams => get_only(get(rest::upstreams)),
            Handler::Definitions => get_only(get(rest::definitions)),
            Handler::ExposedTools => get_only(get(rest::exposed_tools)),
            Handler::TruncatedResult => get_only(get(rest::truncated_result)),
            Handler::OpenApi => get_only(get(rest::openapi)),
            Handler::Metrics => get(scrape::for_callers).layer(supervisor.clone()),
            Handler::Liveness => get(liveness),
            Handler::Readiness => get(readiness).layer(supervisor.clone()),
            Handler::ResourceMetadata => get(discovery::resource_metadata),
            Handler::Keys => get(discovery::keys),
            Handler::OAuth(handler) => match server.as_ref().zip(account.clone()) {
                Some((server, step)) => server.handler(handler, step),
                None => continue,
            },
            Handler::Account(handler) => match &account {
                Some(account) => account.handler(handler),
                None => continue,
            },
            Handler::Admin => {
                router = router.merge(admin.map(|admin| admin.routes(route.path)).unwrap_or_default());
                continue;
            }
        };
        if route.has_subpaths {
            router = router.route(&format!("{}/{{*rest}}", route.path), handler.clone());
        }
        router = router.route(route.path, handler);
    }
    let router = match gateway.current().config.path_prefix() {
        "" => router,
        prefix => router.clone().without_v07_checks().nest(prefix, router),
    };
    router.fallback(below_upstream_route).with_state(Arc::clone(gateway))
}

/// The routes of `metrics.listen_addr`, which are open to anyone who can reach it.
pub fn metrics_router(gateway: &Arc<Gateway>, supervisor: &Arc<Supervisor>) -> Router {
    let router = ROUTE_TABLE.iter().fold(Router::new(), |router, route| match route.handler {
        Handler::Metrics => router.route(route.path, get(scrape::for_anyone)),
        Handler::Liveness => router.route(route.path, get(liveness)),
        Handler::Readiness => router.route(route.path, get(readiness)),
        _ => router,
    });
    router.route_layer(Extension(Arc::clone(supervisor))).with_state(Arc::clone(gateway))
}

/// Serves the paths that begin with an upstream's route, which only the configuration knows.
async fn below_upstream_route(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Rejection> {
    let (head, body) = request.into_parts();
    let current = gateway.current();
    let context = |via| RequestContext::of_http(gateway, &head, via);
    match current.paths.area(head.uri.path()) {
        Area::Relay(routed) => Ok(relay::serve(context(Via::Relay)?, routed, &head, body).await),
        Area::Tools(routed) => rest::tools(context(Via::Rest)?, routed, &head, body).await,
        _ => Err(Rejection::not_found()),
    }
}

async fn liveness() -> &'static str {
    "ok\n"
}

/// An upstream that failed does not make the gateway unready, since the others are still worth serving.
async fn readiness(
    gateway: State<Arc<Gateway>>,
    supervisor: Extension<Arc<Supervisor>>,
) -> (StatusCode, &'static str) {
    if gateway.drain.is_leaving() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if supervisor.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    }
}
