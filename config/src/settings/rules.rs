//! The `allow` and `deny` lists of a `clients` entry or a profile.

use portico_protocol::Rules;

use super::Table;
use crate::{Result, value};

pub fn read(table: &Table<'_>) -> Result<Rules> {
    let allow = table.written("allow").map(|_| table.list("allow", pattern)).transpose()?;
    Ok(Rules { allow, deny: table.list("deny", pattern)? })
}

pub fn pattern(text: &str) -> Result<String, &'static str> {
    let (upstream, tool) = text.split_once('/').unwrap_or((text, "*"));
    let is_valid = !upstream.is_empty()
        && !tool.is_empty()
        && upstream.chars().all(|c| value::is_name_char(c) || c == '*');
    is_valid.then(|| text.to_owned()).ok_or("a list of `upstream` or `upstream/tool` patterns")
}
