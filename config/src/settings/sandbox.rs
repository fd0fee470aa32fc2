//! The keys that confine a child.

use std::path::PathBuf;

use super::{
    Field, Table,
    declare::{Key, Shape::*},
};
use crate::{CallerValues, HostPattern, Result, Template};

pub(super) const KEYS: &[Key] = &[
    Key::new("read", List(&Text), "Files and folders that it may read, besides the system and its runtime"),
    Key::new("write", List(&Text), "Files and folders that it may read and write, besides its own folders"),
    Key::new("network", List(&Text), "The only hosts that it may reach; [] is none"),
];

/// What a child is kept from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Confinement<Path = PathBuf> {
    /// The gateway's own files, as far as the system allows. This is a child without the `sandbox` key.
    #[default]
    Standard,
    /// Nothing.
    Off,
    /// All that its sandbox does not name.
    Sandbox(Sandbox<Path>),
}

impl<Path> Confinement<Path> {
    /// The sandbox, if there is one.
    pub fn sandbox(&self) -> Option<&Sandbox<Path>> {
        if let Self::Sandbox(sandbox) = self { Some(sandbox) } else { None }
    }
}

impl Confinement<Template> {
    /// The same, with the paths of one caller.
    pub fn fill(&self, values: CallerValues<'_>) -> Confinement {
        let fill = |paths: &[Template]| paths.iter().map(|path| path.fill_path(values)).collect();
        match self {
            Self::Standard => Confinement::Standard,
            Self::Off => Confinement::Off,
            Self::Sandbox(Sandbox { read, write, network }) => Confinement::Sandbox(Sandbox {
                read: fill(read),
                write: fill(write),
                network: network.clone(),
            }),
        }
    }
}

/// What a child in a sandbox may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sandbox<Path = PathBuf> {
    /// What it may read, besides the system and its runtime.
    pub read: Vec<Path>,
    /// What it may read and write, besides its own folders.
    pub write: Vec<Path>,
    /// The only hosts that it may reach. With `None`, its network is the gateway's.
    pub network: Option<Vec<HostPattern>>,
}

/// The map under an upstream's `sandbox`, if the key holds one.
pub(super) fn table<'a>(upstream: &Table<'a>) -> Result<Option<Table<'a>>> {
    let field = upstream.get("sandbox").filter(|field| field.node.as_map().is_some());
    let table = field.map(Field::table).transpose()?;
    table.iter().try_for_each(|table| table.refuse_unknown(KEYS))?;
    Ok(table)
}

/// Whether an upstream's child has a network of its own, where nothing can connect to it.
pub(super) fn has_network_rule(upstream: &Table<'_>) -> Result<bool> {
    Ok(table(upstream)?.is_some_and(|rules| rules.get("network").is_some()))
}

/// Every path and host in an upstream's `sandbox`, so that their variables can be checked first.
pub(super) fn values<'a>(upstream: &Table<'a>) -> Result<Vec<Field<'a>>> {
    let Some(table) = table(upstream)? else { return Ok(Vec::new()) };
    let lists = KEYS.iter().map(|key| table.items(key.name));
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

pub(super) fn read(upstream: &Table<'_>) -> Result<Confinement<Template>> {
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

fn paths(sandbox: &Table<'_>, key: &str) -> Result<Vec<Template>> {
    let path = |field: Field<'_>| {
        // An empty one would stand for the config file's whole folder.
        if field.expand_but_caller()?.text.trim().is_empty() {
            return Err(field.error("must be a list of paths, none of them empty"));
        }
        field.path_template()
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
