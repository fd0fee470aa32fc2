//! The configuration snippet for each kind of client.

use serde_json::{Value, json};

use super::endpoint::Endpoint;

pub const TOKEN_VARIABLE: &str = "PORTICO_TOKEN";
const CONNECTOR_TOKEN: &str = "Authentication: No sign-in
Request headers: Authorization: Bearer <paste the token here>
All who use the connector share this token. Request headers are a beta; if the dialog has none, add `login`.";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    ClaudeAi,
    Cursor,
    Vscode,
    Codex,
}

impl Client {
    pub fn title_and_location(self) -> (&'static str, &'static str) {
        match self {
            Self::ClaudeCode => ("Claude Code", ".mcp.json in the project"),
            Self::ClaudeDesktop => ("Claude Desktop", "claude_desktop_config.json (Settings > Developer)"),
            Self::ClaudeAi => ("Claude.ai", "Settings > Connectors > Add custom connector"),
            Self::Cursor => ("Cursor", "~/.cursor/mcp.json, or .cursor/mcp.json in the project"),
            Self::Vscode => ("VS Code", ".vscode/mcp.json in the project"),
            Self::Codex => ("Codex", "~/.codex/config.toml"),
        }
    }

    /// What to paste, or why this client cannot connect.
    pub fn snippet(self, endpoint: &Endpoint) -> Result<String, &'static str> {
        let server = self.server(endpoint);
        let name = endpoint.name();
        let file = match self {
            Self::ClaudeAi => return connector(endpoint),
            Self::Codex => return Ok(toml(name, &server)),
            Self::Vscode if server.get("headers").is_some() => json!({
                "inputs": [{"id": "portico-token", "type": "promptString", "description": "Portico token", "password": true}],
                "servers": {name: server},
            }),
            Self::Vscode => json!({"servers": {name: server}}),
            _ => json!({"mcpServers": {name: server}}),
        };
        Ok(format!("{file:#}"))
    }

    fn server(self, endpoint: &Endpoint) -> Value {
        let typed = |kind| {
            if matches!(self, Self::ClaudeCode | Self::Vscode) { json!({"type": kind}) } else { json!({}) }
        };
        match endpoint {
            Endpoint::Stdio { command, args, .. } => {
                let mut server = typed("stdio");
                server["command"] = json!(command);
                server["args"] = json!(args);
                server
            }
            Endpoint::Http { url, is_local, has_tokens, .. } if self == Self::ClaudeDesktop => {
                adapter(url, *is_local, *has_tokens)
            }
            Endpoint::Http { url, has_tokens, .. } => {
                let mut server = typed("http");
                server["url"] = json!(url);
                let bearer = |reference: &str| json!({"Authorization": format!("Bearer ${{{reference}}}")});
                match self {
                    _ if !has_tokens => {}
                    Self::Codex => server["bearer_token_env_var"] = json!(TOKEN_VARIABLE),
                    Self::Cursor => server["headers"] = bearer(&format!("env:{TOKEN_VARIABLE}")),
                    Self::Vscode => server["headers"] = bearer("input:portico-token"),
                    _ => server["headers"] = bearer(TOKEN_VARIABLE),
                }
                server
            }
        }
    }
}

/// Claude Desktop's file can only start programs, so `mcp-remote` stands between.
fn adapter(url: &str, is_local: bool, has_tokens: bool) -> Value {
    let mut args = vec!["-y", "mcp-remote", url];
    args.extend((!is_local && url.starts_with("http:")).then_some("--allow-http"));
    if !has_tokens {
        return json!({"command": "npx", "args": args});
    }
    // The adapter expands this itself. On Windows an argument with a space would be split.
    args.extend(["--header", "Authorization:${AUTHORIZATION}"]);
    json!({"command": "npx", "args": args, "env": {"AUTHORIZATION": "Bearer <paste the token here>"}})
}

fn connector(endpoint: &Endpoint) -> Result<String, &'static str> {
    match endpoint {
        Endpoint::Http { url, is_local: false, has_tokens, has_oauth, .. } if url.starts_with("https:") => {
            Ok(if *has_oauth || !has_tokens { url.clone() } else { format!("{url}\n{CONNECTOR_TOKEN}") })
        }
        _ => Err("Claude.ai connects from the internet, so it needs HTTP with an https `public_url`"),
    }
}

/// Writes the members as JSON, since its strings and arrays are valid TOML.
fn toml(name: &str, server: &Value) -> String {
    let members = server.as_object().into_iter().flatten().map(|(key, value)| format!("\n{key} = {value}"));
    format!("[mcp_servers.{name}]{}", members.collect::<String>())
}
