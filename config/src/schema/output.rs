//! The keys that say what the gateway writes, and what it keeps out of that.

use std::path::{Path, PathBuf};

use super::{Scope, Table, keys, value};
use crate::{Error, JournalConfig};

const SMALLEST_JOURNAL: usize = 4096;

pub fn path(table: &Table<'_>, key: &str) -> Result<Option<PathBuf>, Error> {
    let Some(field) = table.get(key) else { return Ok(None) };
    let path = field.text()?;
    Ok((!path.is_empty()).then(|| field.resolve(&path)))
}

pub fn journal(table: &Table<'_>, state_dir: &Path) -> Result<JournalConfig, Error> {
    let file = match table.get("log_file").map(|field| field.text()).transpose()?.as_deref() {
        None => Some(state_dir.join("calls.jsonl")),
        Some("-") => None,
        Some(_) => path(table, "log_file")?,
    };
    let size = |text: &str| {
        value::size(text).ok().filter(|bytes| *bytes >= SMALLEST_JOURNAL).ok_or("a size from 4KiB to 1GiB")
    };
    let payload_file = path(table, "debug_payload_log")?;
    if payload_file.is_some() && payload_file == file {
        return Err(Error::new("`debug_payload_log` must not be the same file as `log_file`"));
    }
    Ok(JournalConfig {
        file,
        max_bytes: table.parse("log_max_bytes", size)?.unwrap_or(64 << 20) as u64,
        payload_file,
    })
}

pub fn redaction(scope: &Scope<'_>, table: &Table<'_>) -> Result<(), Error> {
    let table = table.table("redact")?;
    table.refuse_unknown(keys::REDACT)?;
    let pattern = |text: &str| match regex::Regex::new(text) {
        Ok(pattern) if pattern.is_match("") => {
            Err("a list of regular expressions that do not match empty text")
        }
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("a list of valid regular expressions, without look-around or back-references"),
    };
    let (in_results, patterns) =
        (table.parse("results", value::boolean)?.unwrap_or(true), table.list("patterns", pattern)?);
    for field in table.items("values")? {
        let secret = field.text()?;
        scope.secrets().add(&secret);
    }
    let mut secrets = scope.secrets();
    (secrets.in_results, secrets.patterns) = (in_results, patterns);
    Ok(())
}
