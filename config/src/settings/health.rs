//! The keys that say how an upstream is watched and restarted.

use std::time::Duration;

use super::{Table, declare::declare};
use crate::{
    Result,
    value::{self, YEAR, seconds},
};

declare! {
    /// When an upstream is asked whether it still answers. An upstream's keys default to the `gateway`'s.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct HealthChecks, read from (table, gateway: Option<Self>) {
        /// The time between checks; 0 checks only after a call has timed out.
        interval: Duration {
            shape: Text; parse: value::timeout; default: gateway.map_or(seconds(30), |it| it.interval);
        }
        /// How long a check waits for its answer.
        timeout: Duration {
            shape: Text; parse: value::timeout; default: gateway.map_or(seconds(10), |it| it.timeout);
        }
    }
}

declare! {
    /// What happens when a child stops. Remote upstreams use the backoff alone, and never give up.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Restart, read from (table) {
        /// Whether it is started again.
        enabled: bool { shape: Switch; parse: value::boolean; default: true; }
        /// The first wait, which then doubles.
        initial_backoff: Duration {
            shape: Text; parse: value::delay;
            // Each bound's default gives way to the other bound, if that was written.
            default: table.parse("max_backoff", value::delay)?.unwrap_or(YEAR).min(seconds(1));
        }
        /// The longest wait.
        max_backoff: Duration { shape: Text; parse: value::delay; default: initial_backoff.max(seconds(30)); }
        /// Restarts in a row before giving up; 0 is no limit.
        max_attempts: u32 { shape: Count; parse: value::count; default: 5; }
    }
}

impl Restart {
    /// One start and no other. Remote upstreams heed only the backoff, so it is a year.
    pub const NEVER: Self =
        Self { enabled: false, initial_backoff: YEAR, max_backoff: YEAR, max_attempts: 0 };
}

pub(super) fn restart(gateway: &Table<'_>) -> Result<Restart> {
    let table = gateway.table("restart")?;
    let restart = Restart::read(&table)?;
    if restart.initial_backoff > restart.max_backoff {
        return Err(table.error("`initial_backoff` must not be longer than `max_backoff`"));
    }
    Ok(restart)
}
