//! Claude Code switches a server off in a list, which may be in another file than the server.

use std::path::Path;

use crate::{
    Process,
    document::{self, Node, Value},
};

const ANY: &str = "disabledMcpServers";
const OF_MCP_JSON: &str = "disabledMcpjsonServers";

/// The names that are switched off among the servers of the file at `path`, which holds `root`.
pub fn switched_off(path: &Path, root: &Node, process: &Process) -> Vec<String> {
    let Some(project) = path.parent().filter(|_| path.ends_with(".mcp.json")) else {
        return names(section(root, &process.working_dir), ANY);
    };
    let user = process.home_dir.as_ref().and_then(|home| read(&home.join(".claude.json")));
    let mut off = [ANY, OF_MCP_JSON]
        .map(|list| names(user.as_ref().and_then(|user| section(user, project)), list))
        .concat();
    for settings in [".claude/settings.json", ".claude/settings.local.json"] {
        off.extend(names(read(&project.join(settings)).as_ref(), OF_MCP_JSON));
    }
    off
}

fn section<'a>(root: &'a Node, project: &Path) -> Option<&'a Node> {
    let projects = root.get("projects")?.as_map()?;
    projects.iter().find(|entry| Path::new(&*entry.key) == project).map(|entry| &entry.node)
}

fn names(table: Option<&Node>, list: &str) -> Vec<String> {
    match table.and_then(|table| table.get(list)).map(|node| &node.value) {
        Some(Value::List(items)) => items.iter().filter_map(Node::as_text).map(String::from).collect(),
        _ => Vec::new(),
    }
}

/// Nobody asked for these files, so one that is absent or broken switches nothing off.
fn read(path: &Path) -> Option<Node> {
    document::json::parse(path, &document::read(path).ok()?, &mut Vec::new()).ok()
}
