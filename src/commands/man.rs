//! `portico man`.

use std::{fs, path::PathBuf};

use anyhow::Context;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico man | man -l -
  portico man --dir ~/.local/share/man/man1")]
pub struct Arguments {
    /// Write a page for every command into this folder instead
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub fn run(Arguments { dir }: Arguments, cli: clap::Command) -> anyhow::Result<()> {
    if let Some(folder) = dir {
        return fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(cli, &folder))
            .with_context(|| format!("cannot write to {}", folder.display()));
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(cli.disable_help_subcommand(true)).render(&mut page)?;
    output::print(String::from_utf8(page)?)
}
