//! TOML, in which Codex keeps its servers.

use std::{path::Path, rc::Rc};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Entry, Node, Value};
use crate::{Result, report::Location};

pub fn parse(path: &Path, text: &str) -> Result<Node> {
    let file = Rc::<Path>::from(path);
    let line = super::line_finder(text);
    let location = |offset| Location::Line(file.clone(), line(offset));
    // The error's own display would quote the line.
    let table = DeTable::parse(text).map_err(|error| {
        let start = error.span().unwrap_or_default().start;
        let hint = super::pasting_hint(text, line(start)).unwrap_or_default();
        location(start).error(format_args!("invalid TOML: {}{hint}", error.message()))
    })?;
    Ok(Node { location: location(0), value: value(&DeValue::Table(table.into_inner()), &location) })
}

fn value(toml: &DeValue<'_>, location: &impl Fn(usize) -> Location) -> Value {
    let text = |scalar: &dyn ToString| Value::Text(scalar.to_string().into());
    match toml {
        DeValue::String(string) => text(string),
        DeValue::Integer(integer) => text(integer),
        DeValue::Float(float) => text(float),
        DeValue::Boolean(boolean) => text(boolean),
        DeValue::Datetime(datetime) => text(datetime),
        DeValue::Array(items) => {
            let node = |item: &Spanned<DeValue<'_>>| Node {
                location: location(item.span().start),
                value: value(item.get_ref(), location),
            };
            Value::List(items.iter().map(node).collect())
        }
        DeValue::Table(table) => {
            let entries = table.iter().map(|(key, member)| {
                Entry::new(key.get_ref(), &location(key.span().start), value(member.get_ref(), location))
            });
            Value::Map(entries.collect())
        }
    }
}
