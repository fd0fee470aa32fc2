//! Who in this process waits for a change to which task, and which tasks run here.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::{sync::watch, time::timeout};

/// How often a task is read without any sign of a change, since a message between replicas can be lost.
const REREAD_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Watchers(DashMap<String, Watched>);

#[derive(Default)]
struct Watched {
    changes: watch::Sender<()>,
    watches: usize,
    has_runner: bool,
}

impl Watchers {
    pub fn watch(self: &Arc<Self>, key: &str) -> Watch {
        let mut watched = self.0.entry(key.into()).or_default();
        watched.watches += 1;
        Watch {
            watchers: Arc::clone(self),
            key: key.into(),
            changes: watched.changes.subscribe(),
            is_runner: false,
        }
    }

    /// The watch of the task's one runner in this process, unless there is one already.
    pub fn watch_as_runner(self: &Arc<Self>, key: &str) -> Option<Watch> {
        let mut watch = self.watch(key);
        let had_runner = std::mem::replace(&mut self.0.get_mut(key)?.has_runner, true);
        watch.is_runner = !had_runner;
        watch.is_runner.then_some(watch)
    }

    pub fn has_runner(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|watched| watched.has_runner)
    }

    pub fn wake(&self, key: &str) {
        self.0.get(key).inspect(|watched| watched.changes.send_replace(()));
    }
}

pub struct Watch {
    watchers: Arc<Watchers>,
    key: String,
    changes: watch::Receiver<()>,
    is_runner: bool,
}

impl Watch {
    /// Resolves when the task should be read again.
    pub async fn changed(&mut self) {
        drop(timeout(REREAD_INTERVAL, self.changes.changed()).await);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watchers.0.remove_if_mut(&self.key, |_, watched| {
            watched.watches -= 1;
            if self.is_runner {
                watched.has_runner = false;
                // A request that waits for the task then finds it another runner.
                watched.changes.send_replace(());
            }
            watched.watches == 0
        });
    }
}
