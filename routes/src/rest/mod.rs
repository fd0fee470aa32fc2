//! Tools over plain HTTP, for scripts and for the bridge. Calls pass through the same stack as MCP's, and
//! a client is treated as one of 2025-11-25 that can be asked nothing.

mod markdown;
mod openapi;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{FromRequestParts, Path, rejection::PathRejection},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{Method, StatusCode, Uri, header, request::Parts};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use portico_config::Routed;
use portico_protocol::{CallError, Era, Json, ListKind, Object, Target, Via, headers::JSON};
use portico_runtime::offload;
use portico_upstream::{directory, directory::Section};
use tokio::sync::Semaphore;

use crate::{
    Gateway,
    mcp::{Peer, call_tool},
    status,
    transport::http::{Rejection, json, not_found},
};

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/mcps", get(upstreams))
        .route("/mcp-definitions", get(definitions))
        .route("/startup-exposition", get(exposition))
        .route("/results/{handle}", get(result))
        .route("/openapi.json", get(description))
        .method_not_allowed_fallback(async || Rejection::wrong_method("GET"))
}

/// The caller of a REST route.
struct Script {
    peer: Peer,
    /// The gateway's URL as this caller sees it, without a last slash.
    base_url: String,
}

impl FromRequestParts<Arc<Gateway>> for Script {
    type Rejection = Rejection;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Rejection> {
        let config = &gateway.current().config;
        let host = head
            .headers
            .get(header::HOST)
            .and_then(|host| host.to_str().ok())
            .or(head.uri.authority().map(|host| host.as_str()));
        // It ends up in a command that someone will paste.
        let host = host.filter(|host| {
            host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte))
        });
        let base_url = match &config.public_url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None => format!(
                "{}://{}",
                if config.tls.is_some() { "https" } else { "http" },
                host.map_or(config.listen_addr.to_string(), str::to_owned)
            ),
        };
        let peer = Peer::of_request(Arc::clone(gateway), head, Via::Rest)?;
        admit_list(&peer, head).map(|()| Self { peer, base_url })
    }
}

/// A list may be megabytes, and each request gets a copy.
fn admit_list(peer: &Peer, head: &Parts) -> Result<(), Rejection> {
    peer.budget().admit_reply(peer.caller()).map_err(|refusal| Rejection::overloaded(refusal, &head.headers))
}

impl Script {
    /// Answers from the whole directory, off the runtime: it may have thousands of tools.
    async fn render(
        self,
        head: Parts,
        render: impl FnOnce(&Self, Vec<Section>) -> Response + Send + 'static,
    ) -> Result<Response, Rejection> {
        // No cap counts these requests, so a flood of them must not be ahead of all other long work.
        static TURN: Semaphore = Semaphore::const_new(1);

        self.peer.lookup(Era::Legacy).catalog(Some(ListKind::Tools)).await;
        let _turn = TURN.acquire().await;
        offload(move || {
            // Those who were ahead of it may have taken the room.
            admit_list(&self.peer, &head)?;
            Ok(render(&self, directory::sections(&self.peer.lookup(Era::Legacy))))
        })
        .await
    }

    fn needs_token(&self) -> bool {
        self.peer.gateway.current().config.access.is_required()
    }

    /// Whether any result that this caller can get may be cut.
    fn truncates(directory: &[Section]) -> bool {
        directory.iter().any(|section| section.upstream.calls.max_result_bytes.is_some())
    }
}

fn ok(body: Object) -> Response {
    json(StatusCode::OK, body.to_json().into())
}

fn answer(outcome: Result<Object, CallError>) -> Response {
    outcome.map_or_else(
        |error| {
            status::respond(
                &error,
                ok(Object::new().with("error", error.clone().into_rpc(Era::Legacy).members().clone())),
            )
        },
        ok,
    )
}

/// The path at which a tool is called.
fn path_of(section: &Section, tool: &Object) -> String {
    const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!(
        "{}/tools/{}",
        section.upstream.route,
        utf8_percent_encode(&tool.string("name").unwrap_or_default(), SEGMENT)
    )
}

async fn upstreams(script: Script, head: Parts) -> Result<Response, Rejection> {
    let wants_json = head
        .headers
        .get_all(header::ACCEPT)
        .iter()
        .any(|accept| accept.to_str().is_ok_and(|accept| accept.contains(JSON)));
    let list = move |script: &Script, directory: Vec<Section>| {
        if wants_json {
            return ([(header::VARY, "accept")], ok(Section::summary(&directory))).into_response();
        }
        let text = markdown::render(&directory, &script.base_url, script.needs_token());
        ([(header::CONTENT_TYPE, "text/markdown; charset=utf-8"), (header::VARY, "accept")], text)
            .into_response()
    };
    script.render(head, list).await
}

async fn definitions(script: Script, head: Parts) -> Result<Response, Rejection> {
    let with_tools = |section: Section| section.heading().with("tools", Json::array(section.tools)).into();
    let all = move |directory: Vec<Section>| Json::array(directory.into_iter().map(with_tools));
    script.render(head, move |_, directory| ok(Object::new().with("mcps", all(directory)))).await
}

async fn exposition(script: Script) -> Response {
    let lookup = script.peer.lookup(Era::Legacy);
    let tools = directory::exposed_tools(&lookup).await;
    ok(Object::new().with("tools", tools).with("truncates", Script::truncates(&directory::sections(&lookup))))
}

async fn description(script: Script, head: Parts) -> Result<Response, Rejection> {
    script
        .render(head, |script, directory| {
            ok(openapi::describe(&directory, &script.base_url, script.needs_token()))
        })
        .await
}

async fn result(script: Script, handle: Result<Path<String>, PathRejection>, uri: Uri) -> Response {
    // One that is no text is as unknown as any other.
    let handle = handle.map(|Path(handle)| handle).unwrap_or_default();
    let offset = uri
        .query()
        .unwrap_or_default()
        .split('&')
        .find_map(|pair| pair.strip_prefix("offset="))
        .unwrap_or("0");
    let arguments = Object::new().with("handle", handle).with("offset", offset);
    answer(call_tool(script.peer, Target::READ_RESULT, arguments.into()).await.map_err(|error| match error {
        // Where nothing is truncated, the stack would name a tool that this caller never asked for.
        CallError::Unknown(_) => CallError::unknown_handle(),
        error => error,
    }))
}

/// `/{route}/tools` and `/{route}/tools/{tool}`.
pub async fn tools(
    mut peer: Peer,
    routed: Routed<'_>,
    head: &Parts,
    body: Body,
) -> Result<Response, Rejection> {
    peer.scope = Some(peer.gateway.catalogs.scope(peer.caller(), routed.upstream).ok_or_else(not_found)?);
    let tool = routed
        .rest
        .strip_prefix('/')
        .filter(|tool| !tool.is_empty())
        .map(|tool| percent_decode_str(tool).decode_utf8_lossy());
    match (tool, &head.method) {
        (None, &Method::GET | &Method::HEAD) => {
            admit_list(&peer, head)?;
            let tools = directory::tools(&peer.lookup(Era::Legacy)).await;
            Ok(answer(
                tools
                    .map(|tools| Object::new().with("tools", tools))
                    .map_err(|error| peer.gateway.redactor.error(error)),
            ))
        }
        (Some(tool), &Method::POST) => {
            let arguments = arguments(&peer.read_body(&head.headers, body).await?)?;
            Ok(answer(call_tool(peer, &tool, arguments).await))
        }
        (tool, _) => Ok(Rejection::wrong_method(if tool.is_some() { "POST" } else { "GET" })),
    }
}

/// The content type is not looked at, since curl's default is a form's.
fn arguments(body: &[u8]) -> Result<Json, Rejection> {
    let refuse = |why: String| {
        Rejection::new(
            StatusCode::BAD_REQUEST,
            format_args!("The body must be a JSON object of arguments: {why}"),
        )
    };
    match str::from_utf8(body)
        .map_err(|error| refuse(error.to_string()))?
        .trim_start_matches('\u{feff}')
        .trim_ascii()
    {
        "" => Ok(Json::EMPTY),
        text => Some(Json::check(text).map_err(refuse)?)
            .filter(Json::is_object)
            .ok_or_else(|| refuse("it is another kind of value".into())),
    }
}
