//! YAML, with anchors and merge keys resolved.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    rc::Rc,
    slice,
};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::{Entry, Node, Value};
use crate::{
    ConfigError, Result,
    report::{Location, quoted},
};

// Aliases of aliases let a few lines describe a tree of any size.
const MAX_NODES: usize = 1_000_000;
const MAX_DEPTH: usize = 32;

pub fn parse(path: &Path, text: &str) -> Result<Node> {
    let mut builder = TreeBuilder {
        file: path.into(),
        text,
        events: Parser::new_from_str(text),
        anchors: HashMap::new(),
        nodes: 0,
    };
    let mut root = Node { location: Location::Line(builder.file.clone(), 1), value: Value::Null("".into()) };
    while let Some(document) = builder.next(0)? {
        if root.is_null() {
            root = document;
        } else if !document.is_null() {
            return Err(document.location.error("a second YAML document begins here; a file holds only one"));
        }
    }
    Ok(root)
}

struct TreeBuilder<'a> {
    file: Rc<Path>,
    text: &'a str,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
}

impl TreeBuilder<'_> {
    /// The next node, or `None` at the end of the enclosing list, map or file.
    fn next(&mut self, depth: usize) -> Result<Option<Node>> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| self.syntax_error(&error))?;
            let location = Location::Line(self.file.clone(), span.start.line());
            self.count(&location, depth)?;
            if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
                return Err(location.error("YAML tags are not supported; quote a value that begins with `!`"));
            }
            let (anchor, value) = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let bare = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                    let null = bare && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                    // The parser spells an absent value `~`.
                    let absent = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                    let text = if absent { "".into() } else { value.into() };
                    (anchor_id, if null { Value::Null(text) } else { Value::Text(text) })
                }
                Event::SequenceStart { anchor_id, .. } => (anchor_id, Value::List(self.list(depth + 1)?)),
                Event::MappingStart { anchor_id, .. } => (anchor_id, Value::Map(self.map(depth + 1)?)),
                Event::Alias { anchor_id, .. } => {
                    let target = self.anchors.get(&anchor_id).cloned();
                    let target =
                        target.ok_or_else(|| location.error("this alias is inside its own anchor"))?;
                    self.count_copy(&target, &location, depth)?;
                    (0, target.value)
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            let node = Node { location, value };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>> {
        std::iter::from_fn(|| self.next(depth).transpose()).collect()
    }

    fn map(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut keys = HashSet::new();
        while let Some(Node { location, value: key }) = self.next(depth)?
            && let Some(node) = self.next(depth)?
        {
            let (Value::Text(key) | Value::Null(key)) = key else {
                return Err(location.error("a key must be text"));
            };
            if &*key == "<<" {
                let maps = if let Value::List(maps) = &node.value { maps } else { slice::from_ref(&node) };
                for map in maps {
                    let members = map.as_map().ok_or_else(|| location.error("`<<` merges only maps"))?;
                    merged.extend_from_slice(members);
                }
            } else if keys.insert(key.clone()) {
                entries.push(Entry::new(&key, &location, node.value));
            } else {
                return Err(location.error(format_args!("{} is repeated", quoted(&key))));
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(entries)
    }

    fn syntax_error(&self, error: &ScanError) -> ConfigError {
        let line = error.marker().line();
        let column = error.marker().col() + 1;
        let has_variable =
            self.text.lines().nth(line.saturating_sub(1)).is_some_and(|text| text.contains("${"));
        let unquoted =
            has_variable.then(|| "; inside [...] or {...}, a value with ${NAME} needs quotes".to_owned());
        let hint = super::pasting_hint(self.text, line).or(unquoted).unwrap_or_default();
        let problem = format!("invalid YAML at column {column}: {}{hint}", error.kind());
        Location::Line(self.file.clone(), line).error(problem)
    }

    /// Counts a node against the limits on size and depth.
    fn count(&mut self, location: &Location, depth: usize) -> Result<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Err(location.error("the document is too large or too deeply nested"));
        }
        Ok(())
    }

    fn count_copy(&mut self, node: &Node, alias: &Location, depth: usize) -> Result<()> {
        self.count(alias, depth)?;
        let mut count = |child| self.count_copy(child, alias, depth + 1);
        match &node.value {
            Value::List(items) => items.iter().try_for_each(count),
            Value::Map(entries) => entries.iter().try_for_each(|entry| count(&entry.node)),
            Value::Null(_) | Value::Text(_) => Ok(()),
        }
    }
}
