//! The client of the gateway's REST API.

use std::{fmt::Display, sync::Arc, time::Duration};

use anyhow::Context;
use http::{StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use portico_net::{Proxy, client_builder};
use portico_protocol::{Json, Object};
use reqwest::{Client, RequestBuilder};

use super::{
    access::Access,
    error::{Outcome, ToolError, failed},
    tool::{Route, Tool},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A list may wait for an upstream to start.
const LIST_TIMEOUT: Duration = Duration::from_secs(90);
/// The gateway's own `call_timeout` should end a slow call first. This one is for a gateway that hangs.
const CALL_TIMEOUT: Duration = Duration::from_hours(1);
/// This is twice what a gateway takes from an upstream by default.
pub const MAX_BODY: usize = 128 << 20;
const MAX_NAME_IN_QUERY: usize = 1024;
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone)]
pub struct RestClient {
    http: Client,
    pub access: Arc<Access>,
}

impl RestClient {
    pub fn new(access: Arc<Access>) -> anyhow::Result<Self> {
        // The client follows no redirects, since their target would get the files and could ask for commands.
        let builder = client_builder(Proxy::for_url(&access.url().parse()?)?.as_ref())?
            .user_agent(concat!("portico-bridge/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT);
        Ok(Self { http: builder.build().context("cannot set up the HTTP client")?, access })
    }

    async fn routes(&self) -> Result<Vec<Route>, ToolError> {
        let upstreams = self.get("/mcps").await?.get("mcps").and_then(Json::items).unwrap_or_default();
        let route = |upstream: &Json| Route::parse(&upstream.object()?.string("route")?);
        Ok(upstreams.iter().filter_map(route).collect())
    }

    pub async fn tools(&self, route: &Route) -> Result<Vec<Tool>, ToolError> {
        self.list(route, "").await
    }

    pub async fn tool(&self, route: &Route, name: &str) -> Result<Option<Tool>, ToolError> {
        Ok(self.list(route, &only_tool(name)).await?.into_iter().find(|tool| tool.name == name))
    }

    async fn list(&self, route: &Route, query: &str) -> Result<Vec<Tool>, ToolError> {
        // On a relay's path, the relay's target would answer instead of the gateway. Any other wrong route gets a
        // 404, so only these need the list of routes, which waits for every upstream.
        if route.may_be_relayed() && !self.routes().await?.contains(route) {
            return Err(failed!("Unknown route: {route}. list_mcps shows the routes."));
        }
        let definitions = definitions(&self.get(&format!("{route}/tools{query}")).await?)?;
        let tool = |definition: Object| {
            Some(Tool::new(route.clone(), definition.string("name")?.into(), definition))
        };
        Ok(definitions.filter_map(tool).collect())
    }

    pub async fn call(&self, route: &Route, tool: &str, arguments: &Object) -> Outcome {
        let request = self.http.post(format!("{}{route}/tools/{}", self.access.url(), segment(tool)?));
        let request = request.header(header::CONTENT_TYPE, "application/json").timeout(CALL_TIMEOUT);
        self.send(request.body(arguments.to_json().text().to_owned())).await
    }

    pub async fn get(&self, path: &str) -> Outcome {
        self.send(self.http.get(format!("{}{path}", self.access.url())).timeout(LIST_TIMEOUT)).await
    }

    async fn send(&self, mut request: RequestBuilder) -> Outcome {
        if let Some(token) = self.access.token() {
            request = request.bearer_auth(token);
        }
        let transport_error = |error: reqwest::Error| {
            let kind = if error.is_connect() { ToolError::Unreachable } else { ToolError::Interrupted };
            kind(self.access.url().to_owned(), error)
        };
        let sent = request.header(header::ACCEPT, "application/json").send().await;
        let mut response = sent.map_err(transport_error)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(transport_error)? {
            if body.len() + chunk.len() > MAX_BODY {
                return Err(failed!("The gateway's answer is larger than {MAX_BODY} bytes."));
            }
            body.extend_from_slice(&chunk);
        }
        let answer = str::from_utf8(&body).ok().and_then(Json::parse).and_then(|answer| answer.object());
        match (response.status(), answer) {
            (StatusCode::OK, Some(answer)) => Ok(answer),
            (StatusCode::OK, None) => {
                Err(failed!("The answer is no JSON object. Is GATEWAY_URL a gateway's URL?"))
            }
            (status, answer) => Err(self.status_error(status, answer.unwrap_or_default())),
        }
    }

    fn status_error(&self, status: StatusCode, answer: Object) -> ToolError {
        let error = answer.object("error").unwrap_or_default();
        let cause = error.string("message").map(|message| format!(": {message}")).unwrap_or_default();
        let answer = format!("It answered {status}{cause}");
        match (status.as_u16(), self.access.token()) {
            // A token may not help: it is also the answer to a host name that is not allowed.
            (403, None) => ToolError::Unauthorized(format!(
                "The gateway refused access. {answer} (GATEWAY_TOKEN is not set, so no token was sent)"
            )),
            (401, None) => ToolError::Unauthorized(format!(
                "The token is missing: the gateway wants one, and GATEWAY_TOKEN is not set. {answer}"
            )),
            (401 | 403, Some(_)) => {
                ToolError::Unauthorized(format!("The gateway refused the token in GATEWAY_TOKEN. {answer}"))
            }
            (300..=399, _) => failed!(
                "The gateway answered {status}. Redirects are not followed: set GATEWAY_URL to where it is."
            ),
            _ => failed!("The gateway answered {status}{cause}"),
        }
    }
}

/// The `tools` of a listing.
pub fn definitions(listing: &Object) -> Result<impl Iterator<Item = Object> + use<>, ToolError> {
    let tools = listing.get("tools").and_then(Json::items);
    let tools =
        tools.ok_or_else(|| failed!("The answer is no list of tools. Is GATEWAY_URL a gateway's URL?"))?;
    Ok(tools.into_iter().filter_map(|tool| tool.object()))
}

/// The query that narrows a list to one tool. A gateway of an earlier release ignores it, and sends the whole list.
pub fn only_tool(name: &str) -> String {
    // A longer name might not fit in a URL, so it is looked for in the whole list.
    if name.len() > MAX_NAME_IN_QUERY {
        return String::new();
    }
    format!("?name={}", utf8_percent_encode(name, SEGMENT))
}

/// Escapes a name as one segment of a URL's path.
pub fn segment(name: &str) -> Result<impl Display, ToolError> {
    match name {
        // No escape keeps a URL parser from resolving these.
        "" | "." | ".." => Err(failed!("{name:?} cannot be part of a URL.")),
        _ => Ok(utf8_percent_encode(name, SEGMENT)),
    }
}
