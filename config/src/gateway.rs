//! The settings of the gateway as a whole.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use secrecy::SecretString;
use url::Url;

use crate::UpstreamConfig;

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
    /// The largest request, in bytes.
    pub body_limit: usize,
    /// The largest message from an upstream, in bytes.
    pub message_limit: usize,
    /// Whether `initialize` opens a session.
    pub sessions: Sessions,
    /// Where the gateway keeps what must survive a restart.
    pub state_dir: PathBuf,
    /// Signs session ids and handles. Without it a key is generated into `state_dir`.
    pub secret_key: Option<SecretString>,
    /// Which tools clients see listed.
    pub catalog_mode: CatalogMode,
    /// Stands between a prefix and a name.
    pub separator: String,
    /// Entries per list page; 0 puts the whole list on one.
    pub page_size: usize,
    /// The least severe log line that is written.
    pub log_level: LogLevel,
    /// The enabled upstreams, in the file's order.
    pub upstreams: Vec<Arc<UpstreamConfig>>,
}

impl Config {
    /// The path of `public_url` without its last slash: empty, or such as `/gateway`.
    pub fn path_prefix(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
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

/// Which tools clients see listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CatalogMode {
    /// All of them.
    #[default]
    Normal,
    /// Three that search, describe and call the rest.
    Lazy,
    /// Three that browse the upstreams by route.
    Discovery,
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
