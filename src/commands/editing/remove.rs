//! `portico remove`.

use std::fmt;

use anyhow::ensure;
use portico_config::edit::{self, Edit};
use serde::Serialize;

use super::change;
use crate::{
    commands::source::Source,
    output::{GOOD, inert, styled},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico remove github
  portico remove github -c gateway/portico.yaml --json")]
pub struct Arguments {
    /// The upstream's name
    name: String,
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { name, source, json }: Arguments) -> anyhow::Result<()> {
    let sources = source.sources()?;
    let path = edit::config_file(&sources)?;
    ensure!(path.exists(), "there is no config file at {}; name one with --config", path.display());
    let files = change::open(&sources)?;
    let names: Vec<_> = files.upstreams().into_iter().map(|form| form.name).collect();
    ensure!(
        names.contains(&name),
        "{} has no upstream named `{}`; it has {}",
        path.display(),
        inert(&name),
        inert(&if names.is_empty() { "none".into() } else { names.join(", ") })
    );
    let unused_variables = files.variables_only_of(&name);
    let edit = Edit::Delete { name: name.clone() };
    change::save(&sources, &path, |files| files.draft(files.version(), &edit))?;
    change::apply(&sources, &Removed { name, config: path.display().to_string(), unused_variables }, json)
}

#[derive(Serialize)]
struct Removed {
    name: String,
    config: String,
    /// These stay in `.env`, which may hold the only copy of a key.
    unused_variables: Vec<String>,
}

impl fmt::Display for Removed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} from {}", styled(GOOD, "Removed"), inert(&self.name), self.config)?;
        if !self.unused_variables.is_empty() {
            write!(f, "\nStill in .env, and no longer used: {}", self.unused_variables.join(", "))?;
        }
        Ok(())
    }
}
