//! How much may be asked, and how often.

use std::time::Duration;

/// The limits of one upstream, or of one caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// How often calls may begin.
    pub rate: Option<Rate>,
    /// How many may be in flight.
    pub max_concurrent: Option<usize>,
}

/// A token bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The time in which one token comes back. Never zero.
    pub interval: Duration,
    /// How many tokens it holds. Never zero.
    pub burst: u32,
}

/// How a call that is safe to repeat is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Attempts after the first.
    pub max_retries: u32,
    /// The first wait, doubled each time.
    pub base_delay: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { max_retries: 2, base_delay: Duration::from_millis(300) }
    }
}
