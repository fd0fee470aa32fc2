//! Everything that a client can reach.
//!
//! A *transport* turns HTTP requests or lines into messages. The `mcp` module answers them, whichever
//! transport they came by: from the catalog if it can, and otherwise through the call stack. It is also
//! the client edge of the bridge between the eras.

mod admin;
mod cookies;
mod discovery;
mod drain;
mod gateway;
mod mcp;
mod oauth;
mod operator;
mod password;
mod probes;
mod relay;
mod rest;
mod routed;
mod scrape;
mod seat;
mod signer;
mod status;
mod transport;

use std::sync::Arc;

use axum::{
    Extension, Router,
    routing::{any, get, post},
};
use portico_config::RESOURCE_METADATA;
use portico_upstream::Supervisor;

use self::transport::{sse, streamable};
pub use self::{
    admin::{
        Admin, AdminParts, ReloadCommand, ReloadReply, Snippet,
        words::{counted, latency},
    },
    drain::Drain,
    gateway::{Gateway, GatewayParts},
    oauth::{Grant, Grants, Person, check_provider},
    relay::Patience,
    seat::ConnectionPermit,
    signer::Signer,
    transport::{reply::Prepaid, stdio::serve as serve_stdio},
};

/// The gateway's HTTP routes. They also answer under the path of `public_url`, for an ingress that does
/// not strip it.
pub fn router(gateway: &Arc<Gateway>, supervisor: &Arc<Supervisor>, admin: Option<&Arc<Admin>>) -> Router {
    let routes = Router::new()
        .route("/mcp", any(streamable::merged))
        .route("/mcp/", any(streamable::merged))
        .route("/mcp/{upstream}", any(streamable::single))
        .route("/mcp/{upstream}/", any(streamable::single))
        .route("/sse", get(sse::open))
        .route("/message", post(sse::post))
        .route(RESOURCE_METADATA, get(discovery::resource_metadata))
        .route(&format!("{RESOURCE_METADATA}/{{*resource}}"), get(discovery::resource_metadata))
        .route("/metrics", get(scrape::for_callers).layer(Extension(Arc::clone(supervisor))))
        .merge(admin.map(Admin::routes).unwrap_or_default())
        .merge(oauth::routes(gateway))
        .merge(rest::routes())
        .merge(probes::routes(supervisor));
    let current = gateway.current();
    let routes = match current.config.path_prefix() {
        "" => routes,
        prefix => routes.clone().without_v07_checks().nest(prefix, routes),
    };
    routes.fallback(routed::serve).with_state(Arc::clone(gateway))
}

/// The routes of `metrics.listen_addr`, which are open to anyone who can reach it.
pub fn operations_router(gateway: &Arc<Gateway>, supervisor: &Arc<Supervisor>) -> Router {
    probes::routes(supervisor)
        .route("/metrics", get(scrape::for_anyone).layer(Extension(Arc::clone(supervisor))))
        .with_state(Arc::clone(gateway))
}
