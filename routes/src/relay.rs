//! `/{route}/http/*`: any HTTP request, to an upstream's own HTTP server.

use std::{pin::pin, sync::Arc, time::Duration};

use async_stream::stream;
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, Stream, StreamExt, stream::BoxStream};
use http::{StatusCode, header, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use portico_config::Routed;
use portico_protocol::{
    Call, CallError, Event, FailureReason, Method, RelayPart, Relayed, Reply, RpcError, Target, Transfer,
    UpstreamFailure, code,
};
use portico_upstream::unless_idle;
use tokio::sync::mpsc;
use tokio_util::task::{AbortOnDropHandle, task_tracker::TaskTrackerToken};

use crate::{mcp::Peer, status};

/// A response extension: how long its client may go without reading, if that is longer than usual.
#[derive(Clone, Copy, Debug)]
pub struct Patience(pub Duration);

pub async fn serve(peer: Peer, routed: Option<Routed<'_>>, head: &Parts, body: Body) -> Response {
    let config = &peer.gateway.current().config;
    let view = peer.view();
    let is_open = |name: &str| view.rules.as_ref().is_none_or(|rules| rules.allows_relay(name));
    let upstream =
        routed.and_then(|routed| config.upstreams.iter().find(|upstream| upstream.name == routed.upstream));
    let relay = upstream.and_then(|upstream| upstream.relay.as_ref());
    let idle_timeout = relay.map(|relay| relay.idle_timeout).unwrap_or_default();
    let target = upstream.filter(|upstream| relay.is_some() && is_open(&upstream.name)).map(|upstream| {
        Arc::new(Target::new(upstream.name.as_str().into(), "", Arc::clone(&upstream.calls)))
    });
    let target = target.ok_or_else(|| {
        CallError::Unknown(RpcError::new(code::RESOURCE_NOT_FOUND, "There is no relay at this path"))
    });

    let place = peer.place(target.as_ref().ok().map(|target| &target.upstream));
    let target = place.as_ref().map_err(|refusal| refusal.clone().into()).and(target);

    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let transfer = Transfer::new(body.map_err(Into::into).boxed_unsync());
    let mut headers = head.headers.clone();
    // HTTP/2 has the host in the URI instead, and links back to the gateway are made from it.
    if let Some(host) = head.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
        headers.entry(header::HOST).or_insert(host);
    }
    let relayed = Relayed {
        method: head.method.clone(),
        path: format!("{}{query}", routed.map_or("", |routed| routed.rest)),
        headers,
        transfer: Arc::clone(&transfer),
    };
    let in_flight = peer.gateway.drain.count_call();
    let call = Call { relayed: Some(Box::new(relayed)), ..peer.call(view, Method::Relay, target) };
    match peer.gateway.call(call).await {
        Ok(Reply::Stream(events)) => {
            respond(events.inspect(move |_| _ = &place).boxed(), transfer, idle_timeout, in_flight).await
        }
        Ok(Reply::Result(_)) => StatusCode::BAD_GATEWAY.into_response(),
        Err(error) => refuse(&error),
    }
}

/// In plain text, which git shows to its user.
fn refuse(error: &CallError) -> Response {
    let text = match error {
        CallError::Unknown(error) | CallError::Invalid(error) => error.message().into_owned(),
        error => error.to_string(),
    };
    let mut response = status::respond(error, text + "\n");
    if matches!(error, CallError::Failed(UpstreamFailure { reason: FailureReason::Unavailable, .. })) {
        *response.status_mut() = StatusCode::BAD_GATEWAY;
    }
    response
}

async fn respond(
    events: BoxStream<'static, Event>,
    transfer: Arc<Transfer>,
    idle_timeout: Duration,
    in_flight: TaskTrackerToken,
) -> Response {
    let mut events = Box::pin(events.peekable());
    let Some(Event::Relayed(first)) = events.next().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let RelayPart::Head(status, headers) = *first else { return StatusCode::BAD_GATEWAY.into_response() };
    // hyper stops asking once it has the length that was promised. Looking one event ahead lets the call
    // reach its end first, or the layers would take it for cancelled.
    events.as_mut().peek().now_or_never();
    let frames = stream! {
        while let Some(event) = events.next().await {
            events.as_mut().peek().now_or_never();
            match event {
                Event::Relayed(part) => {
                    if let RelayPart::Body(frame) = *part {
                        yield Ok(frame);
                    }
                }
                // Breaking the connection is the only way left to say that the body is not whole.
                Event::Done(Err(error)) => yield Err(error),
                _ => {}
            }
        }
    };
    let frames = while_read(frames, transfer, idle_timeout).inspect(move |_| _ = &in_flight);
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response.extensions_mut().insert(Patience(idle_timeout));
    response
}

/// Drops `frames`, and with them the call's slot and the target's connection, once the client stops reading.
/// That takes a task, because a body that is not read is not polled either.
fn while_read<T: Send + 'static>(
    frames: impl Stream<Item = Result<T, CallError>> + Send + 'static,
    transfer: Arc<Transfer>,
    idle_timeout: Duration,
) -> impl Stream<Item = Result<T, CallError>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let pump = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut frames = pin!(frames);
        while let Some(Ok(room)) = unless_idle(&transfer, idle_timeout, sender.reserve()).await {
            let Some(frame) = frames.next().await else { return true };
            room.send(frame);
        }
        false
    }));
    stream! {
        while let Some(frame) = receiver.recv().await {
            yield frame;
        }
        let is_whole = pump.await.unwrap_or(false);
        if !is_whole {
            yield Err(CallError::Cancelled);
        }
    }
}
