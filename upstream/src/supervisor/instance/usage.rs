//! Whether an instance is in use, and for how long it has not been.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use portico_protocol::Question;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

/// Counts an instance's leases. A call that comes and goes wakes no task, unless one waits for exactly that.
pub struct Usage {
    leases: AtomicUsize,
    pub created: Instant,
    /// When a lease last ended, in microseconds since `created`.
    last_used: AtomicU64,
    /// How many `input_required` results wait for their clients to call again. No lease stands for those questions.
    unanswered: AtomicUsize,
    /// When the latest of them counts as abandoned, in microseconds since `created`.
    answers_due: AtomicU64,
    /// Notified when the first lease begins, and when the last one ends.
    changed: Notify,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            leases: 0.into(),
            created: Instant::now(),
            last_used: 0.into(),
            unanswered: 0.into(),
            answers_due: 0.into(),
            changed: Notify::new(),
        }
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
        self.last_used.fetch_max(self.now(), SeqCst);
        if self.leases.fetch_sub(1, SeqCst) == 1 {
            self.changed.notify_waiters();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.leases.load(SeqCst) > 0
    }

    /// Notes that a call has ended in a question, which its client will answer in another call.
    pub fn expect_answer(&self) {
        let now = self.now();
        if self.answers_due.swap(now + Question::ANSWER_TIMEOUT.as_micros() as u64, SeqCst) < now {
            self.unanswered.store(0, SeqCst);
        }
        self.unanswered.fetch_add(1, SeqCst);
    }

    pub fn note_answer(&self) {
        self.unanswered.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).ok();
    }

    /// Whether a client may still come back with the answer to a question.
    pub fn awaits_answer(&self) -> bool {
        self.unanswered.load(SeqCst) > 0 && self.now() < self.answers_due.load(SeqCst)
    }

    /// When the last lease ended, unless there is one. While an answer is expected, it is the time when that is due.
    pub fn idle_since(&self) -> Option<Instant> {
        (!self.is_busy()).then(|| {
            let due = if self.unanswered.load(SeqCst) > 0 { self.answers_due.load(SeqCst) } else { 0 };
            self.created + Duration::from_micros(self.last_used.load(SeqCst).max(due))
        })
    }

    fn now(&self) -> u64 {
        self.created.elapsed().as_micros() as u64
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

    #[tokio::test(start_paused = true)]
    async fn a_question_that_is_never_answered_counts_as_use_for_ten_minutes() {
        let usage = Usage::default();
        let began = Instant::now();
        usage.expect_answer();
        usage.idle_for(MINUTE).await;
        assert_eq!(began.elapsed(), MINUTE * 11);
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
