//! The order of the layers, outermost first, and the reason for each position.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, response::IntoResponse};
use http::{Request, Response, header};
use portico_config::Config;
use portico_middleware::{
    origin::{OriginLayer, Trusted},
    timeout::TimeoutLayer,
};
use portico_protocol::{CallService, headers};
use portico_routes::Gateway;
use portico_upstream::{Fleet, Router};
use tower::{Service, ServiceBuilder};
use tower_http::{
    catch_panic::CatchPanicLayer,
    cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer},
};

/// What every call passes through, whichever way it came in.
pub fn calls(config: &Config, fleet: &Arc<Fleet>) -> CallService {
    let timeouts = config.upstreams.iter().map(|upstream| (upstream.name.clone(), upstream.call_timeout));
    let stack = ServiceBuilder::new()
        // Next to the router, so that it measures the upstream and nothing else.
        .layer(TimeoutLayer::new(timeouts))
        .service(Router::new(Arc::clone(fleet)));
    CallService::new(stack)
}

/// What every HTTP request passes through.
pub fn http(
    config: &Config,
    gateway: &Arc<Gateway>,
) -> impl Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
+ Clone
+ Send
+ Sync
+ use<> {
    let cors = CorsLayer::new()
        .allow_origin(AllowOrigin::mirror_request())
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([headers::SESSION_ID, header::WWW_AUTHENTICATE])
        .max_age(Duration::from_secs(600));
    ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        // Outermost, so that a bug anywhere inside costs one request a 500 and no more.
        .layer(CatchPanicLayer::new())
        // Before anything reads a body or touches a session.
        .layer(OriginLayer::new(Trusted::of(config)))
        // Inside the origin check, so it can approve of every origin that it sees.
        .layer(cors)
        .service(portico_routes::router(gateway))
}
