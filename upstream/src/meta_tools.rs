//! The tools that stand in for the catalog in `lazy` and `discovery` modes.

use std::{borrow::Cow, sync::Arc};

use portico_config::CatalogMode;
use portico_protocol::{CallError, Json, ListKind, Object, RpcError, printable, translate::text_result};
use serde_json::json;

use crate::{Fleet, Resolved, Viewer, resolve::settle};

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
}

impl MetaTool {
    pub fn of(mode: CatalogMode) -> &'static [Self] {
        match mode {
            CatalogMode::Normal => &[],
            CatalogMode::Lazy => &[Self::Search, Self::Describe, Self::Call],
            CatalogMode::Discovery => &[Self::ListUpstreams, Self::ListTools, Self::CallByRoute],
        }
    }

    pub fn named(name: &str, mode: CatalogMode) -> Option<Self> {
        Self::of(mode).iter().copied().find(|tool| tool.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "gate_search_tools",
            Self::Describe => "gate_describe",
            Self::Call => "gate_call",
            Self::ListUpstreams => "list_mcps",
            Self::ListTools => "list_tools",
            Self::CallByRoute => "call_tool",
        }
    }

    pub fn definition(self) -> Json {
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
        if !matches!(self, Self::Call | Self::CallByRoute) {
            tool["annotations"] = json!({"readOnlyHint": true, "openWorldHint": false});
        }
        Json::of(&tool)
    }

    /// Answers from the catalog, or turns `params` into those of the call that was meant.
    pub async fn run(self, fleet: &Fleet, viewer: &Viewer, params: &mut Object) -> Resolved {
        self.try_run(fleet, viewer, params)
            .await
            .unwrap_or_else(|error| Resolved::Call { target: Err(error), direct: false })
    }

    async fn try_run(
        self,
        fleet: &Fleet,
        viewer: &Viewer,
        params: &mut Object,
    ) -> Result<Resolved, CallError> {
        let given = params.take_object("arguments");
        let required = |key| {
            given
                .string(key)
                .ok_or_else(|| invalid(format_args!("{} needs the string argument \"{key}\"", self.name())))
        };
        let listing = match self {
            Self::Call => return self.unwrap(fleet, viewer, required("name")?, &given, params).await,
            Self::CallByRoute => {
                return self
                    .unwrap(
                        fleet,
                        &at_route(fleet, viewer, &required("route")?)?,
                        required("tool_name")?,
                        &given,
                        params,
                    )
                    .await;
            }
            Self::Search => search(fleet, viewer, &given.string("query").unwrap_or_default()).await,
            Self::Describe => {
                let target = fleet.find_named(viewer, ListKind::Tools, &required("name")?).await?;
                fleet
                    .catalog_now(viewer)
                    .tools()
                    .find(|(_, tool)| tool.target == target)
                    .map_or(Json::NULL, |(name, tool)| tool.shown_as(name, viewer.era))
            }
            Self::ListUpstreams => list_upstreams(fleet, viewer).await,
            Self::ListTools => {
                let viewer = at_route(fleet, viewer, &required("route")?)?;
                for pool in fleet.pools_of(&viewer) {
                    settle(pool, &viewer, ListKind::Tools).await?;
                }
                let tools = Json::array(
                    fleet
                        .catalog_now(&viewer)
                        .tools_for_models()
                        .map(|(name, tool)| tool.shown_as(name, viewer.era)),
                );
                Object::new().with("tools", tools).into()
            }
        };
        Ok(Resolved::Answer(text_result(listing.text())))
    }

    async fn unwrap(
        self,
        fleet: &Fleet,
        viewer: &Viewer,
        name: Cow<'_, str>,
        given: &Object,
        params: &mut Object,
    ) -> Result<Resolved, CallError> {
        let arguments = match given.get("arguments").filter(|arguments| **arguments != Json::NULL) {
            None => Some(Json::EMPTY),
            // Models often write a nested object as a string of JSON.
            Some(arguments) => arguments.string().map_or(Some(arguments.clone()), |text| Json::parse(&text)),
        };
        let arguments = arguments
            .filter(Json::is_object)
            .ok_or_else(|| invalid(format_args!("{}: \"arguments\" must be an object", self.name())))?;
        let target = fleet.find_named(viewer, ListKind::Tools, &name).await?;
        params.pin("name", target.name_json.clone());
        params.set("arguments", arguments);
        Ok(Resolved::Call { target: Ok(target), direct: false })
    }
}

fn invalid(message: impl std::fmt::Display) -> CallError {
    CallError::Invalid(RpcError::invalid_params(message))
}

/// The same viewer, looking at the one upstream that has this route.
fn at_route(fleet: &Fleet, viewer: &Viewer, route: &str) -> Result<Viewer, CallError> {
    let pool = fleet
        .pools_of(viewer)
        .find(|pool| pool.common.config.route.trim_matches('/') == route.trim_matches('/'));
    let pool = pool.ok_or_else(|| {
        invalid(format_args!("Unknown route: {}. list_mcps shows the routes.", printable(route, 200)))
    })?;
    Ok(Viewer { scope: Some(Arc::clone(&pool.common.name)), ..viewer.clone() })
}

async fn search(fleet: &Fleet, viewer: &Viewer, query: &str) -> Json {
    let catalog = fleet.catalog(viewer, Some(ListKind::Tools)).await;
    if query.trim().is_empty() {
        return Json::of(
            &json!({"tools": catalog.tools_for_models().map(|(name, _)| name).collect::<Vec<_>>()}),
        );
    }
    let matches = catalog.search(query);
    let best = matches.iter().take(SEARCH_RESULTS).map(|(name, tool)| {
        json!({"name": name, "description": crate::catalog::shorten(&tool.description(), SUMMARY_LENGTH)})
    });
    Json::of(&json!({"tools": best.collect::<Vec<_>>(), "matches": matches.len()}))
}

async fn list_upstreams(fleet: &Fleet, viewer: &Viewer) -> Json {
    fleet.catalog(viewer, Some(ListKind::Tools)).await;
    let upstreams = fleet.pools_of(viewer).map(|pool| {
        let config = &pool.common.config;
        let tools = fleet.catalog_now(&Viewer { scope: Some(Arc::clone(&pool.common.name)), ..viewer.clone() }).tools_for_models().count();
        json!({"name": config.name, "route": config.route, "description": config.description.as_deref().unwrap_or_default(), "tools": tools})
    });
    Json::of(&json!({"mcps": upstreams.collect::<Vec<_>>()}))
}
