//! TOML, in which Codex keeps its servers.

use std::{path::Path, rc::Rc};

use toml::de::{DeTable, DeValue};

use super::{Entry, Node, Value};
use crate::{Result, report::Place};

pub fn parse(path: &Path, text: &str) -> Result<Node> {
    let file = Rc::<Path>::from(path);
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let line = |offset| line_ends.partition_point(|&end| end < offset) + 1;
    let place = |offset| Place::Line(file.clone(), line(offset));
    // The error's own display would quote the line.
    let table = DeTable::parse(text).map_err(|error| {
        let start = error.span().unwrap_or_default().start;
        let hint = super::pasting_hint(text, line(start)).unwrap_or_default();
        place(start).error(format_args!("invalid TOML: {}{hint}", error.message()))
    })?;
    Ok(Node { place: place(0), value: value(&DeValue::Table(table.into_inner()), &place) })
}

fn value(toml: &DeValue<'_>, place: &impl Fn(usize) -> Place) -> Value {
    let text = |scalar: &dyn ToString| Value::Text(scalar.to_string().into());
    match toml {
        DeValue::String(string) => text(string),
        DeValue::Integer(integer) => text(integer),
        DeValue::Float(float) => text(float),
        DeValue::Boolean(boolean) => text(boolean),
        DeValue::Datetime(datetime) => text(datetime),
        DeValue::Array(items) => Value::List(
            items
                .iter()
                .map(|item| Node { place: place(item.span().start), value: value(item.get_ref(), place) })
                .collect(),
        ),
        DeValue::Table(table) => Value::Map(
            table
                .iter()
                .map(|(key, member)| {
                    Entry::new(key.get_ref(), &place(key.span().start), value(member.get_ref(), place))
                })
                .collect(),
        ),
    }
}
