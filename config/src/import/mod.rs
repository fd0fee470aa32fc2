//! From the configs of MCP clients to a Portico YAML file and its `.env`.
//!
//! Each server is rewritten from its client's dialect into Portico's keys and checked, by the code that
//! would serve it. Duplicates are then merged, and secrets taken out. Nothing here writes a file.

mod extractor;
mod file;
mod merged;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use self::{extractor::SecretExtractor, merged::MergedServers};
pub use crate::mcp_servers::{Dialect, usual_paths::usual_places};
use crate::{
    Process, Result, Warning,
    document::spelling::{block, indented},
    variables::Variables,
};

const HEADING: &str = "# Made by `portico import`. Variables come from the .env beside this file.\n";

/// Gathers the servers of several clients' files into one config file.
pub struct Importer<'a> {
    process: &'a Process,
    destination: &'a Path,
    servers: MergedServers,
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
            servers: MergedServers::default(),
            is_routed: false,
            carried: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// Takes in a client's file. Without a `dialect`, its place and its keys decide.
    /// Only a mistake in the file as a whole is an error. A server that cannot be used costs a warning.
    pub fn read(&mut self, path: &Path, dialect: Option<&'static Dialect>) -> Result<()> {
        let found = file::read(path, dialect, self.process, self.destination)?;
        self.warnings.extend(found.warnings);
        for candidate in found.servers {
            self.warnings.extend(self.servers.add(candidate, &found.path));
        }
        self.is_routed |= found.is_routed;
        for (name, value) in found.variables {
            if *self.carried.entry(name.clone()).or_insert_with(|| value.clone()) != value {
                let problem =
                    format!("{}: its .env has another {name}; the first is kept", found.path.display());
                self.warnings.push(Warning::new(problem));
            }
        }
        Ok(())
    }

    /// The files for all that was read.
    pub fn finish(self) -> Import {
        let variables = Variables { process: self.process, dotenv: self.carried.clone() };
        let mut extractor = SecretExtractor::new(self.process, Vec::from_iter(self.carried));
        let mut items = Vec::new();
        let mut upstreams = Vec::new();
        for (imported, mut node) in self.servers.named(&variables) {
            extractor.take_secrets(&imported.name, &mut node);
            items.push(indented(&block(&vec![node.to_json()].into())));
            upstreams.push(imported);
        }
        let mode = if self.is_routed { "catalog_mode: discovery\n" } else { "" };
        let yaml = format!("{HEADING}{mode}upstreams:\n{}", items.join("\n"));
        let variables = extractor.variables.iter().map(|(name, _)| name.clone()).collect();
        Import { yaml, dotenv: extractor.file(), variables, upstreams }
    }
}
