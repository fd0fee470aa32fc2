//! The settings of one upstream.

use std::{collections::BTreeMap, ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration};

use http::HeaderMap;
use portico_protocol::CallSettings;
use url::Url;

use crate::glob;

/// One MCP server behind the gateway, with the global defaults folded in.
#[derive(Clone, Debug)]
pub struct UpstreamConfig {
    /// Unique, and made of letters, digits, `_` and `-`.
    pub name: String,
    /// What it is for, in the operator's words.
    pub description: Option<String>,
    /// How to reach it.
    pub launch: Launch,
    /// How its program gets onto this machine.
    pub install: Option<Install>,
    /// Goes before its tool and prompt names; empty leaves them as they are.
    pub prefix: String,
    /// Its address in REST, the relay and `discovery` mode: unique, with a leading `/` and no trailing one.
    pub route: String,
    /// Where `{route}/http` leads, if anywhere.
    pub relay: Option<Relay>,
    /// Whether its tools are listed directly in `lazy` and `discovery` modes too.
    pub expose: bool,
    /// Whether callers share it.
    pub instance: Instancing,
    /// What it may ask of clients.
    pub client_capabilities: ClientCapabilities,
    /// The era in which it is spoken to.
    pub protocol: Protocol,
    /// How its tools are filtered and presented.
    pub tools: ToolRules,
    /// What the layers apply to its calls. Each of its targets holds this.
    pub calls: Arc<CallSettings>,
    /// How long it may take to start and list its tools.
    pub startup_timeout: Duration,
    /// How it is checked for silence.
    pub health: HealthChecks,
    /// What happens when it stops.
    pub restart: Restart,
}

impl UpstreamConfig {
    /// How the gateway signs in to it, if it does.
    pub fn oauth(&self) -> Option<&UpstreamOAuth> {
        match &self.launch {
            Launch::Remote(remote) => remote.oauth.as_deref(),
            Launch::Command(_) | Launch::Blocked(_) => None,
        }
    }

    /// Whether a process or session that was started for `other` can go on serving under these settings.
    pub fn launches_like(&self, other: &Self) -> bool {
        (&self.launch, self.protocol, self.client_capabilities)
            == (&other.launch, other.protocol, other.client_capabilities)
    }
}

/// When an upstream is asked whether it still answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HealthChecks {
    /// The time between checks. A call that times out brings one forward.
    pub interval: Duration,
    /// How long a check waits for its answer, unless a call may be keeping the server busy.
    pub timeout: Duration,
}

impl Default for HealthChecks {
    fn default() -> Self {
        Self { interval: Duration::from_secs(30), timeout: Duration::from_secs(10) }
    }
}

/// How to reach an upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    /// A child process, spoken to over stdio.
    Command(Command),
    /// A server at a URL.
    Remote(Remote),
    /// It cannot start, for this reason: a variable that it needs is unset, say.
    Blocked(String),
}

/// A child process.
#[derive(Clone, PartialEq, Eq)]
pub struct Command {
    /// A path, or a bare name to look up in the child's `PATH`.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its whole environment: what `env_isolation` lets through, then its own `env`.
    pub env: BTreeMap<OsString, OsString>,
    /// Its working directory, if not the gateway's.
    pub cwd: Option<PathBuf>,
}

/// How a child's program is installed.
#[derive(Clone, PartialEq, Eq)]
pub struct Install {
    /// What the commands make. They run in its parent.
    pub directory: PathBuf,
    /// Shell commands, of which there is at least one.
    pub commands: Vec<String>,
    /// Their whole environment, which is the child's; or why they cannot run.
    pub env: Result<BTreeMap<OsString, OsString>, String>,
}

/// A server at a URL.
#[derive(Clone, PartialEq, Eq)]
pub struct Remote {
    /// An `http` or `https` URL. A user and password in it have moved to `headers`.
    pub url: Url,
    /// Its transport, or `None` to find out by probing.
    pub kind: Option<RemoteKind>,
    /// Sent with every request. The values are marked sensitive.
    pub headers: HeaderMap,
    /// How the gateway signs in to it, if it does.
    pub oauth: Option<Box<UpstreamOAuth>>,
}

/// The gateway as the OAuth client of an upstream. All that is left out is discovered.
#[derive(Clone, PartialEq, Eq)]
pub struct UpstreamOAuth {
    /// How tokens are got.
    pub grant: GrantType,
    /// A client that is registered at the issuer.
    pub client_id: Option<String>,
    /// That client's secret.
    pub client_secret: Option<String>,
    /// The URL of a client ID metadata document, as it was written.
    pub client_metadata_url: Option<String>,
    /// The issuer, whichever one the upstream names, as it was written.
    pub issuer: Option<String>,
    /// What to ask for, in place of what the upstream suggests.
    pub scopes: Vec<String>,
    /// Further parameters of the request for authorization. An empty one is not sent.
    pub authorize_params: BTreeMap<String, String>,
    /// The `resource` to ask for, in place of the upstream's own. If it is empty, none is sent.
    pub resource: Option<String>,
    /// Whether the issuer is taken to have PKCE although it does not say so.
    pub assume_pkce: bool,
    /// Where `portico login` has the browser sent back to.
    pub redirect_uri: Option<Url>,
}

/// How the gateway gets an upstream's tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GrantType {
    /// A person signs in.
    #[default]
    AuthorizationCode,
    /// The client's secret is enough.
    ClientCredentials,
}

/// Whether a text is one OAuth scope.
pub fn is_scope(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}

/// An upstream's own HTTP server.
#[derive(Clone, Debug)]
pub struct Relay {
    /// The base that no request leaves. It has no user, query or fragment.
    pub url: Url,
    /// Set on every request. The values are marked sensitive.
    pub headers: HeaderMap,
    /// Whether `relay_port` gave the URL, rather than `relay_url`.
    pub is_port: bool,
    /// How long an exchange may move no data.
    pub idle_timeout: Duration,
}

// Arguments, variables and URLs hold secrets too often to be printed.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}

impl fmt::Debug for Install {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Install").field("directory", &self.directory).finish_non_exhaustive()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

/// The transport of a remote upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteKind {
    /// Streamable HTTP.
    Http,
    /// HTTP+SSE.
    Sse,
}

/// Whether callers share an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instancing {
    /// One process or session serves everyone.
    Shared,
    /// Each caller gets its own.
    PerCaller {
        /// How long an unused one lives.
        idle_timeout: Duration,
        /// How many may exist at once.
        max_instances: usize,
    },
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The client's own, where the upstream has it.
    #[default]
    Auto,
    /// The revisions that begin with `initialize`.
    Legacy,
    /// Revision 2026-07-28.
    Modern,
}

/// What happens when a child stops. Remote upstreams use the backoff alone, and never give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    /// Whether it is started again.
    pub enabled: bool,
    /// The first wait, doubled after each failure.
    pub initial_backoff: Duration,
    /// The longest wait.
    pub max_backoff: Duration,
    /// Restarts in a row before giving up; 0 never gives up.
    pub max_attempts: u32,
}

impl Restart {
    /// One start and no other. Remote upstreams heed only the backoff, so it is a year.
    pub const NEVER: Self = {
        let year = Duration::from_secs(365 * 86_400);
        Self { enabled: false, initial_backoff: year, max_backoff: year, max_attempts: 0 }
    };
}

/// How an upstream's tools are filtered and presented. Keys are the upstream's own tool names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolRules {
    /// Patterns with `*`. If there are any, only tools that match one are shown.
    pub allow: Vec<String>,
    /// Patterns with `*` for tools that are hidden, whatever `allow` says.
    pub deny: Vec<String>,
    /// Whole client-facing names.
    pub rename: BTreeMap<String, String>,
    /// Descriptions that replace the upstream's.
    pub describe: BTreeMap<String, String>,
    /// Titles that replace the upstream's.
    pub title: BTreeMap<String, String>,
    /// The longest description, in characters.
    pub max_description: Option<usize>,
    /// Whether `annotations` is left out.
    pub strip_annotations: bool,
    /// Whether `outputSchema` is left out.
    pub strip_output_schema: bool,
}

impl ToolRules {
    /// Whether `allow` and `deny` let the tool of this original name through.
    pub fn shows(&self, tool: &str) -> bool {
        let matches = |pattern: &String| glob::matches(pattern, tool);
        (self.allow.is_empty() || self.allow.iter().any(matches)) && !self.deny.iter().any(matches)
    }
}
