//! One file: its bytes, its text and its tree, and the way back from an edited tree to bytes.

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde_json::Value;

use super::{EditError, comments, disk::Replacement, json, locate, tree, yaml};
use crate::{
    Result, document, load,
    mcp_servers::{Dialect, client_file},
};

#[derive(Clone)]
pub struct EditedFile {
    pub path: PathBuf,
    /// `None` if there is no such file yet.
    pub bytes: Option<Vec<u8>>,
    /// Whether it has the keys of a client's file. Codex's TOML counts, as it is read into the same tree.
    pub is_json: bool,
    pub is_toml: bool,
    pub tree: Value,
    text: String,
}

impl EditedFile {
    pub fn new(path: &Path, bytes: Option<Vec<u8>>) -> Result<Self> {
        let text = document::with_line_feeds(
            &UTF_8.decode(bytes.as_deref().unwrap_or(locate::blank(path).as_bytes())).0,
        );
        let is_json = !load::is_own_form(path, &text);
        let is_toml = is_json && !load::is_json(path, &text);
        Ok(Self { path: path.to_owned(), tree: parse(path, &text, is_json)?, bytes, is_json, is_toml, text })
    }

    /// The text that parses to `intended`, unless that is the present one.
    pub fn rewritten(&self, intended: &Value) -> Result<Option<String>, EditError> {
        if tree::same(&self.tree, intended) {
            return Ok(None);
        }
        let is_exact = |text: &String| {
            parse(&self.path, text, self.is_json).is_ok_and(|found| tree::fulfils(&found, intended))
        };
        let finished = |new: String, find_comments| {
            // Below a block of text, a comment that is indented as deeply would become a part of it.
            let restored =
                |keeps_indent| Some(comments::restore(&self.text, &new, find_comments, keeps_indent));
            restored(true).filter(is_exact).or_else(|| restored(false).filter(is_exact))
        };
        let text = if self.is_json {
            json::rewrite(&self.text, &self.tree, intended)
                .and_then(|new| finished(new, json::comments as comments::Find))
        } else {
            let attempt =
                |style| finished(yaml::rewrite(&self.text, &self.tree, intended, style)?, yaml::comments);
            attempt(yaml::Style::Block).or_else(|| attempt(yaml::Style::Flow))
        };
        text.map(Some).ok_or_else(|| {
            let cause = if self.is_json { "a key is repeated" } else { "an anchor shares this part with another" };
            EditError::invalid(format_args!(
                "This cannot be written to {} without changing something else, as when {cause}. Make the change in the file.",
                self.path.display()
            ))
        })
    }

    pub fn replacement(&self, text: Option<&str>) -> Replacement {
        replacement(&self.path, self.bytes.as_deref(), text)
    }
}

/// Encodes a file's new text with the line endings, encoding and byte order mark of its present bytes.
pub fn replacement(path: &Path, bytes: Option<&[u8]>, text: Option<&str>) -> Replacement {
    let old = bytes.unwrap_or_default();
    let encode = |text: &str| {
        let text = with_endings_of(&UTF_8.decode(old).0, text);
        let marked = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
        match Encoding::for_bom(old) {
            Some((encoding, _)) if encoding == UTF_16LE => marked().flat_map(u16::to_le_bytes).collect(),
            Some((encoding, _)) if encoding == UTF_16BE => marked().flat_map(u16::to_be_bytes).collect(),
            Some(_) => format!("\u{feff}{text}").into_bytes(),
            None => text.into_bytes(),
        }
    };
    Replacement { path: path.to_owned(), old: bytes.map(Vec::from), new: text.map(encode) }
}

fn parse(path: &Path, text: &str, is_json: bool) -> Result<Value> {
    let root = if is_json {
        client_file::parse(path, text, Dialect::of_path(path), &mut Vec::new())?
    } else {
        document::yaml::parse(path, text)?
    };
    Ok(root.to_json())
}

/// A line that was there before keeps its ending, and any other gets the most common one.
fn with_endings_of(old: &str, new: &str) -> String {
    let mut endings = HashMap::<&str, VecDeque<&str>>::new();
    let mut rest = old;
    while let Some(end) = rest.find(['\r', '\n']) {
        let (line, after) = rest.split_at(end);
        let (ending, after) = after.split_at(if after.starts_with("\r\n") { 2 } else { 1 });
        endings.entry(line).or_default().push_back(ending);
        rest = after;
    }
    let uses = |ending: &&str| endings.values().flatten().filter(|used| *used == ending).count();
    let usual = ["\r", "\r\n", "\n"].into_iter().max_by_key(uses).unwrap_or("\n");
    let lines = new.split_inclusive('\n').flat_map(|line| match line.strip_suffix('\n') {
        Some(line) => [line, endings.get_mut(line).and_then(VecDeque::pop_front).unwrap_or(usual)],
        None => [line, ""],
    });
    lines.collect()
}
