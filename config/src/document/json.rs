//! JSON, with the comments and trailing commas that editors allow.

use std::{path::Path, rc::Rc};

use jsonc_parser::{CollectOptions, ParseOptions, ast, common::Ranged};

use super::{Entry, Node, Value};
use crate::{Result, report::Location};

/// Parses a file. Every copy of a repeated key is kept, for the caller to judge.
pub fn parse(path: &Path, text: &str) -> Result<Node> {
    let file = Rc::<Path>::from(path);
    // A missing comma in `["a" "b"]` could as well be a stray pair of quotes.
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let location = Location::Line(file.clone(), error.line_display());
        let hint = super::pasting_hint(text, error.line_display()).unwrap_or_default();
        location.error(format_args!(
            "invalid JSON at column {}: {}{hint}",
            error.column_display(),
            error.kind()
        ))
    })?;
    let line = super::line_finder(text);
    let location = |offset| Location::Line(file.clone(), line(offset));
    parsed.value.map(|json| node(json, &location)).ok_or_else(|| location(0).error("the file holds no JSON"))
}

fn node(json: ast::Value<'_>, location: &impl Fn(usize) -> Location) -> Node {
    let start = json.start();
    let entry = |property: ast::ObjectProp<'_>| {
        Entry::new(property.name.as_str(), &location(property.start()), node(property.value, location).value)
    };
    let value = match json {
        ast::Value::NullKeyword(_) => Value::Null("null".into()),
        ast::Value::BooleanLit(boolean) => Value::Text(boolean.value.to_string().into()),
        ast::Value::NumberLit(number) => Value::Text(number.value.into()),
        ast::Value::StringLit(string) => Value::Text(string.value.into()),
        ast::Value::Array(array) => {
            Value::List(array.elements.into_iter().map(|e| node(e, location)).collect())
        }
        ast::Value::Object(object) => Value::Map(object.properties.into_iter().map(entry).collect()),
    };
    Node { location: location(start), value }
}
