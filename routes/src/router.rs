//! The handler for each path.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{Request, State},
    response::Response,
    routing::{MethodRouter, any, get, post},
};
use http::StatusCode;
use portico_config::{Area, RESOURCE_METADATA};
use portico_protocol::Via;
use portico_upstream::Supervisor;

use crate::{
    admin::Admin,
    context::RequestContext,
    discovery,
    error::Rejection,
    gateway::Gateway,
    oauth, relay, rest, scrape,
    transport::{sse, streamable},
};

/// The gateway's HTTP routes. They also answer under the path of `public_url`, for an ingress that does
/// not strip it.
pub fn router(gateway: &Arc<Gateway>, supervisor: &Arc<Supervisor>, admin: Option<&Arc<Admin>>) -> Router {
    let supervisor = Extension(Arc::clone(supervisor));
    let get_only = |handler: MethodRouter<_>| handler.fallback(async || Rejection::wrong_method("GET"));
    let router = Router::new()
        .route("/mcp", any(streamable::merged))
        .route("/mcp/", any(streamable::merged))
        .route("/mcp/{upstream}", any(streamable::single))
        .route("/mcp/{upstream}/", any(streamable::single))
        .route("/sse", get(sse::open))
        .route("/message", post(sse::post))
        .route("/mcps", get_only(get(rest::upstreams)))
        .route("/mcp-definitions", get_only(get(rest::definitions)))
        .route("/startup-exposition", get_only(get(rest::exposed_tools)))
        .route("/results/{handle}", get_only(get(rest::truncated_result)))
        .route("/openapi.json", get_only(get(rest::openapi)))
        .route("/metrics", get(scrape::for_callers).layer(supervisor.clone()))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness).layer(supervisor))
        .route(RESOURCE_METADATA, get(discovery::resource_metadata))
        .route(&format!("{RESOURCE_METADATA}/{{*resource}}"), get(discovery::resource_metadata))
        .merge(admin.map(Admin::routes).unwrap_or_default())
        .merge(oauth::routes(gateway));
    let router = match gateway.current().config.path_prefix() {
        "" => router,
        prefix => router.clone().without_v07_checks().nest(prefix, router),
    };
    router.fallback(below_upstream_route).with_state(Arc::clone(gateway))
}

/// The routes of `metrics.listen_addr`, which are open to anyone who can reach it.
pub fn operations_router(gateway: &Arc<Gateway>, supervisor: &Arc<Supervisor>) -> Router {
    let router = Router::new()
        .route("/metrics", get(scrape::for_anyone))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness));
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
