//! Shutting down without failing a call.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// A shutdown in steps. First the gateway is *leaving*: it says that it is not ready, but serves as before,
/// since a balancer takes a while to notice. It still serves while it *drains*, because a call in flight may
/// need a new request to answer its question. When the calls from before are done it *closes*: streams end,
/// and the listener stops.
#[derive(Clone, Default)]
pub struct Drain {
    is_leaving: Arc<AtomicBool>,
    earlier_calls: TaskTracker,
    later_calls: TaskTracker,
    /// Cancelled when the listener is to stop. That happens at the close, unless someone cancels it sooner.
    pub stop_accepting: CancellationToken,
    pub(crate) closing: CancellationToken,
}

impl Drain {
    /// Reports the gateway as not ready.
    pub fn leave(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    /// Whether clients should go elsewhere.
    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }

    /// Drains, and returns once the calls that were in flight are done.
    pub async fn begin(&self) {
        self.leave();
        self.earlier_calls.close();
        self.earlier_calls.wait().await;
    }

    /// Closes, and returns once the calls that came meanwhile are done too.
    pub async fn close(&self) {
        self.closing.cancel();
        self.stop_accepting.cancel();
        self.later_calls.close();
        self.later_calls.wait().await;
    }

    /// Lets the gateway close, but has it wait then until the token is dropped.
    pub(crate) fn delay_exit(&self) -> TaskTrackerToken {
        self.later_calls.token()
    }

    /// Counts a call as in flight until the token is dropped.
    pub(crate) fn count_call(&self) -> TaskTrackerToken {
        if self.earlier_calls.is_closed() { self.later_calls.token() } else { self.earlier_calls.token() }
    }
}
