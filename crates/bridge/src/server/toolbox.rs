//! Runs a `tools/call`, whether it is for one of the bridge's own tools or for one of the gateway's.

use std::{borrow::Cow, sync::Arc};

use portico_protocol::{CallError, Era, Json, ListKind, Object, RpcError, translate::text_result};
use tower::ServiceExt;

use super::{builtin::BuiltinTool, exposed::ExposedTools};
use crate::{
    convention::{Call, ToolService},
    error::{Outcome, ToolError, failed},
    rest::{RestClient, segment},
    settings::Settings,
    stack,
    tool::{Route, Tool},
};

pub struct Toolbox {
    pub exposed: ExposedTools,
    rest: RestClient,
    calls: ToolService,
}

impl Toolbox {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let rest = RestClient::new(Arc::clone(&settings.access))?;
        let calls = stack::calls(settings, rest.clone());
        Ok(Self { exposed: ExposedTools::new(rest.clone()), calls, rest })
    }

    /// A [`ToolError`] becomes a result, because agents show results to the model and may hide errors from it.
    pub async fn call(&self, params: &Object) -> Result<Object, RpcError> {
        let name = text(params, "name").map_err(RpcError::invalid_params)?;
        let arguments = arguments(params).map_err(RpcError::invalid_params)?;
        let outcome = match BuiltinTool::named(&name) {
            Some(builtin) => self.call_builtin(builtin, &arguments).await,
            None => match self.exposed.find(&name).await {
                Ok(Some(tool)) => self.run(tool, arguments).await,
                Ok(None) => return Err(CallError::unknown(ListKind::Tools, &name).into_rpc(Era::Legacy)),
                Err(error) => Err(error),
            },
        };
        Ok(outcome.unwrap_or_else(|error| {
            text_result(&self.rest.access.redact(&error.to_string())).with("isError", true)
        }))
    }

    async fn call_builtin(&self, builtin: BuiltinTool, given: &Object) -> Outcome {
        match builtin {
            BuiltinTool::ListUpstreams => Ok(text_result(self.rest.get("/mcps").await?.to_json().text())),
            BuiltinTool::ListTools => {
                let tools = self.rest.tools(&route(given)?).await?;
                let tools = Json::array(tools.iter().map(|tool| stack::visible_definition(tool).into()));
                Ok(text_result(Object::new().with("tools", tools).to_json().text()))
            }
            BuiltinTool::CallTool => {
                let route = route(given)?;
                let name = text(given, "tool_name")?;
                let arguments = arguments(given)?;
                // The definition is fetched each time, since a stale one could let a path or a blob through.
                let tool = self.rest.tool(&route, &name).await?.ok_or_else(|| {
                    failed!("Unknown tool: {name:.200}. list_tools shows the tools on {route}.")
                })?;
                self.run(tool, arguments).await
            }
            BuiltinTool::ReadResult => {
                let offset = given.get("offset").map_or(Some(None), Json::read::<Option<u64>>);
                let offset =
                    offset.ok_or_else(|| failed!("\"offset\" must be a whole number, zero or more."))?;
                let handle = text(given, "handle")?;
                self.rest.get(&format!("/results/{}?offset={}", segment(&handle)?, offset.unwrap_or(0))).await
            }
        }
    }

    async fn run(&self, tool: Tool, arguments: Object) -> Outcome {
        self.calls.clone().oneshot(Call { tool: tool.into(), arguments }).await
    }
}

fn text<'a>(given: &'a Object, key: &str) -> Result<Cow<'a, str>, ToolError> {
    given.string(key).ok_or_else(|| failed!("\"{key}\" is required, and must be a string."))
}

fn route(given: &Object) -> Result<Route, ToolError> {
    let route = text(given, "route")?;
    Route::parse(&route).ok_or_else(|| failed!("Unknown route: {route:.200}. list_mcps shows the routes."))
}

fn arguments(given: &Object) -> Result<Object, ToolError> {
    let Some(arguments) = given.get("arguments").filter(|arguments| **arguments != Json::NULL) else {
        return Ok(Object::new());
    };
    // Models often write a nested object as a string of JSON.
    let arguments = arguments.object().or_else(|| Json::parse(&arguments.string()?)?.object());
    arguments.ok_or_else(|| failed!("\"arguments\" must be an object."))
}
