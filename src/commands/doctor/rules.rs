//! Filter and policy entries that match nothing. A `deny` with a slip in it hides nothing.

use portico_config::{Config, ToolRules, glob};
use portico_upstream::{ToolStatus, UpstreamStatus};

use super::Finding;

pub fn check(config: &Config, starts: &[UpstreamStatus], listed: &[ToolStatus]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for start in starts {
        let (name, ToolRules { allow, deny, rename, describe, .. }) =
            (&start.upstream.name, &start.upstream.tools);
        let rules = keyed("allow", allow)
            .chain(keyed("deny", deny))
            .chain(keyed("rename", rename.keys()))
            .chain(keyed("describe", describe.keys()));
        findings.extend(rules.filter(|(_, rule)| !may_have(start, listed, rule)).map(|(key, rule)| {
            let problem = "matches no tool; use the upstream's own name for it, without the prefix";
            Finding::new(
                "unmatched_filter",
                format_args!("upstream `{name}`: `{rule}` in `tools.{key}` {problem}"),
            )
        }));
    }
    for (name, policy) in &config.access.policies {
        let rules =
            keyed("allow", policy.rules.allow.iter().flatten()).chain(keyed("deny", &policy.rules.deny));
        findings.extend(rules.filter(|(_, rule)| !starts.iter().any(|start| covers(rule, start, listed))).map(
            |(key, rule)| {
                let problem =
                    "matches nothing that is enabled; use `upstream` or `upstream/tool`, with the upstream's own name for it";
                Finding::new(
                    "unmatched_policy",
                    format_args!("client `{name}`: `{rule}` in `{key}` {problem}"),
                )
            },
        ));
    }
    findings
}

fn keyed<'a>(
    key: &'static str,
    rules: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = (&'static str, &'a String)> {
    rules.into_iter().map(move |rule| (key, rule))
}

/// There is no telling what an upstream has if it did not start.
fn may_have(start: &UpstreamStatus, listed: &[ToolStatus], pattern: &str) -> bool {
    let mut own = listed.iter().filter(|tool| *tool.upstream == start.upstream.name);
    !start.is_up() || own.any(|tool| glob::matches(pattern, &tool.name))
}

fn covers(rule: &str, start: &UpstreamStatus, listed: &[ToolStatus]) -> bool {
    match rule.split_once('/') {
        Some((upstreams, tools)) => {
            glob::matches(upstreams, &start.upstream.name) && may_have(start, listed, tools)
        }
        None => glob::matches(rule, &start.upstream.name),
    }
}
