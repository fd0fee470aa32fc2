//! The HTTP+SSE transport: `GET /sse` opens a stream, and messages are posted to `/message`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{StatusCode, request::Parts};
use portico_protocol::{Packet, RpcError, Via, code, framing::Framing, random_id};

use super::{duplex, forward};
use crate::{admission, body, context::RequestContext, error::Rejection, gateway::Gateway, response};

/// How many requests may wait for the writer. It is small, because a POST that waits counts as a connection.
const BACKLOG: usize = 1;

pub async fn open(State(gateway): State<Arc<Gateway>>, head: Parts) -> Result<Response, Rejection> {
    let context = RequestContext::of_http(Arc::clone(&gateway), &head, Via::Sse)?;
    admission::admit_stream(&context).map_err(Rejection::unavailable)?;
    let id = context.credential.ticket.clone().unwrap_or_else(|| gateway.store.label(random_id()));
    let (connection, replies) = duplex::open(context, BACKLOG);
    let prefix = gateway.current().paths.prefix.clone();
    let endpoint = format!("event: endpoint\ndata: {prefix}/message?sessionId={id}\n\n");
    gateway.sse.insert(id.clone(), Arc::new(connection));
    // The connection is forgotten when its stream closes.
    let registration = scopeguard::guard(id, move |id| drop(gateway.sse.remove(&id)));
    let events = replies.inspect(move |_| _ = &registration).map(|reply| reply.encode(Framing::Sse));
    Ok(response::event_stream(stream::iter([endpoint.into()]).chain(events)))
}

pub async fn post(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, Rejection> {
    let (head, body) = request.into_parts();
    let mut context = RequestContext::of_http(Arc::clone(&gateway), &head, Via::Sse)?;
    let body =
        body::read_charged(&mut context, &head.headers, body::require_json(&head.headers, body)?).await?;
    let id = head.uri.query().unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix("sessionId="));
    let id = id.ok_or_else(|| {
        Rejection::new(StatusCode::BAD_REQUEST, "The query needs the sessionId that GET /sse gave")
    })?;
    if let Some(replicas) = gateway.store.replicas()
        && let Some(replica) = replicas.remote_owner(id)
    {
        let invalid = |error| RpcError::new(code::PARSE_ERROR, format!("Invalid JSON: {error}"));
        let body =
            str::from_utf8(&body).map_err(|error| Rejection::of(StatusCode::BAD_REQUEST, invalid(error)))?;
        return Box::pin(forward::post(&context, replicas, replica, id, body)).await;
    }
    deliver(context, id, body).await.map(|()| StatusCode::ACCEPTED.into_response())
}

/// Gives a body to a connection of this process.
pub async fn deliver(context: RequestContext, id: &str, body: Bytes) -> Result<(), Rejection> {
    let found = context.gateway.sse.get(id).map(|connection| Arc::clone(&connection));
    let connection = found.filter(|found| found.caller == *context.caller()).ok_or_else(no_connection)?;
    duplex::accept(&connection, context, Packet::parse(body), |_| ()).await.map_err(Rejection::bad_request)
}

pub fn no_connection() -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, "Session not found; open /sse again")
}
