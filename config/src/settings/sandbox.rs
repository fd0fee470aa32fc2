//! The keys that confine a child.

use std::path::PathBuf;

use super::{
    Field, Table,
    declare::{Key, Shape::*},
};
use crate::{HostPattern, Result, debug::debug_only};

pub(super) const KEYS: &[Key] = &[
    Key::new("read", List(&Text), "Files and folders that it may read, besides the system and its runtime"),
    Key::new("write", List(&Text), "Files and folders that it may read and write, besides its own folders"),
    Key::new("network", List(&Text), "The only hosts that it may reach; [] is none"),
];

/// What a child is kept from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Confinement {
    /// The gateway's own files, as far as the system allows. This is a child without the `sandbox` key.
    #[default]
    Standard,
    /// Nothing.
    Off,
    /// All that its sandbox does not name.
    Sandbox(Sandbox),
}

impl Confinement {
    /// The sandbox, if there is one.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        if let Self::Sandbox(sandbox) = self { Some(sandbox) } else { None }
    }
}

/// What a child in a sandbox may use.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Sandbox {
    /// What it may read, besides the system and its runtime.
    pub read: Vec<PathBuf>,
    /// What it may read and write, besides its own folders.
    pub write: Vec<PathBuf>,
    /// The only hosts that it may reach. With `None`, its network is the gateway's.
    pub network: Option<Vec<HostPattern>>,
}

debug_only!(Sandbox { network });

/// The map under an upstream's `sandbox`, if the key holds one.
pub(super) fn table<'a>(upstream: &Table<'a>) -> Result<Option<Table<'a>>> {
    let field = upstream.get("sandbox").filter(|field| field.node.as_map().is_some());
    let table = field.map(Field::table).transpose()?;
    table.iter().try_for_each(|table| table.refuse_unknown(KEYS))?;
    Ok(table)
}

/// Every path and host in an upstream's `sandbox`, so that their variables can be checked first.
pub(super) fn values<'a>(upstream: &Table<'a>) -> Result<Vec<Field<'a>>> {
    let Some(table) = table(upstream)? else { return Ok(Vec::new()) };
    let lists = KEYS.iter().map(|key| table.items(key.name));
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

pub(super) fn read(upstream: &Table<'_>) -> Result<Confinement> {
    let Some(field) = upstream.written("sandbox") else { return Ok(Confinement::Standard) };
    if let Some(table) = table(upstream)? {
        let read = paths(&table, "read")?;
        let write = paths(&table, "write")?;
        return Ok(Confinement::Sandbox(Sandbox { read, write, network: network(&table)? }));
    }
    let word = field.node.as_text().map(|_| field.text()).transpose()?;
    match word.map(|word| word.trim().to_ascii_lowercase()).as_deref() {
        // Helm and other readers of YAML 1.1 turn `off` into `false`.
        Some("off" | "false") => Ok(Confinement::Off),
        Some("") => Ok(Confinement::Standard),
        _ => Err(field.error("must be `off`, or hold `read`, `write` and `network`; `{}` adds none of them")),
    }
}

fn paths(sandbox: &Table<'_>, key: &str) -> Result<Vec<PathBuf>> {
    let path = |field: Field<'_>| {
        let path = field.text()?;
        // An empty one would stand for the config file's whole folder.
        if path.trim().is_empty() {
            return Err(field.error("must be a list of paths, none of them empty"));
        }
        Ok(field.resolve(&path))
    };
    sandbox.items(key)?.into_iter().map(path).collect()
}

fn network(sandbox: &Table<'_>) -> Result<Option<Vec<HostPattern>>> {
    let Some(field) = sandbox.written("network") else { return Ok(None) };
    if field.node.is_null() {
        return Err(field.error("is empty; write `[]` for no host, or remove the key for the whole network"));
    }
    sandbox.list("network", str::parse).map(Some)
}
