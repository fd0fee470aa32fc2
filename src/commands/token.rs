//! `portico token`.

use anyhow::{Context, ensure};
use portico_config::{Config, Transport};

use super::source::Source;
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico token --generate
  curl -H \"Authorization: Bearer $(portico token)\" http://127.0.0.1:3500/mcps
  portico token ci")]
pub struct Arguments {
    /// Whose token to print [default: the first with full access]
    caller: Option<String>,
    /// Print a new token instead; this needs no config and changes no file
    #[arg(long, conflicts_with_all = ["caller", "config", "env_file"])]
    generate: bool,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { caller, generate, source }: Arguments) -> anyhow::Result<()> {
    if !generate {
        let config = portico_config::load(&source.sources()?)?.config;
        return output::line(configured(&config, caller.as_deref())?);
    }
    // The prefix lets scanners recognise it, and keeps it from beginning like a flag.
    output::line(format_args!("portico_{}", portico_protocol::random_id()))?;
    output::remark(
        "\nTo require it, add this line to the .env beside your config:\n\n  PORTICO_AUTH_TOKEN=<the token>\n\n\
         Clients send it as `Authorization: Bearer <the token>`; `portico client-config` shows how.",
    );
    Ok(())
}

fn configured<'a>(config: &'a Config, caller: Option<&str>) -> anyhow::Result<&'a str> {
    let tokens = &config.access.tokens;
    ensure!(config.transport == Transport::Http, "this config serves stdio, where no token is used");
    ensure!(!tokens.is_empty(), "no token is configured; make one with `portico token --generate`");
    let wanted =
        tokens.iter().find(|token| caller.map_or(token.entry.is_none(), |name| token.caller == name));
    let token = wanted.with_context(|| {
        let problem =
            if caller.is_some() { "no such caller has a token" } else { "no token has full access" };
        let callers: Vec<_> = tokens.iter().map(|token| &*token.caller).collect();
        format!("{problem}; name one of: {}", callers.join(", "))
    })?;
    config
        .reveal(token)
        .with_context(|| format!("only the SHA-256 of the token of `{}` is configured", token.caller))
}
