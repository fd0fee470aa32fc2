//! How an upstream is doing, as the probes, the metrics, the admin UI, REST and the commands all show it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_config::UpstreamConfig;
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
    /// How often it has been started again after a failure.
    pub restarts: u64,
    /// When it last failed, and why, as a phrase that follows its name.
    pub last_failure: Option<(SystemTime, String)>,
}

impl UpstreamStatus {
    /// Whether it could take a call, as far as is known.
    pub fn is_up(&self) -> bool {
        self.state == UpstreamState::Up
    }
}

/// What an upstream is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpstreamState {
    /// It is on its way up.
    Starting,
    /// It can take calls.
    Up,
    /// It waits for someone to sign in to it.
    NeedsSignIn,
    /// It has failed, and will be tried again.
    Down,
    /// It has failed, and will not be tried again unless a request asks for it.
    GivenUp,
}
