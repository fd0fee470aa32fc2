//! What a caller may use.

use serde::{Deserialize, Serialize};

use crate::glob;

/// Patterns with `*`, each `upstream` for all of it or `upstream/tool` for tools alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rules {
    /// Without a list, everything that is not denied is allowed.
    pub allow: Option<Vec<String>>,
    /// Always wins.
    pub deny: Vec<String>,
}

/// How much of an upstream's relay a caller may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RelayAccess {
    /// It looks as if there were none.
    None,
    /// Only the requests with which git fetches.
    Fetch,
    /// Any request.
    Full,
}

impl Rules {
    /// After an upstream in `allow`, this opens its relay for git's fetches, and opens nothing else.
    pub const FETCH: &str = ":fetch";
    /// After an upstream in `deny`, this closes its relay to all but git's fetches, and closes nothing else.
    pub const PUSH: &str = ":push";

    /// The rules that allow nothing.
    pub fn nothing() -> &'static Self {
        static NOTHING: Rules = Rules { allow: Some(Vec::new()), deny: Vec::new() };
        &NOTHING
    }

    /// Whether they keep anything from being used.
    pub fn restrict(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty()
    }

    /// Whether a tool may be used, or with `None` the rest of an upstream: its prompts and resources.
    pub fn allows(&self, upstream: &str, tool: Option<&str>) -> bool {
        self.allow.as_ref().is_none_or(|allow| covers(allow, upstream, tool)) && !self.denies(upstream, tool)
    }

    /// Whether `deny` has a pattern for it, whatever `allow` says.
    pub fn denies(&self, upstream: &str, tool: Option<&str>) -> bool {
        covers(&self.deny, upstream, tool)
    }

    /// How much of an upstream's relay may be used. It can do what any tool does, so one denied tool closes it.
    pub fn relay_access(&self, upstream: &str) -> RelayAccess {
        let names = |patterns: &[String], suffix| {
            patterns.iter().filter_map(|it| it.strip_suffix(suffix)).any(|it| glob::matches(it, upstream))
        };
        match self.allows(upstream, None) {
            _ if self.deny.iter().any(|pattern| Self::is_about(pattern, upstream)) => RelayAccess::None,
            true if names(&self.deny, Self::PUSH) => RelayAccess::Fetch,
            true => RelayAccess::Full,
            false if self.allow.as_ref().is_some_and(|allow| names(allow, Self::FETCH)) => RelayAccess::Fetch,
            false => RelayAccess::None,
        }
    }

    /// Whether any part of an upstream may be used, so that its existence is no secret.
    pub fn reveals(&self, upstream: &str) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(|pattern| Self::is_about(pattern, upstream)))
            && !self.deny.iter().any(|pattern| !pattern.contains('/') && Self::is_about(pattern, upstream))
    }

    /// Whether one of these patterns matches a tool.
    pub fn any_matches(patterns: &[String], upstream: &str, tool: &str) -> bool {
        covers(patterns, upstream, Some(tool))
    }

    /// Whether a pattern is about an upstream, or about tools of it.
    pub fn is_about(pattern: &str, upstream: &str) -> bool {
        glob::matches(pattern.split('/').next().unwrap_or_default(), upstream)
    }
}

fn covers(patterns: &[String], upstream: &str, tool: Option<&str>) -> bool {
    patterns.iter().any(|pattern| match pattern.split_once('/') {
        Some((upstreams, tools)) => {
            glob::matches(upstreams, upstream) && tool.is_some_and(|tool| glob::matches(tools, tool))
        }
        None => glob::matches(pattern, upstream),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(allow: Option<&[&str]>, deny: &[&str]) -> Rules {
        let list = |patterns: &[&str]| patterns.iter().map(|pattern| pattern.to_string()).collect();
        Rules { allow: allow.map(list), deny: list(deny) }
    }

    #[test]
    fn a_tool_pattern_opens_those_tools_and_nothing_else_of_their_upstream() {
        let rules = rules(Some(&["time", "git*/get_*"]), &["github/get_secret"]);
        assert!(rules.allows("time", Some("now")) && rules.allows("time", None));
        assert!(rules.allows("github", Some("get_issue")) && rules.allows("gitlab", Some("get_a/b")));
        assert!(!rules.allows("github", Some("get_secret")) && !rules.allows("github", Some("push")));
        assert!(!rules.allows("github", None) && rules.reveals("github") && !rules.reveals("files"));
    }

    #[test]
    fn deny_wins_and_only_a_missing_allow_list_allows_the_rest() {
        let open = rules(None, &["db", "files/*"]);
        assert!(open.allows("time", Some("now")) && open.allows("files", None));
        assert!(!open.allows("files", Some("read")) && !open.allows("db", None) && !open.reveals("db"));
        assert!(!rules(Some(&["db/query"]), &["db"]).allows("db", Some("query")));
        assert!(!rules(Some(&[]), &[]).reveals("time"));
    }

    #[test]
    fn a_relay_needs_its_whole_upstream_with_nothing_of_it_denied() {
        for (allow, deny, expected) in [
            (None, &["db", "time/*"][..], RelayAccess::Full),
            (Some(&["git"][..]), &[], RelayAccess::Full),
            (Some(&["git", "git:fetch"]), &[], RelayAccess::Full),
            (None, &["git"], RelayAccess::None),
            (None, &["gi*/push"], RelayAccess::None),
            (Some(&["git/*"]), &[], RelayAccess::None),
            (Some(&["git"]), &["*/push"], RelayAccess::None),
            (Some(&["git:fetch"]), &[], RelayAccess::Fetch),
            (Some(&["*:fetch"]), &["git/read"], RelayAccess::None),
            (None, &["*:push"], RelayAccess::Fetch),
            (Some(&["time"]), &["git:push"], RelayAccess::None),
        ] {
            assert_eq!(rules(allow, deny).relay_access("git"), expected, "{allow:?} {deny:?}");
        }
    }

    #[test]
    fn a_pattern_about_git_neither_opens_nor_closes_a_tool() {
        assert!(!rules(Some(&["*:fetch"]), &[]).reveals("git"));
        assert!(rules(None, &["*:push"]).allows("git", Some("push")));
    }
}
