//! Requests that name the replica which has to serve them: the retry of a parked call, and a `/message` POST.

use std::sync::Arc;

use async_stream::stream;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use portico_protocol::{
    CallError, Era, Message, Object, Packet, Request, RpcError, Via, code, framing::Framing,
};
use portico_runtime::Budget;
use portico_store::{ReplicaError, ReplicaId, Replicas, Topic};
use serde::{Deserialize, Serialize};

use super::{
    http::{Rejection, json},
    sse,
};
use crate::{
    Gateway,
    mcp::{Outbound, Peer, Replies, Visitor, lost_call},
};

/// A request, answered by its replies.
const RETRIES: Topic<(Visitor, String), String> = Topic::new("retry");
const POSTS: Topic<Post, Result<(), Refused>> = Topic::new("post");

#[derive(Serialize, Deserialize)]
struct Post {
    visitor: Visitor,
    connection: String,
    body: String,
}

/// A status and a body.
type Refused = (u16, String);

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Serves what other replicas send here.
pub fn serve(replicas: &Replicas, gateway: &Arc<Gateway>) {
    let here = Arc::clone(gateway);
    replicas.serve(&RETRIES, move |(visitor, request)| {
        let replies = match Packet::parse(request.into()) {
            Ok(Packet::One(request)) => visitor.arrive(Arc::clone(&here), Via::Mcp).accept(request),
            _ => None,
        };
        stream::iter(replies).flatten().map(|reply| text(&reply.encode(Framing::Body)))
    });
    let here = Arc::clone(gateway);
    replicas.serve(&POSTS, move |Post { visitor, connection, body }| {
        let mut peer = visitor.arrive(Arc::clone(&here), Via::Sse);
        stream::once(async move {
            // The other replica's charge for the body ends with its 202.
            let delivered = match (body.len() > Budget::SMALL)
                .then(|| peer.budget().requests.take(peer.caller(), body.len()))
                .transpose()
            {
                Ok(charge) => {
                    peer.body = charge.map(Arc::new);
                    sse::deliver(peer, &connection, body.into()).await
                }
                Err(refusal) => Err(Rejection::of(
                    StatusCode::TOO_MANY_REQUESTS,
                    CallError::Limited(refusal).into_rpc(Era::Legacy),
                )),
            };
            delivered.map_err(|Rejection(status, message)| (status.as_u16(), text(&message.encode())))
        })
    });
}

/// The replies to a request that resumes a call which another replica has parked, if this is one.
pub fn retry(peer: &Peer, request: &Request) -> Option<Replies> {
    let replicas = peer.gateway.store.replicas()?;
    let home = replicas.remote_owner(&request.params.string("requestState")?)?;
    let (id, in_flight, is_sent) =
        (request.id.clone(), peer.gateway.drain.count_call(), replicas.is_connected());
    let request = text(&Message::Request(request.clone()).encode());
    let mut replies = replicas.ask(home, &RETRIES, &(Visitor::of(peer), request));
    Some(Box::pin(stream! {
        let _in_flight = in_flight;
        let error = loop {
            match replies.next().await.map(|reply| reply.map(|text| Packet::parse(text.into()))) {
                Some(Ok(Ok(Packet::One(response @ Message::Response { .. })))) => return yield Outbound::One(response),
                Some(Ok(Ok(Packet::One(message)))) => yield Outbound::One(message),
                Some(Err(ReplicaError::Gone)) => break lost_call(),
                _ => break cut_off(is_sent),
            }
        };
        yield Outbound::One(Message::response(id, Err(error)));
    }))
}

fn cut_off(is_sent: bool) -> RpcError {
    let doubt = if is_sent { ". The call may have run." } else { "" };
    RpcError::new(
        code::INTERNAL_ERROR,
        format_args!("The replica that holds this call cannot be reached{doubt}"),
    )
    .with_data(Object::new().with("reason", "replica_unreachable").with("retryable", !is_sent))
}

/// Posts to a connection that another replica holds.
pub async fn post(
    peer: &Peer,
    replicas: &Replicas,
    home: ReplicaId,
    connection: &str,
    body: &str,
) -> Result<Response, Rejection> {
    let post = Post { visitor: Visitor::of(peer), connection: connection.into(), body: body.into() };
    match replicas.ask(home, &POSTS, &post).next().await {
        Some(Ok(Ok(()))) => Ok(StatusCode::ACCEPTED.into_response()),
        Some(Ok(Err((status, body)))) => {
            Ok(json(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST), body.into()))
        }
        Some(Err(ReplicaError::Gone)) | None => Err(sse::no_connection()),
        Some(Err(why)) => Err(unreachable(why)),
    }
}

/// The client learns nothing of the store: the operator has had an event.
pub fn unreachable(why: ReplicaError) -> Rejection {
    tracing::debug!("cannot pass a message on: {why}");
    Rejection::unavailable("The replica that this message is for cannot be reached; try again later")
}
