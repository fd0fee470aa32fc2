//! For how long a failed start spares clients the wait for the next one.
//!
//! A client that starts the gateway for one list stops it again before an upstream that is not waited for can come up.
//! So a failure must be forgotten, or a server that has been mended, or that was only slow to download, stays hidden.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// To wait again for a start that fails sooner than this costs little.
const CHEAP_WAIT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(86_400);
const PAUSE_GROWTH: u32 = 8;

/// A start that failed, or had not ended when `startup_wait` had passed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Failure {
    startup_wait: Duration,
    /// For how long lists do not wait for the upstream.
    pause: Duration,
}

impl Failure {
    /// The failure that follows `last`. `waited` is how long lists waited for this start, if they did.
    pub fn after(last: Option<Self>, waited: Option<Duration>, startup_wait: Duration) -> Self {
        let pause = match (last, waited) {
            (Some(last), None) => last.pause,
            (Some(last), Some(waited)) if waited > CHEAP_WAIT => last.pause.saturating_mul(PAUSE_GROWTH),
            _ => FIRST_PAUSE,
        };
        Self { startup_wait, pause: pause.min(MAX_PAUSE) }
    }

    /// An operator who has raised `startup_wait` wants the upstream to have another chance.
    pub fn ends_wait(self, age: Duration, startup_wait: Duration) -> bool {
        age < self.pause && startup_wait <= self.startup_wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_secs(20);

    #[test]
    fn one_slow_start_hides_an_upstream_for_only_a_minute() {
        let failure = Failure::after(None, Some(WAIT), WAIT);
        assert!(failure.ends_wait(Duration::from_secs(59), WAIT));
        assert!(!failure.ends_wait(Duration::from_secs(60), WAIT));
    }

    #[test]
    fn the_pause_grows_only_with_each_long_wait_in_vain() {
        let long = Some(WAIT);
        let mut last = None;
        let pauses = [long, long, None, long, long, long, Some(Duration::ZERO)].map(|waited| {
            let failure = Failure::after(last, waited, WAIT);
            last = Some(failure);
            failure.pause.as_secs() / 60
        });
        assert_eq!(pauses, [1, 8, 8, 64, 512, 1440, 1]);
    }
}
