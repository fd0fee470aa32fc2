//! The tasks that clients hold, in the store. That is their only state, so any replica can answer for one, and so can
//! the gateway after a restart. A request changes the record, and whoever runs the call acts on the change.

mod changes;
mod index;
pub mod record;

use std::{sync::Arc, time::SystemTime};

use dashmap::DashMap;
use futures_util::{StreamExt, stream};
use portico_protocol::Caller;
use portico_store::{Change, ReplicaError, Replicas, Result, Store, Table, Topic};
use tokio::sync::Mutex;

use self::{
    changes::Watchers,
    index::Index,
    record::{MAX_TTL, StoredAnswer, TaskRecord},
};
pub use self::{
    changes::{MAX_REFRESHES, Refresh, RunnerWatch},
    index::MAX_TASKS,
};

const CHANGED: Topic<String, ()> = Topic::new("task changed");
/// Carries the arguments of [`Watchers::has_runner`].
const HAS_RUNNER: Topic<(String, bool), bool> = Topic::new("task runner");

/// Every caller's tasks.
pub struct TaskStore {
    records: Table<TaskRecord>,
    /// These are apart from the records, which are read far more often.
    outcomes: Table<StoredAnswer>,
    /// By caller.
    indexes: Table<Index>,
    /// A caller's lock keeps a burst of its tasks from undoing each other's attempts to write its index.
    index_locks: DashMap<String, Arc<Mutex<()>>>,
    pub(crate) watchers: Arc<Watchers>,
    replicas: Option<Replicas>,
}

impl TaskStore {
    /// The tasks in this store.
    pub fn new(store: &Store) -> Self {
        Self {
            records: store.encrypted_table("tasks"),
            outcomes: store.encrypted_table("task outcomes"),
            indexes: store.table("task indexes"),
            index_locks: DashMap::new(),
            watchers: Arc::default(),
            replicas: store.replicas().cloned(),
        }
    }

    pub(crate) fn serve(&self, replicas: &Replicas) {
        let watchers = Arc::clone(&self.watchers);
        replicas.serve(&CHANGED, move |key| stream::iter([watchers.wake(&key)]));
        let watchers = Arc::clone(&self.watchers);
        replicas.serve(&HAS_RUNNER, move |(key, refresh)| {
            let watchers = Arc::clone(&watchers);
            stream::once(async move { watchers.has_runner(&key, refresh).await })
        });
    }

    /// Stores a new task, and says whether its caller had room for it.
    pub(crate) async fn add(&self, caller: &Caller, key: &str, record: &TaskRecord) -> Result<bool> {
        let has_room = self.change_index(caller, |index| index.add(key)).await?;
        if has_room {
            self.records.put(key, record, Some(record.expiry())).await?;
        }
        Ok(has_room)
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Option<TaskRecord>> {
        self.records.get(key).await
    }

    pub(crate) async fn keys_of(&self, caller: &Caller) -> Result<impl Iterator<Item = String>> {
        Ok(self.indexes.get(caller.lasting_name()).await?.unwrap_or_default().keys())
    }

    /// Changes a task if it is still running, and returns it as it then stands. `edit` may be called more than once.
    pub(crate) async fn change(
        &self,
        key: &str,
        mut edit: impl FnMut(&mut TaskRecord),
    ) -> Result<Option<TaskRecord>> {
        let change = |found: Option<TaskRecord>| {
            let mut edited = found.clone();
            edited.iter_mut().filter(|record| record.is_running()).for_each(&mut edit);
            let Some(mut record) = edited.filter(|edited| Some(edited) != found.as_ref()) else {
                return (Change::Keep, (found, false));
            };
            record.updated = SystemTime::now();
            (Change::Put(record.clone(), Some(record.expiry())), (Some(record), true))
        };
        let (record, is_changed) = self.records.update(key, change).await?;
        if is_changed {
            self.announce(key);
        }
        Ok(record)
    }

    fn announce(&self, key: &str) {
        self.watchers.wake(key);
        if let Some(replicas) = self.replicas.clone() {
            let key = key.to_owned();
            tokio::spawn(async move { replicas.broadcast(&CHANGED, &key).await });
        }
    }

    pub(crate) async fn outcome(&self, key: &str) -> Result<Option<StoredAnswer>> {
        self.outcomes.get(key).await
    }

    /// Stores the outcome of a task. This comes before its record says that it has one.
    pub(crate) async fn put_outcome(
        &self,
        key: &str,
        outcome: &StoredAnswer,
        expiry: SystemTime,
    ) -> Result<()> {
        self.outcomes.put(key, outcome, Some(expiry)).await
    }

    /// Counts a task as one that may make room for others.
    pub(crate) async fn note_end(&self, caller: &Caller, key: &str, outcome_bytes: usize) -> Result<()> {
        self.change_index(caller, |index| Some(index.end(key, outcome_bytes))).await.map(drop)
    }

    /// `edit` returns the tasks to forget, or `None` to leave the index as it is. This returns whether it did not.
    async fn change_index(
        &self,
        caller: &Caller,
        edit: impl Fn(&mut Index) -> Option<Vec<String>>,
    ) -> Result<bool> {
        let change = |found: Option<Index>| {
            let mut index = found.unwrap_or_default();
            match edit(&mut index) {
                Some(evicted) => (Change::Put(index, Some(SystemTime::now() + MAX_TTL)), Some(evicted)),
                None => (Change::Keep, None),
            }
        };
        let name = caller.lasting_name();
        let evicted = {
            scopeguard::defer!(drop(
                self.index_locks.remove_if(name, |_, lock| Arc::strong_count(lock) == 1)
            ));
            let lock = Arc::clone(&self.index_locks.entry(name.into()).or_default());
            let _turn = lock.lock().await;
            self.indexes.update(name, change).await?
        };
        for key in evicted.iter().flatten() {
            self.remove(key).await?;
        }
        Ok(evicted.is_some())
    }

    async fn remove(&self, key: &str) -> Result<bool> {
        self.outcomes.remove(key).await?;
        self.records.remove(key).await
    }

    /// Deletes the tasks of the caller with this lasting name, and returns how many there were. The runner of any that is
    /// running then cancels it.
    pub async fn forget(&self, caller: &str) -> Result<usize> {
        let mut count = 0;
        for key in self.indexes.get(caller).await?.unwrap_or_default().keys() {
            count += usize::from(self.remove(&key).await?);
        }
        self.indexes.remove(caller).await?;
        Ok(count)
    }

    /// Whether a running task's call is still being followed, here or at the replica that took it up.
    pub(crate) async fn has_runner(&self, key: &str, record: &TaskRecord) -> bool {
        self.ask_runner(key, record, false).await
    }

    /// Gives a running task's runner a moment to bring the record up to date.
    pub(crate) async fn refresh(&self, key: &str, record: &TaskRecord) {
        self.ask_runner(key, record, true).await;
    }

    async fn ask_runner(&self, key: &str, record: &TaskRecord, refresh: bool) -> bool {
        let owner = self
            .replicas
            .as_ref()
            .and_then(|replicas| Some((replicas, replicas.remote_owner(&record.runner)?)));
        let Some((replicas, owner)) = owner else { return self.watchers.has_runner(key, refresh).await };
        match replicas.ask(owner, &HAS_RUNNER, &(key.to_owned(), refresh)).next().await {
            Some(Ok(has_runner)) => has_runner,
            Some(Err(ReplicaError::Gone)) => false,
            // A replica that is only slow may have a call that nobody else can resume.
            _ => true,
        }
    }
}
