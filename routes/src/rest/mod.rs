//! Tools over plain HTTP, for scripts and for the bridge. Calls pass through the same stack as MCP's, and
//! the client is treated as one of revision 2025-11-25 that takes no questions.

mod markdown;
mod openapi;

use std::{borrow::Cow, sync::Arc};

use axum::{
    body::Body,
    extract::{FromRequestParts, Path, rejection::PathRejection},
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, Uri, header, request::Parts};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use portico_config::Routed;
use portico_protocol::{CallError, Era, Json, ListKind, Object, Target, Via, headers::JSON};
use portico_runtime::offload;
use portico_upstream::directory::{self, Section};
use tokio::sync::Semaphore;
use url::form_urlencoded;

use crate::{
    base_url,
    body::read_charged,
    connect_link::with_link,
    context::RequestContext,
    error::{Rejection, rest_response},
    gateway::Gateway,
    mcp::call_tool,
    response::json,
};

/// The caller of a REST route.
pub struct RestCaller {
    context: RequestContext,
    /// The gateway's URL as this caller sees it, without a last slash.
    base_url: String,
    needs_token: bool,
}

impl FromRequestParts<Arc<Gateway>> for RestCaller {
    type Rejection = Rejection;

    async fn from_request_parts(head: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Rejection> {
        let config = &gateway.current().config;
        let base_url = base_url::of(config, head);
        let needs_token = config.access.is_required();
        let context = RequestContext::of_http(Arc::clone(gateway), head, Via::Rest)?;
        admit_list(&context, head).map(|()| Self { context, base_url, needs_token })
    }
}

/// Checks the reply budget, since a list may be megabytes and each request gets a copy.
fn admit_list(context: &RequestContext, head: &Parts) -> Result<(), Rejection> {
    let admitted = context.gateway.budget.admit_reply(context.caller());
    tracing::debug!(request_id = %context.request_id, admitted = admitted.is_ok(), "checked the budget for a REST list");
    admitted.map_err(|exceeded| Rejection::limited(exceeded, &head.headers))
}

impl RestCaller {
    /// Answers from the whole directory, off the runtime: it may have thousands of tools.
    async fn render(
        self,
        head: Parts,
        render: impl FnOnce(&Self, Vec<Section>) -> Response + Send + 'static,
    ) -> Result<Response, Rejection> {
        // No limit counts these requests, so they take turns, or a flood would delay all other offloaded work.
        static TURN: Semaphore = Semaphore::const_new(1);

        self.context.lookup(Era::Legacy).catalog(ListKind::Tools).await;
        let _turn = TURN.acquire().await;
        offload(move || {
            // The requests ahead of this one may have used up the budget.
            admit_list(&self.context, &head)?;
            Ok(render(&self, directory::sections(&self.context.lookup(Era::Legacy))))
        })
        .await
    }
}

/// Whether any result that the caller can get may be truncated.
fn truncates(directory: &[Section]) -> bool {
    directory.iter().any(|section| section.upstream.calls.max_result_bytes.is_some())
}

fn ok(body: Object) -> Response {
    json(StatusCode::OK, body.to_json().into())
}

/// The `name` in a request's query, which narrows a list to the tool of that name.
fn wanted_tool(uri: &Uri) -> Option<Cow<'_, str>> {
    form_urlencoded::parse(uri.query()?.as_bytes()).find_map(|(key, value)| (key == "name").then_some(value))
}

/// The path at which a tool is called.
fn path_of(section: &Section, tool: &Object) -> String {
    const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let name = tool.string("name").unwrap_or_default();
    format!("{}/tools/{}", section.upstream.route, utf8_percent_encode(&name, SEGMENT))
}

pub async fn upstreams(caller: RestCaller, head: Parts) -> Result<Response, Rejection> {
    let mut accepted = head.headers.get_all(header::ACCEPT).into_iter();
    let wants_json = accepted.any(|accept| accept.to_str().is_ok_and(|accept| accept.contains(JSON)));
    let list = move |caller: &RestCaller, directory: Vec<Section>| {
        if wants_json {
            return ([(header::VARY, "accept")], ok(Section::summary(&directory))).into_response();
        }
        let text = markdown::render(&directory, caller);
        ([(header::CONTENT_TYPE, "text/markdown; charset=utf-8"), (header::VARY, "accept")], text)
            .into_response()
    };
    caller.render(head, list).await
}

pub async fn definitions(caller: RestCaller, head: Parts) -> Result<Response, Rejection> {
    let with_tools = |section: Section| section.heading().with("tools", Json::array(section.tools)).into();
    let all = move |directory: Vec<Section>| Json::array(directory.into_iter().map(with_tools));
    caller.render(head, move |_, directory| ok(Object::new().with("mcps", all(directory)))).await
}

pub async fn exposed_tools(caller: RestCaller, uri: Uri) -> Response {
    let name = wanted_tool(&uri);
    let lookup = caller.context.lookup(Era::Legacy).only_tool(name.as_deref());
    let tools = directory::exposed_tools(&lookup).await;
    ok(Object::new().with("tools", tools).with("truncates", truncates(&directory::sections(&lookup))))
}

pub async fn openapi(caller: RestCaller, head: Parts) -> Result<Response, Rejection> {
    caller.render(head, |caller, directory| ok(openapi::describe(&directory, caller))).await
}

pub async fn truncated_result(
    caller: RestCaller,
    handle: Result<Path<String>, PathRejection>,
    uri: Uri,
) -> Response {
    // A handle that is not UTF-8 is treated as any other unknown one.
    let handle = handle.map(|Path(handle)| handle).unwrap_or_default();
    let mut query = uri.query().unwrap_or_default().split('&');
    let offset = query.find_map(|pair| pair.strip_prefix("offset=")).unwrap_or("0");
    let arguments = Object::new().with("handle", handle).with("offset", offset);
    match call_tool(caller.context, Target::READ_RESULT, arguments.into()).await {
        // Where nothing is truncated, the stack would name a tool that this caller never asked for.
        Err(CallError::Unknown(_)) => rest_response(CallError::unknown_handle()),
        outcome => outcome.map_or_else(rest_response, ok),
    }
}

/// `/{route}/tools` and `/{route}/tools/{tool}`.
pub async fn tools(
    mut context: RequestContext,
    routed: Routed<'_>,
    head: &Parts,
    body: Body,
) -> Result<Response, Rejection> {
    let scope = context.gateway.catalogs.scope(context.caller(), routed.upstream);
    context.scope = Some(scope.ok_or_else(Rejection::not_found)?);
    let tool = routed.rest.strip_prefix('/').filter(|tool| !tool.is_empty());
    let outcome = match (tool, &head.method) {
        (None, &Method::GET | &Method::HEAD) => {
            admit_list(&context, head)?;
            let name = wanted_tool(&head.uri);
            let tools = directory::tools(&context.lookup(Era::Legacy).only_tool(name.as_deref())).await;
            let tools = tools.map_err(|error| with_link(&context, context.gateway.redactor.error(error)));
            tools.map(|tools| Object::new().with("tools", tools))
        }
        (Some(tool), &Method::POST) => {
            let arguments = arguments(&read_charged(&mut context, &head.headers, body).await?)?;
            call_tool(context, &percent_decode_str(tool).decode_utf8_lossy(), arguments).await
        }
        (tool, _) => return Ok(Rejection::wrong_method(if tool.is_some() { "POST" } else { "GET" })),
    };
    Ok(outcome.map_or_else(rest_response, ok))
}

/// The content type is ignored, since curl's default is a form's.
fn arguments(body: &[u8]) -> Result<Json, Rejection> {
    let reject = |why: String| {
        Rejection::new(StatusCode::BAD_REQUEST, format!("The body must be a JSON object of arguments: {why}"))
    };
    let text = str::from_utf8(body).map_err(|error| reject(error.to_string()))?;
    let arguments = match text.trim_start_matches('\u{feff}').trim_ascii() {
        "" => Json::EMPTY,
        text => Json::check(text).map_err(reject)?,
    };
    if arguments.is_object() { Ok(arguments) } else { Err(reject("it is another kind of value".into())) }
}
