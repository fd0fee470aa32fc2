//! The `mcpServers` snippets that servers' READMEs offer for pasting.
//!
//! A snippet is read as a served file would be, so that whatever restricts a server there restricts it here.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    Form, Kind, Refusal,
    form::DIRECTIVES,
    roster::{self, Roster},
    tree,
};
use crate::{
    ConfigError, Result,
    document::{self, Drafts, Node},
    mcp_servers::{
        repeats,
        server::{CREDENTIALS, KEYS, LIMITS, Server},
        source::{Listed, Source},
        tool_config,
    },
    report::quoted,
    settings::{Field, Scope},
    variables::Variables,
};

const PATH: &str = "the snippet";
/// The settings that a form takes from the entry as it is written.
const IN_FORM: [&str; 4] = ["kind", "description", "cwd", "install"];

pub struct Pasted {
    pub form: Form,
    /// What no form has a field for, each with its path in the new entry.
    extras: Vec<(Vec<String>, Value)>,
}

pub fn read(text: &str, roster: &mut Roster<'_>) -> Result<Vec<Pasted>, Refusal> {
    let (root, process) = (parse(text)?, roster.variables.process);
    refuse_strays(&tree::of(&root), &process.working_dir)?;

    let scope =
        Scope::new(Variables { process, dotenv: roster.variables.dotenv.clone() }, roster.folder, Vec::new());
    let source = Source {
        scope: &scope,
        path: Path::new(PATH),
        root: &root,
        dialect: None,
        default_folder: &process.working_dir,
        inputs: Vec::new().into(),
    };
    let no_rules_beside = [(Path::new(tool_config::FILE), "{}")];
    let servers = source.servers(roster.separator, Drafts(&no_rules_beside))?.into_iter().map(|listed| {
        let name = listed.name.clone();
        Pasted::read(&source, listed, roster).map_err(|refusal| blame(&name, &refusal))
    });
    let servers = servers.collect::<Result<Vec<_>, _>>()?;
    roster.notes.extend(scope.into_warnings().iter().map(ToString::to_string));
    Ok(servers)
}

/// Says which of a snippet's servers a refusal is about.
pub fn blame(name: &str, refusal: &Refusal) -> Refusal {
    Refusal::invalid(format_args!("Nothing was added, because of `{name}`: {refusal}"))
}

/// People copy the fence around a snippet as well, or only the members of an object.
fn parse(text: &str) -> Result<Node> {
    let text = document::with_line_feeds(text.trim_start_matches('\u{feff}'));
    let lines: Vec<_> =
        text.lines().map(|line| if line.trim().starts_with("```") { "" } else { line }).collect();
    let text = lines.join("\n");
    if text.contains("[mcp_servers.") && !text.trim_start().starts_with(['{', '"']) {
        return Err(ConfigError::new(
            "This is Codex's TOML, and only JSON can be pasted. `portico import` reads it.",
        ));
    }
    let text = if text.trim_start().starts_with('"') { format!("{{{text}\n}}") } else { text };
    let mut root = document::json::parse(Path::new(PATH), &text)?;
    // A file belongs to another program too, but a snippet is easily mended, so even a harmless repeat is refused.
    let mut first_repeat = None;
    repeats::resolve(&mut root, &mut |entry| _ = first_repeat.get_or_insert_with(|| entry.clone()))
        .map_err(|error| ConfigError::new(format_args!("Nothing was added: {error}.")))?;
    let Some(document::Entry { key, node }) = first_repeat else { return Ok(root) };
    Err(ConfigError::new(format_args!(
        "Nothing was added: {}: {} is repeated. Rename or remove one of the two.",
        node.place,
        quoted(&key)
    )))
}

/// Refuses a snippet that has no server, a server twice, or something meant as one that would be passed over.
fn refuse_strays(root: &Value, working_dir: &Path) -> Result<(), Refusal> {
    let servers = roster::servers(root, working_dir);
    let Some((parent, _)) = servers.first() else {
        return Err(Refusal::invalid(
            r#"The snippet has no named server. It should look like {"mcpServers": {"name": {"command": ...}}}."#,
        ));
    };
    let refuse =
        |key, problem| Err(Refusal::invalid(format_args!("Nothing was added: {} {problem}.", quoted(key))));
    for (position, (_, key)) in servers.iter().enumerate() {
        if servers[..position].iter().any(|(_, earlier)| earlier == key) {
            return refuse(key, "is repeated");
        }
    }
    for (key, entry) in root.as_object().into_iter().flatten() {
        match (parent.is_empty(), roster::is_server(entry)) {
            // `inputs` and `$schema` are usual beside the servers.
            (true, false) if !entry.is_array() && !key.starts_with(['$', '_']) => {
                return refuse(key, "has neither a `command` nor a URL");
            }
            (false, true) => return refuse(key, "stands outside the other servers' braces"),
            _ => {}
        }
    }
    Ok(())
}

/// A form would pass over a value of the wrong shape in silence.
fn refuse_misshapen(entry: &Value) -> Result<(), Refusal> {
    let is_single = |value: &Value| !value.is_array() && !value.is_object();
    let members = entry.as_object().into_iter().flatten();
    for (key, value) in members.filter(|(key, value)| KEYS.contains(&key.as_str()) && !value.is_null()) {
        let (is_sound, expected) = match key.as_str() {
            "args" | "installCommands" => {
                (value.as_array().is_some_and(|all| all.iter().all(is_single)), "a list of strings")
            }
            "env" | "headers" => {
                (value.as_object().is_some_and(|all| all.values().all(is_single)), "an object of strings")
            }
            _ => (is_single(value), "a single value"),
        };
        if !is_sound {
            return Err(Refusal::invalid(format_args!("`{key}` must be {expected}.")));
        }
    }
    Ok(())
}

impl Pasted {
    fn read(source: &Source<'_>, listed: Listed<'_>, roster: &mut Roster<'_>) -> Result<Self, Refusal> {
        let entry = tree::of(listed.field.node);
        refuse_misshapen(&entry)?;
        // These draw on files and variables of the client's own, whose values must not be copied into the config.
        let (mut node, mut left_out) = (listed.field.node.clone(), Vec::new());
        if let document::Value::Map(members) = &mut node.value {
            let credentials = members.extract_if(.., |member| CREDENTIALS.contains(&&*member.key));
            left_out.extend(credentials.map(|member| quoted(&member.key)));
        }
        let listed = Listed { field: Field { node: &node, ..listed.field }, ..listed };
        let server = Server::read(source, &listed)?;
        left_out.extend(server.ignored.iter().map(|member| quoted(&member.key)));

        let form =
            Form { name: listed.name.clone(), enabled: listed.is_enabled(), ..Form::read(&entry, true) };
        let mut pasted = Self { form, extras: Vec::new() };
        for setting in server.settings.iter().cloned().chain(server.tools.entry(&server.place)) {
            if !pasted.take(&setting.key, tree::of(&setting.node), &entry, roster.is_json) {
                left_out.push(format!("its {}", quoted(&setting.key)));
            }
        }
        if !left_out.is_empty() {
            let note = format_args!("`{}`: left out {}", listed.name, left_out.join(", "));
            roster.notes.push(ConfigError::new(note).to_string());
        }
        Ok(pasted)
    }

    /// Takes a setting in Portico's keys, and says whether the config file has a way to write it.
    fn take(&mut self, key: &str, value: Value, entry: &Value, is_json: bool) -> bool {
        let mut add = |path: &[&str], value: &Value| {
            self.extras.push((path.iter().map(|key| (*key).to_owned()).collect(), value.clone()));
        };
        let members = value.as_object().into_iter().flatten();
        let directive = DIRECTIVES.into_iter().find(|(_, ours)| *ours == key).filter(|_| is_json);
        match (key, directive) {
            ("kind", _) if value == "http" => self.form.kind = Kind::Http,
            ("kind", _) if value == "sse" => self.form.kind = Kind::Sse,
            _ if IN_FORM.contains(&key) => {}
            ("oauth", _) => {
                let rest = members
                    .filter(|(name, _)| !["client_id", "client_secret", "scopes"].contains(&name.as_str()));
                rest.for_each(|(name, member)| add(&["oauth", name], member));
                self.form.oauth = Form::read(&json!({"kind": "http", "oauth": value}), false).oauth;
            }
            // These names are of no one client, so they do not change the dialect in which the file is read.
            ("tools", _) if is_json => members.for_each(|(name, member)| match name.as_str() {
                "allow" => add(&["enabledTools"], member),
                "deny" => add(&["disabledTools"], member),
                _ => add(&["tools", name], member),
            }),
            (_, Some((variable, _))) => add(&["env", variable], &entry["env"][variable]),
            _ if !is_json || LIMITS.contains(&key) => add(&[key], &value),
            _ => return false,
        }
        true
    }

    /// Gives the server, once its form has been added, the rest of its settings.
    pub fn finish(&self, roster: &mut Roster<'_>, name: &str) -> Result<(), Refusal> {
        let entry = roster.entry_mut(name)?;
        for (path, value) in &self.extras {
            tree::put(entry, &path.iter().map(String::as_str).collect::<Vec<_>>(), Some(value.clone()));
        }
        Ok(())
    }
}
