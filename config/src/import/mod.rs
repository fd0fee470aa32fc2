//! From the configs of MCP clients to a Portico YAML file and its `.env`.
//!
//! Each server is rewritten from its client's dialect into Portico's keys and checked, by the code that
//! would serve it. Duplicates are then merged, and secrets taken out. Nothing here writes a file.

mod roster;
mod source;
mod vault;
mod yaml;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use self::{roster::Roster, vault::Vault};
pub use crate::mcp_servers::{Dialect, places::usual_places};
use crate::{Process, Result, Warning, variables::Variables};

/// The servers read so far.
pub struct Importer<'a> {
    process: &'a Process,
    destination: &'a Path,
    roster: Roster,
    /// Whether a file was meant for `discovery` mode.
    is_routed: bool,
    /// What the files take from their own `.env` files, and the new one must have too.
    carried: BTreeMap<String, String>,
    /// What was skipped or left behind.
    pub warnings: Vec<Warning>,
}

/// The files to write. It has no `Debug`, since they hold secrets.
pub struct Import {
    /// The text of the config file.
    pub yaml: String,
    /// The text of the `.env` beside it.
    pub dotenv: String,
    /// The names that the `.env` defines.
    pub variables: Vec<String>,
    /// The upstreams, in the file's order.
    pub upstreams: Vec<Imported>,
}

/// What may be said of an imported upstream.
pub struct Imported {
    /// Its name in the new file.
    pub name: String,
    /// `stdio`, `http` or `sse`; or `remote` if that is left to probing.
    pub kind: String,
    /// Whether any client had it switched on.
    pub enabled: bool,
    /// The files that had it.
    pub files: Vec<PathBuf>,
}

impl<'a> Importer<'a> {
    /// For a config file that will be in the folder `destination`.
    pub fn new(process: &'a Process, destination: &'a Path) -> Self {
        Self {
            process,
            destination,
            roster: Roster::default(),
            is_routed: false,
            carried: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// Takes in a client's file. Without a `dialect`, its place and its keys decide.
    ///
    /// # Errors
    ///
    /// If the file cannot be read. A server that cannot be used costs only a warning.
    pub fn read(&mut self, path: &Path, dialect: Option<&'static Dialect>) -> Result<()> {
        let found = source::read(path, dialect, self.process, self.destination)?;
        self.warnings.extend(found.warnings);
        for candidate in found.servers {
            self.warnings.extend(self.roster.add(candidate, &found.path));
        }
        self.is_routed |= found.is_routed;
        for (name, value) in found.variables {
            if *self.carried.entry(name.clone()).or_insert_with(|| value.clone()) != value {
                let path = found.path.display();
                self.warnings.push(Warning::new(format_args!(
                    "{path}: its .env has another {name}; the first is kept"
                )));
            }
        }
        Ok(())
    }

    /// The files for all that was read.
    pub fn finish(self) -> Import {
        let variables = Variables { process: self.process, dotenv: self.carried.clone() };
        let mut vault = Vault::new(self.process, self.carried);
        let (mut nodes, mut upstreams) = (Vec::new(), Vec::new());
        for (imported, mut node) in self.roster.named(&variables) {
            vault.take_secrets(&imported.name, &mut node);
            nodes.push(node);
            upstreams.push(imported);
        }
        let yaml = yaml::file(&nodes, self.is_routed);
        Import { yaml, dotenv: vault.file(), variables: vault.names(), upstreams }
    }
}
