//! The settings of the gateway as a whole.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use portico_protocol::CallSettings;
use secrecy::SecretString;
use url::Url;

use crate::{Access, Admin, CatalogMode, Command, Secrets, StaticToken, UpstreamConfig, schema::sha256};

/// Everything the gateway needs to run, with defaults applied and variables expanded.
#[derive(Clone, Debug)]
pub struct Config {
    /// How clients reach the gateway.
    pub transport: Transport,
    /// Where the HTTP listener binds.
    pub listen_addr: SocketAddr,
    /// The gateway's base URL as clients see it. Its path ends in `/` and leaves out `mcp`.
    pub public_url: Option<Url>,
    /// Further `Host` names, in lower case and without a port.
    pub allowed_hosts: Vec<String>,
    /// Further origins, in the form that browsers send.
    pub allowed_origins: Vec<String>,
    /// The listener's certificate, if it speaks TLS.
    pub tls: Option<Tls>,
    /// Who may call. Empty over stdio, where the one caller is whoever started the gateway.
    pub access: Access,
    /// Whether it may serve beyond loopback with no authentication.
    pub allow_unauthenticated: bool,
    /// The largest request, in bytes.
    pub body_limit: usize,
    /// The largest message from an upstream, in bytes.
    pub message_limit: usize,
    /// The most bytes held of all requests together, and again of all replies.
    pub buffer_limit: usize,
    /// The most calls in flight, of all callers together.
    pub max_calls: usize,
    /// The most connections of callers, with each further HTTP/2 stream as one more.
    pub max_connections: usize,
    /// Whether `initialize` opens a session.
    pub sessions: Sessions,
    /// Where the gateway keeps what must survive a restart.
    pub state_dir: PathBuf,
    /// The source of every key that signs or encrypts. Without it one is generated into `state_dir`.
    pub secret_key: Option<SecretString>,
    /// The Valkey or Redis through which replicas share their state. It may hold a password.
    pub redis_url: Option<SecretString>,
    /// How long new requests are still served after the signal to stop.
    pub drain_delay: Duration,
    /// Which tools clients see listed.
    pub catalog_mode: CatalogMode,
    /// Stands between a prefix and a name.
    pub separator: String,
    /// Entries per list page; 0 puts the whole list on one.
    pub page_size: usize,
    /// The least severe log line that is written.
    pub log_level: LogLevel,
    /// How log lines are written.
    pub log_format: LogFormat,
    /// Where calls and events are recorded.
    pub journal: JournalConfig,
    /// A second listener, which serves `/metrics` and the probes to anyone.
    pub metrics_addr: Option<SocketAddr>,
    /// The web UI, if it is on.
    pub admin: Option<Admin>,
    /// How long a call waits for a limit that is its caller's and no upstream's.
    pub queue_timeout: Duration,
    /// What is kept out of all output.
    pub secrets: Secrets,
    /// What the admin UI's terminal runs.
    pub shell: Command,
    /// The enabled upstreams, in the file's order.
    pub upstreams: Vec<Arc<UpstreamConfig>>,
}

impl Config {
    /// The path of `public_url` without its last slash: empty, or such as `/gateway`.
    pub fn path_prefix(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// Streamable HTTP and HTTP+SSE on a listener.
    #[default]
    Http,
    /// One client on standard input and output.
    Stdio,
}

/// Whether `initialize` over Streamable HTTP opens a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sessions {
    /// It does, and a request without one is served all the same.
    #[default]
    Auto,
    /// It does, and a request without one is refused.
    Required,
    /// It does not.
    Off,
}

/// How much the gateway logs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the usual ones")]
pub enum LogLevel {
    Off,
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    #[default]
    Text,
    /// One JSON object to a line.
    Json,
}

/// PEM files, which are read again when they change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// The certificate, then any intermediates.
    pub cert_file: PathBuf,
    /// Its private key.
    pub key_file: PathBuf,
}

/// Where calls and events are recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalConfig {
    /// The journal, or `None` for standard error.
    pub file: Option<PathBuf>,
    /// The size at which a file is rotated.
    pub max_bytes: u64,
    /// Where arguments and results are recorded, if anywhere.
    pub payload_file: Option<PathBuf>,
}
