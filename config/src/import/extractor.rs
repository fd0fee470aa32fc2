//! Moving literal secrets out of an upstream's values, into variables.

use std::{collections::HashSet, ffi::OsStr};

use crate::{
    Process,
    bare_variables::is_shell,
    document::{Entry, Node, Value},
    dotenv,
    secrets::literal::{self, REFERENCE_MARK, is_flag},
    variables::{Part, Reference, escape, parts},
};

/// A value with more secrets than this is stored whole.
const MAX_CUTS: usize = 16;

/// Gathers the variables of the new `.env` file.
pub struct SecretExtractor<'a> {
    process: &'a Process,
    /// It begins with the variables that the new file has under their old names.
    pub variables: Vec<(String, String)>,
    /// The names in `variables`.
    taken: HashSet<String>,
}

/// Where a value stands, which says much about whether it is a secret.
#[derive(Clone, Copy)]
struct ValueContext<'a> {
    upstream: &'a str,
    /// Its key, or the argument before it.
    label: &'a str,
    is_argument: bool,
    /// Whether a shell will read it.
    is_script: bool,
}

impl<'a> SecretExtractor<'a> {
    pub fn new(process: &'a Process, variables: Vec<(String, String)>) -> Self {
        let taken = variables.iter().map(|(name, _)| name.clone()).collect();
        Self { process, variables, taken }
    }

    pub fn file(&self) -> String {
        let lines: String = self.variables.iter().map(|(name, value)| dotenv::line(name, value)).collect();
        format!(
            "# Secrets for the Portico config in this folder. Keep this file out of version control.\n{lines}"
        )
    }

    pub fn take_secrets(&mut self, upstream: &str, node: &mut Node) {
        let mut is_script = node.get("command").and_then(Node::as_text).is_some_and(is_shell);
        let Value::Map(entries) = &mut node.value else { return };
        let context = ValueContext { upstream, label: "", is_argument: false, is_script: false };
        for entry in entries {
            match (&*entry.key, &mut entry.node.value) {
                ("env" | "headers", Value::Map(members)) => {
                    for Entry { key, node } in members {
                        let context = ValueContext { label: key, ..context };
                        // What came from a `.env` file goes to one, where nothing in it is expanded.
                        match node.as_text().filter(|_| node.location.is_literal()) {
                            Some(text) => node.value = Value::Text(self.store(text, context).into()),
                            None => self.rewrite(&mut node.value, context),
                        }
                    }
                }
                ("oauth", Value::Map(members)) => {
                    for member in members.iter_mut().filter(|member| &*member.key == "client_secret") {
                        self.rewrite(&mut member.node.value, ValueContext { label: &member.key, ..context });
                    }
                }
                ("args", Value::List(arguments)) => {
                    let mut before = String::new();
                    for argument in arguments {
                        let label =
                            std::mem::replace(&mut before, argument.as_text().unwrap_or_default().into());
                        let context = ValueContext { label: &label, is_argument: true, is_script, upstream };
                        self.rewrite(&mut argument.value, context);
                        is_script |= is_shell(&before);
                    }
                }
                ("install", Value::Map(members)) => {
                    let context = ValueContext { is_script: true, ..context };
                    for member in members {
                        if let Value::List(commands) = &mut member.node.value {
                            commands.iter_mut().for_each(|command| self.rewrite(&mut command.value, context));
                        }
                    }
                }
                ("url" | "command", value) => self.rewrite(value, context),
                _ => {}
            }
        }
    }

    fn rewrite(&mut self, value: &mut Value, context: ValueContext<'_>) {
        if let Value::Text(template) = value {
            *template = self.template(template, context).into();
        }
    }

    fn template(&mut self, template: &str, context: ValueContext<'_>) -> String {
        let parts = parts(template);
        let mut secrets =
            literal::secrets_in(&literal::with_references_marked(&parts), context.label, context.is_argument);
        let is_script = context.is_script && template.contains(' ');
        secrets.retain(|secret| !is_computed(secret, is_script));
        if is_script {
            // In `TOKEN=abc server`, the secret is one word and not the rest of the script.
            let all = secrets.clone();
            secrets.retain(|long| {
                !long.contains(' ') || !all.iter().any(|short| short != long && long.starts_with(short))
            });
        }
        let rewritten = parts.iter().map(|part| match part {
            Part::Text(text) => self.text(text, &secrets, context),
            Part::Reference(Reference { name, default: None }) => format!("${{{name}}}"),
            Part::Reference(Reference { name, default: Some(default) }) => {
                let own = ValueContext { label: name, is_argument: false, ..context };
                let context =
                    if secrets.iter().any(|secret| secret == REFERENCE_MARK) { context } else { own };
                format!("${{{name}:-{}}}", self.template(default, context))
            }
        });
        rewritten.collect()
    }

    /// A secret is cut out where there is no doubt which characters it is. Otherwise all of the text goes.
    fn text(&mut self, text: &str, secrets: &[String], context: ValueContext<'_>) -> String {
        let mut found: Vec<_> = secrets.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| secret.len());
        let Some(longest) = found.pop() else { return escape(text) };
        match text.split_once(longest) {
            // A `$` before the reference would turn it into text.
            Some((before, after))
                if !after.contains(longest) && !before.ends_with('$') && found.len() < MAX_CUTS =>
            {
                let rest: Vec<_> = found.into_iter().cloned().collect();
                self.text(before, &rest, context)
                    + &self.store(longest, context)
                    + &self.text(after, &rest, context)
            }
            _ => self.store(text, context),
        }
    }

    /// What to write in a secret's place. A `.env` cannot hold a carriage return, so those stay behind.
    fn store(&mut self, secret: &str, context: ValueContext<'_>) -> String {
        let stem = context.variable();
        let references = secret.split('\r').map(|piece| {
            let mut name = stem.clone();
            let mut number = 1;
            // The process's own variables win over the file's.
            while self.process.variables.contains_key(OsStr::new(&name)) || !self.taken.insert(name.clone()) {
                number += 1;
                name = format!("{stem}_{number}");
            }
            let reference = format!("${{{name}}}");
            self.variables.push((name, piece.to_owned()));
            reference
        });
        references.collect::<Vec<_>>().join("\r")
    }
}

/// Whether a text says how to get a secret, as `$(op read x)` does, and is not the secret.
fn is_computed(text: &str, is_script: bool) -> bool {
    let start = text.trim_start_matches(['"', '\'']);
    start.starts_with("$(")
        || is_script && (start.starts_with('$') || text.contains("$(") || text.contains('`'))
}

impl ValueContext<'_> {
    /// A name for the secret's variable.
    fn variable(self) -> String {
        let is_long_flag = is_flag(self.label) && self.label.len() > 2;
        let is_named = if self.is_argument { is_long_flag } else { !self.label.is_empty() };
        crate::secrets::variable_for(self.upstream, if is_named { self.label } else { "" })
    }
}
