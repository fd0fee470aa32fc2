//! `portico add`.

use std::{fmt, fs};

use anyhow::{Context, bail};
use clap::error::ErrorKind;
use portico_config::edit;
use portico_upstream::UpstreamState;
use serde::Serialize;

use super::{change, server::Server, trial};
use crate::{
    commands::source::Source,
    output::{self, GOOD, inert, styled},
    render,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico add time -- uvx mcp-server-time
  portico add github -e GITHUB_TOKEN=ghp_... -- npx -y @modelcontextprotocol/server-github
  portico add crm --url https://crm.example.com/mcp -H 'Authorization: Bearer ...'
  portico add notes --url https://notes.example.com/mcp --oauth")]
pub struct Arguments {
    #[command(flatten)]
    server: Server,
    /// Save it without trying it first
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { server, no_check, source, json }: Arguments) -> anyhow::Result<()> {
    let sources = source.sources()?;
    let path = edit::config_file(&sources)?;
    let folder = path.parent().context("--config must name a file")?;
    let form = server
        .into_form(&sources.process, folder)
        .unwrap_or_else(|usage| clap::Error::raw(ErrorKind::InvalidValue, usage + "\n").exit());
    // The server is tried in this folder, as it will later run there.
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;

    let files = change::open(&sources)?;
    if let Some(reason) = files.read_only() {
        bail!(reason);
    }
    let draft = files.draft_addition(&form)?;
    let notes = draft.notes.clone();
    let status = (!no_check).then(|| trial::run(draft)).transpose();
    // An unset variable is a likely cause of a failure.
    let status = status.inspect_err(|_| notes.iter().for_each(|note| output::warn(inert(note))))?;
    // A first start can take minutes, in which the file may change, so the edit is worked out again.
    let draft = change::save(&sources, &path, |files| files.draft_addition(&form))?;

    let added = Added {
        name: draft.names.concat(),
        config: path.display().to_string(),
        tools: status.as_ref().filter(|status| status.is_up()).map(|status| status.counts[0]),
        needs_sign_in: status.is_some_and(|status| status.state == UpstreamState::NeedsSignIn),
        env_file: draft.env_file.map(|path| path.display().to_string()),
        variables: draft.variables,
    };
    change::apply(&sources, &added, json)
}

#[derive(Serialize)]
struct Added {
    name: String,
    config: String,
    /// How many tools it listed, if it was tried and came up.
    tools: Option<usize>,
    needs_sign_in: bool,
    env_file: Option<String>,
    variables: Vec<String>,
}

impl fmt::Display for Added {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, config, .. } = self;
        write!(f, "{} {name} to {config}", styled(GOOD, "Added"))?;
        if let Some(tools) = self.tools {
            write!(f, ", with {}", render::counted(tools, "tool"))?;
        }
        if let Some(env_file) = &self.env_file {
            write!(f, "\nIts secrets are in {env_file}, as {}", self.variables.join(", "))?;
        }
        if self.needs_sign_in {
            write!(f, "\nIt needs a sign-in: run `portico login {name}`")?;
        }
        Ok(())
    }
}
