//! The keys of one upstream.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use portico_protocol::CallSettings;

use super::{
    Field, Table, caller_dir,
    declare::{declare, in_place},
    gateway::PIN_MODES,
    install,
    instancing::{self, INSTANCES},
    launch::{self, KINDS},
    limits, personal, relay,
    remote::BALANCES,
    sandbox, upstream_tls,
};
use crate::{
    Config, FillError, HealthChecks, Install, Instancing, Launch, PinMode, Relay, Remote, RemoteKind,
    Restart, Result, Template, ToolRules, Transport, UpstreamOAuth, UpstreamTls,
    document::Node,
    template::{Setting, Variable},
    value::{self, one_of},
};

const CAPABILITIES: [&str; 3] = ["elicitation", "sampling", "roots"];
const PROTOCOLS: &[(&str, Protocol)] =
    &[("auto", Protocol::Auto), ("legacy", Protocol::Legacy), ("modern", Protocol::Modern)];

/// What an upstream takes from outside its own entry.
pub(crate) struct Defaults<'a> {
    pub gateway: &'a Config,
    /// Where a child starts if it has no `cwd`.
    pub cwd: Option<&'a Path>,
    /// The `proxy` object of a JSON file, which holds retry settings.
    pub proxy: Option<&'a Node>,
    /// How to reach the upstream, if the command line says so in place of the entry.
    pub launch: Option<Launch>,
}

impl<'a> Defaults<'a> {
    pub fn of(gateway: &'a Config) -> Self {
        Self { gateway, cwd: None, proxy: None, launch: None }
    }
}

declare! {
    /// One MCP server behind the gateway, with the gateway's defaults folded in.
    #[derive(Clone, Debug)]
    pub struct UpstreamConfig reloaded as upstream, read from (table, defaults: &Defaults<'_>, gateway: &Config) {
        /// Unique; 1 to 64 of A-Za-z0-9_-.
        name: String {
            shape: Text; parse: value::name; required: "an upstream needs a `name`"; reload: in_place;
        }
        /// How to reach it.
        launch: Launch { read: launch::read(table, &name, defaults)?; reload: restart_upstream; }
        /// What it is for.
        description: Option<String> { shape: Text; read: description(table, &name)?; reload: in_place; }
        /// false leaves it out.
        enabled { shape: Switch; }
        /// A program's name or path; no shell is involved.
        command { shape: Text; part_of: launch; }
        /// The program's arguments.
        args { shape: List(&Text); part_of: launch; }
        /// The program's own variables.
        env { shape: Map(&Text); part_of: launch; }
        /// The program's working directory.
        cwd { shape: Text; part_of: launch; }
        /// The files and hosts to which the program is confined; off lifts even the default protection.
        sandbox { shape: NestedOrOff(sandbox::KEYS); part_of: launch; }
        /// How the program gets onto this machine.
        install: Option<Install> {
            shape: Nested(install::KEYS); read: install::read(table, &name, &launch, gateway)?;
            reload: in_place;
        }
        /// The address of a remote server.
        url { shape: Text; part_of: launch; }
        /// The addresses of several copies of it, in place of url.
        urls { shape: List(&Text); part_of: launch; }
        /// Which of the urls takes a call.
        balance { shape: Choice(|| value::words(BALANCES)); part_of: launch; }
        /// The file or URL of an OpenAPI document, for a REST API in place of an MCP server.
        openapi { shape: Text; part_of: launch; }
        /// Its own authority and the gateway's client certificate, for its relay too.
        tls { shape: Nested(UpstreamTls::KEYS); part_of: launch; }
        /// Its transport, which is otherwise found out.
        kind { shape: Choice(|| value::words(KINDS)); part_of: launch; }
        /// Sent with every request.
        headers { shape: Map(&Text); part_of: launch; }
        /// Sign in to it with OAuth; {} is enough for most.
        oauth { shape: Nested(UpstreamOAuth::KEYS); part_of: launch; }
        /// The keys that each caller stores for ${caller.secrets.NAME}, and what people are told about each.
        caller_secrets: BTreeMap<String, String> {
            shape: Map(&Text); read: personal::caller_secrets(table, &name)?; reload: in_place;
        }

        /// Goes before its tool and prompt names; the name by default.
        prefix: String {
            // Here an empty value is not the default, but a choice to have no prefix.
            shape: Text; read: table.get("prefix").map(|field| field.parse(value::prefix)).transpose()?;
            default: name.clone(); reload: in_place;
        }
        /// Its address in REST, the relay and discovery mode.
        route: String { shape: Text; parse: value::route; default: format!("/{name}"); reload: in_place; }
        /// Where `{route}/http` leads, if anywhere.
        relay: Option<Relay> { read: relay::read(table, &name, gateway)?; reload: in_place; }
        /// The loopback port of its own HTTP server.
        relay_port { shape: Count; part_of: relay; }
        /// The URL of its own HTTP server.
        relay_url { shape: Text; part_of: relay; }
        /// Set on every relayed request.
        relay_headers { shape: Map(&Text); part_of: relay; }
        /// How long a relayed exchange may move no data.
        relay_idle_timeout { shape: Text; part_of: relay; }
        /// List its tools directly in lazy and discovery modes.
        expose: bool { shape: Switch; parse: value::boolean; default: false; reload: in_place; }

        // The supervisor itself replaces the pool when this changes.
        /// Whether callers share it.
        instance: Instancing {
            shape: Choice(|| value::words(INSTANCES));
            read: personal::instance(
                table, &launch, relay.as_ref(), instancing::read(table, relay.as_ref(), &gateway.access)?,
            )?;
            reload: in_place;
        }
        /// How long an unused instance lives; a shared child that has this starts on demand.
        idle_timeout: Option<Duration> {
            shape: Text; read: instancing::idle_timeout(table, &name, instance)?; reload: in_place;
        }
        /// Whether it is a child with an `idle_timeout` of its own, and so does not start while it has saved lists.
        starts_on_demand: bool { read: instancing::starts_on_demand(table); reload: in_place; }
        /// How many callers may have an instance at once.
        max_instances: usize {
            shape: Count; read: instancing::max_instances(table, &name, instance)?; reload: in_place;
        }
        /// The caller whose folders its one child has, if the gateway has only one and the child needs them.
        folder_owner: Option<String> {
            read: caller_dir::folder_owner(table, &launch, instance, gateway)?; reload: restart_upstream;
        }
        /// What it may ask of clients.
        client_capabilities: ClientCapabilities {
            shape: List(&Choice(|| CAPABILITIES.into())); read: client_capabilities(table, gateway)?;
            reload: restart_upstream;
        }
        /// The era in which it is spoken to.
        protocol: Protocol { one_of: PROTOCOLS; default: Protocol::Auto; reload: restart_upstream; }
        /// How its tools are filtered and presented.
        tools: ToolRules {
            shape: Nested(ToolRules::KEYS); read: ToolRules::read(&table.table("tools")?, &name)?;
            reload: in_place;
        }
        /// What happens when a tool, a prompt or the instructions change.
        pins: PinMode { one_of: PIN_MODES; default: gateway.pins; reload: in_place; }

        /// What the layers apply to its calls. Each of its targets holds this.
        calls: Arc<CallSettings> {
            read: limits::call_settings(table, &launch, defaults)?.into(); reload: in_place;
        }
        /// How long a call may go without progress, such as 120s.
        call_timeout { shape: Text; part_of: calls; }
        /// How long an upstream may take to list its tools.
        startup_timeout: Duration {
            shape: Text; parse: value::timeout; default: gateway.startup_timeout; reload: in_place;
        }
        /// How an upstream is checked for silence.
        health: HealthChecks {
            shape: Nested(HealthChecks::KEYS);
            read: HealthChecks::read(&table.table("health")?, Some(gateway.health))?;
            reload: in_place;
        }
        /// Which variables a child inherits.
        env_isolation { shape: Choice(|| value::words(launch::ISOLATIONS)); part_of: launch; }
        /// How often calls may start.
        rate_limit { shape: Nested(limits::RATE); part_of: calls; }
        /// Calls at once; 0 is no cap.
        max_concurrent { shape: Count; part_of: calls; }
        /// The longest wait for a limit; 0s refuses at once.
        queue_timeout { shape: Text; part_of: calls; }
        /// Larger results are truncated; 0 is off.
        max_result_bytes { shape: Text; part_of: calls; }
        /// How calls that are safe to repeat are tried again.
        retry { shape: Nested(limits::RETRY); part_of: calls; }
        /// What happens when it stops.
        restart: Restart { read: gateway.restart; reload: in_place; }
    }
}

/// The `reload` of a key that only a new process or session can take on.
fn restart_upstream<T: PartialEq>(new: &T, running: &T) -> bool {
    new != running
}

impl UpstreamConfig {
    /// How the gateway signs in to it, if it does.
    pub fn oauth(&self) -> Option<&UpstreamOAuth> {
        self.remote()?.oauth.as_deref()
    }

    /// Its settings as a remote server, if it is one.
    pub fn remote(&self) -> Option<&Remote> {
        if let Launch::Remote(remote) = &self.launch { Some(remote) } else { None }
    }

    /// The key of the gateway's client certificate for it, if it has one.
    pub fn tls_key_file(&self) -> Option<&Path> {
        let of_relay = self.relay.as_ref().map(|relay| &relay.tls);
        self.remote().map(|remote| &remote.tls).or(of_relay)?.key_file.as_deref()
    }

    fn may_use_tls(&self) -> bool {
        let urls = self.remote().into_iter().flat_map(Remote::urls);
        matches!(self.launch, Launch::Blocked(_))
            || urls.chain(self.relay.iter().map(|relay| &relay.url)).any(|url| url.scheme() != "http")
    }

    /// Whether each caller's MCP requests carry that caller's own credential or identity. Its relay does not count.
    pub fn varies_by_caller(&self) -> bool {
        self.launch.varies_by_caller()
    }

    /// Those of `caller_secrets` that its MCP requests need. The others are for its relay.
    pub fn secrets_for_calls(&self) -> BTreeSet<&str> {
        let variables = self.launch.templates().into_iter().flat_map(|(template, _)| template.variables());
        variables.filter_map(Variable::secret).collect()
    }

    /// Fails if this value of a caller's secret could not stand everywhere that the config puts it.
    pub fn check_secret(&self, name: &str, value: &str) -> Result<(), FillError> {
        self.templates().try_for_each(|(template, setting)| template.check_secret(name, value, setting))
    }

    /// Whether it or its relay is sent `${caller.jwt}`.
    pub fn sends_jwt(&self) -> bool {
        self.templates().any(|(template, _)| template.variables().any(|it| *it == Variable::Jwt))
    }

    /// The values that may hold personal variables, those of its relay included.
    pub(crate) fn templates(&self) -> impl Iterator<Item = (&Template, Setting)> {
        let relayed = self.relay.iter().flat_map(|relay| relay.caller_headers.templates());
        self.launch.templates().into_iter().chain(relayed)
    }
}

/// What an upstream may ask of clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientCapabilities {
    /// Questions for a person.
    pub elicitation: bool,
    /// Completions from the client's model.
    pub sampling: bool,
    /// The client's folders. On by default only over stdio: roots can widen a file server's reach.
    pub roots: bool,
}

/// The era in which an upstream is spoken to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The client's own, where the upstream has it.
    Auto,
    /// The revisions that begin with `initialize`.
    Legacy,
    /// Revision 2026-07-28.
    Modern,
}

/// Reads an upstream, or gives `None` if it is disabled, in which case only the names of its keys are checked.
pub(crate) fn read_upstream(entry: Field<'_>, defaults: &Defaults<'_>) -> Result<Option<UpstreamConfig>> {
    let table = entry.table()?;
    table.refuse_unknown(UpstreamConfig::KEYS)?;
    table.table("tools")?.refuse_unknown(ToolRules::KEYS)?;
    table.table("oauth")?.refuse_unknown(UpstreamOAuth::KEYS)?;
    table.table("install")?.refuse_unknown(install::KEYS)?;
    sandbox::table(&table)?;
    upstream_tls::hide_key(&table)?;
    if table.parse("enabled", value::boolean)? == Some(false) {
        table.scope.disabled.update(|count| count + 1);
        return Ok(None);
    }
    let upstream = UpstreamConfig::read(&table, defaults, defaults.gateway)?;
    personal::warn_of_shared_relay(&table, &upstream.name, &upstream.launch, upstream.relay.as_ref());
    personal::refuse_unused(&table, &upstream.launch, upstream.relay.as_ref())?;
    if upstream.protocol == Protocol::Modern
        && table.parse("kind", one_of(KINDS))?.flatten().is_some_and(RemoteKind::is_legacy_only)
    {
        return Err(table.error("`protocol: modern` cannot go with `kind: sse`, which that revision lacks"));
    }
    if let Some(field) = table.get("tls").filter(|_| !upstream.may_use_tls()) {
        return Err(field.error("needs an https `url` or `relay_url`"));
    }
    let has_own_network = sandbox::has_network_rule(&table)?;
    if let Some(field) = table.get("relay_port").filter(|_| has_own_network && upstream.relay.is_some()) {
        return Err(field.error(
            "cannot go with `network` in `sandbox`, where the child's ports are out of the gateway's reach",
        ));
    }
    Ok(Some(upstream))
}

fn description(table: &Table<'_>, upstream: &str) -> Result<Option<String>> {
    let text = table.get("description").map(|field| field.lenient_text(upstream)).transpose()?;
    Ok(text.filter(|text| !text.is_empty()))
}

fn client_capabilities(table: &Table<'_>, gateway: &Config) -> Result<ClientCapabilities> {
    let Some(field) = table.written("client_capabilities") else {
        let roots = gateway.transport == Transport::Stdio;
        return Ok(ClientCapabilities { elicitation: true, sampling: true, roots });
    };
    if field.node.is_null() {
        return Err(field.error("is empty; write `[]` for none, or remove the key for the default"));
    }
    let listed = table.list("client_capabilities", one_of(&CAPABILITIES.map(|name| (name, name))))?;
    let [elicitation, sampling, roots] = CAPABILITIES.map(|name| listed.contains(&name));
    Ok(ClientCapabilities { elicitation, sampling, roots })
}
