//! How long an instance that is down stays down.

use std::time::Duration;

use portico_config::{Launch, Restart};

/// The least time between attempts to reach a remote upstream, however many calls ask.
pub const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

/// When the next start may come.
#[derive(Clone, Copy)]
pub struct Backoff {
    /// After this long, if someone asks for it.
    pub on_demand: Option<Duration>,
    /// After this long in any case.
    pub unasked: Option<Duration>,
}

impl Backoff {
    pub fn after(failures: u32, restart: Restart, launch: &Launch) -> Self {
        let doubling = 2u32.saturating_pow(failures.saturating_sub(1));
        let backoff = Some(restart.initial_backoff.saturating_mul(doubling).min(restart.max_backoff));
        let exhausted = restart.max_attempts > 0 && failures > restart.max_attempts;
        let (on_demand, unasked) = match launch {
            Launch::Remote(_) | Launch::RelayOnly => (Some(RECONNECT_INTERVAL), backoff),
            Launch::Command(_) if restart.enabled && exhausted => (Some(restart.max_backoff), None),
            Launch::Command(_) if restart.enabled => (backoff, backoff),
            Launch::Command(_) | Launch::Blocked(_) => (None, None),
        };
        Self { on_demand, unasked }
    }
}

#[cfg(test)]
mod tests {
    use portico_config::{CommandTemplate, Remote};

    use super::*;

    const RESTART: Restart = Restart {
        enabled: true,
        initial_backoff: Duration::from_secs(1),
        max_backoff: Duration::from_secs(5),
        max_attempts: 4,
    };

    fn seconds(backoff: Backoff) -> (Option<u64>, Option<u64>) {
        (backoff.on_demand.map(|delay| delay.as_secs()), backoff.unasked.map(|delay| delay.as_secs()))
    }

    #[test]
    fn a_child_backs_off_then_waits_to_be_asked() {
        let child = Launch::Command(CommandTemplate::default());
        let unasked = (1..=5).map(|failures| seconds(Backoff::after(failures, RESTART, &child)).1);
        assert_eq!(unasked.collect::<Vec<_>>(), [Some(1), Some(2), Some(4), Some(5), None]);
        assert_eq!(seconds(Backoff::after(5, RESTART, &child)), (Some(5), None));
        assert_eq!(seconds(Backoff::after(1, Restart { enabled: false, ..RESTART }, &child)), (None, None));
        assert_eq!(
            seconds(Backoff::after(u32::MAX, Restart { max_attempts: 0, ..RESTART }, &child)),
            (Some(5), Some(5))
        );
    }

    #[test]
    fn a_remote_upstream_is_never_given_up_on() {
        let remote = Launch::Remote(Remote::at("http://localhost".parse().unwrap()));
        assert_eq!(
            seconds(Backoff::after(u32::MAX, Restart { enabled: false, ..RESTART }, &remote)),
            (Some(0), Some(5))
        );
    }
}
