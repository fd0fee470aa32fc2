//! The files of MCP clients and other gateways: `mcpServers` JSON, and Codex's TOML.
//!
//! Serving such a file and importing it both rewrite its entries into Portico's keys here, so they cannot disagree.
//! The file also belongs to another program, so what Portico cannot use costs a warning, or at most one server.
//! The exception is a restriction, which is kept or else stops what it restricts.

mod client_rules;
mod dialect;
pub mod names;
mod oauth;
pub mod places;
pub mod repeats;
pub mod server;
pub mod source;
pub mod tool_config;
pub mod tool_lists;
mod values;

use url::Url;

pub use self::{dialect::Dialect, oauth::has_upstream_oauth};
use self::{
    server::Server,
    source::{Listed, Source},
};
use crate::{
    CatalogMode, Command, Config, ConfigError, Launch, Result, Transport, Warning,
    document::{Drafts, Entry},
    is_loopback, paths,
    report::{Place, quoted},
    settings::{self, Defaults, Field},
};

pub const UNROUTED: &str = "it has no MCP_SERVER_ROUTE, while other servers do";

pub fn read(source: &Source<'_>, overrides: &[Entry], drafts: Drafts<'_>) -> Result<Config> {
    let scope = source.scope;
    // Servers are installed where they start, which for such a file is not beside it.
    let tools_dir = Entry::text("tools_dir", &Place::Setting("the default"), "tools");
    let mut config = settings::read_gateway(scope, &[tools_dir], overrides)?;
    let servers = source.servers(&config.separator, drafts)?;

    let is_routed = source::is_routed(&servers);
    if is_routed && overrides.iter().all(|entry| &*entry.key != "catalog_mode") {
        config.catalog_mode = CatalogMode::Discovery;
    }
    for listed in &servers {
        if !listed.is_enabled() {
            scope.disabled.update(|count| count + 1);
            // A list in another file is easy to overlook.
            let elsewhere = |place: &&Place| matches!(place, Place::Line(file, _) if **file != *source.path);
            if let Some(list) = listed.excluded_by.as_ref().filter(elsewhere) {
                scope.warn(skipped(listed, &list.error("it is switched off here")));
            }
        } else if is_routed && !listed.has_route() {
            scope.warn(skipped(listed, &listed.field.place().error(UNROUTED)));
        } else if let Err(error) = add(source, listed, &mut config) {
            scope.warn(skipped(listed, &error).losing_upstream());
        }
    }
    Ok(config)
}

fn skipped(listed: &Listed<'_>, cause: &ConfigError) -> Warning {
    Warning::new(format_args!("skipped: {cause}")).about(&listed.name)
}

fn add(source: &Source<'_>, listed: &Listed<'_>, config: &mut Config) -> Result<()> {
    let (scope, place, name) = (source.scope, listed.field.place(), &listed.name);
    let server = Server::read(source, listed)?;
    if let Some(first) = server.ignored.first() {
        let keys: Vec<_> = server.ignored.iter().map(|entry| quoted(&entry.key)).collect();
        scope.warn(first.node.place.warning(format_args!("Portico ignores {}", keys.join(", "))).about(name));
    }
    let node = server.upstream(vec![Entry::text("name", place, name)], &scope.variables);
    let defaults = Defaults { proxy: source.proxy(), ..Defaults::of(config) };
    let Some(mut upstream) = settings::read_upstream(Field::new(scope, name, &node), &defaults)? else {
        return Ok(());
    };
    if leads_back(&upstream.launch, source, config) {
        scope.warn(skipped(listed, &place.error("it is this gateway, which cannot be its own upstream")));
        return Ok(());
    }
    if !listed.has_route()
        && let Some(route) = spare_route(name, config.path_prefix())
    {
        let problem = format!("its route is {route}, as its name is one of the gateway's own paths");
        scope.warn(Warning::new(problem).about(name));
        upstream.route = route;
    }
    paths::add_upstream(config, upstream).map_err(|problem| place.error(problem))
}

/// Whether this is the entry by which the file's client reaches the gateway. Serving it would never end.
fn leads_back(launch: &Launch, source: &Source<'_>, config: &Config) -> bool {
    let is_own_url = |url: &Url| {
        let (own, host) = (config.listen_addr, url.host_str().unwrap_or_default());
        let is_own_host = host.trim_matches(['[', ']']).parse() == Ok(own.ip())
            || host == "localhost" && own.ip().is_loopback()
            || is_loopback(host) && own.ip().is_unspecified();
        config.transport == Transport::Http && is_own_host && url.port() == Some(own.port())
    };
    match launch {
        Launch::Remote(remote) => is_own_url(&remote.url),
        Launch::Command(Command { program, args, .. }) => {
            let (process, file) = (source.scope.variables.process, source.path.canonicalize().ok());
            let is_file =
                |word: &String| file.is_some() && process.resolve(word.as_ref()).canonicalize().ok() == file;
            let is_portico = program.to_string_lossy().contains("portico")
                || args.iter().any(|word| word.contains("mcp-portico"));
            is_portico && args.iter().any(|word| word == "serve") && args.iter().any(is_file)
                || args.iter().any(|word| word.starts_with("mcp-remote"))
                    && args.iter().any(|word| Url::parse(word).is_ok_and(|url| is_own_url(&url)))
        }
        Launch::Blocked(_) => false,
    }
}

/// A server may well be called `metrics`, and such a file has no key for a route.
pub fn spare_route(name: &str, path_prefix: &str) -> Option<String> {
    paths::is_reserved(&format!("/{name}"), path_prefix).then(|| format!("/{name}-server"))
}
