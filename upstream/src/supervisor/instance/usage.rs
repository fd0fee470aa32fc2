//! Whether an instance is in use, and for how long it has not been.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

/// Counts an instance's leases. A call that comes and goes wakes no task, unless one waits for exactly that.
pub struct Usage {
    leases: AtomicUsize,
    created: Instant,
    /// When a lease last ended, in microseconds since `created`.
    last_used: AtomicU64,
    /// Notified when the first lease begins, and when the last one ends.
    changed: Notify,
}

impl Default for Usage {
    fn default() -> Self {
        Self { leases: 0.into(), created: Instant::now(), last_used: 0.into(), changed: Notify::new() }
    }
}

impl Usage {
    pub fn begin(&self) {
        if self.leases.fetch_add(1, SeqCst) == 0 {
            self.changed.notify_waiters();
        }
    }

    pub fn end(&self) {
        // The time comes first, so that whoever finds no lease finds the time at which the last one ended.
        self.last_used.fetch_max(self.created.elapsed().as_micros() as u64, SeqCst);
        if self.leases.fetch_sub(1, SeqCst) == 1 {
            self.changed.notify_waiters();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.leases.load(SeqCst) > 0
    }

    /// When the last lease ended, unless there is one.
    pub fn idle_since(&self) -> Option<Instant> {
        (!self.is_busy()).then(|| self.created + Duration::from_micros(self.last_used.load(SeqCst)))
    }

    /// Resolves once there has been no lease for this long.
    pub async fn idle_for(&self, duration: Duration) {
        loop {
            let changed = self.changed.notified();
            match self.idle_since().map(|since| duration.saturating_sub(since.elapsed())) {
                Some(Duration::ZERO) => return,
                Some(left) => sleep(left).await,
                None => changed.await,
            }
        }
    }

    /// Resolves once there has been a lease at any time since this was called.
    pub fn next_use(&self) -> impl Future<Output = ()> {
        let changed = self.changed.notified();
        let is_busy = self.is_busy();
        async move {
            if !is_busy {
                changed.await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_end_of_the_last_lease() {
        let usage = Usage::default();
        let began = Instant::now();
        let calls = async {
            sleep(MINUTE / 2).await;
            usage.begin();
            sleep(MINUTE * 2).await;
            usage.end();
        };
        tokio::join!(usage.idle_for(MINUTE), calls);
        assert_eq!(began.elapsed().as_secs(), 210);
    }

    #[tokio::test]
    async fn a_lease_that_has_come_and_gone_counts_as_the_next_use() {
        let usage = Usage::default();
        assert!(usage.next_use().now_or_never().is_none());
        let used = usage.next_use();
        usage.begin();
        usage.end();
        assert!(used.now_or_never().is_some());
    }
}
