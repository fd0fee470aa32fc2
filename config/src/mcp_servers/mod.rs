//! The files of MCP clients and other gateways: `mcpServers` JSON, and Codex's TOML.
//!
//! Serving such a file and importing it both rewrite its entries into Portico's keys here, so they cannot disagree.
//! The file also belongs to another program, so what Portico cannot use costs a warning, or at most one server.
//! The exception is a restriction, which is kept or else stops what it restricts.

pub mod client_file;
mod client_rules;
mod dialect;
pub mod names;
mod oauth;
pub mod repeats;
pub mod sandbox;
pub mod server;
pub mod tool_config;
pub mod tool_lists;
pub mod usual_paths;
mod values;

use url::Url;

use self::{
    client_file::{ClientFile, ListedServer},
    server::Server,
};
pub use self::{dialect::Dialect, oauth::has_upstream_oauth};
use crate::{
    CatalogMode, CommandTemplate, Config, Launch, Result, Transport, Warning,
    document::{Drafts, Entry},
    is_loopback, paths,
    report::{Location, quoted},
    settings::{self, Defaults, Field},
};

pub const UNROUTED: &str = "it has no MCP_SERVER_ROUTE, while other servers do";

/// Reads a client's file as the gateway's whole configuration.
pub fn read(source: &ClientFile<'_>, overrides: &[Entry], drafts: Drafts<'_>) -> Result<Config> {
    let scope = source.scope;
    // Servers are installed where they start, which is the working directory and not the file's folder.
    let tools_dir = Entry::text("tools_dir", &Location::Setting("the default"), "tools");
    let mut config = settings::read_gateway(scope, &[tools_dir], overrides)?;
    let servers = source.servers(&config.separator, drafts)?;

    let is_routed = client_file::is_routed(&servers);
    if is_routed && overrides.iter().all(|entry| &*entry.key != "catalog_mode") {
        config.catalog_mode = CatalogMode::Discovery;
    }
    for listed in &servers {
        if !listed.is_enabled() {
            scope.disabled.update(|count| count + 1);
            // A list in another file is easy to overlook.
            let elsewhere =
                |location: &&Location| matches!(location, Location::Line(file, _) if **file != *source.path);
            if let Some(list) = listed.excluded_by.as_ref().filter(elsewhere) {
                scope.warn(Warning::skipped(&listed.name, list.error("it is switched off here")));
            }
        } else if is_routed && !listed.has_route() {
            scope.warn(Warning::skipped(&listed.name, listed.field.location().error(UNROUTED)));
        } else if let Err(error) = add(source, listed, &mut config) {
            scope.warn(Warning { loses_upstream: true, ..Warning::skipped(&listed.name, error) });
        }
    }
    Ok(config)
}

fn add(source: &ClientFile<'_>, listed: &ListedServer<'_>, config: &mut Config) -> Result<()> {
    let scope = source.scope;
    let location = listed.field.location();
    let name = &listed.name;
    let server = Server::read(source, listed)?;
    if let Some(first) = server.ignored.first() {
        let keys: Vec<_> = server.ignored.iter().map(|entry| quoted(&entry.key)).collect();
        let warning = first.node.location.warning(format_args!("Portico ignores {}", keys.join(", ")));
        scope.warn(warning.about(name));
    }
    let node = server.upstream(vec![Entry::text("name", location, name)], &scope.variables);
    let defaults = Defaults { proxy: source.proxy(), ..Defaults::of(config) };
    let Some(mut upstream) = settings::read_upstream(Field::new(scope, name, &node), &defaults)? else {
        return Ok(());
    };
    if is_this_gateway(&upstream.launch, source, config) {
        let cause = location.error("it is this gateway, which cannot be its own upstream");
        scope.warn(Warning::skipped(name, cause));
        return Ok(());
    }
    if !listed.has_route()
        && let Some(route) = spare_route(name, config.path_prefix())
    {
        let problem = format!("its route is {route}, as its name is one of the gateway's own paths");
        scope.warn(Warning::new(problem).about(name));
        upstream.route = route;
    }
    paths::add_upstream(config, upstream).map_err(|problem| location.error(problem))
}

/// Whether this is the entry by which the file's client reaches the gateway. Serving it would make a loop.
fn is_this_gateway(launch: &Launch, source: &ClientFile<'_>, config: &Config) -> bool {
    let is_own_url = |url: &Url| {
        let own = config.listen_addr;
        let host = url.host_str().unwrap_or_default();
        let is_own_host = host.trim_matches(['[', ']']).parse() == Ok(own.ip())
            || host == "localhost" && own.ip().is_loopback()
            || is_loopback(host) && own.ip().is_unspecified();
        config.transport == Transport::Http && is_own_host && url.port() == Some(own.port())
    };
    match launch {
        Launch::Remote(remote) => is_own_url(&remote.url),
        Launch::Command(CommandTemplate { program, args, .. }) => {
            let args: Vec<_> = args.iter().map(ToString::to_string).collect();
            let process = source.scope.variables.process;
            let file = source.path.canonicalize().ok();
            let is_file =
                |word: &String| file.is_some() && process.resolve(word.as_ref()).canonicalize().ok() == file;
            let is_portico = program.to_string_lossy().contains("portico")
                || args.iter().any(|word| word.contains("mcp-portico"));
            is_portico && args.iter().any(|word| word == "serve") && args.iter().any(is_file)
                || args.iter().any(|word| word.starts_with("mcp-remote"))
                    && args.iter().any(|word| Url::parse(word).is_ok_and(|url| is_own_url(&url)))
        }
        Launch::RelayOnly | Launch::Blocked(_) => false,
    }
}

/// Another route for a server, such as `metrics`, whose name is one of the gateway's own paths.
pub fn spare_route(name: &str, path_prefix: &str) -> Option<String> {
    paths::is_reserved(&format!("/{name}"), path_prefix).then(|| format!("/{name}-server"))
}
