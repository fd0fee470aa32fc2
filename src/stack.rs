//! The order of the layers, outermost first, and the reason for each position.

use std::sync::Arc;

use axum::response::IntoResponse;
use portico_config::{Config, Paths, UpstreamConfig};
use portico_middleware::{
    Limited,
    audit::AuditLayer,
    auth::AuthLayer,
    branch::BranchLayer,
    concurrency::ConcurrencyLayer,
    cors::CorsLayer,
    metrics::MetricsLayer,
    origin::{OriginLayer, Trusted},
    payloads::PayloadLayer,
    policy::PolicyLayer,
    rate::RateLayer,
    redact::RedactLayer,
    request_id::RequestIdLayer,
    retry::RetryLayer,
    rewrite::{Mount, RewriteLayer},
    timeout::TimeoutLayer,
    trace::TraceLayer,
    truncate::TruncateLayer,
};
use portico_protocol::CallService;
use portico_routes::Gateway;
use portico_upstream::{Fleet, Forwarder, Router};
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;

use crate::{listener::HttpService, telemetry::Telemetry};

/// What every call passes through, whichever way it came in. Replies travel back up the list.
pub fn calls(config: &Config, fleet: &Arc<Fleet>, telemetry: &Telemetry) -> CallService {
    let (limited, redactor) = (Limited::of(config), || Arc::clone(&telemetry.redactor));
    let relay = ServiceBuilder::new()
        .layer(RewriteLayer::new(Mount::all(config)))
        .service(Forwarder::new(Arc::clone(fleet)));
    let stack = ServiceBuilder::new()
        // The observers come first, so that they see every call, and see it end as its client does.
        .layer(AuditLayer::new(telemetry.journal.clone(), redactor()))
        .layer(MetricsLayer::new())
        .layer(TraceLayer::new(telemetry.tracer()))
        .layer(PayloadLayer::new(telemetry.payloads.clone(), redactor()))
        // Before the limits, so that a forbidden call takes nothing from an upstream, nor learns of one.
        .layer(PolicyLayer::new(config.access.clone()))
        // A call that waits for a token must not sit on a slot meanwhile.
        .layer(RateLayer::new(&limited))
        .layer(ConcurrencyLayer::new(&limited))
        // The relay leaves here, having shared all that admits a call. The rest is about MCP messages.
        .layer(BranchLayer::new(CallService::new(relay)))
        // A reply is redacted before it is cut, so no secret is split or kept for `gate_read_result`.
        .layer(TruncateLayer::new(by_upstream(config, |upstream| upstream.max_result_bytes)))
        .layer(RedactLayer::new(redactor()))
        // Below the queues and above the retries: it times all the attempts, and no waiting in line.
        .layer(TimeoutLayer::new(by_upstream(config, |upstream| Some(upstream.call_timeout))))
        // Innermost, so that a call costs one token, one slot and one journal line however often it is tried.
        .layer(RetryLayer::new(by_upstream(config, |upstream| Some(upstream.retry))))
        .service(Router::new(Arc::clone(fleet)));
    CallService::new(stack)
}

/// What every HTTP request passes through.
pub fn http(config: &Config, gateway: &Arc<Gateway>) -> impl HttpService + use<> {
    ServiceBuilder::new()
        // Outermost, so that every response has an id and is counted, refusals and panics too.
        .layer(RequestIdLayer::new())
        .map_response(IntoResponse::into_response)
        // A bug anywhere inside costs one request a 500 and no more.
        .layer(CatchPanicLayer::new())
        // Before anything reads a body or touches a session.
        .layer(OriginLayer::new(Trusted::of(config)))
        // Inside the origin check, so it can approve of every origin that it sees; outside authentication,
        // because a preflight has no token and a browser must be able to read a 401.
        .layer(CorsLayer::default())
        .layer(AuthLayer::new(&config.access, Paths::of(config)))
        .service(portico_routes::router(gateway))
}

/// What a request to `metrics.listen_addr` passes through. It has no authentication, so it keeps the checks
/// that stand in for that against web pages.
pub fn operations(config: &Config, gateway: &Arc<Gateway>) -> impl HttpService + use<> {
    let is_local = config.metrics_addr.is_some_and(|address| address.ip().is_loopback());
    ServiceBuilder::new()
        .layer(RequestIdLayer::new())
        .layer(OriginLayer::new(Trusted { any_host: !is_local, ..Trusted::of(config) }))
        .service(portico_routes::operations_router(gateway))
}

fn by_upstream<T>(
    config: &Config,
    setting: fn(&UpstreamConfig) -> Option<T>,
) -> impl Iterator<Item = (String, T)> {
    config.upstreams.iter().filter_map(move |upstream| Some((upstream.name.clone(), setting(upstream)?)))
}
