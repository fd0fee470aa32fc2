//! The table of dialects: how clients differ in what the same keys mean.

use std::{path::Path, time::Duration};

use crate::document::Node;

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// How one client, or several that agree, read their files.
#[derive(Debug, PartialEq)]
pub struct Dialect {
    /// The names for `import --from`.
    clients: &'static [&'static str],
    /// The ends of the paths at which it keeps its file.
    paths: &'static [&'static str],
    /// The keys of a server that only this client has. They identify a file with an unusual name.
    own_keys: &'static [&'static str],
    pub(super) expansion: Expansion,
    /// Each key that holds a time, with Portico's key for it and its unit.
    pub(super) timeouts: &'static [(&'static str, &'static str, Duration)],
}

/// What is a variable in a value, besides the credentials that always are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expansion {
    /// `${NAME}`.
    Braced,
    /// `${NAME}` and `$NAME`.
    BracedAndBare,
    /// The client expands nothing, but people add variables to its file for a gateway's sake.
    BracedIfSet,
    /// Nothing.
    None,
}

const PLAIN: Dialect =
    Dialect { clients: &[], paths: &[], own_keys: &[], expansion: Expansion::Braced, timeouts: &[] };

pub static COMMON: Dialect = Dialect { clients: &["claude-code", "cursor", "vscode", "windsurf"], ..PLAIN };
static CLAUDE_DESKTOP: Dialect = Dialect {
    clients: &["claude-desktop"],
    paths: &["claude_desktop_config.json"],
    expansion: Expansion::BracedIfSet,
    ..PLAIN
};
pub static GEMINI: Dialect = Dialect {
    clients: &["gemini"],
    paths: &[".gemini/settings.json"],
    own_keys: &["httpUrl", "trust", "includeTools", "excludeTools"],
    expansion: Expansion::BracedAndBare,
    timeouts: &[("timeout", "call_timeout", MILLISECOND)],
};
static CLINE: Dialect = Dialect {
    clients: &["cline"],
    paths: &["cline_mcp_settings.json"],
    own_keys: &["autoApprove"],
    timeouts: &[("timeout", "call_timeout", SECOND)],
    ..PLAIN
};
pub static COPILOT: Dialect = Dialect {
    clients: &["copilot"],
    paths: &[".copilot/mcp-config.json"],
    timeouts: &[("timeout", "call_timeout", MILLISECOND)],
    ..PLAIN
};
pub static CODEX: Dialect = Dialect {
    clients: &["codex"],
    expansion: Expansion::None,
    timeouts: &[
        ("tool_timeout_sec", "call_timeout", SECOND),
        ("startup_timeout_sec", "startup_timeout", SECOND),
        ("startup_timeout_ms", "startup_timeout", MILLISECOND),
    ],
    ..PLAIN
};
static ALL: [&Dialect; 6] = [&COMMON, &CLAUDE_DESKTOP, &GEMINI, &CLINE, &COPILOT, &CODEX];

impl Dialect {
    /// The name of every client, in order.
    pub fn clients() -> Vec<&'static str> {
        let mut names: Vec<_> = ALL.iter().flat_map(|dialect| dialect.clients).copied().collect();
        names.sort_unstable();
        names
    }

    /// The dialect of the client that has this name.
    pub fn of_client(name: &str) -> Option<&'static Self> {
        ALL.into_iter().find(|dialect| dialect.clients.contains(&name))
    }

    pub(crate) fn of_path(path: &Path) -> Option<&'static Self> {
        let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let named = ALL.into_iter().find(|dialect| dialect.paths.iter().any(|end| path.ends_with(end)));
        named.or(is_toml.then_some(&CODEX))
    }

    pub(super) fn of_entry(entry: &Node) -> Option<&'static Self> {
        let is_local = entry.get("type").and_then(Node::as_text) == Some("local");
        let keyed =
            ALL.into_iter().find(|dialect| dialect.own_keys.iter().any(|key| entry.get(key).is_some()));
        keyed.or(is_local.then_some(&COPILOT))
    }
}
