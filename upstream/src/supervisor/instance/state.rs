//! What an instance's task and its users tell each other.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_protocol::{Era, Refusal, Revision};
use tokio::time::Instant;

use crate::{
    catalog::{ByEra, PublishedLists},
    mcp::link::Link,
    status::UpstreamState,
};

/// How long a call waits for an upstream that has stopped answering to come back.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a client waits for a list that is being reread, before it gets the previous one.
const REREAD_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a list is trusted when its upstream neither announces changes nor gives a lifetime.
const UNANNOUNCED_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub enum Phase {
    #[default]
    Starting,
    Up(ByEra<Arc<Link>>),
    /// It is stopped for want of use, and a call starts it.
    Asleep,
    Down {
        /// A phrase that follows the upstream's name.
        cause: String,
        /// When the instance can next be started, if ever.
        next_start: Option<Instant>,
    },
}

impl Phase {
    /// The phase of an instance that goes down now, and can be started again after `delay`, if ever.
    pub fn down(delay: Option<Duration>, cause: String) -> Self {
        Self::Down { cause, next_start: delay.map(|delay| Instant::now() + delay) }
    }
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
    /// Set while it is down because the upstream did not accept its caller's credentials.
    pub refusal: Option<Box<Refusal>>,
    /// Set while the last start or run ended in silence: when that was, or when the present attempt to start began.
    pub unresponsive_since: Option<Instant>,
    /// Whether anyone has asked for the instance since it went down or fell asleep.
    pub is_wanted: bool,
    /// Whether the latest start began with the instance asleep.
    pub is_waking: bool,
    /// Set on a probe when a caller's instance has failed to start, to find out whether anyone's would.
    pub needs_check: bool,
    /// When a caller's child was last let start.
    pub started_at: Option<Instant>,
    /// The transport of the last good start.
    pub transport: Option<&'static str>,
    /// The revisions of the last good start.
    pub revisions: Vec<Revision>,
    pub last_failure: Option<(SystemTime, String)>,
    /// Kept by the common instance: the last failure of a caller's own. No other caller may be shown it.
    pub last_caller_failure: Option<(SystemTime, String)>,
    pub lists: PublishedLists,
    /// Indexed by `kind as usize`.
    pub freshness: [Freshness; 4],
}

impl State {
    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting)
    }

    pub fn is_asleep(&self) -> bool {
        matches!(self.phase, Phase::Asleep)
    }

    pub fn begin_start(&mut self) {
        self.is_waking = self.is_asleep();
        self.phase = Phase::Starting;
        self.is_wanted = false;
        self.needs_check = false;
        self.refusal = None;
    }

    /// From this moment calls wait for the new process, whenever the instance's task gets to starting it.
    pub fn relaunch(&mut self) {
        self.relaunches += 1;
        self.is_waking = false;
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
            Phase::Asleep => UpstreamState::Asleep,
            // Waking is part of a call, and no reason for an alert.
            Phase::Starting if self.is_waking => UpstreamState::Up,
            // A probe is stopped on purpose, so all that counts is how its last start went.
            _ if is_probe && !self.has_failed && self.first_start.is_some() => UpstreamState::Up,
            // An attempt to reach a silent server hangs for all of its time, and is unlikely to succeed.
            Phase::Starting if self.unresponsive_since.is_none() => UpstreamState::Starting,
            _ if self.lists.is_withdrawn => UpstreamState::GivenUp,
            _ => UpstreamState::Down,
        }
    }
}

/// What decides when one of an upstream's lists has to be read again.
#[derive(Default)]
pub struct Freshness {
    pub is_stale: bool,
    pub is_being_read: bool,
    /// Whether the last attempt to read the list failed.
    pub has_failed: bool,
    /// The eras in which the upstream has announced a change, which clients hear of even if the list looks the same.
    pub announced: Vec<Era>,
    /// When the last reading began, and the instance's count of tool calls at that time. A caller's session has none
    /// until it is first asked for the list, nor after a time in which it could not hear of changes.
    pub read_at: Option<(Instant, u64)>,
    /// How long the last reading took.
    pub read_duration: Duration,
}

impl Freshness {
    /// `is_announced` says whether the upstream can be relied on to announce a change.
    pub fn has_expired(&self, ttl: Duration, is_announced: bool, tool_calls: u64) -> bool {
        self.read_at.is_none_or(|(read_at, calls_before)| match read_at.elapsed() {
            age if self.has_failed => age >= REREAD_TIMEOUT,
            age if is_announced => !ttl.is_zero() && age >= ttl,
            age => age >= ttl && (age >= UNANNOUNCED_LIFETIME || calls_before != tool_calls),
        })
    }

    /// When a client stops waiting for the list. Once one has waited in vain for a reading, no other does.
    pub fn deadline(&self) -> Instant {
        self.read_at.filter(|_| self.is_being_read).map_or_else(Instant::now, |(at, _)| at) + REREAD_TIMEOUT
    }
}
