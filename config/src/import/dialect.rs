//! How clients differ in what the same keys mean.

use std::{path::Path, sync::LazyLock, time::Duration};

use regex::{Captures, Regex};

use crate::{
    document::Node,
    variables::{Variables, escape},
};

const SECOND: Duration = Duration::from_secs(1);
const MILLISECOND: Duration = Duration::from_millis(1);

/// The client that a file was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Claude Code, Cursor, VS Code and Windsurf, none of which gives a key a meaning that another does not.
    Common,
    /// Claude Desktop, which expands no variables.
    ClaudeDesktop,
    /// Cline, whose `timeout` is in seconds.
    Cline,
    /// Gemini CLI, whose `url` is HTTP+SSE, whose `timeout` is in milliseconds, and which expands `$NAME`.
    Gemini,
    /// Codex, which uses TOML and expands no variables.
    Codex,
}

impl Dialect {
    /// Each client's name, with its dialect.
    pub const CLIENTS: [(&str, Self); 8] = [
        ("claude-code", Self::Common),
        ("claude-desktop", Self::ClaudeDesktop),
        ("cline", Self::Cline),
        ("codex", Self::Codex),
        ("cursor", Self::Common),
        ("gemini", Self::Gemini),
        ("vscode", Self::Common),
        ("windsurf", Self::Common),
    ];

    pub(super) fn of_path(path: &Path) -> Option<Self> {
        let names = [
            ("claude_desktop_config.json", Self::ClaudeDesktop),
            ("cline_mcp_settings.json", Self::Cline),
            (".gemini/settings.json", Self::Gemini),
        ];
        let named = names.into_iter().find(|(name, _)| path.ends_with(name)).map(|(_, dialect)| dialect);
        named.or(path
            .extension()
            .filter(|extension| extension.eq_ignore_ascii_case("toml"))
            .map(|_| Self::Codex))
    }

    /// For a copy under another name, the keys that only one client has.
    pub(super) fn of_keys(root: &Node) -> Self {
        let servers = root.get("mcpServers").and_then(Node::as_map).unwrap_or_default();
        let has = |key| servers.iter().any(|server| server.node.get(key).is_some());
        if ["httpUrl", "trust", "includeTools", "excludeTools"].into_iter().any(has) {
            Self::Gemini
        } else if has("autoApprove") {
            Self::Cline
        } else {
            Self::Common
        }
    }

    /// Each key that holds a time, with Portico's key for it and its unit.
    pub(super) fn timeouts(self) -> &'static [(&'static str, &'static str, Duration)] {
        match self {
            Self::Common | Self::ClaudeDesktop => &[],
            Self::Cline => &[("timeout", "call_timeout", SECOND)],
            Self::Gemini => &[("timeout", "call_timeout", MILLISECOND)],
            Self::Codex => &[
                ("tool_timeout_sec", "call_timeout", SECOND),
                ("startup_timeout_sec", "startup_timeout", SECOND),
                ("startup_timeout_ms", "startup_timeout", MILLISECOND),
            ],
        }
    }

    pub(super) fn expands_variables(self) -> bool {
        !matches!(self, Self::ClaudeDesktop | Self::Codex)
    }

    /// The value that means to Portico what `written` means to the client.
    pub(super) fn translate(self, written: &str, variables: &Variables<'_>) -> String {
        static BARE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(\$+)([A-Za-z_][A-Za-z0-9_]*)").expect("the pattern is valid"));
        let braced = |found: &Captures<'_>| {
            let name = &found[2];
            // What neither is set nor looks like a variable is more likely the rest of a password.
            let is_variable = name == name.to_ascii_uppercase() || variables.get(name).is_some();
            if is_variable && &found[1] == "$" { format!("${{{name}}}") } else { found[0].to_owned() }
        };
        match self {
            Self::Gemini => BARE.replace_all(written, braced).into_owned(),
            _ if self.expands_variables() => written.to_owned(),
            _ => escape(written),
        }
    }
}
