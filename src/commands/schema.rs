//! `portico schema`.

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico schema > portico.schema.json

Then begin portico.yaml with:
  # yaml-language-server: $schema=portico.schema.json")]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<()> {
    output::line(format_args!("{:#}", portico_config::json_schema()))
}
