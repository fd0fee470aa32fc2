//! The paths that begin with an upstream's route, which only the configuration knows.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use portico_config::Area;
use portico_protocol::Via;

use crate::{
    Gateway,
    mcp::Peer,
    relay, rest,
    transport::http::{Rejection, not_found},
};

pub async fn serve(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Rejection> {
    let (head, body) = request.into_parts();
    let peer = |via| Peer::of_request(Arc::clone(&gateway), &head, via);
    let current = gateway.current();
    Ok(match current.paths.area(head.uri.path()) {
        Area::Relay(routed) => relay::serve(peer(Via::Relay)?, routed, &head, body).await,
        Area::Tools(routed) => rest::tools(peer(Via::Rest)?, routed, &head, body).await.into_response(),
        _ => return Err(not_found()),
    })
}
