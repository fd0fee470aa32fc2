//! `portico.lock`, the file beside the config that holds the definitions which have been accepted.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use portico_protocol::with_visible_characters;
use serde::{Deserialize, Serialize};

use crate::{
    ConfigError, Pins, Result,
    document::{self, MAX_FILE_BYTES},
    report::Location,
};

const FILE_NAME: &str = "portico.lock";
const VERSION: u32 = 1;

/// What the lock file held when the configuration was loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// The config file that it stands beside, if there is one.
    pub config_file: Option<PathBuf>,
    /// What is accepted of each upstream, by name.
    pub upstreams: BTreeMap<String, Pins>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    version: u32,
    upstreams: BTreeMap<String, Pins>,
}

impl Lock {
    /// Reads the lock file beside a config file. One that is absent accepts nothing.
    pub fn beside(config_file: &Path) -> Result<Self> {
        let path = Self::path_beside(config_file);
        let upstreams = if path.exists() { parse(&path, &document::read(&path)?)? } else { BTreeMap::new() };
        Ok(Self { config_file: Some(config_file.to_owned()), upstreams })
    }

    /// Where the file is, or would be.
    pub fn path_beside(config_file: &Path) -> PathBuf {
        config_file.with_file_name(FILE_NAME)
    }

    /// The file's text. Characters that a reviewer would not see are written as escapes.
    pub(crate) fn text(&self) -> Result<String> {
        let written = Written { version: VERSION, upstreams: self.upstreams.clone() };
        let json = serde_json::to_string_pretty(&written).map_err(ConfigError::new)?;
        let text = format!("{}\n", with_visible_characters(&json));
        if text.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(ConfigError::new(format_args!(
                "{FILE_NAME} would be over {limit} MiB; hide the tools that you do not use, or set `pins: off` on an upstream"
            )));
        }
        Ok(text)
    }
}

fn parse(path: &Path, text: &str) -> Result<BTreeMap<String, Pins>> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    // The version is read by itself, since a later one may have any form.
    if let Ok(Header { version }) = serde_json::from_str(text)
        && version > VERSION
    {
        let why = format_args!(
            "a later Portico wrote the lock file: it is version {version}, and this one knows {VERSION}"
        );
        return Err(Location::Line(path.into(), 1).error(why));
    }
    let written: Written = serde_json::from_str(text).map_err(|error| {
        let is_conflicted = text.lines().any(|line| line.starts_with("<<<<<<<"));
        let problem = match error.is_data() {
            _ if is_conflicted => "has a merge conflict",
            true => "is not in the form that `portico pins --accept` writes",
            false => "is not valid JSON",
        };
        Location::Line(path.into(), error.line()).error(format_args!("the lock file {problem}"))
    })?;
    if written.version == 0 {
        return Err(Location::Line(path.into(), 1).error("the lock file has no `version`"));
    }
    Ok(written.upstreams)
}
