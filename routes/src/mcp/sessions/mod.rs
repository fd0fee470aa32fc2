//! The sessions of Streamable HTTP.
//!
//! A session id says all that `initialize` established, and is signed. So live state is only a cache:
//! any gateway with the same key can rebuild it from the id. What happens later and bears on every request,
//! its end and its log level, is pinned on boards, so that no replica has to ask.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use portico_protocol::{Caller, Capabilities, Client, Json, LogLevel, Revision, random_id};
use portico_store::{Replicas, ReplicatedLog};
use serde::{Deserialize, Serialize};

use super::{Peer, Session};

const SWEEP: Duration = Duration::from_secs(60);
const IDLE_SWEEPS: u32 = 30;
const MAX_LIVE: usize = 32_768;
/// How many lose their live state at once to make room, so that the search for them is rare.
const EVICTION_BATCH: usize = MAX_LIVE / 16;
/// How many sessions' ends are remembered, and how many levels.
const MAX_NOTES: usize = 65_536;

/// What a session id holds. The names are short because it travels with every request.
#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(rename = "n")]
    nonce: String,
    #[serde(rename = "r")]
    revision: String,
    #[serde(rename = "c")]
    capabilities: u32,
    #[serde(rename = "i")]
    info: Option<serde_json::Value>,
    #[serde(rename = "u")]
    caller: String,
}

/// Why an id gives no session.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Forged, ended, or another caller's or endpoint's.
    Unknown,
    /// Every live session is in use.
    Full,
}

struct Live {
    session: Arc<Session>,
    id: String,
    caller: Caller,
    scope: Option<Arc<str>>,
}

impl Live {
    fn is_for(&self, peer: &Peer) -> bool {
        self.caller == *peer.caller()
            && self.caller.entry() == peer.caller().entry()
            && self.scope == peer.scope
    }

    /// An open stream or a request in flight holds the session too.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }
}

/// The latest notes of one kind, by session key.
struct Latest<T> {
    notes: HashMap<Arc<str>, T>,
    order: VecDeque<Arc<str>>,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { notes: HashMap::new(), order: VecDeque::new() }
    }
}

impl<T> Latest<T> {
    fn insert(&mut self, key: &str, note: T) {
        let key = Arc::<str>::from(key);
        if self.notes.insert(Arc::clone(&key), note).is_none() {
            self.order.push_back(key);
        }
        if self.order.len() > MAX_NOTES
            && let Some(oldest) = self.order.pop_front()
        {
            self.notes.remove(&oldest);
        }
    }
}

#[derive(Default)]
struct Notes {
    ended: Latest<()>,
    /// Kept only among replicas. Otherwise a level goes with the live state.
    levels: Latest<LogLevel>,
}

struct Boards {
    ended: Arc<ReplicatedLog<String>>,
    levels: Arc<ReplicatedLog<(String, LogLevel)>>,
}

pub struct Sessions {
    /// By key.
    live: DashMap<String, Live>,
    /// Also held while a session is revived or ended, so that neither overtakes the other.
    notes: Mutex<Notes>,
    boards: OnceLock<Boards>,
}

/// A short name for a session: the signature of its id.
fn key_of(id: &str) -> &str {
    id.rsplit_once('.').map_or(id, |(_, signature)| signature)
}

fn context(peer: &Peer) -> [&str; 2] {
    ["session", peer.scope.as_deref().unwrap_or_default()]
}

impl Sessions {
    pub fn start(replicas: Option<&Replicas>) -> Arc<Self> {
        let sessions =
            Arc::new(Self { live: DashMap::new(), notes: Mutex::default(), boards: OnceLock::new() });
        if let Some(replicas) = replicas {
            let (ending, levelling) = (Arc::clone(&sessions), Arc::clone(&sessions));
            sessions.boards.get_or_init(|| Boards {
                ended: ReplicatedLog::start(replicas, "ended sessions", MAX_NOTES, move |key: String| {
                    ending.end_here(&key)
                }),
                levels: ReplicatedLog::start(
                    replicas,
                    "log levels",
                    MAX_NOTES,
                    move |(key, level): (String, _)| {
                        levelling.note_level(&key, level);
                    },
                ),
            });
        }
        let watched = Arc::downgrade(&sessions);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP).await;
                let Some(sessions) = watched.upgrade() else { break };
                sessions.sweep();
            }
        });
        sessions
    }

    /// The id for a new session. It takes no memory until it is used.
    pub fn issue(peer: &Peer, client: &Client) -> String {
        let claims = Claims {
            nonce: random_id(),
            revision: client.revision.name().into(),
            capabilities: client.capabilities.bits(),
            info: client.info.as_ref().and_then(Json::read),
            caller: peer.caller().name().into(),
        };
        peer.gateway.signer.sign(&context(peer), &claims)
    }

    pub fn find(&self, peer: &Peer, id: &str) -> Result<Arc<Session>, Refusal> {
        let Some(live) = self.live.get(key_of(id)).filter(|live| live.id == id && live.is_for(peer)) else {
            return self.revive(peer, id);
        };
        live.session.idle_sweeps.store(0, Relaxed);
        Ok(Arc::clone(&live.session))
    }

    /// The live state of a session that another replica has found to be its caller's.
    pub fn live(&self, key: &str) -> Option<Arc<Session>> {
        self.live.get(key).map(|live| Arc::clone(&live.session))
    }

    fn revive(&self, peer: &Peer, id: &str) -> Result<Arc<Session>, Refusal> {
        let claims: Claims = peer.gateway.signer.verify(&context(peer), id).ok_or(Refusal::Unknown)?;
        let revision = Revision::parse(&claims.revision).ok_or(Refusal::Unknown)?;
        let (key, notes) = (key_of(id), self.notes.lock());
        if claims.caller != peer.caller().name() || notes.ended.notes.contains_key(key) {
            return Err(Refusal::Unknown);
        }
        // The caller's new token has another policy, and the old streams and subscriptions would outlast it.
        if let Some((_, outdated)) = self.live.remove_if(key, |_, live| !live.is_for(peer)) {
            outdated.session.ended.cancel();
        }
        if self.live.len() >= MAX_LIVE && !self.make_room(peer.caller()) {
            return Err(Refusal::Full);
        }
        let live = self.live.entry(key.to_owned()).or_insert_with(|| {
            let capabilities = Capabilities::from_bits(claims.capabilities);
            let (info, log_level) =
                (claims.info.as_ref().map(Json::of), notes.levels.notes.get(key).copied());
            Live {
                session: Session::keyed(
                    peer,
                    Client { revision, capabilities, info, log_level },
                    Some(key.into()),
                ),
                id: id.to_owned(),
                caller: peer.caller().clone(),
                scope: peer.scope.clone(),
            }
        });
        Ok(Arc::clone(&live.session))
    }

    /// Ends a session on every replica.
    pub async fn end(&self, session: &Session) {
        let Some(key) = &session.key else { return };
        self.end_here(key);
        if let Some(boards) = self.boards.get() {
            boards.ended.append(key.to_string()).await;
        }
    }

    fn end_here(&self, key: &str) {
        let mut notes = self.notes.lock();
        notes.ended.insert(key, ());
        if let Some((_, live)) = self.live.remove(key) {
            live.session.terminate();
        }
    }

    /// Sets a session's log level on every replica.
    pub async fn set_log_level(&self, session: &Session, level: LogLevel) {
        session.listener.set_log_level(level);
        if let Some((key, boards)) = session.key.as_ref().zip(self.boards.get()) {
            self.note_level(key, level);
            boards.levels.append((key.to_string(), level)).await;
        }
    }

    fn note_level(&self, key: &str, level: LogLevel) {
        let mut notes = self.notes.lock();
        notes.levels.insert(key, level);
        if let Some(live) = self.live.get(key) {
            live.session.listener.set_log_level(level);
        }
    }

    fn sweep(&self) {
        self.live.retain(|_, live| {
            if live.is_in_use() {
                live.session.idle_sweeps.store(0, Relaxed);
            }
            live.is_in_use() || live.session.idle_sweeps.fetch_add(1, Relaxed) < IDLE_SWEEPS
        });
    }

    /// Drops the idlest sessions of the callers who have the most. Nobody loses one to a caller who has far more.
    fn make_room(&self, newcomer: &Caller) -> bool {
        let mut counts = HashMap::<Caller, usize>::new();
        self.live.iter().for_each(|live| *counts.entry(live.caller.clone()).or_default() += 1);
        let count = |caller: &Caller| counts.get(caller).copied().unwrap_or_default();
        // Small differences do not count, so that among ordinary callers only idleness does.
        let weight = |caller: &Caller| count(caller) / EVICTION_BATCH;
        let can_go = |live: &Live| match live.is_in_use() {
            true => live.caller != *newcomer && count(&live.caller) > MAX_LIVE / 2,
            false => weight(&live.caller) >= weight(newcomer),
        };
        let order = |live: &Live| {
            (Reverse(weight(&live.caller)), live.is_in_use(), Reverse(live.session.idle_sweeps.load(Relaxed)))
        };
        let candidates = self.live.iter().filter(|live| can_go(live));
        let mut candidates: Vec<_> = candidates.map(|live| (order(&live), live.key().clone())).collect();
        candidates.sort_unstable();
        let batch = candidates.iter().take(EVICTION_BATCH);
        let evicted = batch.filter_map(|(_, key)| self.live.remove_if(key, |_, live| can_go(live)));
        // This ends a session's stream. Its calls go on, and its id still works.
        evicted.inspect(|(_, live)| live.session.ended.cancel()).count() > 0
    }
}

#[cfg(test)]
mod tests;
