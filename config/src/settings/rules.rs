//! The `allow` and `deny` lists of a `clients` entry or a profile.

use portico_protocol::Rules;

use super::Table;
use crate::{Result, value};

pub fn read(table: &Table<'_>) -> Result<Rules> {
    let allow =
        table.written("allow").map(|_| table.list("allow", |text| access(text, Rules::FETCH))).transpose()?;
    Ok(Rules { allow, deny: table.list("deny", |text| access(text, Rules::PUSH))? })
}

/// A pattern, or an upstream's with the one suffix about git that this list takes.
fn access(text: &str, suffix: &str) -> Result<String, &'static str> {
    match text.strip_suffix(suffix).filter(|upstream| !upstream.contains('/')) {
        Some(upstream) => pattern(upstream).map(|_| text.to_owned()),
        None if text.split('/').next().is_some_and(|upstream| upstream.contains(':')) => {
            Err("a list of patterns; `upstream:fetch` is for `allow`, and `upstream:push` for `deny`")
        }
        None => pattern(text),
    }
}

pub fn pattern(text: &str) -> Result<String, &'static str> {
    let (upstream, tool) = text.split_once('/').unwrap_or((text, "*"));
    // It would match nothing, so a `deny` of it would hold nobody back.
    if tool.starts_with("tag:") {
        return Err("a list of patterns with tools' names; `tag:` works only under an upstream's `tools`");
    }
    let is_valid = !upstream.is_empty()
        && !tool.is_empty()
        && upstream.chars().all(|c| value::is_name_char(c) || c == '*');
    is_valid.then(|| text.to_owned()).ok_or("a list of `upstream` or `upstream/tool` patterns")
}
