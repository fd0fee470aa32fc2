//! One client's file, and the servers that it lists.

use std::{cell::RefCell, path::Path};

use super::{
    client_rules::ClientRules,
    dialect::{CODEX, COMMON, Dialect},
    names,
    repeats::parse_json,
    server::{SWITCHES, directive},
    tool_config,
    tool_lists::ToolLists,
    usual_paths::{self, usual_places},
};
use crate::{
    Config, Result, Warning,
    document::{self, Drafts, Entry, Input, Node},
    report::{Location, quoted},
    settings::{Field, Scope},
    value,
};

/// JSON pointers to where a file may keep its servers. VS Code's `settings.json` has them one level down.
pub const WRAPPERS: [&str; 4] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers"];
/// The keys that keep callers out or limit what they get: those of Portico's own form, and other gateways' tokens.
pub const PROTECTING_KEYS: [&str; 11] = [
    "auth_token",
    "clients",
    "oauth",
    "login",
    "tls",
    "rate_limit",
    "max_concurrent",
    "redact",
    "authToken",
    "gateway/apiKey",
    "mcpProxy/options/authTokens",
];

pub struct ClientFile<'a> {
    pub scope: &'a Scope<'a>,
    pub path: &'a Path,
    pub root: &'a Node,
    /// The dialect, if a flag or the file's name tells it.
    pub dialect: Option<&'static Dialect>,
    /// Where a child starts if its upstream has no `cwd`.
    pub default_folder: &'a Path,
    /// The further files that were read, with their contents.
    pub inputs: RefCell<Vec<Input>>,
}

/// A server's entry, with what the rest of the file and the files beside it say about it.
pub struct ListedServer<'a> {
    /// Its entry, under the key that the file gives it.
    pub field: Field<'a>,
    pub name: String,
    pub dialect: &'static Dialect,
    /// The project that it belongs to, unless it is the user's for all of them.
    pub project: Option<&'a Path>,
    /// The list that switches it off.
    pub excluded_by: Option<Location>,
    pub tools: ToolLists,
}

impl ListedServer<'_> {
    /// A switch that cannot be read is refused later, with the entry.
    pub fn is_enabled(&self) -> bool {
        let is_off = |(key, off)| {
            self.field.table().is_ok_and(|table| table.parse(key, value::boolean) == Ok(Some(off)))
        };
        self.excluded_by.is_none() && !SWITCHES.into_iter().any(is_off)
    }

    pub fn has_route(&self) -> bool {
        directive(self.field.node, "MCP_SERVER_ROUTE").is_some()
    }
}

/// Whether the file is for `discovery` mode, in which a server without a route is left out.
pub fn is_routed(servers: &[ListedServer<'_>]) -> bool {
    servers.iter().any(|server| server.is_enabled() && server.has_route())
}

/// Parses a client's file, which is JSON for every client but Codex.
pub fn parse(
    path: &Path,
    text: &str,
    dialect: Option<&Dialect>,
    warnings: &mut Vec<Warning>,
) -> Result<Node> {
    if dialect == Some(&CODEX) { document::toml::parse(path, text) } else { parse_json(path, text, warnings) }
}

/// The objects in which a file keeps its servers, unless they stand at its top.
pub fn wrappers(root: &Node) -> Vec<&Node> {
    WRAPPERS.iter().filter_map(|pointer| at(root, &pointer[1..])).collect()
}

/// The member at a path such as `mcp/excluded`.
pub fn at<'a>(root: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('/').try_fold(root, |node, key| node.get(key))
}

impl<'a> ClientFile<'a> {
    /// A file whose name tells its dialect, and whose children start in the working directory.
    pub fn new(scope: &'a Scope<'a>, path: &'a Path, root: &'a Node) -> Self {
        let default_folder = &scope.variables.process.working_dir;
        let dialect = Dialect::of_path(path);
        Self { scope, path, root, dialect, default_folder, inputs: RefCell::default() }
    }

    pub fn project(&self) -> Option<&'a Path> {
        usual_paths::project_of(self.path, self.scope.variables.process)
    }

    /// Whether this is a client's file for all of a user's projects.
    pub fn is_user_wide(&self) -> bool {
        let process = self.scope.variables.process;
        self.project().is_none() && usual_places(process).iter().any(|path| path == self.path)
    }

    /// The object in which another gateway keeps its retry settings.
    pub fn proxy(&self) -> Option<&'a Node> {
        self.root.get("proxy").filter(|proxy| proxy.as_map().is_some())
    }

    /// Records a further file that the configuration depends on, so that a change to it causes a reload.
    pub fn depend_on(&self, path: &Path) {
        self.inputs.borrow_mut().push(document::input(path.to_owned()));
    }

    /// Every server, whether or not it can be used.
    /// Fails if a restriction on all of them cannot be read or kept.
    pub fn servers(&self, separator: &str, drafts: Drafts<'_>) -> Result<Vec<ListedServer<'a>>> {
        let entries = self.entries()?;
        let keys: Vec<_> = entries.iter().map(|(entry, _)| &*entry.key).collect();
        let names = names::assign(&keys);
        let spellings: Vec<_> = keys.into_iter().zip(names.iter().map(String::as_str)).collect();
        let beside = self.path.with_file_name(tool_config::FILE);
        self.depend_on(&beside);
        let mut tool_config = tool_config::read(self.scope, &beside, &spellings, separator, drafts)?;
        let rules = ClientRules::read(self)?;

        let usual = entries.iter().find_map(|(entry, _)| Dialect::of_entry(&entry.node)).unwrap_or(&COMMON);
        let list = |((entry, project), name): ((&'a Entry, _), String)| {
            let mut tools = tool_config.remove(&name).unwrap_or_default();
            tools.deny.extend(rules.denied_tools(&entry.key)?);
            Ok(ListedServer {
                field: Field::new(self.scope, &entry.key, &entry.node),
                dialect: self.dialect.or_else(|| Dialect::of_entry(&entry.node)).unwrap_or(usual),
                excluded_by: rules.excluding(entry)?,
                name,
                project,
                tools,
            })
        };
        entries.into_iter().zip(names).map(list).collect()
    }

    /// Each server's entry, with the project that it belongs to.
    fn entries(&self) -> Result<Vec<(&'a Entry, Option<&'a Path>)>> {
        let mut entries = Vec::new();
        // Claude Code keeps a project's private servers in the user's file.
        for project in self.root.get("projects").and_then(Node::as_map).unwrap_or_default() {
            let servers = project.node.get("mcpServers").and_then(Node::as_map).unwrap_or_default();
            if Path::new(&*project.key) == self.scope.variables.process.working_dir {
                entries.extend(servers.iter().map(|entry| (entry, Some(Path::new(&*project.key)))));
            } else if !servers.is_empty() {
                let problem = format_args!("the servers of {} are read only from that folder", project.key);
                self.scope.warn(project.node.location.warning(problem));
            }
        }
        entries.extend(self.shared_entries()?.into_iter().map(|entry| (entry, self.project())));
        Ok(entries)
    }

    fn shared_entries(&self) -> Result<Vec<&'a Entry>> {
        let root = self.root;
        let top =
            root.as_map().ok_or_else(|| root.location.error("expected an object with `mcpServers` in it"))?;
        let wrappers = wrappers(root);
        let mut servers = Vec::new();
        for wrapper in &wrappers {
            let misshapen = || wrapper.location.error("the servers must be an object, keyed by name");
            servers.extend(wrapper.as_map().ok_or_else(misshapen)?);
        }
        for path in PROTECTING_KEYS {
            let outer = path.split('/').next().and_then(|key| root.get(key));
            if let Some(node) = at(root, path).filter(|_| !outer.is_some_and(super::server::is_server)) {
                return Err(node.location.error(format_args!(
                    "{} is not read from this kind of file, and going on without it would leave the gateway more \
                     open than the file says; set it in a YAML file, or by a PORTICO_ variable",
                    quoted(&path.replace('/', "."))
                )));
            }
        }
        for entry in top {
            let is_server = super::server::is_server(&entry.node);
            // Codex has a map of profiles, which are its own.
            let is_porticos = Config::KEYS.iter().any(|key| *key.name == *entry.key)
                && !(&*entry.key == "profiles" && entry.node.as_map().is_some());
            if is_server && wrappers.is_empty() {
                servers.push(entry);
            } else if is_server || is_porticos {
                // Other keys plainly belong to the client, but these look as if they were meant for Portico.
                let problem = format!("{} is ignored at the top of a JSON file", quoted(&entry.key));
                self.scope.warn(entry.node.location.warning(problem));
            }
        }
        Ok(servers)
    }
}
