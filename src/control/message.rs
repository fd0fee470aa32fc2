//! What a command and a gateway say to each other. The gateway redacts each text, and the command escapes it.

use std::{fmt, time::Duration};

use portico_upstream::{UpstreamState, UpstreamStatus};
use serde::{Deserialize, Serialize};

use crate::{output::inert, render};

/// The longest that a gateway works on a request, which is how long a restart waits for its upstream.
pub const WORK_TIMEOUT: Duration = Duration::from_secs(120);

/// What a gateway sends: a value, or a phrase that says why there is none.
pub type Answer<T> = Result<T, String>;

/// A gateway's first message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    pub version: String,
    /// The absolute path of its config file. The demo has none.
    pub config: Option<String>,
    /// Where clients connect. A gateway on standard input and output has none.
    pub url: Option<String>,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} ({})", self.pid, inert(self.config.as_deref().unwrap_or("the demo")))
    }
}

/// `Status` is answered with a [`Status`], and the others with a phrase that says what was done.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Reload,
    /// Reloads files that a command has just written. They are complete, so they may have no upstreams.
    ApplyEdit,
    Restart(String),
}

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub uptime_seconds: u64,
    pub stopping: bool,
    pub calls_in_flight: usize,
    pub upstreams: Vec<Upstream>,
}

#[derive(Serialize, Deserialize)]
pub struct Upstream {
    pub name: String,
    /// Whether it could take a call.
    pub ok: bool,
    pub state: String,
    pub transport: Option<String>,
    pub tools: usize,
    /// Whether each caller has an instance of their own. If so, those are the instances that are counted.
    pub per_caller: bool,
    pub instances: usize,
    pub failed_instances: usize,
    pub restarts: u64,
    pub last_error: Option<LastError>,
}

#[derive(Serialize, Deserialize)]
pub struct LastError {
    /// A missing sign-in is no failure, and has no time.
    pub time: Option<String>,
    /// A phrase that follows the upstream's name.
    pub message: String,
}

impl From<UpstreamStatus> for Upstream {
    fn from(status: UpstreamStatus) -> Self {
        let failure = status.last_failure.clone().filter(|_| status.state != UpstreamState::NeedsSignIn);
        let last_error = match failure {
            Some((time, message)) => Some(LastError { time: Some(render::timestamp(time)), message }),
            None if status.state == UpstreamState::Starting => None,
            None => status.error.clone().map(|message| LastError { time: None, message }),
        };
        Self {
            name: status.upstream.name.clone(),
            ok: status.is_up(),
            state: status.state.names().label.to_lowercase().replace([' ', '-'], "_"),
            transport: status.transport_name().map(String::from),
            tools: status.counts[0],
            per_caller: status.instances.is_some(),
            instances: status.instances.map_or(usize::from(status.state == UpstreamState::Up), |it| it.up),
            failed_instances: status.instances.map_or(0, |counts| counts.failed),
            restarts: status.restarts,
            last_error,
        }
    }
}

/// How many upstreams are up, and how many tools those have, as in `2 of 3 upstreams up, 14 tools`.
pub fn totals(upstreams: &[Upstream]) -> String {
    let up = || upstreams.iter().filter(|upstream| upstream.ok);
    let tools = render::counted(up().map(|upstream| upstream.tools).sum::<usize>(), "tool");
    format!("{} of {} up, {tools}", up().count(), render::counted(upstreams.len(), "upstream"))
}
