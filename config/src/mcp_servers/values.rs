//! A client's values, rewritten to mean to Portico what they meant to the client.

use std::path::{Path, PathBuf};

use super::{
    client_file::{ClientFile, ListedServer},
    dialect::Expansion,
};
use crate::{
    bare_variables::{braced, is_in_capitals},
    document::{Entry, Node, Value},
    report::quoted,
    secrets::says_secret,
    variables::{Expanded, Part, escape, parts},
};

/// References of Windsurf and VS Code that Portico cannot fill in.
const CLIENTS_OWN: [&str; 3] = ["${file:", "${command:", "${config:"];

/// Rewrites the variables and paths in one server's values.
#[derive(Clone, Copy)]
pub struct Translator<'a> {
    pub source: &'a ClientFile<'a>,
    pub server: &'a ListedServer<'a>,
}

impl Translator<'_> {
    /// The server's member `theirs` under the key `ours`, unless it is absent or empty.
    pub fn copy(self, theirs: &str, ours: &str) -> Option<Entry> {
        filled(self.server.field.node, theirs).map(|node| self.entry(ours, node))
    }

    pub fn entry(self, key: &str, node: &Node) -> Entry {
        let value = match &node.value {
            Value::Text(text) | Value::Null(text) => Value::Text(self.template(key, node, text).into()),
            Value::List(items) => Value::List(items.iter().map(|item| self.entry(key, item).node).collect()),
            Value::Map(_) => node.value.clone(),
        };
        Entry::new(key, &node.location, value)
    }

    fn template(self, key: &str, node: &Node, written: &str) -> String {
        let scope = self.source.scope;
        let warn =
            |problem: &str| scope.warn(node.location.warning(format_args!("{} {problem}", quoted(key))));
        if key == "args" && self.is_for_child(written) {
            return escape(written);
        }
        if !self.has_variables(key, written) {
            if written.contains("${") {
                warn("keeps its `${` as text, since this client expands no variables");
            }
            return escape(written);
        }
        if let Some(start) = CLIENTS_OWN.into_iter().find(|start| written.contains(start)) {
            warn(&format!("has a `{start}...}}`, which only its client can fill in; put the value there"));
        }
        let template = if self.server.dialect.expansion == Expansion::BracedAndBare {
            // The client leaves an unset one alone, which a script relies on for its own variables.
            braced(written, &scope.variables, |name| {
                scope.variables.get(name).is_some() || is_in_capitals(name) && !written.contains(' ')
            })
        } else {
            written.to_owned()
        };
        // The workspace is written out, because in an imported file it would be that file's folder.
        let workspace = self.workspace();
        let name = Path::new(workspace.file_name().unwrap_or_default());
        let resolved = |text: &str| {
            text.replace("${workspaceFolder}", &literal(workspace))
                .replace("${workspaceFolderBasename}", &literal(name))
        };
        template.split("$${").map(resolved).collect::<Vec<_>>().join("$${")
    }

    /// Whether only the server's own `env` sets an argument's variables. mcp-remote fills those in by itself.
    fn is_for_child(self, written: &str) -> bool {
        let scope = self.source.scope;
        let Expanded { unset, mentioned, caller_variables, .. } = scope.expand(written);
        let is_own = |name: &String| {
            let value = self.server.field.node.get("env").and_then(|env| env.get(name)?.as_text());
            value.is_some_and(|value| !scope.expand(value).mentioned.contains(name))
        };
        !unset.is_empty() && unset == mentioned && unset.iter().all(is_own) && caller_variables.is_empty()
    }

    /// Whether the `${...}` in a value are variables. A placeholder is never a credential, in any dialect.
    fn has_variables(self, key: &str, written: &str) -> bool {
        let expansion = self.server.dialect.expansion;
        let last_word = written.strip_prefix("Bearer ").unwrap_or(written);
        let is_one_reference = matches!(&parts(last_word)[..], [Part::Text(a), _, Part::Text(b)] if a.is_empty() && b.is_empty());
        let Expanded { unset, mentioned, caller_variables, .. } = self.source.scope.expand(written);
        let is_credential = is_one_reference && (says_secret(key) || last_word != written)
            || !written.contains(' ') && mentioned.iter().any(|name| says_secret(name));
        match expansion {
            Expansion::Braced | Expansion::BracedAndBare => true,
            _ if is_credential || written.contains("${user_config.") => true,
            // Only someone who has Portico in mind writes these.
            _ if !caller_variables.is_empty() => true,
            Expansion::BracedIfSet => {
                unset.is_empty() || written.contains("${env:") || written.contains("${input:")
            }
            Expansion::None => false,
        }
    }

    fn workspace(&self) -> &Path {
        let scope = self.source.scope;
        let outside =
            if self.source.is_user_wide() { &scope.variables.process.working_dir } else { &scope.folder };
        self.server.project.unwrap_or(outside)
    }

    /// Where the server starts, if that is not where it would without a `cwd`.
    pub fn start_folder(&self) -> Option<&Path> {
        // The servers in a user's own file start wherever their client happens to be.
        let working_dir =
            (!self.source.is_user_wide()).then_some(&*self.source.scope.variables.process.working_dir);
        self.server.project.or(working_dir).filter(|folder| *folder != self.source.default_folder)
    }

    /// Makes a relative path absolute. It is read from where the server starts, as its arguments are, unless it
    /// leads to something only from the file's own folder.
    pub fn anchored(self, entry: Entry) -> Entry {
        let is_relative = |text: &&str| !text.starts_with(['~', '$']) && Path::new(text).is_relative();
        let Some(text) = entry.node.as_text().filter(is_relative) else { return entry };
        let scope = self.source.scope;
        let exists_in = |folder: &Path| folder.join(scope.variables.expand(text, folder).text).exists();
        let base = match self.server.project {
            Some(project) if exists_in(project) || !exists_in(&scope.folder) => project,
            None if !exists_in(&scope.folder) && !text.starts_with("..") => {
                &scope.variables.process.working_dir
            }
            _ => &scope.folder,
        };
        let path: PathBuf = Path::new(&literal(base)).join(text).components().collect();
        Entry::text(&entry.key, &entry.node.location, &path.to_string_lossy())
    }
}

/// The member of this name, unless it is absent, null or an empty text.
pub fn filled<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.get(key).filter(|member| member.as_text() != Some(""))
}

/// The value that expands to exactly this path.
pub fn literal(path: &Path) -> String {
    escape(&path.to_string_lossy())
}
