//! The lists by which a client switches servers and tools off, outside those servers' entries.
//!
//! Some stand in the same file, and some in the client's other settings. One that cannot be read is an error,
//! since going on would serve what it hides.

use std::path::{Path, PathBuf};

use super::{
    client_file::{ClientFile, at},
    dialect::{COPILOT, GEMINI},
    repeats::parse_json,
    server::URLS,
    tool_lists::{is_deny_list, is_switched_off, names_in},
};
use crate::{
    Result,
    document::{self, Entry, Node, Value},
    glob,
    report::Location,
    settings::Field,
    value::is_name_char,
};

const EXCLUDED: [&str; 5] =
    ["mcp/excluded", "excludeMCPServers", "disabledMcpServers", "deniedMcpServers", "disabledServers"];
const ALLOWED: [&str; 4] = ["mcp/allowed", "allowMCPServers", "allowedMcpServers", "allowedServers"];
/// Claude Code's list for the servers of `.mcp.json` alone.
const EXCLUDED_FROM_PROJECT: &str = "disabledMcpjsonServers";

/// Whether a list under this key switches servers or tools off.
pub fn denies(key: &str) -> bool {
    let mut paths = EXCLUDED.into_iter().chain([EXCLUDED_FROM_PROJECT, "deny", "exclude"]);
    is_deny_list(key) || paths.any(|path| path.rsplit('/').next() == Some(key))
}

/// Whether a list under this key has the only servers to start.
pub fn allows_servers(key: &str) -> bool {
    ALLOWED.iter().any(|path| path.rsplit('/').next() == Some(key))
}

/// The rules of one client, from its file of servers and from its other settings.
pub struct ClientRules<'a> {
    source: &'a ClientFile<'a>,
    /// The client's other settings.
    others: Vec<Node>,
    /// What `gemini mcp disable` writes: an object for each server, with `enabled` in it.
    enablement: Option<Node>,
}

impl<'a> ClientRules<'a> {
    pub fn read(source: &'a ClientFile<'a>) -> Result<Self> {
        let process = source.scope.variables.process;
        let path = source.path;
        let project = source.project().unwrap_or(&process.working_dir);
        let in_home = |name| process.home_dir.as_ref().map(|home| home.join(name));
        let watched = |path: PathBuf| {
            source.depend_on(&path);
            read_if_present(&path)
        };
        let is_of = |dialect| super::Dialect::of_path(path) == Some(dialect);

        let mut others = Vec::from_iter(section(source.root, project));
        let mut files = Vec::new();
        let mut enablement = None;
        if path.ends_with(".mcp.json") || path.ends_with(".claude.json") {
            // Claude Code rewrites this file all the time, so a change to it is no reason to reload.
            if let Some(file) = in_home(".claude.json").filter(|file| file != path) {
                others.extend(read_if_present(&file)?.and_then(|user| section(&user, project)));
            }
            files.extend(in_home(".claude/settings.json"));
            files.push(project.join(".claude/settings.json"));
            files.push(project.join(".claude/settings.local.json"));
        } else if is_of(&GEMINI) {
            files.extend(in_home(".gemini/settings.json"));
            enablement = in_home(".gemini/mcp-server-enablement.json").map(watched).transpose()?.flatten();
        } else if is_of(&COPILOT) {
            files.push(path.with_file_name("settings.json"));
        }
        files.dedup();
        for file in files.into_iter().filter(|file| file != path) {
            others.extend(watched(file)?);
        }
        Ok(Self { source, others, enablement })
    }

    /// The list that switches a server off, if one does.
    pub fn excluding(&self, server: &Entry) -> Result<Option<Location>> {
        let of_project = (!self.source.path.ends_with(".claude.json")).then_some(EXCLUDED_FROM_PROJECT);
        for list in EXCLUDED.into_iter().chain(of_project).flat_map(|path| self.lists(path)) {
            for item in list.items()? {
                let is_named = item.node.as_text().is_some_and(|name| name.eq_ignore_ascii_case(&server.key));
                if is_named || self.names(item, server)? {
                    return Ok(Some(list.location().clone()));
                }
            }
        }
        for path in ALLOWED {
            let lists: Vec<_> = self.lists(path).collect();
            let mut items = lists.iter().map(|list| list.items()).collect::<Result<Vec<_>>>()?.concat();
            // Once a list has commands or URLs, a name alone no longer admits a server of that kind.
            let exact = if server.node.get("command").is_some() { "serverCommand" } else { "serverUrl" };
            if items.iter().any(|item| item.node.get(exact).is_some()) {
                items.retain(|item| item.node.get(exact).is_some());
            }
            let verdicts = items.into_iter().map(|item| self.names(item, server));
            if let Some(list) = lists.first()
                && !verdicts.collect::<Result<Vec<_>>>()?.contains(&true)
            {
                return Ok(Some(list.location().clone()));
            }
        }
        let state = self.enablement.as_ref().and_then(|all| all.get(&server.key.trim().to_lowercase()));
        let switch = state.and_then(|state| state.get("enabled"));
        Ok(switch.filter(|switch| switch.as_text() == Some("false")).map(|switch| switch.location.clone()))
    }

    /// Patterns for the tools of a server that the lists for all tools deny.
    pub fn denied_tools(&self, key: &str) -> Result<Vec<String>> {
        let spelt = key.replace(|c| !is_name_char(c), "_");
        let mut denied = Vec::new();
        for list in self.lists("permissions/deny") {
            for rule in names_in(list)? {
                // A rule for certain arguments cannot be kept, so it hides the whole tool.
                let rule = rule.split('(').next().unwrap_or_default();
                denied.extend(rule.strip_prefix("mcp__").and_then(|rule| tool_in(rule, &spelt)));
            }
        }
        // A name with brackets is a rule for the client's own shell tool.
        for name in self.excluded_tools()?.into_iter().filter(|name| !name.contains('(')) {
            denied.extend(match name.strip_prefix(&format!("mcp_{spelt}_")) {
                Some(tool) => Some(tool.to_owned()),
                None if name == "mcp_*" => Some("*".into()),
                None if name.contains("__") => tool_in(name.strip_prefix("mcp__").unwrap_or(&name), &spelt),
                None => Some(name),
            });
        }
        Ok(denied)
    }

    /// The tools that are hidden at the top of a file, by the names that the client gives them.
    fn excluded_tools(&self) -> Result<Vec<String>> {
        let top = self.documents().flat_map(|root| root.as_map().unwrap_or_default());
        let lists = top
            .filter(|entry| is_deny_list(&entry.key) && !entry.node.is_null())
            .map(|entry| Field::new(self.source.scope, &entry.key, &entry.node));
        let mut names =
            lists.chain(self.lists("tools/exclude")).map(names_in).collect::<Result<Vec<_>>>()?.concat();
        // A switch with no server in its name is for one of the client's own tools.
        let switches = self.lists("tools").flat_map(|tools| tools.node.as_map().unwrap_or_default());
        let hidden = switches.filter(|entry| entry.key.contains("__") && is_switched_off(&entry.node));
        names.extend(hidden.map(|entry| entry.key.to_string()));
        Ok(names)
    }

    fn documents(&self) -> impl Iterator<Item = &Node> {
        [self.source.root].into_iter().chain(&self.others)
    }

    fn lists(&self, path: &'static str) -> impl Iterator<Item = Field<'_>> {
        let key = path.rsplit('/').next().unwrap_or(path);
        let lists = self.documents().filter_map(move |root| at(root, path));
        lists.map(move |list| Field::new(self.source.scope, key, list))
    }

    /// Whether an item of a list is about this server: by its name, its command line or its URL.
    fn names(&self, item: Field<'_>, server: &Entry) -> Result<bool> {
        let expanded = |text: &str| self.source.scope.expand(text).text;
        let words = |node: &Node| match &node.value {
            Value::List(items) => items.iter().filter_map(Node::as_text).map(expanded).collect(),
            _ => Vec::from_iter(node.as_text().map(expanded)),
        };
        if let Some(name) = item.node.get("serverName").unwrap_or(item.node).as_text() {
            Ok(glob::matches(name, &server.key))
        } else if let Some(command) = item.node.get("serverCommand") {
            let written = ["command", "args"].into_iter().filter_map(|key| server.node.get(key));
            Ok(written.flat_map(words).eq(words(command)))
        } else if let Some(pattern) = item.node.get("serverUrl").and_then(Node::as_text) {
            let mut urls = URLS.into_iter().filter_map(|key| server.node.get(key)).flat_map(words);
            Ok(urls.any(|url| glob::matches(&pattern.to_lowercase(), &url.to_lowercase())))
        } else {
            Err(item.error("must hold names, or objects with `serverName`, `serverCommand` or `serverUrl`"))
        }
    }
}

/// The tool pattern in `server` or `server__tool`, if the rule is about this server.
fn tool_in(rule: &str, server: &str) -> Option<String> {
    let own = rule.strip_prefix(server).and_then(|rest| rest.strip_prefix("__"));
    let (servers, tools) = rule.split_once("__").unwrap_or((rule, "*"));
    own.or(glob::matches(servers, server).then_some(tools))
        .or((rule == server).then_some("*"))
        .map(String::from)
}

/// What Claude Code's user file says about one project.
fn section(root: &Node, project: &Path) -> Option<Node> {
    let projects = root.get("projects")?.as_map()?;
    projects.iter().find(|entry| Path::new(&*entry.key) == project).map(|entry| entry.node.clone())
}

fn read_if_present(path: &Path) -> Result<Option<Node>> {
    let text =
        path.exists().then(|| document::read(path)).transpose()?.filter(|text| !text.trim().is_empty());
    text.map(|text| parse_json(path, &text, &mut Vec::new())).transpose()
}
