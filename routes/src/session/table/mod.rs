//! The live sessions of Streamable HTTP.
//!
//! A session id holds all that `initialize` established, so this table is only a cache: any gateway with the
//! same key can rebuild an entry from the id. A session's end and its log level come later and bear on every
//! request, so they go into logs that each replica mirrors.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use portico_protocol::{Caller, LogLevel};
use portico_store::{Replicas, ReplicatedLog};

use super::Session;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_IDLE_SWEEPS: u32 = 30;
const MAX_LIVE: usize = 32_768;
/// How many sessions lose their live state at once to make room, so that the search for them is rare.
const EVICTION_BATCH: usize = MAX_LIVE / 16;
/// How many ended sessions are remembered, and how many log levels.
const MAX_REMEMBERED: usize = 65_536;

/// Why an id gives no session.
#[derive(Debug, PartialEq, Eq)]
pub enum SessionError {
    /// The id is forged, has ended, or belongs to another caller or endpoint.
    Unknown,
    /// The table is full of sessions that are in use.
    Full,
}

/// A caller, and the upstream of the endpoint that it uses if that is not the merged one.
pub type Owner<'a> = (&'a Caller, &'a Option<Arc<str>>);

struct Entry {
    session: Arc<Session>,
    id: String,
    caller: Caller,
    scope: Option<Arc<str>>,
}

impl Entry {
    fn is_for(&self, (caller, scope): Owner<'_>) -> bool {
        self.caller == *caller && self.caller.entry() == caller.entry() && self.scope == *scope
    }

    /// An open stream or a request in flight also holds the session.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }
}

/// A value for each of the latest [`MAX_REMEMBERED`] session keys.
#[derive(Default)]
struct Recent<T> {
    values: HashMap<Arc<str>, T>,
    order: VecDeque<Arc<str>>,
}

impl<T> Recent<T> {
    fn insert(&mut self, key: &str, value: T) {
        let key = Arc::<str>::from(key);
        if self.values.insert(Arc::clone(&key), value).is_none() {
            self.order.push_back(key);
        }
        if self.order.len() > MAX_REMEMBERED
            && let Some(oldest) = self.order.pop_front()
        {
            self.values.remove(&oldest);
        }
    }
}

#[derive(Default)]
struct Remembered {
    ended: Recent<()>,
    /// This is filled only when there are replicas. Otherwise a level is lost with the live state.
    levels: Recent<Option<LogLevel>>,
}

struct SharedLogs {
    ended: Arc<ReplicatedLog<String>>,
    levels: Arc<ReplicatedLog<(String, LogLevel)>>,
}

#[derive(Default)]
pub struct SessionTable {
    live: DashMap<String, Entry>,
    /// The lock is also held while a session is revived or ended, so that neither overtakes the other.
    remembered: Mutex<Remembered>,
    logs: OnceLock<SharedLogs>,
}

/// A session's key is the signature of its id.
fn key_of(id: &str) -> &str {
    id.rsplit_once('.').map_or(id, |(_, signature)| signature)
}

impl SessionTable {
    pub fn start(replicas: Option<&Replicas>) -> Arc<Self> {
        let table = Arc::new(Self::default());
        if let Some(replicas) = replicas {
            let this = Arc::clone(&table);
            let end = move |key: String| this.end_here(&key);
            let ended = ReplicatedLog::start(replicas, "ended sessions", MAX_REMEMBERED, end);
            let this = Arc::clone(&table);
            let set_level = move |(key, level): (String, _)| this.remember_level(&key, level);
            let levels = ReplicatedLog::start(replicas, "log levels", MAX_REMEMBERED, set_level);
            table.logs.get_or_init(|| SharedLogs { ended, levels });
        }
        let weak = Arc::downgrade(&table);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                let Some(table) = weak.upgrade() else { break };
                table.sweep();
            }
        });
        table
    }

    /// The session with this id, if it is live and has this owner.
    pub fn get(&self, id: &str, owner: Owner<'_>) -> Option<Arc<Session>> {
        let entry = self.live.get(key_of(id)).filter(|entry| entry.id == id && entry.is_for(owner))?;
        entry.session.idle_sweeps.store(0, Relaxed);
        Some(Arc::clone(&entry.session))
    }

    /// The live session with this key. Another replica must have checked whose it is.
    pub fn get_by_key(&self, key: &str) -> Option<Arc<Session>> {
        self.live.get(key).map(|entry| Arc::clone(&entry.session))
    }

    /// Makes the session of a verified id live. `create` is given its key and its log level.
    pub fn revive(
        &self,
        id: &str,
        owner @ (caller, scope): Owner<'_>,
        create: impl FnOnce(&str, Option<LogLevel>) -> Arc<Session>,
    ) -> Result<Arc<Session>, SessionError> {
        let key = key_of(id);
        let remembered = self.remembered.lock();
        if remembered.ended.values.contains_key(key) {
            return Err(SessionError::Unknown);
        }
        // The caller's new token has another policy, which the old streams and subscriptions must not escape.
        if let Some((_, outdated)) = self.live.remove_if(key, |_, entry| !entry.is_for(owner)) {
            outdated.session.ended.cancel();
        }
        if self.live.len() >= MAX_LIVE && !self.make_room(caller) {
            return Err(SessionError::Full);
        }
        let entry = self.live.entry(key.to_owned()).or_insert_with(|| {
            let session = create(key, remembered.levels.values.get(key).copied().flatten());
            Entry { session, id: id.to_owned(), caller: caller.clone(), scope: scope.clone() }
        });
        Ok(Arc::clone(&entry.session))
    }

    /// Ends a session on every replica.
    pub async fn end(&self, session: &Session) {
        let Some(key) = &session.key else { return };
        self.end_here(key);
        if let Some(logs) = self.logs.get() {
            logs.ended.append(key.to_string()).await;
        }
    }

    fn end_here(&self, key: &str) {
        let mut remembered = self.remembered.lock();
        remembered.ended.insert(key, ());
        if let Some((_, entry)) = self.live.remove(key) {
            entry.session.terminate();
        }
    }

    /// Sets a session's log level on every replica.
    pub async fn set_log_level(&self, session: &Session, level: LogLevel) {
        session.listener.set_log_level(level);
        if let Some((key, logs)) = session.key.as_ref().zip(self.logs.get()) {
            self.remember_level(key, level);
            logs.levels.append((key.to_string(), level)).await;
        }
    }

    fn remember_level(&self, key: &str, level: LogLevel) {
        let mut remembered = self.remembered.lock();
        remembered.levels.insert(key, Some(level));
        if let Some(entry) = self.live.get(key) {
            entry.session.listener.set_log_level(level);
        }
    }

    fn sweep(&self) {
        self.live.retain(|_, entry| {
            if entry.is_in_use() {
                entry.session.idle_sweeps.store(0, Relaxed);
            }
            entry.is_in_use() || entry.session.idle_sweeps.fetch_add(1, Relaxed) < MAX_IDLE_SWEEPS
        });
    }

    /// Drops the idlest sessions of the callers who have the most. Nobody loses one to a caller who has far more.
    fn make_room(&self, newcomer: &Caller) -> bool {
        let mut counts = HashMap::<Caller, usize>::new();
        self.live.iter().for_each(|entry| *counts.entry(entry.caller.clone()).or_default() += 1);
        let count = |caller: &Caller| counts.get(caller).copied().unwrap_or_default();
        // Small differences are ignored, so that among ordinary callers only idleness counts.
        let weight = |caller: &Caller| count(caller) / EVICTION_BATCH;
        let can_go = |entry: &Entry| match entry.is_in_use() {
            true => entry.caller != *newcomer && count(&entry.caller) > MAX_LIVE / 2,
            false => weight(&entry.caller) >= weight(newcomer),
        };
        let order = |entry: &Entry| {
            let idle_sweeps = entry.session.idle_sweeps.load(Relaxed);
            (Reverse(weight(&entry.caller)), entry.is_in_use(), Reverse(idle_sweeps))
        };
        let candidates = self.live.iter().filter(|entry| can_go(entry));
        let mut candidates: Vec<_> = candidates.map(|entry| (order(&entry), entry.key().clone())).collect();
        candidates.sort_unstable();
        let batch = candidates.iter().take(EVICTION_BATCH);
        let evicted = batch.filter_map(|(_, key)| self.live.remove_if(key, |_, entry| can_go(entry)));
        // This ends a session's stream. Its calls go on, and its id still works.
        evicted.inspect(|(_, entry)| entry.session.ended.cancel()).count() > 0
    }
}

#[cfg(test)]
mod tests;
