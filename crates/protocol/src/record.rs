//! What the inner parts of the stack tell the outer ones about a call.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

/// What has happened to a call so far. Every clone of the call shares it, so a layer that keeps it can read what
/// was added further in, even if the call is cancelled.
#[derive(Clone, Debug, Default)]
pub struct CallRecord(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// How many of the call's requests the upstream may have acted on.
    sent_requests: AtomicUsize,
    is_left_running: AtomicBool,
    /// Unset until the first note, so that a call with none takes no lock.
    notes: OnceLock<Mutex<BTreeMap<&'static str, String>>>,
}

impl CallRecord {
    /// Counts a request that is on its way to the upstream.
    pub fn add_sent(&self) {
        self.0.sent_requests.fetch_add(1, Relaxed);
    }

    /// Takes back a request that turned out not to have arrived.
    pub fn retract_sent(&self) {
        self.0.sent_requests.fetch_sub(1, Relaxed);
    }

    /// Whether the upstream may have acted on the call.
    pub fn was_sent(&self) -> bool {
        self.0.sent_requests.load(Relaxed) > 0
    }

    /// Notes that the reply is about to be dropped although the call's task is not cancelled.
    pub fn leave_running(&self) {
        self.0.is_left_running.store(true, Relaxed);
    }

    /// Whether the call's task goes on without the call.
    pub fn is_left_running(&self) -> bool {
        self.0.is_left_running.load(Relaxed)
    }

    /// Adds a field to the call's journal line, in place of any earlier note of that name. The name must not be one
    /// of the line's own.
    pub fn note(&self, name: &'static str, value: impl Into<String>) {
        self.0.notes.get_or_init(Mutex::default).lock().insert(name, value.into());
    }

    /// The notes so far.
    pub fn notes(&self) -> BTreeMap<&'static str, String> {
        self.0.notes.get().map(|notes| notes.lock().clone()).unwrap_or_default()
    }
}
