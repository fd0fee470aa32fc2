//! `portico remove`.

use std::fmt;

use anyhow::ensure;
use portico_config::{
    Config,
    edit::{self, Edit},
};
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
    let draft = change::save(&sources, &path, |files| files.draft(files.version(), &edit))?;
    let still_named_by = naming(&draft.loaded.config, &name);
    let removed = Removed { name, config: path.display().to_string(), unused_variables, still_named_by };
    change::apply(&sources, &removed, json)
}

/// The clients, profiles and rules with a pattern that spells out this upstream's name.
fn naming(config: &Config, upstream: &str) -> Vec<String> {
    let names_it = |pattern: &String| pattern.split(['/', ':']).next() == Some(upstream);
    let owners = config.named_rules();
    let owners = owners.filter(|(_, rules)| rules.allow.iter().flatten().chain(&rules.deny).any(names_it));
    let rules = config.rules.iter().filter(|rule| rule.tools.iter().flatten().any(names_it));
    owners.map(|(owner, _)| owner).chain(rules.map(|rule| format!("rule `{}`", rule.name))).collect()
}

#[derive(Serialize)]
struct Removed {
    name: String,
    config: String,
    /// These stay in `.env`, which may hold the only copy of a key.
    unused_variables: Vec<String>,
    /// Their patterns stay, and would apply to the next upstream of this name.
    still_named_by: Vec<String>,
}

impl fmt::Display for Removed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} from {}", styled(GOOD, "Removed"), inert(&self.name), self.config)?;
        if !self.unused_variables.is_empty() {
            write!(f, "\nStill in .env, and no longer used: {}", self.unused_variables.join(", "))?;
        }
        if !self.still_named_by.is_empty() {
            write!(f, "\nStill named by {}", inert(&self.still_named_by.join(", ")))?;
        }
        Ok(())
    }
}
