//! From the configs of MCP clients to a Portico YAML file and its `.env`.
//!
//! Each server is rewritten from its client's dialect into Portico's keys and checked by the loader's own
//! schema. Duplicates are then merged, and secrets taken out. Nothing here writes a file.

mod claude_code;
mod dialect;
mod places;
mod roster;
mod server;
mod source;
mod vault;
mod yaml;

use std::path::{Path, PathBuf};

pub use self::{dialect::Dialect, places::usual_places};
use self::{roster::Roster, source::Source, vault::Vault};
use crate::{Error, Process, Warning};

/// The servers read so far.
pub struct Importer<'a> {
    process: &'a Process,
    destination: &'a Path,
    roster: Roster,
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
        Self { process, destination, roster: Roster::default(), warnings: Vec::new() }
    }

    /// Takes in a client's file. Without a `dialect`, its place and its keys decide.
    ///
    /// # Errors
    ///
    /// If the file cannot be read. A server that cannot be used costs only a warning.
    pub fn read(&mut self, path: &Path, dialect: Option<Dialect>) -> Result<(), Error> {
        let source = Source::open(path, dialect, self.process)?;
        for server in source.servers(self.destination)? {
            self.roster.add(server, &source);
        }
        self.warnings.extend(source.scope.into_warnings());
        Ok(())
    }

    /// The files for all that was read.
    pub fn finish(self) -> Import {
        let mut vault = Vault::new(self.process);
        let (mut nodes, mut upstreams) = (Vec::new(), Vec::new());
        for (imported, mut node) in self.roster.named() {
            vault.take_secrets(&imported.name, &mut node);
            nodes.push(node);
            upstreams.push(imported);
        }
        Import { yaml: yaml::file(&nodes), dotenv: vault.file(), variables: vault.names(), upstreams }
    }
}
