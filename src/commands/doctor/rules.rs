//! Finds filter and policy entries that match nothing, since a misspelt `deny` hides nothing.

use portico_config::{Config, ToolRules, glob};
use portico_upstream::{ToolStatus, UpstreamStatus};

use super::Finding;

const USE_OWN_NAME: &str = "use the upstream's own name for it, without the prefix";
const USE_PATH: &str = "use `upstream` or `upstream/tool`, with the upstream's own name for it";

pub fn check(config: &Config, statuses: &[UpstreamStatus], listed: &[ToolStatus]) -> Vec<Finding> {
    // Nothing is known of the tools of an upstream that did not start, or that lists them only to its callers.
    let may_have = |status: &UpstreamStatus, pattern: &str| {
        let mut own = listed.iter().filter(|tool| *tool.upstream == status.upstream.name);
        !status.is_up()
            || status.lists_only_for_callers()
            || own.any(|tool| ToolRules::matches(pattern, &tool.name, &tool.original))
    };
    let covers = |rule: &str, status: &UpstreamStatus| match rule.split_once('/') {
        Some((upstreams, tools)) => {
            glob::matches(upstreams, &status.upstream.name) && may_have(status, tools)
        }
        None => match rule.split_once(':') {
            Some((upstreams, _)) => {
                glob::matches(upstreams, &status.upstream.name) && status.upstream.relay.is_some()
            }
            None => glob::matches(rule, &status.upstream.name),
        },
    };
    let mut findings = Vec::new();
    for status in statuses {
        let name = &status.upstream.name;
        let ToolRules { allow, deny, rename, describe, .. } = &status.upstream.tools;
        let rules = keyed("allow", allow)
            .chain(keyed("deny", deny))
            .chain(keyed("rename", rename.keys()))
            .chain(keyed("describe", describe.keys()));
        for (key, rule) in rules.filter(|(_, rule)| !may_have(status, rule)) {
            let advice =
                if rule.starts_with("tag:") { "spell the tag as the document does" } else { USE_OWN_NAME };
            let message = format!("upstream `{name}`: `{rule}` in `tools.{key}` matches no tool; {advice}");
            findings.push(Finding::new("unmatched_filter", message));
        }
    }
    for (owner, rules) in config.named_rules() {
        let rules = keyed("allow", rules.allow.iter().flatten()).chain(keyed("deny", &rules.deny));
        for (key, rule) in rules.filter(|(_, rule)| !statuses.iter().any(|status| covers(rule, status))) {
            let message = format!("{owner}: `{rule}` in `{key}` matches nothing that is enabled; {USE_PATH}");
            findings.push(Finding::new("unmatched_policy", message));
        }
    }
    for rule in &config.rules {
        // Unlike a policy, a rule is only about tools, so an upstream that has none does not count.
        let as_tools =
            |pattern: &str| if pattern.contains('/') { pattern.into() } else { format!("{pattern}/*") };
        let matches_any = |pattern: &str| statuses.iter().any(|status| covers(&as_tools(pattern), status));
        for pattern in rule.tools.iter().flatten().filter(|pattern| !matches_any(pattern)) {
            let message = format!("rule `{}`: `{pattern}` in `tools` matches no tool; {USE_PATH}", rule.name);
            findings.push(Finding::new("unmatched_rule", message));
        }
    }
    findings
}

fn keyed<'a>(
    key: &'static str,
    rules: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = (&'static str, &'a String)> {
    rules.into_iter().map(move |rule| (key, rule))
}
