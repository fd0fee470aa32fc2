//! `tool_config.json`, which hides, renames and describes the tools of the servers beside it.

use std::{collections::HashMap, path::Path};

use super::{
    repeats::parse_json,
    server::SWITCHES,
    tool_lists::{self, ToolLists},
};
use crate::{
    Result,
    document::{Drafts, Entry, Value},
    settings::{Field, Scope},
    value,
    variables::escape,
};

pub const FILE: &str = "tool_config.json";

/// Each upstream's rules by its name, if there is such a file. One that cannot be understood is an error, since going
/// on would show the tools that it hides. `servers` has each server's key and name.
pub fn read(
    scope: &Scope<'_>,
    path: &Path,
    servers: &[(&str, &str)],
    separator: &str,
    drafts: Drafts<'_>,
) -> Result<HashMap<String, ToolLists>> {
    let mut config = HashMap::new();
    if !drafts.exists(path) && !path.is_symlink() {
        return Ok(config);
    }
    let mut warnings = Vec::new();
    let root = parse_json(path, &drafts.read(path)?, &mut warnings)?;
    warnings.into_iter().for_each(|warning| scope.warn(warning));
    let table = Field::new(scope, FILE, &root).table()?;
    for &field in table.fields.iter().filter(|field| field.key != "tools") {
        let members = field.table().map(|table| table.fields).unwrap_or_default();
        let hides = members.into_iter().chain([field]).any(|field| is_off(field) == Ok(true));
        if hides || tool_lists::refuse_restriction(field, true).is_err() {
            return Err(field.error("would hide nothing here; tools go under `tools`"));
        }
        scope.warn(field.warning("is ignored; tools go under `tools`"));
    }
    for field in table.table("tools")?.fields {
        match owner(field.key, servers.iter().copied(), separator) {
            Some((upstream, tool)) => {
                add(config.entry(upstream.to_owned()).or_default(), upstream, tool, field)?
            }
            // An entry for a server that was removed has the separator, and is harmless.
            None if !field.key.contains("__") && !field.key.contains(separator) && is_off(field)? => {
                return Err(field.error("would hide nothing; write its key as <server>__<tool>"));
            }
            None => scope.warn(field.warning("belongs to no server and is ignored")),
        }
    }
    Ok(config)
}

fn add(tools: &mut ToolLists, upstream: &str, tool: &str, field: Field<'_>) -> Result<()> {
    if is_off(field)? {
        tools.deny.push(escape(tool));
    }
    let text = |key| field.node.get(key)?.as_text().filter(|text| !text.is_empty());
    let name = text("exposedName").map(value::name).transpose().unwrap_or_else(|expected| {
        let warning = field.warning(format_args!("keeps its name, as `exposedName` must be {expected}"));
        field.scope.warn(warning.about(upstream));
        None
    });
    for (key, text) in [
        ("rename", name.as_deref()),
        ("describe", text("exposedDescription").or(text("description"))),
        ("title", text("displayName")),
    ] {
        let Some(text) = text else { continue };
        let member = Entry::text(tool, field.location(), &escape(text));
        tools.present(Entry::new(key, field.location(), Value::Map(vec![member])));
    }
    Ok(())
}

fn is_off(field: Field<'_>) -> Result<bool> {
    let table = field.table()?;
    SWITCHES
        .into_iter()
        .try_fold(false, |is_off, (key, off)| Ok(is_off || table.parse(key, value::boolean)? == Some(off)))
}

/// Splits `<server>__<tool>`, given each server's key and name. Either part may hold the separator, so the
/// longest server wins.
pub fn owner<'a>(
    key: &'a str,
    servers: impl Iterator<Item = (&'a str, &'a str)>,
    separator: &str,
) -> Option<(&'a str, &'a str)> {
    let spellings = servers.flat_map(|(written, name)| [(name, written), (name, name)]);
    let splits = spellings.filter_map(|(name, spelling)| {
        let rest = key.strip_prefix(spelling)?;
        Some((name, rest.strip_prefix(separator).or(rest.strip_prefix("__"))?))
    });
    splits.min_by_key(|(_, tool)| tool.len())
}
