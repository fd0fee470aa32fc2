//! Streamable HTTP, at `/mcp` and `/mcp/{upstream}`.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use portico_config::Sessions as Mode;
use portico_protocol::{
    Client, Era, Message, Packet, ParseError, Revision, Via,
    framing::Framing,
    headers::{REVISION, SESSION_ID},
    printable,
    server::unsupported_revision,
};

use super::{forward, mirrored, reply::Exchange};
use crate::{
    admission::admit_stream,
    body::{read_charged, require_json},
    context::RequestContext,
    error::Rejection,
    gateway::Gateway,
    mcp::{
        self, batch, session_id,
        shared::{self, SharedSession},
    },
    response::{Accepts, event_stream},
    session::SessionError,
};

type Served = Result<Response, Rejection>;

pub async fn merged(State(gateway): State<Arc<Gateway>>, request: Request) -> Served {
    serve(gateway, None, request).await
}

pub async fn single(State(gateway): State<Arc<Gateway>>, name: Path<String>, request: Request) -> Served {
    serve(gateway, Some(&name), request).await
}

async fn serve(gateway: Arc<Gateway>, name: Option<&str>, request: Request) -> Served {
    let (head, body) = request.into_parts();
    let mut context = RequestContext::of_http(gateway, &head, Via::Mcp)?;
    if let Some(name) = name {
        let unknown = || format!("Unknown upstream or profile: {}", printable(name, 100));
        let scope = context.gateway.catalogs.scope(context.caller(), name);
        context.scope = Some(scope.ok_or_else(|| Rejection::new(StatusCode::NOT_FOUND, unknown()))?);
    }
    let has_sessions = || {
        context.gateway.current().config.sessions != Mode::Off
            && head.headers.get(REVISION).is_none_or(|name| name != Revision::MODERN.name())
    };
    match head.method {
        Method::POST => post(context, &head.headers, body).await,
        Method::GET if has_sessions() => Box::pin(get(context, &head.headers)).await,
        Method::DELETE if has_sessions() => Box::pin(delete(context, &head.headers)).await,
        _ => Ok(Rejection::wrong_method(if has_sessions() { "GET, POST, DELETE" } else { "POST" })),
    }
}

async fn post(mut context: RequestContext, headers: &HeaderMap, body: Body) -> Served {
    let body = read_charged(&mut context, headers, require_json(headers, body)?).await?;
    let accepts = Accepts::of(headers);
    if !accepts.json && !accepts.events {
        let why = "Accept must allow application/json or text/event-stream";
        return Err(Rejection::new(StatusCode::NOT_ACCEPTABLE, why));
    }
    context.takes_streams = accepts.events;
    let (exchange, new_session) = match Packet::parse(body) {
        Ok(Packet::One(Message::Request(request))) => answer(context, headers, request)?,
        // This future is boxed, so that it does not enlarge the future of every call.
        other => match Box::pin(handle_non_request(context, headers, other)).await? {
            Some(exchange) => (exchange, None),
            None => return Ok(StatusCode::ACCEPTED.into_response()),
        },
    };
    let mut response = exchange.respond(accepts).await;
    response.headers_mut().extend(new_session.map(|id| (SESSION_ID, id)));
    Ok(response)
}

/// Takes any body other than a single request.
async fn handle_non_request(
    mut context: RequestContext,
    headers: &HeaderMap,
    packet: Result<Packet, ParseError>,
) -> Result<Option<Exchange>, Rejection> {
    let replies = match packet {
        Ok(Packet::One(message)) => {
            attach_session(&mut context, headers)?;
            if share_with_replicas(&context, &message).await? { mcp::accept(&context, message) } else { None }
        }
        Ok(Packet::Batch(all)) => {
            attach_session(&mut context, headers)?;
            batch::check(&context).map_err(|error| Rejection::of(StatusCode::BAD_REQUEST, error))?;
            let mut messages = Vec::new();
            for message in all {
                match &message {
                    Ok(message) if !share_with_replicas(&context, message).await? => continue,
                    Ok(_) => {}
                    Err(malformed) => fail_question(&context, malformed).await,
                }
                messages.push(message);
            }
            batch::accept(&context, messages)
        }
        Err(malformed) => {
            drop(attach_session(&mut context, headers));
            fail_question(&context, &malformed).await;
            return Err(Rejection::bad_request(mcp::reject(&context, malformed)));
        }
    };
    Ok(replies.map(|replies| Exchange::new(replies, Era::Legacy, context.session)))
}

/// Passes a message on to any other replica that it may be for, and returns whether this one should take it too.
async fn share_with_replicas(context: &RequestContext, message: &Message) -> Result<bool, Rejection> {
    shared::pass_on(context, message).await.map_err(|error| forward::unreachable(context, &error))
}

/// If malformed input was the client's answer to a question, tells the replica that waits for it of the error.
async fn fail_question(context: &RequestContext, malformed: &ParseError) {
    if let Some(id) = malformed.summary.response_id() {
        drop(
            share_with_replicas(context, &Message::response(id.clone(), Err(malformed.error.clone()))).await,
        );
    }
}

/// Starts to answer a request. If the request opens a session, its id is returned too.
fn answer(
    mut context: RequestContext,
    headers: &HeaderMap,
    request: portico_protocol::Request,
) -> Result<(Exchange, Option<HeaderValue>), Rejection> {
    let rpc_id = request.id.clone();
    let meta = request.params.get("_meta").cloned();
    let for_another_replica = context.gateway.store.replicas().map(|_| request.clone());
    let refuse = |error| Rejection::bad_request(Message::response(rpc_id.clone(), Err(error)));
    // A client may initialize with any version in the header, and with the id of a session that is gone.
    let attached =
        if request.method == "initialize" { Ok(()) } else { attach_session(&mut context, headers) };
    let request = mcp::read(&context, request);
    let is_legacy = request.as_ref().is_ok_and(|request| request.era() == Era::Legacy);
    // If the headers and the body disagree on the revision, that is the error to report.
    let request = request.map_err(|response| {
        mirrored::check_revision(headers, meta).map_or_else(refuse, |()| Rejection::bad_request(response))
    })?;
    if is_legacy {
        attached.map_err(|rejection| rejection.answering(rpc_id.clone()))?;
    } else {
        context.param_headers = Some(mirrored::check(headers, &request).map_err(refuse)?);
        context.session = None;
    }
    let opens_session = request.is_initialize() && context.gateway.current().config.sessions != Mode::Off;
    let id = opens_session.then(|| session_id::issue(&context, &request.client).try_into().ok()).flatten();
    let era = request.era();
    let session = context.session.clone();
    let forwarded =
        for_another_replica.filter(|_| !is_legacy).and_then(|it| forward::resume_on_owner(&context, it));
    let replies = forwarded.unwrap_or_else(|| mcp::answer(context, request));
    Ok((Exchange::new(replies, era, session), id))
}

/// Puts the revision and the session that the headers name into the context.
fn attach_session(context: &mut RequestContext, headers: &HeaderMap) -> Result<(), Rejection> {
    if let Some(name) = headers.get(REVISION) {
        let name = String::from_utf8_lossy(name.as_bytes());
        context.assumed_revision = Revision::parse(&name).ok_or_else(|| {
            Rejection::of(StatusCode::BAD_REQUEST, unsupported_revision(&name, &Revision::ALL))
        })?;
    }
    let id = match (context.gateway.current().config.sessions, headers.get(SESSION_ID)) {
        _ if context.assumed_revision == Revision::MODERN => return Ok(()),
        (Mode::Off, _) | (Mode::Auto, None) => return Ok(()),
        (Mode::Required, None) => return Err(missing_session()),
        (_, Some(id)) => id.to_str().unwrap_or_default(),
    };
    context.session = Some(session_id::find(context, id).map_err(|error| match error {
        SessionError::Unknown => {
            Rejection::new(StatusCode::NOT_FOUND, "Session not found; send initialize again")
        }
        SessionError::Full => Rejection::unavailable("Too many sessions are in use; try again later"),
    })?);
    Ok(())
}

fn missing_session() -> Rejection {
    Rejection::new(StatusCode::BAD_REQUEST, "The header Mcp-Session-Id is missing; send initialize first")
}

async fn get(mut context: RequestContext, headers: &HeaderMap) -> Served {
    if !Accepts::of(headers).events {
        return Err(Rejection::new(StatusCode::NOT_ACCEPTABLE, "Accept must allow text/event-stream"));
    }
    attach_session(&mut context, headers)?;
    if context.session.is_none() {
        admit_stream(&context).map_err(Rejection::unavailable)?;
    }
    // A client without a session is still told when lists change.
    let temporary = || mcp::new_session(&context, Client::bare(context.assumed_revision), None);
    let session = context.session.clone().unwrap_or_else(temporary);
    let notices = session.open_stream().take_until(context.stream_end()).boxed();
    if let Some(shared) = SharedSession::of(&context) {
        shared.take_over_stream().await;
    }
    let events = notices.map(|notice| notice.encode(Framing::Sse));
    Ok(event_stream(stream::iter([Framing::HEARTBEAT]).chain(events)))
}

async fn delete(mut context: RequestContext, headers: &HeaderMap) -> Served {
    attach_session(&mut context, headers)?;
    context.gateway.sessions.end(context.session.as_ref().ok_or_else(missing_session)?).await;
    if let Some(shared) = SharedSession::of(&context) {
        shared.forget().await;
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
