//! `portico watch`.

use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico watch FILE   # the bridge gives the agent this line, with its file")]
pub struct Arguments {
    /// The watch file that the bridge named
    file: PathBuf,
}

pub fn run(Arguments { file }: Arguments) -> anyhow::Result<()> {
    crate::executor::block_on_threads(1, portico_bridge::follow(&file))
}
