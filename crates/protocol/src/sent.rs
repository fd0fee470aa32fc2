//! Whether a call may have reached its upstream.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Counts the requests of one call that its upstream may have acted on. Clones share the count, so a layer that
/// gives up on a call can tell whether it is safe to repeat.
#[derive(Clone, Debug, Default)]
pub struct SentRequests(Arc<AtomicUsize>);

impl SentRequests {
    /// Counts a request that is on its way.
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    /// Takes back a request that turned out not to have arrived.
    pub fn retract(&self) {
        self.0.fetch_sub(1, Relaxed);
    }

    /// Whether the upstream may have acted on the call.
    pub fn any(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}
