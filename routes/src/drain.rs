//! Shutting down without failing a call.

use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

/// A shutdown in two steps. While it *drains*, the gateway says that it is not ready but serves as
/// before, because a call in flight may need a new request to answer its question. When the calls from
/// before are done it *closes*: streams end, and the listener stops.
#[derive(Default)]
pub struct Drain {
    earlier_calls: TaskTracker,
    later_calls: TaskTracker,
    closing: CancellationToken,
}

impl Drain {
    /// Drains, and returns once the calls that were in flight are done.
    pub async fn begin(&self) {
        self.earlier_calls.close();
        self.earlier_calls.wait().await;
    }

    /// Closes, and returns once the calls that came meanwhile are done too.
    pub async fn close(&self) {
        self.closing.cancel();
        self.later_calls.close();
        self.later_calls.wait().await;
    }

    /// Cancelled when the gateway closes.
    pub fn closing(&self) -> &CancellationToken {
        &self.closing
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.earlier_calls.is_closed()
    }

    /// Counts a call as in flight until the token is dropped.
    pub(crate) fn count_call(&self) -> TaskTrackerToken {
        if self.has_begun() { self.later_calls.token() } else { self.earlier_calls.token() }
    }
}
