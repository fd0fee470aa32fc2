//! Looking variables up, and expanding `${...}`.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    ops::Range,
    path::{MAIN_SEPARATOR_STR, Path},
};

use crate::Process;

/// Bounds the recursion of `${A:-${B:-...}}`, and the search for a closing brace.
const MAX_DEPTH: usize = 8;

/// The process's variables, then those of the `.env` file.
pub struct Variables<'a> {
    pub process: &'a Process,
    pub dotenv: BTreeMap<String, String>,
}

/// A value with its variables filled in.
#[derive(Default)]
pub struct Expanded {
    /// The result, with nothing in the place of an unset variable.
    pub text: String,
    /// The variables that it needed and did not find.
    pub unset: Vec<String>,
    /// Every variable that it mentions.
    pub mentioned: Vec<String>,
    /// Where in `text` the file's own `${caller.*}` variables stand, still as they were written.
    pub caller_variables: Vec<Range<usize>>,
}

impl Expanded {
    fn append(&mut self, other: Self) {
        let start = self.text.len();
        let places = other.caller_variables.iter().map(|place| start + place.start..start + place.end);
        self.caller_variables.extend(places);
        self.text.push_str(&other.text);
        self.unset.extend(other.unset);
    }

    fn append_caller_variable(&mut self, Reference { name, default }: Reference<'_>) {
        let start = self.text.len();
        self.text.extend(["${", &name, default.map_or("", |_| ":-"), default.unwrap_or_default(), "}"]);
        self.caller_variables.push(start..self.text.len());
    }
}

impl Variables<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.process.variables.iter().find(|(key, _)| same_name(key, name)) {
            Some((_, value)) => value.to_str(),
            None => self.dotenv.get(name).map(String::as_str),
        }
    }

    /// Counts a blank variable as unset, since Compose files and service units often mean that by it.
    pub fn non_empty(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.trim().is_empty())
    }

    /// Expands a value of a file in `folder`. What a variable holds is not expanded again.
    pub fn expand(&self, template: &str, folder: &Path) -> Expanded {
        let mut expanded = Expanded::default();
        for part in parts(template) {
            match part {
                Part::Text(text) => expanded.text.push_str(&text),
                Part::Reference(reference) if is_about_caller(&reference.name) => {
                    expanded.append_caller_variable(reference);
                }
                Part::Reference(reference) => self.substitute(reference, folder, &mut expanded),
            }
        }
        expanded
    }

    fn substitute(&self, Reference { name, default }: Reference<'_>, folder: &Path, into: &mut Expanded) {
        let value = self.editor_variable(&name, folder).or_else(|| self.get(&name));
        let default = default.map(|default| self.expand(default, folder));
        into.mentioned.extend(default.iter().flat_map(|default| default.mentioned.clone()));
        match (value, default) {
            (None | Some(""), Some(default)) => into.append(default),
            (Some(value), _) => into.text.push_str(value),
            (None, None) => into.unset.push(name.clone()),
        }
        into.mentioned.push(name);
    }

    /// The variables that VS Code and Cursor define for their own `mcp.json`.
    fn editor_variable<'a>(&'a self, name: &str, folder: &'a Path) -> Option<&'a str> {
        let in_settings_folder = folder.ends_with(".vscode") || folder.ends_with(".cursor");
        let workspace = folder.parent().filter(|_| in_settings_folder).unwrap_or(folder);
        match name {
            "workspaceFolder" => workspace.to_str(),
            "workspaceFolderBasename" => workspace.file_name()?.to_str(),
            "userHome" => self.process.home_dir.as_ref()?.to_str(),
            "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR),
            _ => None,
        }
    }
}

pub enum Part<'a> {
    /// Literal text, in which `$${` has become `${`.
    Text(String),
    Reference(Reference<'a>),
}

/// A value as text and references in turn, beginning and ending with text.
pub fn parts(template: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let mut text = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        rest = after;
        if let Some(before) = before.strip_suffix('$') {
            text.extend([before, "${"]);
            continue;
        }
        text.push_str(before);
        match split_at_closing_brace(after).and_then(|(body, after)| Some((Reference::parse(body)?, after))) {
            Some((reference, after)) => {
                parts.extend([Part::Text(std::mem::take(&mut text)), Part::Reference(reference)]);
                rest = after;
            }
            // Syntax such as `${1}` or `${file%.*}` belongs to a shell.
            None => text.push_str("${"),
        }
    }
    parts.push(Part::Text(text + rest));
    parts
}

/// The value that expands to exactly this text.
pub fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

pub struct Reference<'a> {
    pub name: String,
    pub default: Option<&'a str>,
}

impl<'a> Reference<'a> {
    fn parse(body: &'a str) -> Option<Self> {
        let (name, default) = body.split_once(":-").map_or((body, None), |(name, rest)| (name, Some(rest)));
        if is_about_caller(name) {
            return Some(Self { name: name.to_owned(), default });
        }
        let name = match name.split_once(':') {
            Some(("env", name)) => name.to_owned(),
            // An editor would prompt for it, but a gateway has nobody to ask.
            Some(("input", id)) => format!("INPUT_{}", id.replace(['-', '.', ' '], "_").to_ascii_uppercase()),
            // Compose's way to say that a variable is required. Left alone, it would pass for a secret.
            Some((name, message)) if message.starts_with('?') => name.to_owned(),
            // Only Windsurf and VS Code can fill these in. A shell's `${file:0:3}` has no letter or path there.
            Some(("file" | "command" | "config", rest))
                if rest.starts_with(|c: char| c.is_ascii_alphabetic() || "/~.".contains(c)) =>
            {
                return Some(Self { name: name.to_owned(), default });
            }
            _ => name.to_owned(),
        };
        // An extension's manifest asks its user for these. A `.env` can set them under the same name.
        let setting = name.strip_prefix("user_config.").map(|setting| setting.replace(['.', '-'], "_"));
        (is_name(setting.as_ref().unwrap_or(&name)) || name == "/").then_some(Self { name, default })
    }
}

/// Misspellings count too, so that they are refused. As text they would name one file for all callers.
fn is_about_caller(name: &str) -> bool {
    name.split_once('.').is_some_and(|(scope, _)| scope.trim().eq_ignore_ascii_case("caller"))
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut opened = 0;
    let mut closed = 0;
    for (at, brace) in text.match_indices(['{', '}']) {
        match brace {
            "{" if opened == MAX_DEPTH => break,
            "{" => opened += 1,
            _ if closed == opened => return Some((&text[..at], &text[at + 1..])),
            _ => closed += 1,
        }
    }
    None
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether the platform takes these for the same variable.
pub fn same_name(one: &OsStr, other: &str) -> bool {
    if cfg!(windows) { one.eq_ignore_ascii_case(other) } else { one == other }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(template: &str) -> Expanded {
        let variables = [("A", "a"), ("EMPTY", ""), ("INNER", "${A}"), ("INPUT_API_KEY", "k")];
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let process = Process { variables, home_dir: Some("/home/ada".into()), ..Process::default() };
        Variables { process: &process, dotenv: BTreeMap::new() }.expand(template, Path::new("/app/.vscode"))
    }

    #[test]
    fn every_form_of_reference_expands() {
        for (template, expected) in [
            ("é${A}-${env:A}-${A:?needed}", "éa-a-a"),
            ("${A:-x} ${B:-x} ${EMPTY:-x} ${B:-}${EMPTY}", "a x x "),
            (r#"${B:-${C:-${A}}} ${A:-${B}} ${B:-{"k":1}}"#, r#"a a {"k":1}"#),
            ("$${A} ${INNER}", "${A} ${A}"),
            ("${workspaceFolder} ${workspaceFolderBasename} ${userHome}", "/app app /home/ada"),
            ("${input:api-key}", "k"),
        ] {
            let expanded = expand(template);
            assert_eq!((&*expanded.text, expanded.unset.len()), (expected, 0));
        }
    }

    #[test]
    fn shell_syntax_is_left_alone() {
        let script = "$A $$ ${1} ${file%.*} ${#A} ${} ${A";
        assert_eq!(expand(script).text, script);
    }

    #[test]
    fn unset_variables_are_named() {
        assert_eq!(expand("${B} ${C:-${D}} ${input:db.url}").unset, ["B", "D", "INPUT_DB_URL"]);
    }

    #[test]
    fn extreme_nesting_is_left_alone() {
        let template = format!("{}{}", "${B:-".repeat(50_000), "}".repeat(50_000));
        assert!(expand(&template).text.starts_with("${B:-${B:-"));
    }
}
