//! Requests that name the replica which has to serve them: the retry of a parked call, and a `/message` POST.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use portico_protocol::{
    Era, Message, Object, Packet, Request, RpcError, Via, code, framing::Framing, server::Outbound,
};
use portico_runtime::Budget;
use portico_store::{ReplicaError, ReplicaId, Replicas, Topic};
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::sse;
use crate::{
    context::{ForwardedContext, RequestContext},
    error::Rejection,
    gateway::Gateway,
    mcp::{self, lost_call},
    response::json,
    session::Replies,
};

/// Carries a request as text, and is answered with each of its replies.
const RETRIES: Topic<(ForwardedContext, String), String> = Topic::new("retry");
/// A rejected POST is answered with the status and the body of the response.
const POSTS: Topic<Post, Result<(), (u16, String)>> = Topic::new("post");

#[derive(Serialize, Deserialize)]
struct Post {
    #[serde(rename = "visitor")]
    context: ForwardedContext,
    connection: String,
    body: String,
}

fn text(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Serves what other replicas send here.
pub fn serve(replicas: &Replicas, gateway: &Arc<Gateway>) {
    let here = Arc::clone(gateway);
    replicas.serve(&RETRIES, move |(context, request)| {
        let replies = match Packet::parse(request.into()) {
            Ok(Packet::One(request)) => mcp::accept(&context.restore(Arc::clone(&here), Via::Mcp), request),
            _ => None,
        };
        stream::iter(replies).flatten().map(|reply| text(&reply.encode(Framing::Body)))
    });
    let here = Arc::clone(gateway);
    replicas.serve(&POSTS, move |post| {
        let delivered = stream::once(deliver(Arc::clone(&here), post));
        delivered.map_err(|Rejection(status, message)| (status.as_u16(), text(&message.encode())))
    });
}

async fn deliver(gateway: Arc<Gateway>, Post { context, connection, body }: Post) -> Result<(), Rejection> {
    let mut context = context.restore(gateway, Via::Sse);
    // The body is charged again here, because the other replica's charge ends with its 202.
    if body.len() > Budget::SMALL {
        let charge = context.gateway.budget.requests.take(context.caller(), body.len());
        context.body_charge =
            Some(Arc::new(charge.map_err(|limit| Rejection::limited_in(Era::Legacy, limit))?));
    }
    sse::deliver(context, &connection, body.into()).await
}

/// If a request resumes a call that another replica has parked, sends it there and returns its replies.
pub fn resume_on_owner(context: &RequestContext, request: Request) -> Option<Replies> {
    let replicas = context.gateway.store.replicas()?;
    let replica = replicas.remote_owner(&request.params.string("requestState")?)?;
    debug!(request_id = %context.request_id, "passing the request to the replica that parked its call");
    let id = request.id.clone();
    let in_flight = context.gateway.drain.count_call();
    let is_sent = replicas.is_connected();
    let request = text(&Message::Request(request).encode());
    let replies = replicas.ask(replica, &RETRIES, &(ForwardedContext::of(context), request));
    let replies = stream::unfold(Some((replies, in_flight, id)), move |state| async move {
        let (mut replies, in_flight, id) = state?;
        let message = decode(replies.next().await, is_sent)
            .unwrap_or_else(|error| Message::response(id.clone(), Err(error)));
        let has_more = !matches!(message, Message::Response { .. });
        Some((Outbound::One(message), has_more.then_some((replies, in_flight, id))))
    });
    Some(replies.boxed())
}

/// The message in another replica's reply, or the error that the client gets instead.
fn decode(reply: Option<Result<String, ReplicaError>>, is_sent: bool) -> Result<Message, RpcError> {
    match reply.map(|reply| reply.map(|text| Packet::parse(text.into()))) {
        Some(Ok(Ok(Packet::One(message)))) => Ok(message),
        Some(Err(ReplicaError::Gone)) => Err(lost_call()),
        _ => {
            let doubt = if is_sent { ". The call may have run." } else { "" };
            let why = format!("The replica that holds this call cannot be reached{doubt}");
            let data = Object::new().with("reason", "replica_unreachable").with("retryable", !is_sent);
            Err(RpcError::new(code::INTERNAL_ERROR, why).with_data(data))
        }
    }
}

/// Posts to a connection that another replica holds.
pub async fn post(
    context: &RequestContext,
    replicas: &Replicas,
    replica: ReplicaId,
    connection: &str,
    body: &str,
) -> Result<Response, Rejection> {
    debug!(request_id = %context.request_id, "passing the message to the replica that holds its connection");
    let post =
        Post { context: ForwardedContext::of(context), connection: connection.into(), body: body.into() };
    match replicas.ask(replica, &POSTS, &post).next().await {
        Some(Ok(Ok(()))) => Ok(StatusCode::ACCEPTED.into_response()),
        Some(Ok(Err((status, body)))) => {
            Ok(json(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST), body.into()))
        }
        Some(Err(ReplicaError::Gone)) | None => Err(sse::no_connection()),
        Some(Err(error)) => Err(unreachable(context, &error)),
    }
}

/// The client is told nothing about the store. The operator learns of it from an incident.
pub fn unreachable(context: &RequestContext, error: &ReplicaError) -> Rejection {
    debug!(request_id = %context.request_id, %error, "cannot pass a message to another replica");
    Rejection::unavailable("The replica that this message is for cannot be reached; try again later")
}
