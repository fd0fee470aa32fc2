//! `/{route}/http/*`: any HTTP request, to an upstream's own HTTP server.

use std::{pin::pin, sync::Arc, time::Duration};

use async_stream::stream;
use axum::{
    body::{Body, Bytes, HttpBody},
    response::{IntoResponse, Response},
};
use futures_util::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream},
};
use http::{StatusCode, header, request::Parts};
use http_body_util::{BodyExt, StreamBody};
use portico_config::Routed;
use portico_protocol::{
    CallError, Event, Method, RelayAccess, RelayPart, Relayed, Reply, RpcError, Target, Transfer, code,
    git::GitRequest,
};
use portico_upstream::unless_idle;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::task::{AbortOnDropHandle, task_tracker::TaskTrackerToken};
use tracing::debug;

use crate::{
    admission::admit,
    connect_link::with_link,
    context::RequestContext,
    error::{reason, relay_response},
};

/// Git LFS asks about 100 files at a time, which takes 10 KiB.
const MAX_READ_BYTES: u64 = 128 << 10;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A response extension: how long its client may go without reading, if that is longer than usual.
#[derive(Clone, Copy, Debug)]
pub struct ReadTimeout(pub Duration);

pub async fn serve(
    context: RequestContext,
    routed: Option<Routed<'_>>,
    head: &Parts,
    body: Body,
) -> Response {
    let request_id = &context.request_id;
    debug!(%request_id, via = context.via.name(), upstream = routed.map(|routed| routed.upstream), "read a request for a relay");
    let config = &context.gateway.current().config;
    // During a reload the view changes last, so its rules may not yet cover a relay that this configuration adds.
    let rules = config.access.restriction(context.caller().entry());
    let is_open =
        |name: &str| rules.as_ref().is_none_or(|rules| rules.relay_access(name) != RelayAccess::None);
    let upstream = routed.and_then(|routed| config.upstream(routed.upstream));
    let relay = upstream.and_then(|upstream| upstream.relay.as_ref());
    let idle_timeout = relay.map(|relay| relay.idle_timeout).unwrap_or_default();
    let mut target = upstream.filter(|_| relay.is_some()).map(|upstream| {
        Arc::new(Target::new(upstream.name.as_str().into(), "", Arc::clone(&upstream.calls)))
    });
    let forbidden = target.take_if(|target| !is_open(&target.upstream));
    let target = target.ok_or_else(|| {
        CallError::Unknown(RpcError::new(code::RESOURCE_NOT_FOUND, "There is no relay at this path"))
    });

    let admission = admit(&context, target.as_ref().ok().map(|target| &target.upstream));
    let mut target = admission.as_ref().map_err(|exceeded| exceeded.clone().into()).and(target);

    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let path = format!("{}{query}", routed.map_or("", |routed| routed.rest));
    let (body, start) = match target.is_ok() && GitRequest::needs_body(&head.method, &path) {
        true => match read_if_small(body).await {
            Ok(read) => read,
            Err(error) => {
                target = Err(error);
                Default::default()
            }
        },
        false => (body, Bytes::new()),
    };
    let git = GitRequest::of(&head.method, &path, &head.headers, &start);
    let transfer = Transfer::new(body.map_err(Into::into).boxed_unsync());
    let mut headers = head.headers.clone();
    // HTTP/2 has the host in the URI instead, and links back to the gateway are made from it.
    if let Some(host) = head.uri.authority().and_then(|authority| authority.as_str().parse().ok()) {
        headers.entry(header::HOST).or_insert(host);
    }
    let in_flight = context.gateway.drain.count_call();
    let mut call = context.new_call(context.view(), Method::Relay, target);
    call.forbidden = forbidden;
    if let Some(git) = &git {
        call.record.note("repository", git.repository.as_str());
        call.record.note("git", git.action.name());
    }
    let relayed =
        Relayed { method: head.method.clone(), path, headers, git, transfer: Arc::clone(&transfer) };
    call.relayed = Some(Box::new(relayed));
    let events = match context.gateway.call(call).await {
        Ok(Reply::Stream(events)) => events.inspect(move |_| _ = &admission).boxed(),
        Ok(Reply::Result(_)) => stream::empty().boxed(),
        Err(error) => {
            debug!(%request_id, error = reason(&error), "replying to the client");
            return relay_response(&with_link(&context, error));
        }
    };
    let response = respond(events, transfer, idle_timeout, in_flight).await;
    let response = response.unwrap_or_else(|| StatusCode::BAD_GATEWAY.into_response());
    debug!(%request_id, status = response.status().as_u16(), "replying to the client");
    response
}

/// Returns a body that still has all of its bytes, and those bytes too if it has announced few enough.
async fn read_if_small(body: Body) -> Result<(Body, Bytes), CallError> {
    if body.size_hint().upper().is_none_or(|size| size > MAX_READ_BYTES) {
        return Ok((body, Bytes::new()));
    }
    let whole = timeout(READ_TIMEOUT, body.collect()).await.ok().and_then(Result::ok);
    let bytes = whole.ok_or(CallError::Cancelled)?.to_bytes();
    Ok((bytes.clone().into(), bytes))
}

/// Returns `None` unless the events begin with the head of a response.
async fn respond(
    events: BoxStream<'static, Event>,
    transfer: Arc<Transfer>,
    idle_timeout: Duration,
    in_flight: TaskTrackerToken,
) -> Option<Response> {
    let mut events = Box::pin(events.peekable());
    let Event::Relayed(first) = events.next().await? else { return None };
    let RelayPart::Head(status, headers) = *first else { return None };
    // hyper stops asking once it has the length that was promised. Looking one event ahead lets the call
    // reach its end first, or the layers would take it for cancelled.
    events.as_mut().peek().now_or_never();
    let events = stream::poll_fn(move |cx| {
        events.poll_next_unpin(cx).map(|event| event.inspect(|_| _ = events.as_mut().peek().now_or_never()))
    });
    let frames = events.filter_map(async |event| match event {
        Event::Relayed(part) => match *part {
            RelayPart::Body(frame) => Some(Ok(frame)),
            RelayPart::Head(..) => None,
        },
        // Breaking the connection is the only way left to say that the body is incomplete.
        Event::Done(Err(error)) => Some(Err(error)),
        _ => None,
    });
    let frames = while_read(frames, transfer, idle_timeout).inspect(move |_| _ = &in_flight);
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response.extensions_mut().insert(ReadTimeout(idle_timeout));
    Some(response)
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
        while let Some(Ok(permit)) = unless_idle(&transfer, idle_timeout, sender.reserve()).await {
            let Some(frame) = frames.next().await else { return true };
            permit.send(frame);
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

#[cfg(test)]
mod tests {
    use portico_config::{Config, Policy, Relay};
    use portico_protocol::{Call, CallService, Caller, Rules};

    use super::*;
    use crate::mcp::tests::{context, context_of, gateway};

    #[tokio::test]
    async fn a_relay_that_a_reload_adds_and_forbids_is_closed_before_the_views_have_followed() {
        let mut config = Config::clone(&context().gateway.current().config);
        Arc::make_mut(&mut config.access).policies.insert("team".into(), Arc::default());
        let gateway = gateway(config.clone());
        let operator = RequestContext::of_stdio(&gateway);

        let relay = Relay::to("http://127.0.0.1:0".parse().unwrap());
        Arc::make_mut(&mut config.upstreams[0]).relay = Some(relay);
        let rules = Rules { allow: None, deny: vec!["up".into()] };
        Arc::make_mut(&mut config.access)
            .policies
            .insert("team".into(), Arc::new(Policy { rules, ..Policy::default() }));
        let stack = tower::service_fn(async |call: Call| call.target.and(Err(CallError::Cancelled)));
        gateway.reconfigure(Arc::new(config), CallService::new(stack));

        let (head, ()) = http::Request::new(()).into_parts();
        let routed = Some(Routed { upstream: "up", rest: "" });
        let restricted = context_of(Caller::with_entry("ada", Some("team")), &operator);
        assert_eq!(serve(restricted, routed, &head, Body::empty()).await.status(), StatusCode::NOT_FOUND);
        assert_eq!(serve(operator, routed, &head, Body::empty()).await.status(), StatusCode::BAD_REQUEST);
    }
}
