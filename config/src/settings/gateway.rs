//! The top-level keys.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use portico_protocol::{CallSettings, CatalogMode, Rate, Retry, Rules};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    Scope, Table,
    access::{self, sha256},
    admin, call_rules, credentials,
    declare::{declare, in_place},
    environment, health, launch, limits, output, profile,
    tls::{Tls, TlsKeys},
};
use crate::{
    Access, Admin, CallRule, Command, ConfigError, Confinement, Files, HealthChecks, Lock, Login, Notify,
    OAuth, Policy, Profile, Restart, Result, Search, Secrets, StaticToken, UpstreamConfig,
    document::{Entry, Value},
    isolation::Isolation,
    report::Location,
    value::{self, seconds},
};

const TRANSPORTS: &[(&str, Transport)] = &[("http", Transport::Http), ("stdio", Transport::Stdio)];
const SESSIONS: &[(&str, Sessions)] =
    &[("auto", Sessions::Auto), ("required", Sessions::Required), ("off", Sessions::Off)];
pub(super) const CATALOG_MODES: &[(&str, CatalogMode)] =
    &[("normal", CatalogMode::Normal), ("lazy", CatalogMode::Lazy), ("discovery", CatalogMode::Discovery)];
pub(super) const PIN_MODES: &[(&str, PinMode)] =
    &[("warn", PinMode::Warn), ("enforce", PinMode::Enforce), ("off", PinMode::Off)];
const LOG_LEVELS: &[(&str, LogLevel)] = &[
    ("off", LogLevel::Off),
    ("error", LogLevel::Error),
    ("warn", LogLevel::Warn),
    ("info", LogLevel::Info),
    ("debug", LogLevel::Debug),
    ("trace", LogLevel::Trace),
];
const LOG_FORMATS: &[(&str, LogFormat)] = &[("text", LogFormat::Text), ("json", LogFormat::Json)];

/// The keys that stay unread, and so need not be usable, in a command that serves no clients.
const SERVING_KEYS: &[&str] =
    &["listen_addr", "public_url", "allowed_hosts", "allowed_origins", "tls", "metrics"];
const STORE_KEYS: &[&str] = &["secret_key", "redis_url"];

pub(crate) const DEFAULT_PORT: u16 = 3500;
const SHORTEST_SECRET_KEY: usize = 16;

declare! {
    /// Everything the gateway needs to run, with defaults applied and variables expanded.
    #[derive(Clone, Debug)]
    pub struct Config reloaded as gateway, read from (table) {
        /// How clients reach the gateway.
        transport: Transport { one_of: TRANSPORTS; default: Transport::Http; reload: restart_gateway; }
        /// An IP address or localhost, with a port.
        listen_addr: SocketAddr { shape: Text; read: listen_addr(table)?; reload: restart_gateway; }
        /// The URL at which clients see the gateway.
        public_url: Option<Url> { shape: Text; parse: value::public_url; reload: in_place; }
        /// Further Host names to accept without authentication.
        allowed_hosts: Vec<String> { shape: List(&Text); each: value::host; reload: in_place; }
        /// Further browser origins to accept.
        allowed_origins: Vec<String> { shape: List(&Text); each: value::origin; reload: in_place; }
        /// Serve HTTPS.
        tls: Option<Tls> {
            shape: Nested(TlsKeys::KEYS); read: table.nested("tls", |tls| Tls::read(tls, public_url.as_ref()))?;
            reload: restart_gateway;
        }

        /// Who may call. Empty over stdio, where the one caller is whoever started the gateway.
        access: Arc<Access> { read: access::read(table, transport, public_url.as_ref())?.into(); reload: in_place; }
        /// A token with full access.
        auth_token { shape: Text; part_of: access; }
        /// Serve beyond loopback with no authentication.
        allow_unauthenticated: bool {
            shape: Switch; parse: value::boolean; default: false; reload: in_place;
        }
        /// Callers, and what each may use.
        clients { shape: List(&Nested(Policy::KEYS)); part_of: access; }
        /// Accept an issuer's JWTs.
        oauth { shape: Nested(OAuth::KEYS); part_of: access; }
        /// Let people sign in, with the gateway as the authorization server.
        login { shape: Nested(Login::KEYS); part_of: access; }
        /// What becomes of a tool call; the first rule that matches decides.
        rules: Vec<Arc<CallRule>> {
            shape: List(&Nested(CallRule::KEYS)); read: call_rules::read_all(table)?; reload: in_place;
        }

        /// The largest request, such as 32MiB.
        body_limit: usize { shape: Text; parse: value::size; default: 32 << 20; reload: in_place; }
        /// The largest message from an upstream.
        message_limit: usize { shape: Text; parse: value::size; default: 64 << 20; reload: in_place; }
        /// The most that is held of all requests, and again of all replies.
        buffer_limit: usize { shape: Text; parse: value::size; default: 128 << 20; reload: restart_gateway; }
        /// The most calls in flight in the whole gateway.
        max_calls: usize { shape: Count; parse: value::positive; default: 4096; reload: restart_gateway; }
        /// The most connections of callers.
        max_connections: usize {
            shape: Count; parse: value::positive; default: 16_384; reload: restart_gateway;
        }
        /// Whether initialize opens a session.
        sessions: Sessions { one_of: SESSIONS; default: Sessions::Auto; reload: in_place; }
        /// The folder for what must survive a restart.
        state_dir: PathBuf { shape: Text; read: state_dir(table)?; reload: restart_gateway; }
        /// The source of every key that signs or encrypts; at least 16 characters.
        secret_key: Option<SecretString> {
            shape: Text; read: secret_key(table)?; reload: restart_gateway_secret;
        }
        /// The Valkey or Redis through which replicas share their state.
        redis_url: Option<SecretString> {
            shape: Text; read: redis_url(table)?; reload: restart_gateway_secret;
        }
        /// How long new requests are still served after the signal to stop.
        drain_delay: Duration {
            shape: Text; parse: value::wait;
            // A balancer takes a moment to notice that a replica is leaving.
            default: Duration::from_secs(if redis_url.is_some() { 5 } else { 0 });
            reload: restart_gateway;
        }
        /// Which tools clients see listed.
        catalog_mode: CatalogMode { one_of: CATALOG_MODES; default: CatalogMode::Normal; reload: in_place; }
        /// How tools are found in lazy mode.
        search: Search { shape: Nested(Search::KEYS); read: Search::read(&table.table("search")?)?; reload: in_place; }
        /// Named sets of tools, each at /mcp/NAME.
        profiles: Vec<Profile> {
            shape: List(&Nested(Profile::KEYS)); read: profile::read_all(table, catalog_mode)?; reload: in_place;
        }
        /// Stands between a prefix and a name.
        separator: String { shape: Text; parse: value::separator; default: "__".into(); reload: in_place; }
        /// Entries per list page; 0 is one page.
        page_size: usize { shape: Count; parse: value::length; default: 0; reload: in_place; }

        // Upstreams inherit these. A change restarts an upstream if its own row for the key says so.
        /// How long a call may go without progress, such as 120s.
        call_timeout: Duration {
            shape: Text; parse: value::timeout; default: seconds(120); reload: in_place;
        }
        /// How long an upstream may take to list its tools.
        startup_timeout: Duration {
            shape: Text; parse: value::timeout; default: seconds(60); reload: in_place;
        }
        /// How long a list waits for an upstream that has no saved list.
        startup_wait: Duration { shape: Text; parse: value::wait; default: seconds(20); reload: in_place; }
        /// How an upstream is checked for silence.
        health: HealthChecks {
            shape: Nested(HealthChecks::KEYS); read: HealthChecks::read(&table.table("health")?, None)?;
            reload: in_place;
        }
        /// How often calls may start.
        rate_limit: Option<Rate> {
            shape: Nested(limits::RATE); read: limits::rate(table, None)?; reload: in_place;
        }
        /// Calls at once; 0 is no cap.
        max_concurrent: Option<usize> { shape: Count; parse: value::cap; default: None; reload: in_place; }
        /// The longest wait for a limit; 0s refuses at once.
        queue_timeout: Duration { shape: Text; parse: value::wait; default: seconds(1); reload: in_place; }
        /// Larger results are truncated; 0 is off.
        max_result_bytes: Option<usize> {
            shape: Text; parse: limits::result_size; default: None; reload: in_place;
        }
        /// How calls that are safe to repeat are tried again.
        retry: Retry {
            shape: Nested(limits::RETRY); read: limits::retry(table, Retry::default())?; reload: in_place;
        }
        /// What happens when a child stops.
        restart: Restart { shape: Nested(Restart::KEYS); read: health::restart(table)?; reload: in_place; }
        /// What happens when a tool, a prompt or the instructions change.
        pins: PinMode { one_of: PIN_MODES; default: PinMode::Warn; reload: in_place; }
        /// Which variables a child inherits.
        env_isolation: Isolation { one_of: launch::ISOLATIONS; default: Isolation::Strict; reload: in_place; }

        /// What is kept out of all output. It is filled in once the upstreams have been read.
        secrets: Secrets { read: Secrets::default(); reload: in_place; }
        /// The files that this was read from. It is filled in at the end too.
        files: Files { read: Files::default(); reload: in_place; }
        /// The definitions that have been accepted, which are likewise read at the end.
        lock: Arc<Lock> { read: Arc::default(); reload: in_place; }
        /// What is kept out of all output.
        redact { shape: Nested(output::REDACT); part_of: secrets; }
        /// The least severe line that is logged.
        log_level: LogLevel { one_of: LOG_LEVELS; default: LogLevel::Info; reload: restart_gateway; }
        /// How log lines are written.
        log_format: LogFormat { one_of: LOG_FORMATS; default: LogFormat::Text; reload: restart_gateway; }
        /// The journal; - is standard error.
        log_file: Option<PathBuf> {
            shape: Text; read: output::log_file(table, &state_dir)?; reload: restart_gateway;
        }
        /// The size at which the journal is rotated.
        log_max_bytes: u64 {
            shape: Text; parse: output::log_size; default: 64 << 20; reload: restart_gateway;
        }
        /// A file for the arguments and results of calls.
        debug_payload_log: Option<PathBuf> {
            shape: Text; read: output::payload_file(table, log_file.as_deref())?; reload: restart_gateway;
        }
        /// How often the daily totals of calls are saved to the store.
        usage_save_interval: Duration {
            shape: Text; parse: output::save_interval; default: seconds(10); reload: restart_gateway;
        }
        /// Post events to a URL.
        notify: Option<Notify> {
            shape: Nested(Notify::KEYS); read: table.nested("notify", Notify::read)?; reload: in_place;
        }
        /// What `portico skill` prints in place of its own text.
        skill_file { shape: Text; }
        /// A second listener, for /metrics and the probes.
        metrics: Metrics {
            shape: Nested(Metrics::KEYS); read: Metrics::read(&table.table("metrics")?)?;
            reload: restart_gateway;
        }
        /// The web UI at /admin.
        admin: Option<Admin> {
            shape: Nested(Admin::KEYS); read: admin::read(table, transport)?; reload: in_place;
        }
        /// What the admin UI's terminal runs. It comes after `admin`, whose password it must not inherit.
        shell: Command { read: shell(table.scope); reload: in_place; }
        /// The folder in which upstreams are installed.
        tools_dir: PathBuf {
            shape: Text; read: table.path("tools_dir")?; default: table.scope.folder.join("tools");
            reload: in_place;
        }
        // The loader adds the enabled ones afterwards, since they inherit from the keys above.
        /// The servers, in order of precedence.
        upstreams: Vec<Arc<UpstreamConfig>> {
            shape: List(&Nested(UpstreamConfig::KEYS)); read: Vec::new(); reload: in_place;
        }
    }
}

/// The `reload` of a key that keeps its running value until the gateway restarts.
fn restart_gateway<T: Clone + PartialEq>(new: &mut T, running: &T) -> bool {
    std::mem::replace(new, running.clone()) != *running
}

/// Like [`restart_gateway`], for a secret, which has no `PartialEq`.
fn restart_gateway_secret(new: &mut Option<SecretString>, running: &Option<SecretString>) -> bool {
    let wanted = std::mem::replace(new, running.clone());
    wanted.as_ref().map(ExposeSecret::expose_secret) != running.as_ref().map(ExposeSecret::expose_secret)
}

impl Config {
    /// The files of the listener's key, and of the keys of its client certificates.
    pub fn tls_key_files(&self) -> impl Iterator<Item = &std::path::Path> {
        let of_upstreams = self.upstreams.iter().filter_map(|upstream| upstream.tls_key_file());
        let own = match &self.tls {
            Some(Tls::Files { key_file, .. }) => Some(key_file.as_path()),
            Some(Tls::Acme(_)) | None => None,
        };
        own.into_iter().chain(of_upstreams)
    }

    /// The path of `public_url` without its last slash: empty, or such as `/gateway`.
    pub fn path_prefix(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
    }

    /// The enabled upstream of this name.
    pub fn upstream(&self, name: &str) -> Option<&UpstreamConfig> {
        self.upstreams.iter().find(|upstream| upstream.name == name).map(Arc::as_ref)
    }

    /// The one of `rules` that has this name.
    pub fn rule(&self, name: &str) -> Option<&CallRule> {
        self.rules.iter().find(|rule| rule.name == name).map(Arc::as_ref)
    }

    /// Whether any rule has a call wait for a person.
    pub fn asks_people(&self) -> bool {
        self.rules.iter().any(|rule| rule.action.asks_a_person())
    }

    /// The profile of this name.
    pub fn profile(&self, name: &str) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    /// The profiles' names, as a message lists them.
    pub fn profile_names(&self) -> String {
        Vec::from_iter(self.profiles.iter().map(|profile| profile.name.as_str())).join(", ")
    }

    /// Drops the upstreams that are not in a profile, so that a process which serves only that one starts no others.
    pub(crate) fn keep_to_profile(&mut self, name: &str) -> Result<()> {
        let Some(Profile { rules, .. }) = self.profile(name).cloned() else {
            return Err(ConfigError::new(match self.profile_names().as_str() {
                "" => "--profile takes the name of one of `profiles`, and this config has none".into(),
                names => format!("there is no such profile; give --profile one of: {names}"),
            }));
        };
        self.upstreams.retain(|upstream| rules.reveals(&upstream.name));
        Ok(())
    }

    /// The rules of every `clients` entry and profile, each with what a message calls its owner.
    pub fn named_rules(&self) -> impl Iterator<Item = (String, &Rules)> {
        let clients =
            self.access.policies.iter().map(|(name, policy)| (format!("client `{name}`"), &policy.rules));
        clients.chain(
            self.profiles.iter().map(|profile| (format!("profile `{}`", profile.name), &profile.rules)),
        )
    }

    /// The settings of the gateway's own tools. They speak of every upstream, so they get the loosest result limit.
    pub fn gateway_call_settings(&self) -> Arc<CallSettings> {
        let limits = self.upstreams.iter().map(|upstream| upstream.calls.max_result_bytes);
        Arc::new(CallSettings {
            queue_timeout: self.queue_timeout,
            max_result_bytes: limits.reduce(|one, other| Some(one?.max(other?))).flatten(),
            ..CallSettings::default()
        })
    }

    /// The text of a static token, unless only its digest was configured.
    pub fn reveal(&self, token: &StaticToken) -> Option<&str> {
        self.secrets.values.iter().map(String::as_str).find(|secret| sha256(secret) == token.sha256)
    }
}

/// How clients reach the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Streamable HTTP and HTTP+SSE on a listener.
    Http,
    /// One client on standard input and output.
    Stdio,
}

/// Whether `initialize` over Streamable HTTP opens a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sessions {
    /// It does, and a request without one is served all the same.
    Auto,
    /// It does, and a request without one is refused.
    Required,
    /// It does not.
    Off,
}

/// What happens when an upstream lists something new or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinMode {
    /// Clients get it, and the operator is told.
    Warn,
    /// Clients get only what the lock file has.
    Enforce,
    /// Nothing is compared.
    Off,
}

/// How much the gateway logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the usual ones")]
pub enum LogLevel {
    Off,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One JSON object to a line.
    Json,
}

declare! {
    /// A second listener, which serves `/metrics` and the probes to anyone.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Metrics, read from (table) {
        /// An IP address or localhost, with a port.
        listen_addr: Option<SocketAddr> { shape: Text; parse: value::address; }
    }
}

/// Reads the top-level keys of a `file`, with `overrides` laid on top. The result has no upstreams yet.
pub(crate) fn read_gateway(scope: &Scope<'_>, file: &[Entry], overrides: &[Entry]) -> Result<Config> {
    let overrides: Vec<_> = overrides.iter().map(|entry| with_members_of(file, entry)).collect();
    let file = file.iter().filter(|entry| !entry.key.starts_with("x-"));
    let mut table = Table::new(scope, Location::Setting("the configuration"), overrides.iter().chain(file));
    table.refuse_unknown(Config::KEYS)?;
    output::redaction(&table)?;
    credentials::collect(&table)?;
    let is_read =
        |key| scope.serves || !SERVING_KEYS.contains(&key) || scope.signs_callers && key == "public_url";
    table.fields.retain(|field| is_read(field.key));
    table.fields.retain(|field| scope.uses_store || !STORE_KEYS.contains(&field.key));
    Config::read(&table)
}

/// A variable that sets one member of a map leaves the file's other members in force.
fn with_members_of(file: &[Entry], overriding: &Entry) -> Entry {
    let mut entry = overriding.clone();
    let written = file.iter().find(|other| other.key == entry.key).and_then(|other| other.node.as_map());
    if let (Value::Map(members), Some(written)) = (&mut entry.node.value, written) {
        members.extend_from_slice(written);
    }
    entry
}

/// The shell gets the strict environment whatever `env_isolation` says, since that key is about upstreams.
fn shell(scope: &Scope<'_>) -> Command {
    let env = Isolation::Strict.inherited(scope.variables.process, &scope.credentials.borrow(), Vec::new());
    let (variable, usual) = if cfg!(windows) { ("COMSPEC", "cmd.exe") } else { ("SHELL", "/bin/sh") };
    // The accounts of services have a shell that only turns people away.
    let chosen = scope.variables.non_empty(variable).map(PathBuf::from);
    let chosen = chosen.filter(|shell| !shell.ends_with("nologin") && !shell.ends_with("false"));
    let program = chosen.unwrap_or_else(|| usual.into());
    Command { program, args: Vec::new(), env, cwd: Some(scope.folder.clone()), confinement: Confinement::Off }
}

fn listen_addr(table: &Table<'_>) -> Result<SocketAddr> {
    if !table.scope.serves {
        return Ok((Ipv4Addr::LOCALHOST, 0).into());
    }
    let mut address =
        table.parse("listen_addr", value::address)?.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
    let is_overridden = table.get("listen_addr").is_some_and(|field| field.location().is_literal());
    if !is_overridden && let Some(port) = environment::port(&table.scope.variables)? {
        address.set_port(port);
    }
    Ok(address)
}

fn state_dir(table: &Table<'_>) -> Result<PathBuf> {
    if let Some(field) = table.path_field("state_dir")
        && let path = field.text()?
        && !path.is_empty()
    {
        return Ok(field.resolve(&path));
    }
    let usual = table.scope.variables.process.state_dir.as_ref().map(|folder| folder.join("portico"));
    usual.ok_or_else(|| ConfigError::new("there is no home folder to keep state in; set PORTICO_STATE_DIR"))
}

fn secret_key(table: &Table<'_>) -> Result<Option<SecretString>> {
    let Some(field) = table.written("secret_key") else { return Ok(None) };
    let key = field.text()?;
    environment::refuse_unexpanded(field.location(), &key)?;
    if key.trim().len() < SHORTEST_SECRET_KEY {
        return Err(field.error(format_args!(
            "must have at least {SHORTEST_SECRET_KEY} characters; leave it out to have one generated"
        )));
    }
    Ok(Some(key.into()))
}

fn redis_url(table: &Table<'_>) -> Result<Option<SecretString>> {
    let url = table.parse("redis_url", value::redis_url)?;
    match table.get("redis_url").filter(|_| url.is_some() && table.written("secret_key").is_none()) {
        Some(field) => {
            Err(field.error("needs a `secret_key` (or PORTICO_SECRET_KEY) that all replicas share"))
        }
        None => Ok(url.map(|url| String::from(url).into())),
    }
}
