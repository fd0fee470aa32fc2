//! Moving literal secrets out of an upstream's values, into variables.

use std::ffi::OsStr;

use crate::{
    Process, Secrets,
    document::{Node, Value},
    dotenv,
    schema::value::is_name_char,
    secrets::LONG,
    variables::{Part, Reference, escape, parts},
};

/// Stands for a reference while a value is searched. No valid value holds it.
const HOLE: &str = "\0";

pub struct Vault<'a> {
    process: &'a Process,
    variables: Vec<(String, String)>,
}

/// Where a value stands, which says much about whether it is a secret.
#[derive(Clone, Copy)]
struct Context<'a> {
    upstream: &'a str,
    /// Its key, or the argument before it.
    label: &'a str,
    is_argument: bool,
}

impl<'a> Vault<'a> {
    pub fn new(process: &'a Process) -> Self {
        Self { process, variables: Vec::new() }
    }

    pub fn names(&self) -> Vec<String> {
        self.variables.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn file(&self) -> String {
        let lines: String = self.variables.iter().map(|(name, value)| dotenv::line(name, value)).collect();
        format!(
            "# Secrets for the Portico config in this folder. Keep this file out of version control.\n{lines}"
        )
    }

    pub fn take_secrets(&mut self, upstream: &str, node: &mut Node) {
        let Value::Map(entries) = &mut node.value else { return };
        let context = Context { upstream, label: "", is_argument: false };
        for entry in entries {
            match (&*entry.key, &mut entry.node.value) {
                ("env" | "headers", Value::Map(members)) => {
                    for member in members {
                        self.rewrite(&mut member.node.value, Context { label: &member.key, ..context });
                    }
                }
                ("args", Value::List(arguments)) => {
                    let mut before = String::new();
                    for argument in arguments {
                        let label =
                            std::mem::replace(&mut before, argument.as_text().unwrap_or_default().into());
                        self.rewrite(
                            &mut argument.value,
                            Context { label: &label, is_argument: true, upstream },
                        );
                    }
                }
                ("url" | "command", value) => self.rewrite(value, context),
                _ => {}
            }
        }
    }

    fn rewrite(&mut self, value: &mut Value, context: Context<'_>) {
        if let Value::Text(template) = value {
            *template = self.template(template, context).into();
        }
    }

    fn template(&mut self, template: &str, context: Context<'_>) -> String {
        let parts = parts(template);
        let searched: String =
            parts.iter().map(|part| if let Part::Text(text) = part { text } else { HOLE }).collect();
        let secrets = context.secrets_in(&searched);
        let rewritten = parts.iter().map(|part| match part {
            Part::Text(text) => self.text(text, &secrets, context),
            Part::Reference(Reference { name, default: None }) => format!("${{{name}}}"),
            Part::Reference(Reference { name, default: Some(default) }) => {
                let own = Context { label: name, is_argument: false, ..context };
                let context = if secrets.iter().any(|secret| secret == HOLE) { context } else { own };
                format!("${{{name}:-{}}}", self.template(default, context))
            }
        });
        rewritten.collect()
    }

    /// A secret is cut out where there is no doubt which characters it is. Otherwise all of the text goes.
    fn text(&mut self, text: &str, secrets: &[String], context: Context<'_>) -> String {
        let mut found: Vec<_> = secrets.iter().filter(|secret| text.contains(*secret)).collect();
        found.sort_by_key(|secret| secret.len());
        let Some(longest) = found.pop() else { return escape(text) };
        let is_elsewhere = |rest: &str| found.iter().chain([&longest]).any(|secret| rest.contains(*secret));
        match text.split_once(longest) {
            // A `$` before the reference would turn it into text.
            Some((before, after))
                if !is_elsewhere(before) && !is_elsewhere(after) && !before.ends_with('$') =>
            {
                [escape(before), self.store(longest, context), escape(after)].concat()
            }
            _ => self.store(text, context),
        }
    }

    /// What to write in a secret's place. A `.env` cannot hold a carriage return, so those stay behind.
    fn store(&mut self, secret: &str, context: Context<'_>) -> String {
        let stem = context.variable();
        let references = secret.split('\r').map(|piece| {
            let (mut name, mut number) = (stem.clone(), 1);
            // The process's own variables win over the file's.
            while self.process.variables.contains_key(OsStr::new(&name))
                || self.variables.iter().any(|(taken, _)| *taken == name)
            {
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

impl Context<'_> {
    fn secrets_in(self, text: &str) -> Vec<String> {
        let mut secrets = Secrets::default();
        if self.is_argument {
            let flag = Some(self.label).filter(|label| is_flag(label));
            secrets.consider_arguments(&flag.into_iter().chain([text]).map(String::from).collect::<Vec<_>>());
        } else {
            secrets.consider(self.label, text);
        }
        // JSON cannot hold a hole unescaped.
        secrets.consider("", &text.replace(HOLE, r"\u0000"));
        // A shell script is a command line of its own, and a JSON object is much like one.
        let words = text.split(|c: char| c.is_whitespace() || "\"',{}".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).map(String::from).collect();
        secrets.consider_arguments(&words);
        text.split(|c| !is_name_char(c)).filter(|word| looks_random(word)).for_each(|word| secrets.add(word));
        words.iter().flat_map(|word| keys_in_path(word)).for_each(|key| secrets.add(key));
        // A secret that was found in JSON stands in the text with its escapes.
        let spelled = |secret: String| {
            let json = serde_json::Value::from(&*secret).to_string();
            if text.contains(&secret) { secret } else { json[1..json.len() - 1].to_owned() }
        };
        secrets.values.into_iter().map(spelled).collect()
    }

    /// The prefix keeps it apart from Portico's own settings, and from what a shell may have set.
    fn variable(self) -> String {
        let is_named = if self.is_argument {
            is_flag(self.label) && self.label.len() > 2
        } else {
            !self.label.is_empty()
        };
        let label = if is_named { self.label } else { "secret" };
        let words = |text: &str| {
            let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            words.map(str::to_ascii_uppercase).collect::<Vec<_>>()
        };
        let (upstream, label) = (words(self.upstream), words(label));
        let label = label.strip_prefix(&upstream[..]).unwrap_or(&label);
        [&["UPSTREAM".into()], &upstream[..], label].concat().join("_")
    }
}

fn is_flag(argument: &str) -> bool {
    argument.starts_with('-') && argument.chars().all(is_name_char)
}

/// Hexadecimal is usually a hash, but as a whole segment of a URL's path it is often all that guards a server.
fn keys_in_path(word: &str) -> impl Iterator<Item = &str> {
    let address = word.split_once("://").and_then(|(_, rest)| rest.split(['?', '#']).next());
    let is_key =
        |segment: &&str| segment.len() >= 32 && segment.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    address.unwrap_or_default().split('/').skip(1).filter(is_key)
}

/// A key that no name gives away. Hashes and versions have no capitals.
fn looks_random(word: &str) -> bool {
    let kinds = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
    word.split(['-', '_']).any(|run| run.len() >= LONG && kinds.iter().all(|is| run.chars().any(|c| is(&c))))
}
