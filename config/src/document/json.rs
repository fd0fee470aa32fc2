//! JSON, with the comments and trailing commas that editors allow.

use std::{path::Path, rc::Rc};

use jsonc_parser::{CollectOptions, ParseOptions, ast, common::Ranged};

use super::{Entry, Node, Value};
use crate::{Result, report::Place};

/// Parses a file. Every copy of a repeated key is kept, for the caller to judge.
pub fn parse(path: &Path, text: &str) -> Result<Node> {
    let file = Rc::<Path>::from(path);
    // A missing comma in `["a" "b"]` could as well be a stray pair of quotes.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let place = Place::Line(file.clone(), error.line_display());
        let hint = super::pasting_hint(text, error.line_display()).unwrap_or_default();
        place.error(format_args!("invalid JSON at column {}: {}{hint}", error.column_display(), error.kind()))
    })?;
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let builder = Builder { file, line_ends };
    match parsed.value {
        Some(value) => Ok(builder.node(value)),
        None => Err(builder.place(0).error("the file holds no JSON")),
    }
}

struct Builder {
    file: Rc<Path>,
    line_ends: Vec<usize>,
}

impl Builder {
    fn place(&self, offset: usize) -> Place {
        Place::Line(self.file.clone(), self.line_ends.partition_point(|&end| end < offset) + 1)
    }

    fn node(&self, json: ast::Value<'_>) -> Node {
        let place = self.place(json.start());
        let value = match json {
            ast::Value::NullKeyword(_) => Value::Null("null".into()),
            ast::Value::BooleanLit(boolean) => Value::Text(boolean.value.to_string().into()),
            ast::Value::NumberLit(number) => Value::Text(number.value.into()),
            ast::Value::StringLit(string) => Value::Text(string.value.into()),
            ast::Value::Array(array) => {
                Value::List(array.elements.into_iter().map(|e| self.node(e)).collect())
            }
            ast::Value::Object(object) => {
                Value::Map(object.properties.into_iter().map(|p| self.entry(p)).collect())
            }
        };
        Node { place, value }
    }

    fn entry(&self, property: ast::ObjectProp<'_>) -> Entry {
        Entry::new(property.name.as_str(), &self.place(property.start()), self.node(property.value).value)
    }
}
