//! The rules for single tools: under an upstream's `tools` in YAML, and in `tool_config.json` beside JSON.

use serde_json::Value;

use super::{EditError, editor::Editor, refuse, tree};
use crate::{
    glob,
    mcp_servers::{server::SWITCHES, tool_config, tool_lists},
    report::printable,
    value,
    variables::escape,
};

/// The keys of `tool_config.json` that belong to an upstream, each with its tool.
pub fn keys_of(editor: &Editor<'_>, upstream: &str) -> Vec<(String, String)> {
    let positions = editor.positions();
    let keys = editor.tool_config["tools"].as_object().into_iter().flatten().filter_map(|(key, _)| {
        let servers = positions.iter().map(|position| (position.key.as_str(), position.name.as_str()));
        let (owner, tool) = tool_config::owner(key, servers, editor.separator)?;
        (owner == upstream).then(|| (key.clone(), tool.to_owned()))
    });
    keys.collect()
}

pub fn switch(
    editor: &mut Editor<'_>,
    upstream: &str,
    tool: &str,
    on: bool,
    offered: &[String],
) -> Result<(), EditError> {
    let allow = patterns(editor, upstream, "allow")?;
    let deny = patterns(editor, upstream, "deny")?;
    let any_matches =
        |patterns: &[String], tool: &str| patterns.iter().any(|pattern| glob::matches(pattern, tool));
    let is_allowed = allow.is_empty() || any_matches(&allow, tool);
    let (lifted, kept): (Vec<_>, Vec<_>) = deny.into_iter().partition(|pattern| glob::matches(pattern, tool));
    if !on {
        // Taking it off `allow` instead could empty that list, which would allow everything.
        let denied = (is_allowed && lifted.is_empty()).then_some(tool);
        return amend(editor, upstream, "deny", &[], denied.as_slice());
    }
    if editor.is_json {
        admit_in_own_lists(editor.entry_mut(upstream)?, tool);
    }
    // `deny` has no exceptions, so a pattern gives way to the names of the other tools that it hid.
    let others = offered.iter().map(String::as_str).filter(|other| *other != tool);
    let others: Vec<_> =
        others.filter(|other| any_matches(&lifted, other) && !any_matches(&kept, other)).collect();
    for pattern in lifted.iter().filter(|pattern| *pattern != tool) {
        let note = format_args!(
            "The pattern `{pattern}` was replaced by the names of the other tools that it hid, so it will not hide new ones."
        );
        editor.notes.push(printable(note));
    }
    amend(editor, upstream, "deny", &lifted, &others)?;
    amend(editor, upstream, "allow", &[], (!is_allowed).then_some(tool).as_slice())
}

/// Takes a tool off the lists by which a JSON entry hides tools, and adds it to those of the only ones to show.
fn admit_in_own_lists(entry: &mut Value, tool: &str) {
    for (key, list) in tree::map(entry).iter_mut().filter(|(key, _)| tool_lists::is_tool_list(key)) {
        let Some(names) = list.as_array_mut() else { continue };
        if !tool_lists::is_allow_list(key) {
            names.retain(|name| name != tool);
        } else if !names.iter().filter_map(Value::as_str).any(|pattern| glob::matches(pattern, tool)) {
            names.push(tool.into());
        }
    }
}

/// The switches of a tool's entry in `tool_config.json` that hide it, each with the value that would show it.
fn hiding_switches(editor: &Editor<'_>, key: &str) -> Vec<(&'static str, bool)> {
    let entry = &editor.tool_config["tools"][key];
    let hiding = SWITCHES
        .into_iter()
        .filter(|&(switch, off)| value::boolean(&editor.expanded(&entry[switch])) == Ok(off));
    hiding.map(|(switch, off)| (switch, !off)).collect()
}

fn patterns(editor: &Editor<'_>, upstream: &str, list: &str) -> Result<Vec<String>, EditError> {
    let entry = editor.entry(&editor.position(upstream)?);
    if !editor.is_json {
        let items = entry["tools"][list].as_array().into_iter().flatten();
        return Ok(items.map(|item| editor.expanded(item)).collect());
    }
    let is_off = |key: &str| !hiding_switches(editor, key).is_empty();
    let keys = keys_of(editor, upstream).into_iter();
    Ok(keys.filter(|(key, _)| list == "deny" && is_off(key)).map(|(_, tool)| tool).collect())
}

fn amend(
    editor: &mut Editor<'_>,
    upstream: &str,
    list: &str,
    remove: &[String],
    add: &[&str],
) -> Result<(), EditError> {
    if remove.is_empty() && add.is_empty() {
        return Ok(());
    }
    if editor.is_json {
        for (key, _) in keys_of(editor, upstream).into_iter().filter(|(_, tool)| remove.contains(tool)) {
            for (switch, on) in hiding_switches(editor, &key) {
                tree::put(&mut editor.tool_config, &["tools", &key, switch], Some(on.into()));
            }
        }
        return add.iter().try_for_each(|tool| set(editor, upstream, tool, "enabled", Some(false.into())));
    }
    let written = editor.entry(&editor.position(upstream)?)["tools"][list].as_array().into_iter().flatten();
    let kept = written.filter(|item| !remove.contains(&editor.expanded(item))).cloned();
    let items: Vec<_> = kept.chain(add.iter().map(|tool| escape(tool).into())).collect();
    tree::put(editor.entry_mut(upstream)?, &["tools", list], (!items.is_empty()).then(|| items.into()));
    Ok(())
}

pub fn present(
    editor: &mut Editor<'_>,
    upstream: &str,
    tool: &str,
    name: &str,
    description: &str,
) -> Result<(), EditError> {
    if !name.is_empty() {
        value::name(name)
            .map_err(|expected| EditError::invalid(format_args!("A tool's name must be {expected}.")))?;
    }
    let filled = |text: &str| (!text.is_empty()).then(|| Value::from(text));
    if editor.is_json {
        let has_short_key = keys_of(editor, upstream).iter().any(|(key, owned)| {
            let entry = &editor.tool_config["tools"][key];
            owned == tool && !entry["description"].is_null() && entry["exposedDescription"].is_null()
        });
        set(editor, upstream, tool, "exposedName", filled(name))?;
        if has_short_key || description.is_empty() {
            set(editor, upstream, tool, "description", filled(description))?;
        }
        let exposed = filled(description).filter(|_| !has_short_key);
        return set(editor, upstream, tool, "exposedDescription", exposed);
    }
    for (key, text) in [("rename", name), ("describe", description)] {
        // A reference stays for as long as it gives the text that is asked for.
        if editor.expanded(&editor.entry(&editor.position(upstream)?)["tools"][key][tool]) != text {
            tree::put(editor.entry_mut(upstream)?, &["tools", key, tool], filled(&escape(text)));
        }
    }
    Ok(())
}

/// Sets a member of a tool's entry in `tool_config.json`, under every spelling that the entry has.
fn set(
    editor: &mut Editor<'_>,
    upstream: &str,
    tool: &str,
    member: &str,
    value: Option<Value>,
) -> Result<(), EditError> {
    let spellings = |editor: &Editor<'_>| -> Vec<String> {
        keys_of(editor, upstream).into_iter().filter(|(_, owned)| owned == tool).map(|(key, _)| key).collect()
    };
    let mut keys = spellings(editor);
    let is_new = keys.is_empty();
    if is_new {
        keys.push(format!("{}__{tool}", editor.position(upstream)?.key));
    }
    for key in keys.iter().filter(|_| !is_new || value.is_some()) {
        tree::put(&mut editor.tool_config, &["tools", key, member], value.clone());
    }
    if value.is_some() && spellings(editor).is_empty() {
        return refuse("In tool_config.json, this tool's key would be taken for another server's.");
    }
    Ok(())
}
