//! The tree that YAML, JSON and TOML all parse into.
//!
//! A scalar stays text until a key's parser reads it. So `1.10` keeps its spelling, `${VAR}` can
//! stand for a value of any type, and no deserializer gets the chance to quote a secret in an error.

pub mod json;
pub mod spelling;
pub mod toml;
pub mod yaml;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use crate::{ConfigError, Result, report::Location};

pub const MAX_FILE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Node {
    pub location: Location,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    /// A null keeps its spelling, because `null` or `~` among a command's arguments is meant as text.
    Null(Rc<str>),
    Text(Rc<str>),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

/// A member of a map. Its node is placed on the key's line.
#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub node: Node,
}

impl Entry {
    pub fn new(key: &str, location: &Location, value: Value) -> Self {
        Self { key: key.into(), node: Node { location: location.clone(), value } }
    }

    pub fn text(key: &str, location: &Location, text: &str) -> Self {
        Self::new(key, location, Value::Text(text.into()))
    }

    pub fn list<'a>(key: &str, location: &Location, items: impl Iterator<Item = &'a str>) -> Self {
        let nodes = items.map(|item| Node { location: location.clone(), value: Value::Text(item.into()) });
        Self::new(key, location, Value::List(nodes.collect()))
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null(_))
    }

    /// Whether it is an empty text, list or map.
    pub fn is_empty(&self) -> bool {
        match &self.value {
            Value::Text(text) | Value::Null(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn as_map(&self) -> Option<&[Entry]> {
        if let Value::Map(entries) = &self.value { Some(entries) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Node]> {
        if let Value::List(items) = &self.value { Some(items) } else { None }
    }

    /// The node as plain data without locations, which can be compared, edited and written. Scalars are text.
    pub fn to_json(&self) -> serde_json::Value {
        let as_spelt = |node: &Node| match &node.value {
            Value::Null(spelling) => (**spelling).into(),
            _ => node.to_json(),
        };
        let member = |Entry { key, node }: &Entry| {
            let is_home =
                matches!((&**key, &node.value), ("cwd" | "directory", Value::Null(text)) if &**text == "~");
            (key.to_string(), if is_home { as_spelt(node) } else { node.to_json() })
        };
        match &self.value {
            Value::Null(_) => serde_json::Value::Null,
            Value::Text(text) => (**text).into(),
            Value::List(items) => items.iter().map(as_spelt).collect(),
            Value::Map(entries) => entries.iter().map(member).collect(),
        }
    }

    /// The member of this name, if this is a map and the member is not null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.as_map()?.iter().find(|entry| *entry.key == *key)?;
        Some(&entry.node).filter(|node| !node.is_null())
    }
}

/// A file's text, with every line ending in `\n`.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, error))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(unreadable(
            path,
            io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)),
        ));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed || text.contains('\0') {
        return Err(unreadable(path, io::Error::other("it is not UTF-8 text; save it as UTF-8")));
    }
    Ok(with_line_feeds(&text))
}

pub fn unreadable(path: &Path, source: io::Error) -> ConfigError {
    ConfigError::io(format_args!("cannot read {}", path.display()), source)
}

/// A file that a configuration depends on, with its contents if it could be read.
pub type Input = (PathBuf, Option<Vec<u8>>);

/// Reads an [`Input`]. Anything but a regular file is left unread, since a pipe can be read only once.
pub fn input(path: PathBuf) -> Input {
    let contents = path.is_file().then(|| std::fs::read(&path).ok()).flatten();
    (path, contents)
}

/// Gives a function from a byte offset in a file's text to its line.
fn line_finder(text: &str) -> impl Fn(usize) -> usize {
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    move |offset| line_ends.partition_point(|&end| end < offset) + 1
}

/// A syntax error cannot show its line, so two causes that come from pasting are named outright.
fn pasting_hint(text: &str, line: usize) -> Option<String> {
    text.lines().zip(1..=line).find_map(|(text, number)| {
        if text.starts_with("```") {
            Some(format!("; line {number} is a Markdown fence"))
        } else {
            text.contains('\u{a0}').then(|| format!("; line {number} holds a no-break space"))
        }
    })
}

pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Texts that stand in for files, so that an edit can be loaded before it is saved.
#[derive(Clone, Copy, Default)]
pub struct Drafts<'a>(pub &'a [(&'a Path, &'a str)]);

impl Drafts<'_> {
    pub fn read(self, path: &Path) -> Result<String> {
        let drafted = self.0.iter().find(|(drafted, _)| *drafted == path);
        drafted.map_or_else(|| read(path), |(_, text)| Ok((*text).to_owned()))
    }

    pub fn exists(self, path: &Path) -> bool {
        path.exists() || self.0.iter().any(|(drafted, _)| *drafted == path)
    }
}
