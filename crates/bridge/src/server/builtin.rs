//! The definitions of the bridge's own tools.

use portico_protocol::{Json, Target};
use serde_json::json;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BuiltinTool {
    ListUpstreams,
    ListTools,
    CallTool,
    ReadResult,
}

impl BuiltinTool {
    pub const ALL: [Self; 4] = [Self::ListUpstreams, Self::ListTools, Self::CallTool, Self::ReadResult];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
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
