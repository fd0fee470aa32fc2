//! The commands that describe the program itself: `completion`, `man`, `schema`, `skill` and `version`.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::PathBuf,
};

use anyhow::Context;
use clap_complete::Shell;
use portico_protocol::Revision;
use serde_json::json;

use super::source::Source;
use crate::{output, render};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(portico completion bash)
  portico completion zsh > ~/.zfunc/_portico
  portico completion fish > ~/.config/fish/completions/portico.fish")]
pub struct CompletionArgs {
    /// The shell to complete in
    shell: Shell,
}

pub fn completion(CompletionArgs { shell }: CompletionArgs, cli: clap::Command) -> anyhow::Result<()> {
    // The generators offer hidden commands too, and panic on a closed pipe.
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut cli = clap::Command::new("portico")
        .version(env!("CARGO_PKG_VERSION"))
        .args(cli.get_arguments())
        .subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "portico", &mut script);
    output::print(String::from_utf8(script)?)
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico man | man -l -
  portico man --dir ~/.local/share/man/man1")]
pub struct ManArgs {
    /// Write a page for every command into this folder instead
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub fn man(ManArgs { dir }: ManArgs, cli: clap::Command) -> anyhow::Result<()> {
    if let Some(folder) = dir {
        return fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(cli, &folder))
            .with_context(|| format!("cannot write to {}", folder.display()));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(cli.disable_help_subcommand(true)).render(&mut page)?;
    output::print(String::from_utf8(page)?)
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico schema > portico.schema.json

Then begin portico.yaml with:
  # yaml-language-server: $schema=portico.schema.json")]
pub struct SchemaArgs {}

pub fn schema(_: SchemaArgs) -> anyhow::Result<()> {
    output::line(format_args!("{:#}", portico_config::json_schema()))
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico version
  portico version --json | jq -r .version")]
pub struct VersionArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn version(VersionArgs { json }: VersionArgs) -> anyhow::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let revisions = Revision::ALL.map(Revision::name);
    output::line(if json {
        format!("{:#}", json!({"version": version, "os": OS, "arch": ARCH, "revisions": revisions}))
    } else {
        format!("portico {version} ({OS} {ARCH})\nMCP revisions: {}", revisions.join(", "))
    })
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mkdir -p .claude/skills/portico && portico skill > .claude/skills/portico/SKILL.md")]
pub struct SkillArgs {
    #[command(flatten)]
    source: Source,
}

pub fn skill(SkillArgs { source }: SkillArgs) -> anyhow::Result<()> {
    let Some(path) = portico_config::skill_file(&source.sources()?)? else {
        return output::print(include_str!("skill.md"));
    };
    let text = fs::read_to_string(&path).with_context(|| {
        format!("cannot read the `skill_file` {}", output::inert(&path.to_string_lossy()))
    })?;
    // Front matter counts only at the very start of a file.
    output::print(render::inert_lines(text.trim_start_matches('\u{feff}')))
}
