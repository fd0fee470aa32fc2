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
    Client, Era, Message, Packet, ParseError, Revision, Via, framing::Framing, headers, printable,
};

use super::{
    forward,
    http::{Accepts, Rejection, event_stream},
    mirrored,
    reply::Exchange,
};
use crate::{
    Gateway,
    mcp::{Inbound, Peer, Refusal, Session, Sessions, unsupported_revision},
};

type Served = Result<Response, Rejection>;

pub async fn merged(State(gateway): State<Arc<Gateway>>, request: Request) -> Served {
    serve(gateway, None, request).await
}

pub async fn single(
    State(gateway): State<Arc<Gateway>>,
    Path(upstream): Path<String>,
    request: Request,
) -> Served {
    serve(gateway, Some(&upstream), request).await
}

async fn serve(gateway: Arc<Gateway>, upstream: Option<&str>, request: Request) -> Served {
    let (head, body) = request.into_parts();
    let mut peer = Peer::of_request(gateway, &head, Via::Mcp)?;
    if let Some(upstream) = upstream {
        let unknown = || {
            Rejection::new(
                StatusCode::NOT_FOUND,
                format_args!("Unknown upstream: {}", printable(upstream, 100)),
            )
        };
        peer.scope = Some(peer.gateway.catalogs.scope(peer.caller(), upstream).ok_or_else(unknown)?);
    }
    let has_sessions = || {
        peer.gateway.current().config.sessions != Mode::Off
            && head.headers.get(headers::REVISION).is_none_or(|name| name != Revision::MODERN.name())
    };
    match head.method {
        Method::POST => post(peer, &head.headers, body).await,
        Method::GET if has_sessions() => Box::pin(get(peer, &head.headers)).await,
        Method::DELETE if has_sessions() => Box::pin(delete(peer, &head.headers)).await,
        _ => Ok(Rejection::wrong_method(if has_sessions() { "GET, POST, DELETE" } else { "POST" })),
    }
}

async fn post(mut peer: Peer, map: &HeaderMap, body: Body) -> Served {
    let body = peer.read_json(map, body).await?;
    let accepts = Accepts::of(map);
    if !accepts.json && !accepts.events {
        return Err(Rejection::new(
            StatusCode::NOT_ACCEPTABLE,
            "Accept must allow application/json or text/event-stream",
        ));
    }
    peer.takes_streams = accepts.events;
    let (exchange, session_id) = match Packet::parse(body) {
        Ok(Packet::One(Message::Request(request))) => answer(peer, map, request)?,
        // Boxed, so that a call does not carry the room for it.
        other => match Box::pin(accept(peer, map, other)).await? {
            Some(exchange) => (exchange, None),
            None => return Ok(StatusCode::ACCEPTED.into_response()),
        },
    };
    let mut response = exchange.respond(accepts).await;
    response.headers_mut().extend(session_id.map(|id| (headers::SESSION_ID, id)));
    Ok(response)
}

/// Takes anything but a request by itself.
async fn accept(
    mut peer: Peer,
    map: &HeaderMap,
    packet: Result<Packet, ParseError>,
) -> Result<Option<Exchange>, Rejection> {
    let replies = match packet {
        Ok(Packet::One(message)) => {
            join(&mut peer, map)?;
            if is_for_here(&peer, &message).await? { peer.accept(message) } else { None }
        }
        Ok(Packet::Batch(batch)) => {
            join(&mut peer, map)?;
            let refuse = |error| Rejection::of(StatusCode::BAD_REQUEST, error);
            peer.admit_batch().map_err(refuse)?;
            let mut messages = Vec::new();
            for message in batch {
                match &message {
                    Ok(message) if !is_for_here(&peer, message).await? => continue,
                    Ok(_) => {}
                    Err(malformed) => fail_question(&peer, malformed).await,
                }
                messages.push(message);
            }
            peer.accept_batch(messages).map_err(refuse)?
        }
        Err(malformed) => {
            drop(join(&mut peer, map));
            fail_question(&peer, &malformed).await;
            return Err(Rejection::bad_request(peer.reject(malformed)));
        }
    };
    Ok(replies.map(|replies| Exchange::new(replies, Era::Legacy, peer.session)))
}

/// Passes a message on to any other replica that it may be for, and says whether this one should take it.
async fn is_for_here(peer: &Peer, message: &Message) -> Result<bool, Rejection> {
    peer.pass_on(message).await.map_err(forward::unreachable)
}

/// Input that was meant as an answer fails its question, at whichever replica that waits.
async fn fail_question(peer: &Peer, malformed: &ParseError) {
    if let Some(id) = malformed.summary.response_id() {
        drop(is_for_here(peer, &Message::response(id.clone(), Err(malformed.error.clone()))).await);
    }
}

/// Begins a request. If it opens a session, that session's id comes too.
fn answer(
    mut peer: Peer,
    map: &HeaderMap,
    request: portico_protocol::Request,
) -> Result<(Exchange, Option<HeaderValue>), Rejection> {
    let original = request.clone();
    let refuse = |error| Rejection::bad_request(Message::response(original.id.clone(), Err(error)));
    let joined = match request.method == "initialize" {
        // A client may open with any version in the header, and with the id of a session that is gone.
        true => Ok(()),
        false => join(&mut peer, map),
    };
    let request = Inbound::read(request, &peer);
    let is_legacy = request.as_ref().is_ok_and(|request| request.era() == Era::Legacy);
    // A revision that the headers and the body disagree on explains any other complaint about it.
    let request = request.map_err(|refusal| {
        mirrored::check_revision(map, &original).map_or_else(refuse, |()| Rejection::bad_request(refusal))
    })?;
    if is_legacy {
        joined.map_err(|rejection| rejection.answering(original.id.clone()))?;
    } else {
        peer.param_headers = Some(mirrored::check(map, &request).map_err(refuse)?);
        peer.session = None;
    }
    let opens_session = request.is_initialize() && peer.gateway.current().config.sessions != Mode::Off;
    let id = opens_session
        .then(|| Sessions::issue(&peer, &request.client))
        .and_then(|id| HeaderValue::try_from(id).ok());
    let (era, session) = (request.era(), peer.session.clone());
    let forwarded = if is_legacy { None } else { forward::retry(&peer, &original) };
    let replies = forwarded.unwrap_or_else(|| peer.answer(request));
    Ok((Exchange::new(replies, era, session), id))
}

/// Gives the peer the revision and the session that its headers name.
fn join(peer: &mut Peer, map: &HeaderMap) -> Result<(), Rejection> {
    if let Some(name) = map.get(headers::REVISION) {
        let name = String::from_utf8_lossy(name.as_bytes());
        peer.assumed_revision = Revision::parse(&name).ok_or_else(|| {
            Rejection::of(StatusCode::BAD_REQUEST, unsupported_revision(&name, &Revision::ALL))
        })?;
    }
    let id = match (peer.gateway.current().config.sessions, map.get(headers::SESSION_ID)) {
        _ if peer.assumed_revision == Revision::MODERN => return Ok(()),
        (Mode::Off, _) | (Mode::Auto, None) => return Ok(()),
        (Mode::Required, None) => return Err(missing_session()),
        (_, Some(id)) => id.to_str().unwrap_or_default(),
    };
    peer.session = Some(peer.gateway.sessions.find(peer, id).map_err(|refusal| match refusal {
        Refusal::Unknown => Rejection::new(StatusCode::NOT_FOUND, "Session not found; send initialize again"),
        Refusal::Full => Rejection::unavailable("Too many sessions are in use; try again later"),
    })?);
    Ok(())
}

fn missing_session() -> Rejection {
    Rejection::new(StatusCode::BAD_REQUEST, "The header Mcp-Session-Id is missing; send initialize first")
}

async fn get(mut peer: Peer, map: &HeaderMap) -> Served {
    if !Accepts::of(map).events {
        return Err(Rejection::new(StatusCode::NOT_ACCEPTABLE, "Accept must allow text/event-stream"));
    }
    join(&mut peer, map)?;
    if peer.session.is_none() {
        peer.admit_stream().map_err(Rejection::unavailable)?;
    }
    // Without a session there are still changes of the lists to hear of.
    let session =
        peer.session.clone().unwrap_or_else(|| Session::new(&peer, Client::bare(peer.assumed_revision)));
    let notices = session.notices().take_until(peer.ending()).boxed();
    if let Some(shared) = peer.shared_session() {
        shared.take_over_stream().await;
    }
    Ok(event_stream(
        stream::iter([Framing::HEARTBEAT]).chain(notices.map(|notice| notice.encode(Framing::Sse))),
    ))
}

async fn delete(mut peer: Peer, map: &HeaderMap) -> Served {
    join(&mut peer, map)?;
    peer.gateway.sessions.end(peer.session.as_ref().ok_or_else(missing_session)?).await;
    if let Some(shared) = peer.shared_session() {
        shared.forget().await;
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}
