//! The flags of every command that reads the configuration.

use std::{io, path::PathBuf};

use portico_config::{Config, Loaded, Process, Sources};
use portico_protocol::redact::Redactor;

use crate::{output, redaction};

#[derive(clap::Args)]
pub struct Source {
    /// A Portico YAML file, an mcpServers JSON file, or a folder that holds one
    #[arg(short, long, value_name = "PATH")]
    config: Option<PathBuf>,
    /// Read variables from this file instead of .env; if it is repeated, a later file wins
    #[arg(long, value_name = "FILE")]
    env_file: Vec<PathBuf>,
}

impl Source {
    /// Where these flags and the process's environment say that the configuration is.
    pub fn sources(self) -> io::Result<Sources> {
        Ok(Sources { config: self.config, env_file: self.env_file, ..Sources::new(Process::current()?) })
    }

    /// The configuration, for a command that serves no client.
    pub fn load_unserved(self) -> anyhow::Result<Loaded> {
        Ok(portico_config::load(&Sources { serves: false, ..self.sources()? })?)
    }

    /// Like [`Self::load_unserved`], for a command that uses the store whatever the upstreams are.
    pub fn load_with_store(self) -> anyhow::Result<Loaded> {
        Ok(portico_config::load(&Sources { serves: false, uses_store: true, ..self.sources()? })?)
    }

    /// The configuration and its redactor, for a command about one upstream. That upstream's warnings are printed.
    pub fn load_for_upstream(self, name: &str) -> anyhow::Result<(Config, Redactor)> {
        let Loaded { config, warnings, .. } = self.load_unserved()?;
        let redactor = redaction::redactor(&config)?;
        for warning in warnings.iter().filter(|warning| warning.upstream.as_deref() == Some(name)) {
            output::warn(output::inert(&redactor.text(&warning.to_string())));
        }
        Ok((config, redactor))
    }
}
