//! The HTTP+SSE transport: `GET /sse` opens a stream, and messages are posted to `/message`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::Response,
};
use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use http::{StatusCode, request::Parts};
use portico_protocol::{Packet, Via, framing::Framing, random_id};

use super::{
    duplex::Duplex,
    http::{Rejection, event_stream, read_json},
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
    let id = peer.credential.ticket.clone().unwrap_or_else(random_id);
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

pub async fn post(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<StatusCode, Rejection> {
    let (head, body) = request.into_parts();
    let peer = Peer::of_request(Arc::clone(&gateway), &head, Via::Sse)?;
    let body = read_json(&head.headers, body, gateway.current().config.body_limit).await?;
    let id = head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("sessionId="));
    let id = id.ok_or_else(|| {
        Rejection::new(StatusCode::BAD_REQUEST, "The query needs the sessionId that GET /sse gave")
    })?;
    let duplex = gateway
        .sse
        .get(id)
        .map(|duplex| Arc::clone(&duplex))
        .filter(|duplex| duplex.peer().caller() == peer.caller());
    let duplex =
        duplex.ok_or_else(|| Rejection::new(StatusCode::NOT_FOUND, "Session not found; open /sse again"))?;
    duplex.accept(peer, Packet::parse(body)).await.map_err(Rejection::bad_request)?;
    Ok(StatusCode::ACCEPTED)
}
