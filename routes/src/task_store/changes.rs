//! Who in this process waits for a change to which task, and which tasks have their runners here.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

/// How often a task is read without any sign of a change, since a message between replicas can be lost.
const REREAD_INTERVAL: Duration = Duration::from_secs(10);
/// How long a request waits for news from the upstream, before it is answered with what is known.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
pub const MAX_REFRESHES: usize = 16;

/// A request that a runner bring its record up to date. Dropping it says that the record is.
pub type Refresh = oneshot::Sender<()>;

#[derive(Default)]
pub struct Watchers(DashMap<String, Watched>);

#[derive(Default)]
struct Watched {
    changes: watch::Sender<()>,
    watches: usize,
    runner: Option<mpsc::Sender<Refresh>>,
}

impl Watchers {
    pub fn watch(self: &Arc<Self>, key: &str) -> Watch {
        let mut watched = self.0.entry(key.into()).or_default();
        watched.watches += 1;
        let changes = watched.changes.subscribe();
        Watch { watchers: Arc::clone(self), key: key.into(), changes, is_runner: false }
    }

    /// Makes room for the task's one runner in this process, unless there is one already.
    pub fn watch_as_runner(self: &Arc<Self>, key: &str) -> Option<RunnerWatch> {
        let mut watch = self.watch(key);
        let (sender, refreshes) = mpsc::channel(MAX_REFRESHES);
        self.0.get_mut(key).filter(|watched| watched.runner.is_none())?.runner = Some(sender);
        watch.is_runner = true;
        Some(RunnerWatch { watch, refreshes })
    }

    /// Says whether a task has its runner here. With `refresh`, that is first given a moment to ask the upstream.
    pub async fn has_runner(&self, key: &str, refresh: bool) -> bool {
        let Some(runner) = self.0.get(key).and_then(|watched| watched.runner.clone()) else { return false };
        let (request, done) = oneshot::channel();
        if refresh && runner.try_send(request).is_ok() {
            drop(timeout(REFRESH_TIMEOUT, done).await);
        }
        true
    }

    pub fn wake(&self, key: &str) {
        self.0.get(key).inspect(|watched| watched.changes.send_replace(()));
    }
}

pub struct RunnerWatch {
    pub watch: Watch,
    pub refreshes: mpsc::Receiver<Refresh>,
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
                watched.runner = None;
                // A request that waits for the task then finds it another runner.
                watched.changes.send_replace(());
            }
            watched.watches == 0
        });
    }
}
