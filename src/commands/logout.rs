//! `portico logout`.

use anyhow::Context;
use portico_upstream::credentials::SignedOut;

use super::{login::with_account, source::Source};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico logout notion
  portico logout notion -c portico.yaml")]
pub struct Arguments {
    /// The upstream
    name: String,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { name, source }: Arguments) -> anyhow::Result<()> {
    let outcome = with_account(source, &name, async |account| {
        account.sign_out().await.with_context(|| format!("cannot sign out of {name}"))
    })?;
    match outcome {
        SignedOut::Already => output::remark(format_args!("Nobody is signed in to {name}.")),
        SignedOut::Revoked => output::remark(format_args!("Signed out of {name}, and revoked its tokens.")),
        SignedOut::Forgotten(why) => {
            output::remark(format_args!("Signed out of {name}."));
            output::warn(format_args!("its tokens are forgotten, but not revoked: {why}"));
        }
    }
    Ok(())
}
