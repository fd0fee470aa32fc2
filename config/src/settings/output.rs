//! The keys that say what the gateway writes, and what it keeps out of that.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    Field, Table,
    declare::{Key, Shape},
};
use crate::{
    ConfigError, Result,
    value::{self, Parsed},
};

const SMALLEST_JOURNAL: usize = 4096;

pub const REDACT: &[Key] = &[
    Key::new("results", Shape::Switch, "Redact what clients receive, and not only logs and errors"),
    Key::new("values", Shape::List(&Shape::Text), "Further secrets"),
    Key::new("patterns", Shape::List(&Shape::Text), "Regular expressions for further secrets"),
];

pub fn save_interval(text: &str) -> Parsed<Duration> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    let interval = humantime::parse_duration(text).ok().filter(|interval| allowed.contains(interval));
    interval.ok_or("a duration from 100ms to 1h, such as 10s")
}

/// The journal's file, or `None` for standard error.
pub fn log_file(table: &Table<'_>, state_dir: &Path) -> Result<Option<PathBuf>> {
    match table.get("log_file").map(Field::text).transpose()?.as_deref() {
        None => Ok(Some(state_dir.join("calls.jsonl"))),
        Some("-") => Ok(None),
        Some(_) => table.path("log_file"),
    }
}

pub fn log_size(text: &str) -> Parsed<u64> {
    let bytes = value::size(text).ok().filter(|bytes| *bytes >= SMALLEST_JOURNAL);
    bytes.map(|bytes| bytes as u64).ok_or("a size from 4KiB to 1GiB")
}

pub fn payload_file(table: &Table<'_>, log_file: Option<&Path>) -> Result<Option<PathBuf>> {
    let file = table.path("debug_payload_log")?;
    if file.is_some() && file.as_deref() == log_file {
        return Err(ConfigError::new("`debug_payload_log` must not be the same file as `log_file`"));
    }
    Ok(file)
}

/// Reads `redact` into the scope's secrets.
pub fn redaction(gateway: &Table<'_>) -> Result<()> {
    let table = gateway.table("redact")?;
    table.refuse_unknown(REDACT)?;
    let pattern = |text: &str| match regex::Regex::new(text).map(|pattern| pattern.is_match("")) {
        Ok(false) => Ok(text.to_owned()),
        Ok(true) => Err("a list of regular expressions that do not match empty text"),
        Err(_) => Err("a list of valid regular expressions, without look-around or back-references"),
    };
    let in_results = table.parse("results", value::boolean)?.unwrap_or(true);
    let patterns = table.list("patterns", pattern)?;
    for field in table.items("values")? {
        let secret = field.text()?;
        table.scope.secrets().add(&secret);
    }
    table.scope.secrets().in_results = in_results;
    table.scope.secrets().patterns = patterns;
    Ok(())
}
