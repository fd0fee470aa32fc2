//! The keys that say how an upstream is installed.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf};

use super::{
    Field, Table,
    declare::{Key, Shape::*},
};
use crate::{Config, Confinement, Launch, Result, debug::debug_only, secrets::literal};

pub(super) const KEYS: &[Key] = &[
    Key::new("directory", Text, "What the commands make; <tools_dir>/<name> by default"),
    Key::new("commands", List(&Text), "Shell commands, run in order in the parent of that directory"),
];

/// How a child's program is installed.
#[derive(Clone, PartialEq, Eq)]
pub struct Install {
    /// What the commands make. They run in its parent.
    pub directory: PathBuf,
    /// Shell commands, of which there is at least one.
    pub commands: Vec<String>,
    /// Their whole environment, which is the child's but for what differs by caller; or why they cannot run.
    pub env: Result<BTreeMap<OsString, OsString>, String>,
    /// Whether the gateway's files are hidden from them. They have no sandbox, since they must write the program.
    pub is_confined: bool,
}

debug_only!(Install { directory });

pub(super) fn read(
    upstream: &Table<'_>,
    name: &str,
    launch: &Launch,
    gateway: &Config,
) -> Result<Option<Install>> {
    let table = upstream.table("install")?;
    // Only installing needs these variables, but it cannot do without: `rm -r ${BUILD}/` must not run.
    let mut unset = Vec::new();
    let mut text = |field: Field<'_>| {
        let expanded = field.expand()?;
        unset.extend(expanded.unset);
        Result::<_>::Ok(expanded.text)
    };
    let mut commands = table.items("commands")?.into_iter().map(&mut text).collect::<Result<Vec<_>>>()?;
    let directory = match table.path_field("directory") {
        Some(field) => Some(text(field)?).filter(|path| !path.is_empty()).map(|path| field.resolve(&path)),
        None => None,
    };
    commands.retain(|command| !command.trim().is_empty());
    if commands.is_empty() {
        return Ok(None);
    }
    for command in &commands {
        let found = literal::secrets_in(command, "", false);
        table.scope.secrets().suspects.extend(found);
    }
    let env = match (unset.first(), launch) {
        (Some(variable), _) => Err(format!("`install` needs the variable {variable}, which is not set")),
        (None, Launch::Command(command)) => Ok(command.common_env()),
        (None, Launch::Blocked(reason)) => Err(reason.clone()),
        (None, Launch::Remote(_) | Launch::RelayOnly) => return Ok(None),
    };
    let directory = directory.unwrap_or_else(|| gateway.tools_dir.join(name));
    let is_off = matches!(launch, Launch::Command(command) if command.confinement == Confinement::Off);
    Ok(Some(Install { directory, commands, env, is_confined: !is_off }))
}
