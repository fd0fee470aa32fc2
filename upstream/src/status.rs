//! How an upstream is doing, as the probes, the metrics, the admin UI, REST and the commands all show it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_config::{Launch, RemoteKind, UpstreamConfig};
use portico_protocol::Revision;

/// One upstream at one moment. None of the text has been redacted.
#[derive(Clone, Debug)]
pub struct UpstreamStatus {
    /// The upstream's settings.
    pub upstream: Arc<UpstreamConfig>,
    /// What it is doing.
    pub state: UpstreamState,
    /// Why it is not up, as a phrase that follows its name. `None` exactly when it is up.
    pub error: Option<String>,
    /// How long its first start took, once that has succeeded or failed.
    pub first_start: Option<Duration>,
    /// The transport of its last good start: `stdio`, `http` or `sse`.
    pub transport: Option<&'static str>,
    /// The revisions of its last good start, one for each era that it is spoken to in.
    pub revisions: Vec<Revision>,
    /// How many tools, prompts, resources and templates it lists, after filtering.
    pub counts: [usize; 4],
    /// Its callers' own instances, if it keeps its callers apart.
    pub instances: Option<InstanceCounts>,
    /// How often it, or a caller's own child, has been started again after a failure.
    pub restarts: u64,
    /// When it last failed, and why, as a phrase that follows its name.
    pub last_failure: Option<(SystemTime, String)>,
}

impl UpstreamStatus {
    /// Whether it could take a call, as far as is known.
    pub fn is_up(&self) -> bool {
        self.state.is_up()
    }

    /// Whether it is in order but has listed nothing, since it takes a caller's own credentials for that.
    pub fn lists_only_for_callers(&self) -> bool {
        self.is_up() && self.upstream.varies_by_caller() && self.revisions.is_empty()
    }

    /// The transport of its last good start, or else the one that its settings name, if they do.
    pub fn transport_name(&self) -> Option<&'static str> {
        self.transport.or(match &self.upstream.launch {
            Launch::Command(_) => Some("stdio"),
            Launch::Remote(remote) if remote.openapi.is_some() => Some("openapi"),
            Launch::Remote(remote) => remote.kind.map(RemoteKind::name),
            Launch::RelayOnly => Some("relay"),
            Launch::Blocked(_) => None,
        })
    }

    /// The names of the revisions of its last good start.
    pub fn revision_names(&self) -> Vec<&'static str> {
        let speaks_mcp = self.upstream.launch.is_mcp_server();
        self.revisions.iter().filter(|_| speaks_mcp).map(|revision| revision.name()).collect()
    }

    /// The same status with `redact` applied to the causes of its failures, which may quote a child's output.
    pub fn redacted(mut self, redact: impl Fn(&str) -> String) -> Self {
        for cause in self.error.iter_mut().chain(self.last_failure.as_mut().map(|(_, cause)| cause)) {
            *cause = redact(cause);
        }
        self
    }
}

/// How many callers have an instance of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InstanceCounts {
    /// Those that can take a call.
    pub up: usize,
    /// Those whose last start or run ended badly.
    pub failed: usize,
    /// Those that have been stopped to make room for another, in all.
    pub evicted: u64,
}

/// What an upstream is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamState {
    /// It is on its way up.
    Starting,
    /// It can take calls.
    Up,
    /// It is stopped for want of use, and a call starts it.
    Asleep,
    /// It waits for someone to sign in to it.
    NeedsSignIn,
    /// It has failed, and will be tried again.
    Down,
    /// It has failed, and will not be tried again unless a request asks for it.
    GivenUp,
}

/// What each view calls a state.
pub struct StateNames {
    /// The `status` in REST and in the `discovery` mode, which leave it out while the upstream is up.
    pub code: Option<&'static str>,
    /// The admin UI's badge.
    pub label: &'static str,
    /// The outcome of a single start, as `portico doctor` prints it.
    pub verdict: &'static str,
}

impl UpstreamState {
    /// Whether an upstream in this state could take a call.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Up | Self::Asleep)
    }

    /// What each view calls this state.
    pub fn names(self) -> StateNames {
        let (code, label, verdict) = match self {
            Self::Up => (None, "Up", "OK"),
            Self::Asleep => (None, "Asleep", "OK"),
            Self::Starting => (Some("starting"), "Starting", "FAIL"),
            Self::NeedsSignIn => (Some("needs_sign_in"), "Needs sign-in", "needs sign-in"),
            Self::Down => (Some("down"), "Down", "FAIL"),
            Self::GivenUp => (Some("down"), "Failed", "FAIL"),
        };
        StateNames { code, label, verdict }
    }
}
