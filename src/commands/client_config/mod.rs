//! `portico client-config`.

mod client;
mod endpoint;

use clap::ValueEnum;
use portico_config::{Config, Loaded, Sources, Transport, edit};
use portico_routes::Snippet;
use reqwest::Url;
use serde_json::{Value, json};

use self::{client::Client, endpoint::Endpoint};
use super::source::Source;
use crate::output::{self, STRONG, styled};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico client-config
  portico client-config --client claude-desktop --stdio
  portico client-config --client cursor --profile support
  portico client-config --url https://gw.example.com --with-token
  portico client-config --client codex >> ~/.codex/config.toml")]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Print only what this client needs
    #[arg(long, value_name = "NAME")]
    client: Option<Client>,
    /// Have the client start the gateway, whatever the config's transport
    #[arg(long)]
    stdio: bool,
    /// Where clients reach the gateway, if not where the config says; with this, no config is needed
    #[arg(long, value_parser = endpoint::parse_url, conflicts_with = "stdio")]
    url: Option<Url>,
    /// With --url, have the client send a token, whatever the config says
    #[arg(long, requires = "url")]
    with_token: bool,
    /// Connect to this profile
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(
    Arguments { source, client, stdio, url, with_token, profile, json }: Arguments,
) -> anyhow::Result<()> {
    let sources = Sources { stdio, profile, ..source.sources()? };
    let loaded = if url.is_some() { load_if_any(&sources)? } else { portico_config::load(&sources)? };
    let profile = sources.profile.as_deref();
    let endpoint = match (&url, loaded.config.transport) {
        (Some(url), _) => Endpoint::at(url, &loaded.config, profile, with_token)?,
        (None, Transport::Stdio) => Endpoint::stdio(&loaded, &sources)?,
        (None, Transport::Http) => Endpoint::http(&loaded.config, profile),
    };
    match client {
        Some(client) => {
            let snippet = client.snippet(&endpoint).map_err(anyhow::Error::msg)?;
            if json {
                output::line(format_args!("{:#}", record(client, &endpoint)))?;
            } else {
                output::remark(heading(client));
                output::line(snippet)?;
            }
        }
        None if json => {
            let records: Value =
                Client::value_variants().iter().map(|client| record(*client, &endpoint)).collect();
            output::line(format_args!("{records:#}"))?;
        }
        None => {
            for client in Client::value_variants() {
                let text =
                    client.snippet(&endpoint).unwrap_or_else(|why| format!("Not with this config: {why}."));
                output::line(format_args!("{}\n{text}\n", heading(*client)))?;
            }
        }
    }
    endpoint.advise();
    if loaded.path.is_none() && !with_token && loaded.config.access.tokens.is_empty() {
        output::remark("No config was found. If the gateway needs a token, add --with-token.");
    }
    if sources.profile.is_none() && !loaded.config.profiles.is_empty() {
        let names = loaded.config.profile_names();
        output::remark(format_args!("To connect to one profile, add --profile with one of: {names}"));
    }
    let path = loaded.path.unwrap_or_default();
    if path.extension().is_some_and(|extension| extension == "json" || extension == "toml") {
        output::warn(
            "if this goes into the file that Portico serves, Portico skips it so as not to be its own upstream, \
             but the client still starts the other servers too; `portico import` gives it a file of its own",
        );
    }
    Ok(())
}

/// Without a config file there are no profiles, so the one that is named has to be taken on trust.
fn load_if_any(sources: &Sources) -> anyhow::Result<Loaded> {
    let has_file = || edit::config_file(sources).is_ok_and(|path| path.exists());
    let profile = sources.profile.clone().filter(|_| has_file());
    Ok(edit::load_if_any(&Sources { profile, ..sources.clone() })?)
}

/// Every client's snippet for HTTP, which the admin UI shows.
pub fn snippets(config: &Config, profile: Option<&str>) -> Vec<Snippet> {
    let endpoint = Endpoint::http(config, profile);
    let snippets = Client::value_variants().iter().map(|client| {
        let (title, location) = client.title_and_location();
        Snippet { title, location, text: client.snippet(&endpoint) }
    });
    snippets.collect()
}

fn heading(client: Client) -> String {
    let (title, location) = client.title_and_location();
    format!("{}: {location}", styled(STRONG, title))
}

fn record(client: Client, endpoint: &Endpoint) -> Value {
    let snippet = client.snippet(endpoint);
    json!({
        "client": client.to_possible_value().as_ref().map(|value| value.get_name()),
        "place": client.title_and_location().1,
        "snippet": snippet.as_ref().ok(),
        "obstacle": snippet.as_ref().err(),
    })
}
