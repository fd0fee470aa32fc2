//! Knowing when one of an upstream's lists has to be read again.

use std::time::Duration;

use portico_protocol::Era;
use tokio::time::Instant;

/// How long a client waits for a list that is being reread, before it gets the previous one.
pub const REREAD_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a list is trusted when its upstream neither announces changes nor gives a lifetime.
const UNANNOUNCED_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Freshness {
    pub is_stale: bool,
    pub is_being_read: bool,
    /// Whether the last attempt to read the list failed.
    pub has_failed: bool,
    /// The eras in which the upstream has announced a change, which clients hear of even if the list looks the same.
    pub announced: Vec<Era>,
    /// When the last reading began, and the instance's count of tool calls at that time.
    pub read_at: Option<(Instant, u64)>,
    /// How long the last reading took.
    pub read_duration: Duration,
}

impl Freshness {
    /// `is_announced` says whether the upstream can be relied on to announce a change.
    pub fn has_expired(&self, ttl: Duration, is_announced: bool, tool_calls: u64) -> bool {
        self.read_at.is_some_and(|(read_at, calls_before)| match read_at.elapsed() {
            age if self.has_failed => age >= REREAD_TIMEOUT,
            age if is_announced => !ttl.is_zero() && age >= ttl,
            age => age >= ttl && (age >= UNANNOUNCED_LIFETIME || calls_before != tool_calls),
        })
    }

    /// When a client stops waiting for the list. Once one has waited in vain for a reading, no other does.
    pub fn deadline(&self) -> Instant {
        self.read_at.filter(|_| self.is_being_read).map_or_else(Instant::now, |(at, _)| at) + REREAD_TIMEOUT
    }

    pub fn is_settled(&self) -> bool {
        !self.is_stale && !self.is_being_read
    }
}
