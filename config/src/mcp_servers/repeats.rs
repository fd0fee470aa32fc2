//! Keys that a JSON file repeats.
//!
//! The last copy counts, as it does in the programs that these files were written for. But if dropping an
//! earlier copy could widen access, the file is refused. Where there is doubt, it is refused too.

use std::{collections::HashMap, path::Path};

use super::{
    client_file::PROTECTING_KEYS,
    client_rules::{allows_servers, denies},
    oauth, sandbox,
    server::{LIMITS, SWITCHES, is_server},
    tool_lists::{has_restricting_word, is_allow_list, seems_to_restrict},
};
use crate::{
    Result, Warning,
    document::{self, Entry, Node, Value},
    report::quoted,
    value,
};

/// The keys of a server that decide with whose rights it runs. Without a route, other servers may start.
const ACCESS_KEYS: [&str; 5] =
    ["apiKey", "bearerToken", "bearer_token_env_var", "authorization", "MCP_SERVER_ROUTE"];

/// The part of a file in which a key stands.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    /// Outside the servers most keys are the client's own, so only those that Portico reads can restrict.
    Outside,
    /// In a server's entry any key may restrict, so its name is judged.
    Server,
    /// Inside a key that restricts, everything counts.
    Restriction,
}

/// Parses a JSON file, with a warning for each harmless repeat.
pub fn parse_json(path: &Path, text: &str, warnings: &mut Vec<Warning>) -> Result<Node> {
    let mut root = document::json::parse(path, text)?;
    resolve(&mut root, &mut |Entry { key, node }| {
        warnings
            .push(node.location.warning(format_args!("{} is repeated; the last one counts", quoted(key))));
    })?;
    Ok(root)
}

/// Leaves only the last copy of each key, and calls `on_repeat` with each copy that replaces another.
pub fn resolve(root: &mut Node, on_repeat: &mut dyn FnMut(&Entry)) -> Result<()> {
    resolve_in(Section::Outside, root, on_repeat)
}

fn resolve_in(section: Section, node: &mut Node, on_repeat: &mut dyn FnMut(&Entry)) -> Result<()> {
    let entries = match &mut node.value {
        Value::Map(entries) => entries,
        Value::List(items) => {
            return items.iter_mut().try_for_each(|item| resolve_in(section, item, on_repeat));
        }
        Value::Text(_) | Value::Null(_) => return Ok(()),
    };
    let mut positions = HashMap::new();
    let mut dropped = Vec::new();
    for mut entry in std::mem::take(entries) {
        resolve_in(section.inside(&entry, None), &mut entry.node, on_repeat)?;
        let position = *positions.entry(entry.key.clone()).or_insert(entries.len());
        if let Some(earlier) = entries.get_mut(position) {
            on_repeat(&entry);
            dropped.push((std::mem::replace(earlier, entry), position));
        } else {
            entries.push(entry);
        }
    }
    // Each copy is compared with the last, since one in between may lack a server that the last has again.
    for (earlier, position) in dropped {
        let last = &entries[position].node;
        if loses_restriction(section, &earlier, Some(last)) {
            return Err(last.location.error(format_args!(
                "{} is repeated, and dropping the one at {} could widen access; merge the two",
                quoted(&earlier.key),
                earlier.node.location
            )));
        }
    }
    Ok(())
}

/// Whether `earlier` restricts anything that `later`, which takes its place, does not.
fn loses_restriction(section: Section, earlier: &Entry, later: Option<&Node>) -> bool {
    if later.is_some_and(|later| earlier.node.to_json() == later.to_json()) {
        return false;
    }
    match section.inside(earlier, later) {
        Section::Restriction => !is_narrowed(earlier, later),
        // A server that is dropped whole takes its restrictions along with all that they restrict.
        Section::Server if section == Section::Outside && later.is_none() => false,
        inside => {
            let mut members = earlier.node.as_map().unwrap_or_default().iter();
            members.any(|member| {
                loses_restriction(inside, member, later.and_then(|later| later.get(&member.key)))
            })
        }
    }
}

impl Section {
    /// The section that the value of `entry` is, given the copy that replaces it.
    fn inside(self, Entry { key, node }: &Entry, later: Option<&Node>) -> Self {
        let text = node.as_text();
        let switches_off = |(switch, off): (&str, bool)| {
            **key == *switch && text.is_some_and(|text| value::boolean(text) != Ok(!off))
        };
        let restricts = match self {
            // A server's name says nothing, even if it is `blockchain`.
            Self::Outside if is_server(node) || later.is_some_and(is_server) => return Self::Server,
            Self::Outside => {
                let protects = PROTECTING_KEYS.iter().any(|path| path.rsplit('/').next() == Some(key));
                protects || denies(key) || allows_servers(key) || key.contains("__") && text == Some("false")
            }
            Self::Server => {
                let mut known = LIMITS.iter().chain(&oauth::KEYS).chain(&ACCESS_KEYS);
                let mut items = node.as_list().unwrap_or_default().iter().filter_map(Node::as_text);
                known.any(|known| known.eq_ignore_ascii_case(key))
                    || &**key == sandbox::KEY && node.as_map().is_some()
                    || is_allow_list(key)
                    || seems_to_restrict(key, node, true)
                    || &**key == "args"
                        && items.any(|flag| flag.starts_with("--") && has_restricting_word(flag))
            }
            Self::Restriction => return self,
        };
        if restricts && !node.is_null() || SWITCHES.into_iter().any(switches_off) {
            Self::Restriction
        } else {
            self
        }
    }
}

/// Whether `later` is a list that denies all that `earlier` does, or allows nothing more.
fn is_narrowed(Entry { key, node }: &Entry, later: Option<&Node>) -> bool {
    let Some(earlier) = node.as_list() else { return false };
    let later = later.and_then(Node::as_list);
    let is_within =
        |part: &[Node], whole: &[Node]| part.iter().all(|a| whole.iter().any(|b| a.to_json() == b.to_json()));
    if denies(key) {
        return is_within(earlier, later.unwrap_or_default());
    }
    (is_allow_list(key) || allows_servers(key)) && later.is_some_and(|later| is_within(later, earlier))
}
