//! `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::{Extension, Router, extract::State, routing::get};
use http::StatusCode;
use portico_upstream::Supervisor;

use crate::Gateway;

pub fn routes(supervisor: &Arc<Supervisor>) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready).layer(Extension(Arc::clone(supervisor))))
}

async fn alive() -> &'static str {
    "ok\n"
}

/// An upstream that failed does not make the gateway unready: the others are still worth serving.
async fn ready(
    State(gateway): State<Arc<Gateway>>,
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
