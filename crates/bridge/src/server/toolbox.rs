//! The bridge's own tools, and the way from any `tools/call` into the stack.

use std::{borrow::Cow, sync::Arc};

use portico_protocol::{CallError, Era, Json, ListKind, Object, RpcError, Target, translate::text_result};
use serde_json::json;
use tower::ServiceExt;

use super::exposition::Exposition;
use crate::{
    Settings,
    access::Access,
    convention::{Call, Calls},
    fault::{Fault, Outcome, failed},
    rest::Rest,
    stack,
    tool::{Route, Tool},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Own {
    ListUpstreams,
    ListTools,
    CallTool,
    ReadResult,
}

impl Own {
    pub const ALL: [Self; 4] = [Self::ListUpstreams, Self::ListTools, Self::CallTool, Self::ReadResult];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|own| own.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::ListUpstreams => "list_mcps",
            Self::ListTools => "list_tools",
            Self::CallTool => "call_tool",
            Self::ReadResult => Target::READ_RESULT,
        }
    }

    pub fn definition(self) -> Json {
        let typed = |kind, description| json!({"type": kind, "description": description});
        let route = typed("string", "A route from list_mcps, such as /github");
        let (description, properties, required): (_, _, &[&str]) = match self {
            Self::ListUpstreams => (
                "List the servers behind the gateway, with the route and purpose of each. Start here.",
                json!({}),
                &[],
            ),
            Self::ListTools => (
                "List the tools on one route, with the schemas of their arguments.",
                json!({"route": route}),
                &["route"],
            ),
            Self::CallTool => (
                "Run a tool found with list_tools.",
                json!({
                    "route": route,
                    "tool_name": typed("string", "A name from list_tools"),
                    "arguments": {"type": "object", "description": "As the tool's schema describes", "additionalProperties": true},
                }),
                &["route", "tool_name"],
            ),
            Self::ReadResult => (
                "Get the next part of a result that ended in \"[truncated by portico: ...]\".",
                json!({"handle": typed("string", "From that notice"), "offset": typed("integer", "From that notice")}),
                &["handle"],
            ),
        };
        Json::of(&json!({
            "name": self.name(),
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
            "annotations": {"readOnlyHint": self != Self::CallTool},
        }))
    }
}

pub struct Toolbox {
    pub exposition: Exposition,
    access: Arc<Access>,
    rest: Rest,
    calls: Calls,
}

impl Toolbox {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let access = Arc::clone(&settings.access);
        let rest = Rest::new(Arc::clone(&access))?;
        let exposition = Exposition::new(rest.clone(), Arc::clone(&access));
        Ok(Self { exposition, calls: stack::calls(settings, rest.clone()), access, rest })
    }

    /// A fault becomes a result, because hosts show results to the model and may keep errors from it.
    pub async fn call(&self, params: &Object) -> Result<Object, RpcError> {
        let name = text(params, "name").map_err(RpcError::invalid_params)?;
        let arguments = arguments(params).map_err(RpcError::invalid_params)?;
        let outcome = match Own::named(&name) {
            Some(own) => self.call_own(own, &arguments).await,
            None => match self.exposition.find(&name).await {
                Ok(Some(tool)) => self.run(tool, arguments).await,
                Ok(None) => return Err(CallError::unknown(ListKind::Tools, &name).into_rpc(Era::Legacy)),
                Err(fault) => Err(fault),
            },
        };
        Ok(outcome.unwrap_or_else(|fault| {
            text_result(&self.access.redact(&fault.to_string())).with("isError", true)
        }))
    }

    async fn call_own(&self, own: Own, given: &Object) -> Outcome {
        match own {
            Own::ListUpstreams => Ok(text_result(self.rest.upstreams().await?.to_json().text())),
            Own::ListTools => {
                let tools = self.rest.tools(&route(given)?).await?;
                let tools = Json::array(tools.iter().map(|tool| stack::shown(tool).into()));
                Ok(text_result(Object::new().with("tools", tools).to_json().text()))
            }
            Own::CallTool => {
                let (route, name, arguments) = (route(given)?, text(given, "tool_name")?, arguments(given)?);
                // Fetched each time: under an old definition, a path could be sent or a blob let through.
                let tool = self.rest.tools(&route).await?.into_iter().find(|tool| tool.name == name);
                let tool = tool.ok_or_else(|| {
                    failed!("Unknown tool: {name:.200}. list_tools shows the tools on {route}.")
                })?;
                self.run(tool, arguments).await
            }
            Own::ReadResult => {
                let offset = given.get("offset").map_or(Some(None), Json::read::<Option<u64>>);
                let offset =
                    offset.ok_or_else(|| failed!("\"offset\" must be a whole number, zero or more."))?;
                self.rest.page(&text(given, "handle")?, offset.unwrap_or_default()).await
            }
        }
    }

    async fn run(&self, tool: Tool, arguments: Object) -> Outcome {
        self.calls.clone().oneshot(Call { tool: tool.into(), arguments }).await
    }
}

fn text<'a>(given: &'a Object, key: &str) -> Result<Cow<'a, str>, Fault> {
    given.string(key).ok_or_else(|| failed!("\"{key}\" is required, and must be a string."))
}

fn route(given: &Object) -> Result<Route, Fault> {
    let route = text(given, "route")?;
    Route::parse(&route).ok_or_else(|| failed!("Unknown route: {route:.200}. list_mcps shows the routes."))
}

fn arguments(given: &Object) -> Result<Object, Fault> {
    let Some(arguments) = given.get("arguments").filter(|arguments| **arguments != Json::NULL) else {
        return Ok(Object::new());
    };
    // Models often write a nested object as a string of JSON.
    let arguments = arguments.object().or_else(|| Json::parse(&arguments.string()?)?.object());
    arguments.ok_or_else(|| failed!("\"arguments\" must be an object."))
}
