//! What an instance's task and its users tell each other.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_protocol::Revision;
use tokio::time::Instant;

use super::freshness::Freshness;
use crate::{
    catalog::{ByEra, PublishedLists},
    mcp::link::Link,
    status::UpstreamState,
};

/// How long a call waits for an upstream that has stopped answering to come back.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub enum Phase {
    #[default]
    Starting,
    Up(ByEra<Arc<Link>>),
    Down {
        /// A phrase that follows the upstream's name.
        cause: String,
        /// When the instance can next be started, if ever.
        next_start: Option<Instant>,
    },
}

#[derive(Default)]
pub struct State {
    pub phase: Phase,
    /// How long the first start took, once it has ended.
    pub first_start: Option<Duration>,
    pub failed_starts: u64,
    pub restarts: u64,
    /// Counts the restarts that a reload or the operator has asked for.
    pub relaunches: u64,
    /// Whether the last start or run ended badly.
    pub has_failed: bool,
    /// Whether the last start failed because nobody is signed in.
    pub needs_sign_in: bool,
    /// Set while the last start or run ended in silence: when that was, or when the present attempt to start began.
    pub unresponsive_since: Option<Instant>,
    /// Whether anyone has asked for the instance since it went down.
    pub is_wanted: bool,
    /// The transport of the last good start.
    pub transport: Option<&'static str>,
    /// The revisions of the last good start.
    pub revisions: Vec<Revision>,
    pub last_failure: Option<(SystemTime, String)>,
    pub lists: PublishedLists,
    /// Indexed by `kind as usize`.
    pub freshness: [Freshness; 4],
}

impl State {
    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting)
    }

    pub fn begin_start(&mut self) {
        self.phase = Phase::Starting;
        self.is_wanted = false;
    }

    /// From this moment calls wait for the new process, whenever the instance's task gets to starting it.
    pub fn relaunch(&mut self) {
        self.relaunches += 1;
        self.phase = Phase::Starting;
        self.unresponsive_since = None;
    }

    /// When a call that has been waiting since `asked` gives up, if the upstream is not expected to answer.
    pub fn give_up_at(&self, asked: Instant) -> Option<Instant> {
        let since = self.unresponsive_since?;
        Some(if self.is_starting() { since.min(asked) } else { asked } + UNRESPONSIVE_TIMEOUT)
    }

    pub fn summary(&self, is_probe: bool) -> UpstreamState {
        match &self.phase {
            _ if self.needs_sign_in => UpstreamState::NeedsSignIn,
            Phase::Up(links) if links.iter().all(|link| link.is_reachable()) => UpstreamState::Up,
            // A probe is stopped on purpose, so all that counts is how its last start went.
            _ if is_probe && !self.has_failed && self.lists.listings.is_some() => UpstreamState::Up,
            // An attempt to reach a silent server hangs for all of its time, and is unlikely to succeed.
            Phase::Starting if self.unresponsive_since.is_none() => UpstreamState::Starting,
            _ if self.lists.is_withdrawn => UpstreamState::GivenUp,
            _ => UpstreamState::Down,
        }
    }
}
