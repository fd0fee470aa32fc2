//! Editing YAML in place. Portico writes the text of new values itself, and `yaml_edit` only inserts it.

use std::ops::Range;

use serde_json::Value;
use yaml_edit::{Document, Mapping, MappingEntry, SyntaxKind, YamlFile, YamlNode};

use super::tree::{self, Syntax, UPSTREAM_DEPTH};
use crate::document::spelling::{block, flow, is_block};

/// How new values are written. Inside brackets it is always `Flow`.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Block,
    /// On one line and in quotes, which fits anywhere.
    Flow,
}

pub fn rewrite(text: &str, old: &Value, new: &Value, style: Style) -> Option<String> {
    if old.is_null() {
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        return Some(format!("{text}{gap}{}", block(new)));
    }
    let file: YamlFile = text.parse().ok().filter(|file: &YamlFile| file.to_string() == text)?;
    let root = file.documents().find_map(|document| document.as_mapping())?;
    tree::reconcile(&YamlSyntax::new(YamlNode::Mapping(root), style, 0), old, new)?;
    Some(file.to_string())
}

pub fn comments(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut end = 0;
    for (kind, token) in yaml_edit::lex(text) {
        end += token.len();
        found.extend((kind == SyntaxKind::COMMENT).then(|| end - token.len()..end));
    }
    found
}

struct YamlSyntax {
    node: YamlNode,
    style: Style,
    depth: usize,
}

impl YamlSyntax {
    fn new(node: YamlNode, style: Style, depth: usize) -> Self {
        let is_flow = node.as_mapping().is_some_and(Mapping::is_flow_style)
            || node.as_sequence().is_some_and(|items| items.is_flow_style());
        Self { node, style: if is_flow { Style::Flow } else { style }, depth }
    }

    fn child(&self, node: YamlNode) -> Self {
        Self::new(node, self.style, self.depth + 1)
    }

    /// Finds a key by its text, as the loader does. To `yaml_edit`, `1` and `"1"` are two keys.
    fn entry(&self, key: &str) -> Option<MappingEntry> {
        let is_key = |node: YamlNode| node.as_scalar().is_some_and(|written| written.as_string() == key);
        self.node.as_mapping()?.entries().find(|entry| entry.key_node().is_some_and(is_key))
    }

    fn merges(&self) -> bool {
        self.entry("<<").is_some()
    }

    fn spell(&self, value: &Value) -> Option<YamlNode> {
        if self.style == Style::Block && is_block(value) {
            let document: Document = block(value).parse().ok()?;
            let mapping = document.as_mapping().map(YamlNode::Mapping);
            return mapping.or(document.as_sequence().map(YamlNode::Sequence));
        }
        let spelt = if self.style == Style::Block { block(value) } else { flow(value) };
        format!("value: {}\n", spelt.trim_end()).parse::<Document>().ok()?.get("value")
    }
}

impl Syntax for YamlSyntax {
    fn can_become(&self, old: &Value, new: &Value) -> bool {
        match (old, new, &self.node) {
            // What is empty is written afresh, so that `upstreams: []` grows into a block.
            _ if !is_block(old) || !is_block(new) => false,
            (Value::Array(_), Value::Array(_), YamlNode::Sequence(_)) => true,
            (Value::Object(old), Value::Object(new), YamlNode::Mapping(_)) => {
                let is_removable = |key: &String| self.depth == UPSTREAM_DEPTH || self.entry(key).is_some();
                old.keys().all(|key| new.contains_key(key) || is_removable(key))
            }
            _ => false,
        }
    }

    fn member(&self, key: &str) -> Option<Self> {
        Some(self.child(self.entry(key)?.value_node()?))
    }

    fn set_member(&self, key: &str, value: &Value) -> Option<()> {
        let key = self.entry(key).and_then(|entry| entry.key_node()).or_else(|| self.spell(&key.into()))?;
        self.node.as_mapping()?.set(key, self.spell(value)?);
        Some(())
    }

    fn rename_member(&self, old: &str, new: &str) -> Option<()> {
        let old = self.entry(old).filter(|_| !self.merges())?.key_node()?;
        self.node.as_mapping()?.rename_key(old, self.spell(&new.into())?).then_some(())
    }

    fn remove_member(&self, key: &str) -> Option<()> {
        if self.merges() && self.depth == UPSTREAM_DEPTH {
            return self.set_member(key, &Value::Null);
        }
        self.node.as_mapping()?.remove(self.entry(key)?.key_node()?).map(drop)
    }

    fn item(&self, index: usize) -> Option<Self> {
        Some(self.child(self.node.as_sequence()?.get(index)?))
    }

    fn set_item(&self, index: usize, value: &Value) -> Option<()> {
        self.node.as_sequence()?.set(index, self.spell(value)?).then_some(())
    }

    fn insert_item(&self, index: usize, value: &Value) -> Option<()> {
        self.node.as_sequence()?.insert(index, self.spell(value)?);
        Some(())
    }

    fn remove_item(&self, index: usize) -> Option<()> {
        self.node.as_sequence()?.remove(index);
        Some(())
    }
}
