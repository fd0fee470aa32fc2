//! The children of one upstream that are alive, and when another may join them.
//!
//! A server may hold a port or a lock, so no child of the gateway's own making runs beside a caller's if that can be
//! helped. A child counts until it has exited, which keeps their number within `max_instances`.

use std::{sync::Arc, time::Duration};

use portico_protocol::Caller;
use tokio::{sync::watch, time::timeout};

/// How long a start under new settings waits for the processes from before to finish their calls.
pub const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// Whom a child runs for.
#[derive(Clone, PartialEq, Eq)]
pub enum Purpose {
    Shared,
    Probe,
    Caller(Caller),
}

#[derive(Default)]
pub struct Processes(watch::Sender<Vec<Purpose>>);

/// One child's place among the [`Processes`], which is given up when this is dropped.
pub struct ProcessPermit {
    processes: Arc<Processes>,
    purpose: Purpose,
}

impl Processes {
    /// Counts a child at once.
    pub fn add(self: &Arc<Self>, purpose: Purpose) -> ProcessPermit {
        self.0.send_modify(|running| running.push(purpose.clone()));
        ProcessPermit { processes: Arc::clone(self), purpose }
    }

    /// Counts a child at once, and gives those that are on their way out a moment to go.
    pub async fn add_after_handover(self: &Arc<Self>, purpose: Purpose) -> ProcessPermit {
        let permit = self.add(purpose);
        drop(timeout(HANDOVER_TIMEOUT, self.0.subscribe().wait_for(|running| running.len() == 1)).await);
        permit
    }

    /// Gives an earlier child of this caller a moment to go, since both would use the same files.
    pub async fn hand_over_for(&self, caller: &Caller) {
        let earlier = Purpose::Caller(caller.clone());
        drop(
            timeout(HANDOVER_TIMEOUT, self.0.subscribe().wait_for(|running| !running.contains(&earlier)))
                .await,
        );
    }

    /// Counts a caller's child once no probe runs, and there are fewer than `limit` others.
    pub async fn add_for_caller(
        self: &Arc<Self>,
        caller: &Caller,
        limit: impl Fn() -> usize,
    ) -> ProcessPermit {
        let has_room = |running: &[Purpose]| {
            let others = running.iter().filter(|other| matches!(other, Purpose::Caller(_)));
            others.count() < limit() && !running.contains(&Purpose::Probe)
        };
        self.add_when(Purpose::Caller(caller.clone()), has_room).await
    }

    /// Counts a child once there is no other.
    pub async fn add_when_alone(self: &Arc<Self>, purpose: Purpose) -> ProcessPermit {
        self.add_when(purpose, <[_]>::is_empty).await
    }

    async fn add_when(
        self: &Arc<Self>,
        purpose: Purpose,
        has_room: impl Fn(&[Purpose]) -> bool,
    ) -> ProcessPermit {
        let mut changes = self.0.subscribe();
        let try_to_add = |running: &mut Vec<Purpose>| {
            let is_added = has_room(running);
            running.extend(is_added.then(|| purpose.clone()));
            is_added
        };
        while !self.0.send_if_modified(try_to_add) {
            // `self` holds the sender, so waiting for a change cannot fail.
            drop(changes.changed().await);
        }
        ProcessPermit { processes: Arc::clone(self), purpose }
    }

    /// Whether a child runs that is not this caller's.
    pub fn has_other_than(&self, caller: &Caller) -> bool {
        self.0.borrow().iter().any(|other| !matches!(other, Purpose::Caller(owner) if owner == caller))
    }
}

impl Drop for ProcessPermit {
    fn drop(&mut self) {
        self.processes.0.send_modify(|running| {
            if let Some(position) = running.iter().position(|other| *other == self.purpose) {
                running.swap_remove(position);
            }
        });
    }
}
