//! What the configuration does to a tool's definition.

use std::{borrow::Cow, cell::LazyCell, sync::Arc};

use portico_config::ToolRules;
use portico_protocol::{Json, Object, TaskSupport, ToolHints, headers::Mirror, translate::is_object_schema};
use portico_telemetry::Incident;

use super::{
    Entry, Listed, Source, apps,
    validity::{self, Repairs},
};

/// Applies the configuration to a tool, repairs its schemas, and fills in its target. The error says why the tool is
/// withheld.
pub fn shape(
    entry: &mut Entry,
    listed: &Listed,
    source: &Source<'_>,
    repairs: &mut Repairs,
) -> Result<(), String> {
    let hints = ToolHints::of(&entry.definition.object("annotations").unwrap_or_default());
    let execution = entry.definition.take_object("execution");
    let task_support = execution.get("taskSupport").and_then(Json::read).unwrap_or_default();
    apply_rules(&mut entry.definition, &entry.target.name, &source.settings.upstream.tools);
    if source.settings.upstream.calls.max_result_bytes.is_some() {
        // Clients insist on `structuredContent` from a tool that has a schema, and a cut result has none.
        entry.definition.take("outputSchema");
    }
    (entry.legacy_schemas, entry.schema_ids) = validity::repair_schemas(&mut entry.definition, repairs)?;

    let target = Arc::make_mut(&mut entry.target);
    match entry.definition.get("inputSchema").map(Mirror::of_schema) {
        Some(Ok(mirrors)) => target.mirrors = mirrors,
        Some(Err(reason)) if listed.needs_headers => return Err(reason),
        _ => {}
    }
    target.hints = hints;
    target.task_support = if listed.makes_tasks { TaskSupport::Optional } else { task_support };
    target.wraps_output =
        entry.definition.get("outputSchema").is_some_and(|schema| !is_object_schema(schema));

    entry.apps = apps::named_by(&entry.definition);
    let ui = entry.definition.object("_meta").and_then(|meta| meta.object("ui")).unwrap_or_default();
    let visibility: Option<Vec<String>> = ui.get("visibility").and_then(Json::read);
    entry.is_app_only = visibility.is_some_and(|audience| !audience.iter().any(|member| member == "model"));
    Ok(())
}

/// Reports the rules that match no tool, since a mistyped `deny` hides nothing and nobody would notice. A pattern
/// with `*` may be meant for future tools, so it is reported only if it has the prefix that only clients use.
pub fn report_unmatched_rules(listed: &[Json], source: &Source<'_>) {
    let rules = &source.settings.upstream.tools;
    let prefix = [&*source.settings.upstream.prefix, &*source.settings.gateway.separator].concat();
    let tools = LazyCell::new(|| listed.iter().filter_map(Json::object).collect::<Vec<_>>());
    let all = rules.allow.iter().chain(&rules.deny).chain(rules.rename.keys()).chain(rules.describe.keys());
    for rule in all.filter(|rule| !rule.contains('*') || rule.starts_with(&prefix)) {
        let matches =
            |tool: &Object| tool.string("name").is_some_and(|name| ToolRules::matches(rule, &name, tool));
        if !tools.iter().any(matches) {
            let mut detail = String::from("this rule under `tools` matches no tool");
            if rule.starts_with(&prefix) {
                detail += "; rules take the upstream's own names, without the prefix";
            }
            Incident::ToolRuleUnmatched.report(source.upstream, rule, detail);
        }
    }
}

fn apply_rules(tool: &mut Object, name: &str, rules: &ToolRules) {
    if rules.strip_annotations {
        tool.take("annotations");
    }
    if rules.strip_output_schema {
        tool.take("outputSchema");
    }
    for (key, replacements) in [("title", &rules.title), ("description", &rules.describe)] {
        if let Some(text) = replacements.get(name) {
            tool.set(key, text.as_str());
        }
    }
    if let (Some(limit), Some(description)) = (rules.max_description, tool.string("description"))
        && let Cow::Owned(shorter) = shorten(&description, limit)
    {
        tool.set("description", shorter);
    }
}

/// Cuts a text to `limit` characters, the last of which is an ellipsis if any were cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_none() {
        return text.into();
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).take(limit).collect()
}
