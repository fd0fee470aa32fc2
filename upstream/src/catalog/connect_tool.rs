//! The `connect` tool, which stands for an upstream's tools until a person's own account has made them known.
//!
//! Some clients never reread their list of tools, so it stays callable after that, and runs the tools that it names.

use std::sync::Arc;

use portico_config::{Config, UpstreamConfig};
use portico_protocol::{
    CallError, CatalogMode, Json, ListKind, Object, Outcome, Target, View, translate::text_result,
};
use serde_json::json;

use super::{
    Entry, Lookup, MetaTool, Resolved, Upstream, directory, meta_tools::wrapped_arguments, names,
    resolve::find_named,
};

const NAME: &str = "connect";

/// An upstream's `connect` tool in a view, if people connect to that upstream and the view may have the tool.
pub(super) fn entry(config: &Config, upstream: &UpstreamConfig, view: &View) -> Option<Entry> {
    // No `allow` list would name this tool, so it is enough that the view reveals the upstream.
    let is_denied = view.rules.iter().any(|rules| rules.denies(&upstream.name, Some(NAME)));
    let needs_account =
        upstream.oauth().is_some_and(|oauth| oauth.per_caller) || !upstream.secrets_for_calls().is_empty();
    if !needs_account || is_denied {
        return None;
    }
    let target = Target {
        stands_for: Some(upstream.name.as_str().into()),
        ..Target::new(Target::GATEWAY.into(), NAME, config.gateway_call_settings())
    };
    // Without a prefix, the tools of two upstreams would have the same name.
    let prefix = if upstream.prefix.is_empty() { &upstream.name } else { &upstream.prefix };
    Some(Entry {
        merged_name: names::prefixed(prefix, &config.separator, NAME),
        is_exposed: upstream.expose,
        ..Entry::unchecked(ListKind::Tools, target, definition(upstream))
    })
}

fn definition(UpstreamConfig { name, description, .. }: &UpstreamConfig) -> Object {
    let purpose = description.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
    let description = format!(
        "Use {name}{purpose}, which needs the user's own account. Call this with no arguments first. It gives a link at \
         which the user connects, or once they have, the tools of {name}."
    );
    let properties = json!({
        "tool": {"type": "string", "description": "One of those tools to run, once they are known"},
        "arguments": {"type": "object", "description": "That tool's arguments", "additionalProperties": true},
    });
    let schema = json!({"type": "object", "properties": properties});
    Object::new().with("name", NAME).with("description", description).with("inputSchema", Json::of(&schema))
}

/// The definition of a `connect` tool, which can still be called once it is no longer listed.
pub(super) fn describe(lookup: &Lookup<'_>, target: &Target, name: &str) -> Option<Json> {
    let upstream = upstream_of(lookup, target.stands_for.as_ref()?).ok()?;
    let mut definition = definition(&upstream.config);
    definition.set("name", name);
    Some(definition.into())
}

/// The upstream that a `connect` tool stands for, which a reload may have taken out of the view.
fn upstream_of(lookup: &Lookup<'_>, name: &str) -> Result<Arc<Upstream>, CallError> {
    let found = lookup.upstreams(ListKind::Tools).into_iter().find(|upstream| *upstream.name == *name);
    found.ok_or_else(|| CallError::unknown(ListKind::Tools, NAME))
}

/// If `params` name a tool to run, turns them into those of that call, and resolves it.
pub(super) async fn unwrap_call(
    lookup: &Lookup<'_>,
    upstream: &str,
    params: &mut Object,
) -> Option<Resolved> {
    let given = params.object("arguments")?;
    let name = given.string("tool").filter(|name| !name.is_empty())?;
    let find = async {
        params.set("arguments", wrapped_arguments(NAME, &given)?);
        let upstream = upstream_of(lookup, upstream)?;
        let target = find_named(&lookup.at(&upstream), ListKind::Tools, &name).await?;
        params.set_ignoring_case("name", target.name_json.clone());
        Ok(target)
    };
    let resolved = Resolved { direct: false, ..Resolved::new(find.await, given.get("tool").cloned()) };
    Some(resolved.noting_policy(lookup, Some(upstream), ListKind::Tools))
}

/// Refuses with the link while the caller lacks an account, and after that says which tools there are.
pub async fn answer(lookup: &Lookup<'_>, upstream: &str) -> Outcome {
    let upstream = upstream_of(lookup, upstream)?;
    lookup.wait_for_list(&upstream, ListKind::Tools).await?;
    // An upstream may have no tools at all, and this tool is then still listed for it.
    let has_tools = lookup.at(&upstream).catalog_now().connect_tools().next().is_none();
    let names = |lookup: &Lookup<'_>| {
        let catalog = lookup.catalog_now();
        let tools = catalog.tools_for_models().filter(|(_, tool)| tool.target.upstream == upstream.name);
        Json::array(tools.map(|(name, _)| name.into()))
    };
    let (next, tools) = match lookup.view.mode {
        CatalogMode::Normal => (
            "If these tools are not in your list, run one through this tool: give its name as `tool`, and its \
             arguments as `arguments`."
                .into(),
            Json::array(directory::tools_now(lookup, &upstream).into_iter().filter(|_| has_tools)),
        ),
        CatalogMode::Lazy => {
            let [describe, call] = [MetaTool::Describe, MetaTool::Call].map(MetaTool::name);
            (format!("Read a tool's parameters with {describe}, then run it with {call}."), names(lookup))
        }
        CatalogMode::Discovery => {
            let [list, call] = [MetaTool::ListTools, MetaTool::CallByRoute].map(MetaTool::name);
            let route = &upstream.config.route;
            let next = format!("Read their parameters with {list}, then run one with {call}. The route is {route}.");
            (next, names(&lookup.at(&upstream)))
        }
    };
    let answer = Object::new().with("connected", true).with("next", next).with("tools", tools);
    Ok(text_result(answer.to_json().text()))
}
