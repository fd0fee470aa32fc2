//! Finds the rules that cannot do what they seem to: by the arguments that they name, or because a relay goes round them.

use portico_config::{Action, CallRule, Config};
use portico_protocol::Object;
use portico_upstream::ToolStatus;

use super::Finding;

pub fn check(config: &Config, listed: &[ToolStatus]) -> Vec<Finding> {
    let mut findings: Vec<_> = config.rules.iter().flat_map(|rule| unknown_arguments(rule, listed)).collect();
    for upstream in config.upstreams.iter().filter(|upstream| upstream.relay.is_some()) {
        let name = &upstream.name;
        let restricts =
            |rule: &&CallRule| rule.action != Action::Allow && rule.tools.is_some() && rule.is_about(name);
        if let Some(rule) = config.rules.iter().map(AsRef::as_ref).find(restricts) {
            let message = format!(
                "rule `{}` is about tools of `{name}`, and no rule applies to its relay; a `deny` of any of its tools in \
                 `clients` closes the relay",
                rule.name
            );
            findings.push(Finding::new("unruled_relay", message));
        }
    }
    findings
}

/// A misspelt argument refuses every call, or behind `has` lets every call through.
fn unknown_arguments(rule: &CallRule, listed: &[ToolStatus]) -> Vec<Finding> {
    let Some(mentions) = rule.when.as_ref().map(|when| when.mentions()) else { return Vec::new() };
    let is_ruled = |tool: &&ToolStatus| tool.shown.is_ok() && rule.covers_tool(&tool.upstream, &tool.name);
    let tools: Vec<_> =
        listed.iter().filter(is_ruled).map(|tool| (tool, properties(&tool.original))).collect();
    let finding = |argument: &String| {
        let lacks_it =
            |properties: &Option<Object>| properties.as_ref().is_some_and(|it| it.get(argument).is_none());
        let lacking = tools.iter().filter(|(_, properties)| lacks_it(properties));
        let lacking: Vec<_> = lacking.map(|(tool, _)| format!("{}/{}", tool.upstream, tool.name)).collect();
        // A condition that tests for the argument may well be meant for tools with it and tools without.
        let is_expected = mentions.tested_arguments.contains(argument) && lacking.len() < tools.len();
        let message = format!("rule `{}` reads `args.{argument}`, which is not in the schema of:", rule.name);
        (!lacking.is_empty() && !is_expected).then(|| {
            let mut finding = Finding::new("unknown_argument", message);
            finding.tools = lacking;
            finding
        })
    };
    mentions.arguments.iter().filter_map(finding).collect()
}

/// A tool's arguments, unless its schema may have more of them elsewhere.
fn properties(tool: &Object) -> Option<Object> {
    let schema = tool.object("inputSchema")?;
    let is_composed =
        ["$ref", "allOf", "anyOf", "oneOf", "patternProperties"].iter().any(|it| schema.get(it).is_some());
    (!is_composed).then(|| schema.object("properties").unwrap_or_default())
}
