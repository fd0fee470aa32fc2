//! What can be wrong with an edit although its result loads.

use std::collections::BTreeMap;

use super::{Edit, EditError, editor::Editor, refuse};
use crate::{Config, Loaded, Rules, UpstreamConfig};

pub fn check(
    edit: &Edit,
    editor: &Editor<'_>,
    names: &[String],
    before: &Loaded,
    after: &Loaded,
) -> Result<(), EditError> {
    // A JSON file loses a mistaken server with a mere warning, and one server can displace another.
    for form in editor.forms().iter().filter(|form| form.enabled && find(&after.config, &form.name).is_none())
    {
        let is_launched =
            matches!(edit, Edit::Add(_) | Edit::Change { .. } | Edit::Enable { .. } | Edit::Paste(_));
        if (is_launched && names.contains(&form.name)) || find(&before.config, &form.name).is_some() {
            return Err(why_absent(&form.name, after));
        }
    }
    // What a reload would reject must not be saved.
    after.clone().replace(&before.config)?;

    match edit {
        Edit::Change { name, .. } => {
            for new in names {
                keeps_policies(&after.config, name, new)?;
                keeps_hidden_tools(find(&before.config, name), find(&after.config, new))?;
            }
            Ok(())
        }
        Edit::SwitchTool { upstream, tool, on, offered } => {
            let Some((old, new)) = find(&before.config, upstream).zip(find(&after.config, upstream)) else {
                return Ok(());
            };
            let is_meant = |name: &String| {
                new.tools.shows(name) == if name == tool { *on } else { old.tools.shows(name) }
            };
            if offered.iter().chain([tool]).all(is_meant) {
                return Ok(());
            }
            if *on && !new.tools.shows(tool) {
                return refuse(
                    "A rule in the file, or in its client's other settings, still hides this tool. Change it there.",
                );
            }
            refuse("No rule can name this tool and no other.")
        }
        Edit::PresentTool { upstream, tool, name, description } => {
            let rules = find(&after.config, upstream).map(|upstream| &upstream.tools);
            let remains = |typed: &str, overrides: &BTreeMap<String, String>| {
                typed.trim().is_empty() && overrides.contains_key(tool)
            };
            if rules
                .is_some_and(|rules| remains(name, &rules.rename) || remains(description, &rules.describe))
            {
                return refuse("The server's own entry renames or describes this tool. Change it there.");
            }
            let holders = |config: &Config| {
                let renames = config.upstreams.iter().flat_map(|upstream| upstream.tools.rename.values());
                renames.filter(|taken| *taken == name.trim()).count()
            };
            if holders(&after.config) > holders(&before.config).max(1) {
                return refuse("Another tool has already been given this name.");
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn why_absent(name: &str, loaded: &Loaded) -> EditError {
    let own = loaded.warnings.iter().filter(|warning| warning.upstream.as_deref() == Some(name));
    let cause = own.filter_map(|warning| warning.skipped_for.clone()).next_back();
    match cause.zip(loaded.path.as_ref()).map(|(cause, path)| cause.without_line_in(path)) {
        Some(cause) => EditError::invalid(format_args!("upstream `{name}`: {cause}")),
        None => EditError::invalid(format_args!("`{name}` would not start")),
    }
}

fn find<'a>(config: &'a Config, name: &str) -> Option<&'a UpstreamConfig> {
    config.upstreams.iter().map(|upstream| &**upstream).find(|upstream| upstream.name == name)
}

/// Refuses a new name that would show hidden tools, since a client's own rules go by the server's name.
fn keeps_hidden_tools(old: Option<&UpstreamConfig>, new: Option<&UpstreamConfig>) -> Result<(), EditError> {
    let Some((old, new)) = old.zip(new) else { return Ok(()) };
    if old.tools.deny.iter().all(|pattern| new.tools.deny.contains(pattern)) {
        return Ok(());
    }
    refuse(
        "The new name would show tools that its client's rules hide. Rename it in the file, along with those.",
    )
}

/// Refuses a new name that would change what a client may use or a profile has, for example by escaping a `deny`.
fn keeps_policies(config: &Config, old: &str, new: &str) -> Result<(), EditError> {
    for (owner, rules) in config.named_rules() {
        let mut patterns = rules.allow.iter().flatten().chain(&rules.deny);
        if patterns.any(|pattern| Rules::is_about(pattern, old) != Rules::is_about(pattern, new)) {
            return refuse(format_args!(
                "The new name would change what {owner} may use. Rename it in the file, along with those rules."
            ));
        }
    }
    Ok(())
}

/// A note about each renamed tool whose new name could be that of another upstream's tool.
pub fn contested_names(config: &Config) -> Vec<String> {
    let mut notes = Vec::new();
    for upstream in &config.upstreams {
        for (tool, name) in &upstream.tools.rename {
            let owner = config.upstreams.iter().filter(|other| other.name != upstream.name).find(|other| {
                name.strip_prefix(&other.prefix).is_some_and(|rest| rest.starts_with(&config.separator))
            });
            notes.extend(owner.map(|owner| {
                format!(
                    "The tool {tool} of {} is renamed to {name}. If {} has a tool of that name too, clients get only one of them",
                    upstream.name, owner.name
                )
            }));
        }
    }
    notes
}
