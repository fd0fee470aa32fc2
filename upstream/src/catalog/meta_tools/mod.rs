//! The gateway's own tools: those that stand in for the catalog in `lazy` and `discovery` modes, and the
//! one that reads on in a truncated result.

mod search;
mod servers;

use std::borrow::Cow;

use portico_config::UpstreamConfig;
use portico_protocol::{
    CallError, CatalogMode, Json, ListKind, Object, Outcome, Target, printable, translate::text_result,
};
use serde_json::json;

use self::search::find_or_suggest;
use super::{
    Lookup, Resolved, connect_tool,
    directory::{self, Section},
    resolve::with_own_name,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetaTool {
    Search,
    Describe,
    Call,
    /// A client can be told to always allow this one, and still ask before anything is changed.
    CallReadOnly,
    ListUpstreams,
    ListTools,
    CallByRoute,
    /// The catalog only lists this one. The truncation layer answers it.
    ReadResult,
}

impl MetaTool {
    pub fn of(mode: CatalogMode) -> &'static [Self] {
        match mode {
            CatalogMode::Normal => &[],
            CatalogMode::Lazy => &[Self::Search, Self::Describe, Self::Call, Self::CallReadOnly],
            CatalogMode::Discovery => &[Self::ListUpstreams, Self::ListTools, Self::CallByRoute],
        }
    }

    /// The meta-tool that a target stands for, unless that is `ReadResult`.
    pub fn behind(target: &Target) -> Option<Self> {
        let mut all = [CatalogMode::Lazy, CatalogMode::Discovery].into_iter().flat_map(Self::of);
        target.is_gateways().then(|| all.find(|tool| tool.name() == target.name).copied()).flatten()
    }

    pub fn wraps_a_call(self) -> bool {
        matches!(self, Self::Call | Self::CallReadOnly | Self::CallByRoute)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "gate_search_tools",
            Self::Describe => "gate_describe",
            Self::Call => "gate_call",
            Self::CallReadOnly => "gate_call_read_only",
            Self::ListUpstreams => "list_mcps",
            Self::ListTools => "list_tools",
            Self::CallByRoute => "call_tool",
            Self::ReadResult => Target::READ_RESULT,
        }
    }

    /// The definition for a caller who has these upstreams.
    pub fn definition(self, upstreams: &[&UpstreamConfig]) -> Object {
        let text = |description: &str| json!({"type": "string", "description": description});
        let name = text("A tool's name, from gate_search_tools");
        let route = text("A server's route, from list_mcps");
        let arguments =
            json!({"type": "object", "description": "The tool's arguments", "additionalProperties": true});
        let (description, properties, required) = match self {
            Self::Search => (
                "Find tools for a task, best match first. An empty query lists every tool's name. Read a tool's parameters \
                 with gate_describe, then run it with gate_call, or with gate_call_read_only if it is marked read_only.",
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
            Self::CallReadOnly => (
                "Run a tool that gate_search_tools marks read_only. Prefer this to gate_call for those. It refuses all others.",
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
        let description = match self {
            Self::Search | Self::ListUpstreams => format!("{description} {}", servers::sentence(upstreams)),
            _ => description.to_owned(),
        };
        let mut tool = json!({
            "name": self.name(),
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
        });
        if self == Self::CallReadOnly {
            tool["annotations"] = json!({"readOnlyHint": true});
        } else if !self.wraps_a_call() {
            tool["annotations"] = json!({"readOnlyHint": true, "openWorldHint": false});
        }
        Json::of(&tool).object().unwrap_or_default()
    }

    fn required<'a>(self, arguments: &'a Object, key: &str) -> Result<Cow<'a, str>, CallError> {
        arguments.string(key).ok_or_else(|| {
            CallError::invalid_params(format_args!("{} needs the string argument \"{key}\"", self.name()))
        })
    }

    /// Models often write `null` for an argument that they leave out.
    fn optional<'a>(self, arguments: &'a Object, key: &str) -> Result<Cow<'a, str>, CallError> {
        let Some(value) = arguments.get(key).filter(|value| **value != Json::NULL) else {
            return Ok(Cow::default());
        };
        value.string().ok_or_else(|| {
            CallError::invalid_params(format_args!("{}: \"{key}\" must be a string", self.name()))
        })
    }

    /// Answers a tool that only reads the catalog.
    pub async fn answer(self, lookup: &Lookup<'_>, params: &Object) -> Outcome {
        let given = wrapped_arguments(self.name(), params)?.object().unwrap_or_default();
        let answer = match self {
            Self::Search => search::answer(lookup, &self.optional(&given, "query")?).await,
            Self::Describe => {
                let asked_for = self.required(&given, "name")?;
                let target = find_or_suggest(lookup, &asked_for).await?;
                let catalog = lookup.catalog_now();
                let found = catalog.tools().find(|(_, tool)| tool.target == target);
                let listed = found.map(|(name, tool)| tool.shown_as(name, lookup.era));
                listed.or_else(|| connect_tool::describe(lookup, &target, &asked_for)).unwrap_or(Json::NULL)
            }
            Self::ListUpstreams => {
                lookup.catalog(ListKind::Tools).await;
                Section::summary(&directory::sections(lookup)).into()
            }
            Self::ListTools => {
                Object::new().with("tools", directory::tools(&self.at_route(lookup, &given)?).await?).into()
            }
            Self::Call | Self::CallReadOnly | Self::CallByRoute | Self::ReadResult => {
                return Err(CallError::unknown(ListKind::Tools, self.name()));
            }
        };
        Ok(text_result(answer.text()))
    }

    /// Turns `params` into those of the call that this tool wraps, and resolves that call.
    pub async fn unwrap_call(self, lookup: &Lookup<'_>, params: &mut Object) -> Resolved {
        let given = params.take_object("arguments");
        let key = if self == Self::CallByRoute { "tool_name" } else { "name" };
        let find = async {
            params.set("arguments", wrapped_arguments(self.name(), &given)?);
            let at_route = (self == Self::CallByRoute).then(|| self.at_route(lookup, &given)).transpose()?;
            let name = self.required(&given, key)?;
            let target = find_or_suggest(at_route.as_ref().unwrap_or(lookup), &name).await?;
            if self == Self::CallReadOnly && !only_reads(&target) {
                let name = printable(&name, 200);
                return Err(CallError::invalid_params(format_args!(
                    "{name} is not read-only. Run it with gate_call."
                )));
            }
            params.set_ignoring_case("name", target.name_json.clone());
            Ok(target)
        };
        let resolved = Resolved { direct: false, ..Resolved::new(find.await, given.get(key).cloned()) };
        if self != Self::CallByRoute {
            return with_own_name(lookup, resolved.noting_policy(lookup, None, ListKind::Tools));
        }
        let config = lookup.config();
        let route = given.string("route").unwrap_or_default();
        match config.upstreams.iter().find(|upstream| has_route(upstream, &route)) {
            Some(upstream) => resolved.noting_policy(lookup, Some(&upstream.name), ListKind::Tools),
            None => resolved,
        }
    }

    /// The same request, looking at the one upstream that has the route in these arguments.
    fn at_route<'a>(self, lookup: &Lookup<'a>, given: &Object) -> Result<Lookup<'a>, CallError> {
        let route = self.required(given, "route")?;
        let mut upstreams = lookup.upstreams(ListKind::Tools).into_iter();
        let found = upstreams.find(|upstream| has_route(&upstream.config, &route));
        found.map(|upstream| lookup.at(&upstream)).ok_or_else(|| {
            let route = printable(&route, 200);
            CallError::invalid_params(format_args!("Unknown route: {route}. list_mcps shows the routes."))
        })
    }
}

/// A `connect` tool does not count, since it runs any tool that its arguments name.
fn only_reads(target: &Target) -> bool {
    match MetaTool::behind(target) {
        Some(tool) => !tool.wraps_a_call(),
        None => target.hints.is_read_only || target.is_gateways() && target.name == Target::READ_RESULT,
    }
}

fn has_route(upstream: &UpstreamConfig, route: &str) -> bool {
    upstream.route.trim_matches('/') == route.trim_matches('/')
}

/// The arguments of the call that the tool `wrapper` has been given to make.
pub(super) fn wrapped_arguments(wrapper: &str, given: &Object) -> Result<Json, CallError> {
    let arguments = match given.get("arguments").filter(|arguments| **arguments != Json::NULL) {
        None => Some(Json::EMPTY),
        // Models often write a nested object as a string of JSON.
        Some(arguments) => arguments.string().map_or(Some(arguments.clone()), |text| Json::parse(&text)),
    };
    arguments
        .filter(Json::is_object)
        .ok_or_else(|| CallError::invalid_params(format_args!("{wrapper}: \"arguments\" must be an object")))
}
