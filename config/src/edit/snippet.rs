//! The `mcpServers` snippets that servers' READMEs offer for pasting.
//!
//! A snippet is read as a served file would be, so that whatever restricts a server there restricts it here.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    EditError, Form, FormKind,
    editor::{self, Editor},
    form::DIRECTIVES,
    mask::SecretMask,
    refuse, tree,
};
use crate::{
    ConfigError, Result,
    document::{self, Drafts, Node},
    mcp_servers::{
        client_file::{ClientFile, ListedServer},
        repeats, sandbox,
        server::{CREDENTIALS, KEYS, LIMITS, Server},
        tool_config,
    },
    report::{printable, quoted},
    settings::{Field, Scope},
    variables::Variables,
};

const PATH: &str = "the snippet";
/// The settings that a form takes from the entry as it is written.
const IN_FORM: [&str; 4] = ["kind", "description", "cwd", "install"];

struct Pasted {
    form: Form,
    /// What no form has a field for, each with its path in the new entry.
    extras: Vec<(Vec<String>, Value)>,
}

/// Adds the servers of a snippet, and returns their names.
pub fn paste(text: &str, editor: &mut Editor<'_>, mask: &SecretMask) -> Result<Vec<String>, EditError> {
    let mut names = Vec::new();
    for Pasted { form, extras } in read(text, editor)? {
        let added = mask.restore(&form, Form::default()).and_then(|form| editor.add(form));
        let name = added.map_err(|error| blame(&form.name, &error))?;
        for (path, value) in extras {
            let path: Vec<_> = path.iter().map(String::as_str).collect();
            tree::put(editor.entry_mut(&name)?, &path, Some(value));
        }
        names.push(name);
    }
    Ok(names)
}

fn read(text: &str, editor: &mut Editor<'_>) -> Result<Vec<Pasted>, EditError> {
    let root = parse(text)?;
    let process = editor.variables.process;
    refuse_misplaced(&root.to_json(), &process.working_dir)?;

    let scope =
        Scope::new(Variables { process, dotenv: editor.variables.dotenv.clone() }, editor.folder, Vec::new());
    let source = ClientFile::new(&scope, Path::new(PATH), &root);
    let no_rules_beside = [(Path::new(tool_config::FILE), "{}")];
    let servers = source.servers(editor.separator, Drafts(&no_rules_beside))?.into_iter().map(|listed| {
        let name = listed.name.clone();
        Pasted::read(&source, listed, editor).map_err(|error| blame(&name, &error))
    });
    let servers = servers.collect::<Result<Vec<_>, _>>()?;
    editor.notes.extend(scope.into_warnings().iter().map(ToString::to_string));
    Ok(servers)
}

/// Says which of a snippet's servers a refusal is about.
pub fn blame(name: &str, error: &EditError) -> EditError {
    EditError::invalid(format_args!("Nothing was added, because of `{name}`: {error}"))
}

/// Parses a snippet, allowing for people who copy its Markdown fence as well, or only the members of an object.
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
        node.location,
        quoted(&key)
    )))
}

/// Refuses a snippet that has no server, a server twice, or something meant as one that would be passed over.
fn refuse_misplaced(root: &Value, working_dir: &Path) -> Result<(), EditError> {
    let servers = editor::servers(root, working_dir);
    let Some((parent, _)) = servers.first() else {
        return refuse(
            r#"The snippet has no named server. It should look like {"mcpServers": {"name": {"command": ...}}}."#,
        );
    };
    let refuse_key = |key, problem| refuse(format_args!("Nothing was added: {} {problem}.", quoted(key)));
    for (position, (_, key)) in servers.iter().enumerate() {
        if servers[..position].iter().any(|(_, earlier)| earlier == key) {
            return refuse_key(key, "is repeated");
        }
    }
    for (key, entry) in root.as_object().into_iter().flatten() {
        match (parent.is_empty(), editor::is_server(entry)) {
            // `inputs` and `$schema` are usual beside the servers.
            (true, false) if !entry.is_array() && !key.starts_with(['$', '_']) => {
                return refuse_key(key, "has neither a `command` nor a URL");
            }
            (false, true) => return refuse_key(key, "stands outside the other servers' braces"),
            _ => {}
        }
    }
    Ok(())
}

/// Refuses a value of the wrong shape, which a form would silently ignore.
fn refuse_wrong_shapes(entry: &Value) -> Result<(), EditError> {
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
            return refuse(format_args!("`{key}` must be {expected}."));
        }
    }
    Ok(())
}

impl Pasted {
    fn read(
        source: &ClientFile<'_>,
        listed: ListedServer<'_>,
        editor: &mut Editor<'_>,
    ) -> Result<Self, EditError> {
        let entry = listed.field.node.to_json();
        refuse_wrong_shapes(&entry)?;
        // These draw on files and variables of the client's own, whose values must not be copied into the config.
        let mut node = listed.field.node.clone();
        let mut left_out = Vec::new();
        if let document::Value::Map(members) = &mut node.value {
            let credentials = members.extract_if(.., |member| CREDENTIALS.contains(&&*member.key));
            left_out.extend(credentials.map(|member| quoted(&member.key)));
        }
        let listed = ListedServer { field: Field { node: &node, ..listed.field }, ..listed };
        let server = Server::read(source, &listed)?;
        left_out.extend(server.ignored.iter().map(|member| quoted(&member.key)));

        let form =
            Form { name: listed.name.clone(), enabled: listed.is_enabled(), ..Form::read(&entry, true) };
        let mut pasted = Self { form, extras: Vec::new() };
        for setting in server.settings.iter().cloned().chain(server.tools.entry(&server.location)) {
            if !pasted.take(&setting.key, setting.node.to_json(), &entry, editor.is_json) {
                left_out.push(format!("its {}", quoted(&setting.key)));
            }
        }
        if !left_out.is_empty() {
            let note = format_args!("`{}`: left out {}", listed.name, left_out.join(", "));
            editor.notes.push(printable(note));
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
            ("kind", _) if value == "http" => self.form.kind = FormKind::Http,
            ("kind", _) if value == "sse" => self.form.kind = FormKind::Sse,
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
            _ if !is_json || LIMITS.contains(&key) || key == sandbox::KEY => add(&[key], &value),
            _ => return false,
        }
        true
    }
}
