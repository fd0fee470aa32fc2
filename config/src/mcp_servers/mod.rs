//! The `mcpServers` files of MCP clients and other gateways.
//!
//! Such a file also belongs to another program, so what Portico cannot use costs a warning, or at most one
//! server, and never the whole file.

pub mod names;
pub mod oauth;
pub mod server;
pub mod tool_config;

use self::{server::Server, tool_config::ToolConfig};
use crate::{
    CatalogMode, Config, Error, Warning,
    document::{Drafts, Entry, Node},
    paths,
    report::quoted,
    schema::{self, Field, Scope},
};

pub fn read(
    scope: &Scope<'_>,
    root: &Node,
    overrides: &[Entry],
    drafts: Drafts<'_>,
) -> Result<Config, Error> {
    let (mut config, mut defaults) = schema::gateway(scope, &[], overrides)?;
    defaults.proxy = root.get("proxy").filter(|proxy| proxy.as_map().is_some()).cloned();
    let entries = server_entries(scope, root)?;
    let names = names::assign(&entries.iter().map(|entry| &*entry.key).collect::<Vec<_>>());
    let servers: Vec<_> = entries
        .iter()
        .zip(names)
        .map(|(entry, name)| Server { name, field: Field::new(scope, &entry.key, &entry.node) })
        .collect();
    let tool_config = ToolConfig::read(scope, &servers, &config.separator, drafts)?;

    let enabled: Vec<_> = servers.iter().filter(|server| !server.is_disabled()).collect();
    scope.disabled.set(servers.len() - enabled.len());
    let routed = enabled.iter().any(|server| server.route().is_some());
    if routed {
        config.catalog_mode = CatalogMode::Discovery;
    }
    for server in enabled {
        let mut add = || {
            if routed && server.route().is_none() {
                return Err(server.field.place().error("it has no MCP_SERVER_ROUTE, while other servers do"));
            }
            let Some(mut upstream) = server.upstream(&defaults)? else { return Ok(()) };
            // A server may well be called `metrics`, and this file has no key for a route.
            if server.route().is_none() && paths::is_reserved(&upstream.route, config.path_prefix()) {
                upstream.route += "-server";
                scope.warn(
                    Warning::new(format_args!(
                        "its route is {}, as its name is one of the gateway's own paths",
                        upstream.route
                    ))
                    .about(&server.name),
                );
            }
            upstream.tools = tool_config.rules(&server.name);
            schema::add(&mut config, upstream).map_err(|problem| server.field.place().error(problem))
        };
        if let Err(error) = add() {
            scope.warn(Warning::new(format_args!("skipped: {error}")).about(&server.name));
        }
    }
    Ok(config)
}

pub fn server_entries<'a>(scope: &Scope<'_>, root: &'a Node) -> Result<Vec<&'a Entry>, Error> {
    let top = root.as_map().ok_or_else(|| root.place.error("expected an object with `mcpServers` in it"))?;
    // VS Code's settings.json keeps them one level down.
    let nested = root.get("mcp").and_then(|mcp| mcp.get("servers"));
    let wrappers: Vec<_> =
        [root.get("mcpServers"), root.get("servers"), nested].into_iter().flatten().collect();
    let mut servers = Vec::new();
    for wrapper in &wrappers {
        let entries = wrapper.as_map();
        servers.extend(
            entries.ok_or_else(|| wrapper.place.error("the servers must be an object, keyed by name"))?,
        );
    }
    for entry in top {
        let is_server = entry.node.get("command").or(entry.node.get("url")).is_some();
        if is_server && wrappers.is_empty() {
            servers.push(entry);
        } else if is_server || schema::is_gateway_key(&entry.key) {
            // The rest are plainly the other program's, but these look as if they were meant for Portico.
            let key = quoted(&entry.key);
            scope.warn(entry.node.place.warning(format_args!("{key} is ignored at the top of a JSON file")));
        }
    }
    Ok(servers)
}
