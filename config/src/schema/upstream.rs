//! The keys of one upstream.

use std::{path::PathBuf, sync::Arc, time::Duration};

use portico_protocol::CallSettings;

use super::{
    Field, Scope, Table, install, keys,
    launch::{self, KINDS, Kind},
    limits,
    value::{self, one_of},
};
use crate::{
    ClientCapabilities, Error, HealthChecks, Instancing, Launch, Limits, Protocol, RemoteKind, Restart,
    Retry, ToolRules, UpstreamConfig, document::Node, isolation::Isolation,
};

pub const CAPABILITIES: [&str; 3] = ["elicitation", "sampling", "roots"];
pub const INSTANCES: [&str; 2] = ["shared", "per_caller"];
pub const PROTOCOLS: &[(&str, Protocol)] =
    &[("auto", Protocol::Auto), ("legacy", Protocol::Legacy), ("modern", Protocol::Modern)];

/// What an upstream takes from the gateway unless it says otherwise.
pub struct Defaults {
    pub call_timeout: Duration,
    pub startup_timeout: Duration,
    pub health: HealthChecks,
    pub restart: Restart,
    pub isolation: Isolation,
    pub limits: Limits,
    pub queue_timeout: Duration,
    pub max_result_bytes: Option<usize>,
    pub retry: Retry,
    /// The `proxy` object of a JSON file.
    pub proxy: Option<Node>,
    pub roots: bool,
    pub cwd: Option<PathBuf>,
    pub tools_dir: PathBuf,
}

/// The upstream, or `None` if it is disabled, in which case only the names of its keys are checked.
pub fn upstream(table: &Table<'_>, defaults: &Defaults) -> Result<Option<UpstreamConfig>, Error> {
    table.refuse_unknown(keys::UPSTREAM)?;
    table.table("tools")?.refuse_unknown(keys::TOOLS)?;
    table.table("oauth")?.refuse_unknown(keys::UPSTREAM_OAUTH)?;
    table.table("install")?.refuse_unknown(keys::INSTALL)?;
    if table.parse("enabled", value::boolean)? == Some(false) {
        table.scope.disabled.update(|count| count + 1);
        return Ok(None);
    }
    let launch = launch::read(table, &name(table)?, defaults)?;
    upstream_with(table, defaults, launch).map(Some)
}

/// The upstream, given how to reach it.
pub fn upstream_with(
    table: &Table<'_>,
    defaults: &Defaults,
    launch: Launch,
) -> Result<UpstreamConfig, Error> {
    let name = name(table)?;
    let description = table.get("description").map(|field| field.lenient_text(&name)).transpose()?;
    let prefix = table.get("prefix").map(|field| field.parse(value::prefix)).transpose()?;
    Ok(UpstreamConfig {
        description: description.filter(|text| !text.is_empty()),
        calls: Arc::new(CallSettings {
            call_timeout: table.parse("call_timeout", value::timeout)?.unwrap_or(defaults.call_timeout),
            limits: limits::limits(table, defaults.limits)?,
            queue_timeout: limits::queue_timeout(table, defaults.queue_timeout)?,
            max_result_bytes: limits::max_result_bytes(table, defaults.max_result_bytes)?,
            retry: limits::retry(table, inherited_retry(table.scope, &launch, defaults)?)?,
        }),
        install: install::read(table, &name, &launch, defaults)?,
        launch,
        prefix: prefix.unwrap_or_else(|| name.clone()),
        route: table.parse("route", value::route)?.unwrap_or_else(|| format!("/{name}")),
        relay: launch::relay(table, &name)?,
        expose: table.parse("expose", value::boolean)?.unwrap_or(false),
        instance: instancing(table, &name)?,
        client_capabilities: client_capabilities(table, defaults)?,
        protocol: protocol(table)?,
        tools: tool_rules(&table.table("tools")?, &name)?,
        startup_timeout: table.parse("startup_timeout", value::timeout)?.unwrap_or(defaults.startup_timeout),
        health: health(table, defaults.health)?,
        restart: defaults.restart,
        name,
    })
}

pub fn health(table: &Table<'_>, inherited: HealthChecks) -> Result<HealthChecks, Error> {
    let table = table.table("health")?;
    table.refuse_unknown(keys::HEALTH)?;
    Ok(HealthChecks {
        interval: table.parse("interval", value::timeout)?.unwrap_or(inherited.interval),
        timeout: table.parse("timeout", value::timeout)?.unwrap_or(inherited.timeout),
    })
}

fn inherited_retry(scope: &Scope<'_>, launch: &Launch, defaults: &Defaults) -> Result<Retry, Error> {
    let kind = match launch {
        Launch::Remote(remote) if remote.kind == Some(RemoteKind::Sse) => "Sse",
        Launch::Remote(_) => "Http",
        Launch::Command(_) | Launch::Blocked(_) => "Stdio",
    };
    let proxy = defaults.proxy.as_ref().map(|node| Field::new(scope, "proxy", node).table()).transpose()?;
    limits::retry_of_kind(kind, &scope.variables, proxy.as_ref(), defaults.retry)
}

fn name(table: &Table<'_>) -> Result<String, Error> {
    table.parse("name", value::name)?.ok_or_else(|| table.place.error("an upstream needs a `name`"))
}

fn instancing(table: &Table<'_>, upstream: &str) -> Result<Instancing, Error> {
    let per_caller = Instancing::PerCaller {
        idle_timeout: table.parse("idle_timeout", value::timeout)?.unwrap_or(Duration::from_secs(600)),
        max_instances: table.parse("max_instances", value::positive)?.unwrap_or(32),
    };
    let choices = [(INSTANCES[0], Instancing::Shared), (INSTANCES[1], per_caller)];
    let instancing = table.parse("instance", one_of(&choices))?.unwrap_or(Instancing::Shared);
    if instancing == Instancing::Shared
        && let Some(field) = table.get("idle_timeout").or(table.get("max_instances"))
    {
        field.scope.warn(field.warning("has no effect without `instance: per_caller`").about(upstream));
    }
    Ok(instancing)
}

fn client_capabilities(table: &Table<'_>, defaults: &Defaults) -> Result<ClientCapabilities, Error> {
    if let Some(field) = table.written("client_capabilities").filter(|field| field.node.is_null()) {
        return Err(field.error("is empty; write `[]` for none, or remove the key for the default"));
    }
    if table.get("client_capabilities").is_none() {
        return Ok(ClientCapabilities { elicitation: true, sampling: true, roots: defaults.roots });
    }
    let listed = table.list("client_capabilities", one_of(&CAPABILITIES.map(|name| (name, name))))?;
    let [elicitation, sampling, roots] = CAPABILITIES.map(|name| listed.contains(&name));
    Ok(ClientCapabilities { elicitation, sampling, roots })
}

fn protocol(table: &Table<'_>) -> Result<Protocol, Error> {
    let protocol = table.parse("protocol", one_of(PROTOCOLS))?.unwrap_or_default();
    if protocol == Protocol::Modern && table.parse("kind", one_of(KINDS))? == Some(Kind::Sse) {
        return Err(table
            .place
            .error("`protocol: modern` cannot go with `kind: sse`, which that revision lacks"));
    }
    Ok(protocol)
}

fn tool_rules(table: &Table<'_>, upstream: &str) -> Result<ToolRules, Error> {
    let by_tool = |key, read: &dyn Fn(Field<'_>) -> Result<String, Error>| {
        let fields = table.table(key)?.fields.into_iter().filter(|field| !field.node.is_null());
        fields.map(|field| Ok((field.key.to_owned(), read(field)?))).collect::<Result<_, Error>>()
    };
    let allow = table.list("allow", value::pattern)?;
    if let Some(field) = table.written("allow").filter(|_| allow.is_empty()) {
        return Err(field.error(r#"is empty; write `allow: ["*"]` for all tools, or `deny: ["*"]` for none"#));
    }
    Ok(ToolRules {
        allow,
        title: by_tool("title", &|field| field.lenient_text(upstream))?,
        deny: table.list("deny", value::pattern)?,
        rename: by_tool("rename", &|field| field.parse(value::name))?,
        describe: by_tool("describe", &|field| field.lenient_text(upstream))?,
        max_description: table.parse("max_description", value::length)?.filter(|&length| length > 0),
        strip_annotations: table.parse("strip_annotations", value::boolean)?.unwrap_or(false),
        strip_output_schema: table.parse("strip_output_schema", value::boolean)?.unwrap_or(false),
    })
}
