//! The gateway's own tools: those that stand in for the catalog in `lazy` and `discovery` modes, and the
//! one that reads on in a truncated result.

use std::borrow::Cow;

use portico_config::CatalogMode;
use portico_protocol::{
    CallError, Json, ListKind, Object, Outcome, Target, printable, translate::text_result,
};
use serde_json::json;

use crate::{Fleet, Resolved, Section, Viewer};

const SEARCH_RESULTS: usize = 10;
const SUMMARY_LENGTH: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaTool {
    Search,
    Describe,
    Call,
    ListUpstreams,
    ListTools,
    CallByRoute,
    /// Only listed here. The truncation layer answers it.
    ReadResult,
}

impl MetaTool {
    pub fn of(mode: CatalogMode) -> &'static [Self] {
        match mode {
            CatalogMode::Normal => &[],
            CatalogMode::Lazy => &[Self::Search, Self::Describe, Self::Call],
            CatalogMode::Discovery => &[Self::ListUpstreams, Self::ListTools, Self::CallByRoute],
        }
    }

    pub fn behind(target: &Target) -> Option<Self> {
        let mut all = [CatalogMode::Lazy, CatalogMode::Discovery].into_iter().flat_map(Self::of);
        target.is_gateways().then(|| all.find(|tool| tool.name() == target.name).copied()).flatten()
    }

    pub fn wraps_a_call(self) -> bool {
        matches!(self, Self::Call | Self::CallByRoute)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "gate_search_tools",
            Self::Describe => "gate_describe",
            Self::Call => "gate_call",
            Self::ListUpstreams => "list_mcps",
            Self::ListTools => "list_tools",
            Self::CallByRoute => "call_tool",
            Self::ReadResult => Target::READ_RESULT,
        }
    }

    pub fn definition(self) -> Object {
        let text = |description: &str| json!({"type": "string", "description": description});
        let name = text("A tool's name, from gate_search_tools");
        let route = text("A server's route, from list_mcps");
        let arguments =
            json!({"type": "object", "description": "The tool's arguments", "additionalProperties": true});
        let (description, properties, required) = match self {
            Self::Search => (
                "Find tools by keyword, best match first. An empty query lists every tool's name. Read a tool's parameters \
                 with gate_describe, then run it with gate_call.",
                json!({"query": text("Words that describe the task")}),
                json!([]),
            ),
            Self::Describe => (
                "Get a tool's full description and the schema of its arguments.",
                json!({"name": name}),
                json!(["name"]),
            ),
            Self::Call => (
                "Run a tool found with gate_search_tools.",
                json!({"name": name, "arguments": arguments}),
                json!(["name"]),
            ),
            Self::ListUpstreams => (
                "List the available servers, with the route and purpose of each. Start here.",
                json!({}),
                json!([]),
            ),
            Self::ListTools => (
                "List one server's tools and the schemas of their arguments.",
                json!({"route": route}),
                json!(["route"]),
            ),
            Self::ReadResult => (
                "Read on in a tool result that ended in \"[truncated by portico: ...]\".",
                json!({"handle": text("The handle in that notice"), "offset": {"type": "integer", "description": "The offset in that notice"}}),
                json!(["handle"]),
            ),
            Self::CallByRoute => (
                "Run a tool found with list_tools.",
                json!({"route": route, "tool_name": text("The tool's name, from list_tools"), "arguments": arguments}),
                json!(["route", "tool_name"]),
            ),
        };
        let mut tool = json!({
            "name": self.name(),
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
        });
        if !self.wraps_a_call() {
            tool["annotations"] = json!({"readOnlyHint": true, "openWorldHint": false});
        }
        Json::of(&tool).object().unwrap_or_default()
    }

    fn required<'a>(self, arguments: &'a Object, key: &str) -> Result<Cow<'a, str>, CallError> {
        arguments.string(key).ok_or_else(|| {
            CallError::invalid_params(format_args!("{} needs the string argument \"{key}\"", self.name()))
        })
    }

    /// Answers a tool that only reads the catalog.
    pub async fn answer(self, fleet: &Fleet, viewer: &Viewer, params: &Object) -> Outcome {
        let given = params.object("arguments").unwrap_or_default();
        let listing = match self {
            Self::Search => search(fleet, viewer, &given.string("query").unwrap_or_default()).await,
            Self::Describe => {
                let target =
                    fleet.find_named(viewer, ListKind::Tools, &self.required(&given, "name")?).await?;
                let catalog = fleet.catalog_now(viewer);
                catalog
                    .tools()
                    .find(|(_, tool)| tool.target == target)
                    .map_or(Json::NULL, |(name, tool)| tool.shown_as(name, viewer.era))
            }
            Self::ListUpstreams => Section::summary(&fleet.directory(viewer).await).into(),
            Self::ListTools => {
                let viewer = at_route(fleet, viewer, &self.required(&given, "route")?)?;
                Object::new().with("tools", fleet.tools(&viewer).await?).into()
            }
            Self::Call | Self::CallByRoute | Self::ReadResult => {
                return Err(CallError::unknown(ListKind::Tools, self.name()));
            }
        };
        Ok(text_result(listing.text()))
    }

    /// Turns `params` into those of the call that was meant.
    pub async fn unwrap(self, fleet: &Fleet, viewer: &Viewer, params: &mut Object) -> Resolved {
        let given = params.take_object("arguments");
        let key = if self == Self::Call { "name" } else { "tool_name" };
        let find = async {
            let arguments = match given.get("arguments").filter(|arguments| **arguments != Json::NULL) {
                None => Some(Json::EMPTY),
                // Models often write a nested object as a string of JSON.
                Some(arguments) => {
                    arguments.string().map_or(Some(arguments.clone()), |text| Json::parse(&text))
                }
            };
            let arguments = arguments.filter(Json::is_object);
            params.set(
                "arguments",
                arguments.ok_or_else(|| {
                    CallError::invalid_params(format_args!(
                        "{}: \"arguments\" must be an object",
                        self.name()
                    ))
                })?,
            );
            let viewer = if self == Self::Call {
                viewer.clone()
            } else {
                at_route(fleet, viewer, &self.required(&given, "route")?)?
            };
            let target = fleet.find_named(&viewer, ListKind::Tools, &self.required(&given, key)?).await?;
            params.pin("name", target.name_json.clone());
            Ok(target)
        };
        let resolved = Resolved { target: find.await, asked_for: given.get(key).cloned(), direct: false };
        if self == Self::Call { fleet.with_own_name(viewer, resolved) } else { resolved }
    }
}

/// The same viewer, looking at the one upstream that has this route.
fn at_route(fleet: &Fleet, viewer: &Viewer, route: &str) -> Result<Viewer, CallError> {
    let pool = fleet
        .pools_of(viewer)
        .find(|pool| pool.common.config().route.trim_matches('/') == route.trim_matches('/'));
    let pool = pool.ok_or_else(|| {
        CallError::invalid_params(format_args!(
            "Unknown route: {}. list_mcps shows the routes.",
            printable(route, 200)
        ))
    })?;
    Ok(viewer.at(&pool.common.name))
}

async fn search(fleet: &Fleet, viewer: &Viewer, query: &str) -> Json {
    let catalog = fleet.catalog(viewer, Some(ListKind::Tools)).await;
    if query.trim().is_empty() {
        return Json::of(
            &json!({"tools": catalog.tools_for_models().map(|(name, _)| name).collect::<Vec<_>>()}),
        );
    }
    let matches = catalog.search(query);
    let count = matches.len();
    let best = matches.take(SEARCH_RESULTS).map(|(name, tool)| {
        json!({"name": name, "description": crate::catalog::shorten(&tool.description(), SUMMARY_LENGTH)})
    });
    Json::of(&json!({"tools": best.collect::<Vec<_>>(), "matches": count}))
}
