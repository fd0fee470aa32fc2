//! What the configuration, and the strictness of clients, do to a tool's definition.

use std::{borrow::Cow, cell::LazyCell, sync::Arc};

use portico_config::{ToolRules, glob};
use portico_protocol::{Incident, Json, Object, headers::Mirror, translate::is_object_schema};

use super::{Entry, Source};

/// Returns `None` for a tool that is hidden or withheld, which then has no name to be called by.
pub fn shape(mut entry: Entry, needs_headers: bool, source: &Source<'_>) -> Option<Entry> {
    let (rules, name) = (&source.settings.upstream.tools, entry.target.name.clone());
    if !rules.shows(&name) {
        return None;
    }
    let mirrors = input_schema(&entry.definition).and_then(|schema| {
        let mirrors = Mirror::of_schema(&schema)
            .or_else(|problem| if needs_headers { Err(problem) } else { Ok(Vec::new()) });
        entry.definition.set("inputSchema", schema);
        mirrors
    });
    let mirrors =
        mirrors.inspect_err(|problem| Incident::ToolWithheld.report(source.upstream, &name, problem)).ok()?;
    let hints = entry.definition.object("annotations").unwrap_or_default();
    present(&mut entry.definition, &name, rules);
    if source.settings.upstream.max_result_bytes.is_some() {
        // Clients insist on `structuredContent` from a tool that has a schema, and a cut result has none.
        entry.definition.take("outputSchema");
    }

    let target = Arc::make_mut(&mut entry.target);
    target.mirrors = mirrors;
    target.is_idempotent = hints.flag("readOnlyHint") || hints.flag("idempotentHint");
    target.wraps_output =
        entry.definition.get("outputSchema").is_some_and(|schema| !is_object_schema(schema));

    let meta = entry.definition.object("_meta").unwrap_or_default();
    let ui = meta.object("ui").unwrap_or_default();
    entry.app = ui.string("resourceUri").or_else(|| meta.string("ui/resourceUri")).map(Cow::into_owned);
    let visibility: Option<Vec<String>> = ui.get("visibility").and_then(Json::read);
    entry.is_app_only = visibility.is_some_and(|audience| !audience.iter().any(|member| member == "model"));
    Some(entry)
}

/// A `deny` with a slip in it hides nothing, and nobody would notice. A pattern with `*` may well be
/// there for tools to come, unless it has the prefix that only clients use.
pub fn report_unmatched_rules(listed: &[Json], source: &Source<'_>) {
    let (rules, prefix) = (
        &source.settings.upstream.tools,
        [&*source.settings.upstream.prefix, &*source.settings.gateway.separator].concat(),
    );
    let names = LazyCell::new(|| {
        listed.iter().filter_map(|tool| Some(tool.object()?.string("name")?.into_owned())).collect::<Vec<_>>()
    });
    let all = rules.allow.iter().chain(&rules.deny).chain(rules.rename.keys()).chain(rules.describe.keys());
    for rule in all.filter(|rule| !rule.contains('*') || rule.starts_with(&prefix)) {
        if !names.iter().any(|name| glob::matches(rule, name)) {
            let hint = if rule.starts_with(&prefix) {
                "; rules take the upstream's own names, without the prefix"
            } else {
                ""
            };
            Incident::ToolRuleUnmatched.report(
                source.upstream,
                rule,
                format_args!("this rule under `tools` matches no tool{hint}"),
            );
        }
    }
}

/// Clients reject a whole list over one schema that is not of `"type": "object"`.
fn input_schema(tool: &Object) -> Result<Json, String> {
    let given =
        tool.get("inputSchema").filter(|schema| **schema != Json::NULL).cloned().unwrap_or(Json::EMPTY);
    match given.object() {
        Some(schema) if schema.get("type").is_none() => Ok(schema.with("type", "object").into()),
        _ if is_object_schema(&given) => Ok(given),
        _ => Err("its inputSchema is not of type object".into()),
    }
}

fn present(tool: &mut Object, name: &str, rules: &ToolRules) {
    // Tasks are not relayed.
    tool.take("execution");
    // Clients refuse `null` for a member that may only be absent.
    for key in ["title", "description", "annotations", "outputSchema", "icons", "_meta"] {
        let stripped = key == "annotations" && rules.strip_annotations
            || key == "outputSchema" && rules.strip_output_schema;
        if stripped || tool.get(key) == Some(&Json::NULL) {
            tool.take(key);
        }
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

/// At most `limit` characters, the last of which is an ellipsis if any were cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_none() {
        return text.into();
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).take(limit).collect()
}
