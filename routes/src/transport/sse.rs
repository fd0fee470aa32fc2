//! The HTTP+SSE transport: `GET /sse` opens a stream, and messages are posted to `/message`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use http::{StatusCode, request::Parts};
use portico_protocol::{Packet, RpcError, Via, code, framing::Framing, random_id};

use super::{
    duplex::Duplex,
    forward,
    http::{Rejection, event_stream},
};
use crate::{Gateway, mcp::Peer};

/// The open streams, by the id that their clients post with.
pub type Connections = DashMap<String, Arc<Duplex>>;

/// Forgets a connection when its stream closes.
struct Registration(Arc<Gateway>, String);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.sse.remove(&self.1);
    }
}

pub async fn open(State(gateway): State<Arc<Gateway>>, head: Parts) -> Result<Response, Rejection> {
    let peer = Peer::of_request(Arc::clone(&gateway), &head, Via::Sse)?;
    peer.admit_stream().map_err(Rejection::unavailable)?;
    let id = peer.credential.ticket.clone().unwrap_or_else(|| gateway.store.label(random_id()));
    let (duplex, replies) = Duplex::open(peer);
    let endpoint = format!(
        "event: endpoint\ndata: {}/message?sessionId={id}\n\n",
        gateway.current().config.path_prefix()
    );
    gateway.sse.insert(id.clone(), Arc::new(duplex));
    let registration = Registration(gateway, id);
    let events = replies.map(move |reply| {
        let _ = &registration;
        reply.encode(Framing::Sse)
    });
    Ok(event_stream(stream::iter([endpoint.into()]).chain(events)))
}

pub async fn post(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Rejection> {
    let (head, body) = request.into_parts();
    let mut peer = Peer::of_request(Arc::clone(&gateway), &head, Via::Sse)?;
    let body = peer.read_json(&head.headers, body).await?;
    let id = head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("sessionId="));
    let id = id.ok_or_else(|| {
        Rejection::new(StatusCode::BAD_REQUEST, "The query needs the sessionId that GET /sse gave")
    })?;
    let elsewhere =
        gateway.store.replicas().and_then(|replicas| Some((replicas, replicas.remote_owner(id)?)));
    let Some((replicas, home)) = elsewhere else {
        return deliver(peer, id, body).await.map(|()| StatusCode::ACCEPTED.into_response());
    };
    match str::from_utf8(&body) {
        Ok(body) => Box::pin(forward::post(&peer, replicas, home, id, body)).await,
        Err(error) => Err(Rejection::of(
            StatusCode::BAD_REQUEST,
            RpcError::new(code::PARSE_ERROR, format_args!("Invalid JSON: {error}")),
        )),
    }
}

/// Gives a body to a connection of this process.
pub async fn deliver(peer: Peer, id: &str, body: Bytes) -> Result<(), Rejection> {
    let duplex = peer.gateway.sse.get(id).map(|duplex| Arc::clone(&duplex));
    let duplex = duplex.filter(|duplex| duplex.peer().caller() == peer.caller()).ok_or_else(no_connection)?;
    duplex.accept(peer, Packet::parse(body)).await.map_err(Rejection::bad_request)
}

pub fn no_connection() -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, "Session not found; open /sse again")
}
