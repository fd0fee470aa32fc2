//! The sessions of Streamable HTTP.
//!
//! A session id says all that `initialize` established, and is signed. So live state is only a cache:
//! any gateway with the same key can rebuild it from the id.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use portico_protocol::{Caller, Capabilities, Client, Json, Revision};
use serde::{Deserialize, Serialize};

use super::{Peer, Session};
use crate::signer::random_id;

const SWEEP: Duration = Duration::from_secs(60);
const IDLE_SWEEPS: u32 = 30;
const MAX_LIVE: usize = 32_768;
const MAX_ENDED: usize = 65_536;

/// What a session id holds. The names are short because it travels with every request.
#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(rename = "n")]
    nonce: String,
    #[serde(rename = "r")]
    revision: String,
    #[serde(rename = "c")]
    capabilities: u8,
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
    nonce: String,
    caller: Caller,
    scope: Option<Arc<str>>,
}

impl Live {
    /// An open stream or a request in flight holds the session too.
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }
}

/// The latest sessions to be ended, by nonce.
#[derive(Default)]
struct Ended {
    nonces: HashSet<String>,
    order: VecDeque<String>,
}

#[derive(Default)]
pub struct Sessions {
    live: DashMap<String, Live>,
    /// Also held while a session is revived or ended, so that neither overtakes the other.
    ended: Mutex<Ended>,
}

fn context(peer: &Peer) -> [&str; 2] {
    ["session", peer.scope.as_deref().unwrap_or_default()]
}

impl Sessions {
    pub fn start() -> Arc<Self> {
        let sessions = Arc::new(Self::default());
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
            caller: peer.caller.name().into(),
        };
        peer.gateway.signer.sign(&context(peer), &claims)
    }

    pub fn find(&self, peer: &Peer, id: &str) -> Result<Arc<Session>, Refusal> {
        let Some(live) = self.live.get(id) else { return self.revive(peer, id) };
        if live.caller != peer.caller || live.scope != peer.scope {
            return Err(Refusal::Unknown);
        }
        live.session.idle_sweeps.store(0, Relaxed);
        Ok(Arc::clone(&live.session))
    }

    fn revive(&self, peer: &Peer, id: &str) -> Result<Arc<Session>, Refusal> {
        let claims: Claims = peer.gateway.signer.verify(&context(peer), id).ok_or(Refusal::Unknown)?;
        let revision = Revision::parse(&claims.revision).ok_or(Refusal::Unknown)?;
        let ended = self.ended.lock();
        if claims.caller != peer.caller.name() || ended.nonces.contains(&claims.nonce) {
            return Err(Refusal::Unknown);
        }
        if self.live.len() >= MAX_LIVE && !self.make_room() {
            return Err(Refusal::Full);
        }
        let live = self.live.entry(id.to_owned()).or_insert_with(|| {
            let capabilities = Capabilities::from_bits(claims.capabilities);
            let client =
                Client { revision, capabilities, info: claims.info.as_ref().map(Json::of), log_level: None };
            Live {
                session: Session::new(peer, client),
                nonce: claims.nonce,
                caller: peer.caller.clone(),
                scope: peer.scope.clone(),
            }
        });
        Ok(Arc::clone(&live.session))
    }

    pub fn end(&self, id: &str) {
        let mut ended = self.ended.lock();
        let Some((_, live)) = self.live.remove(id) else { return };
        if ended.order.len() == MAX_ENDED
            && let Some(oldest) = ended.order.pop_front()
        {
            ended.nonces.remove(&oldest);
        }
        ended.nonces.insert(live.nonce.clone());
        ended.order.push_back(live.nonce);
        live.session.terminate();
    }

    fn sweep(&self) {
        self.live.retain(|_, live| {
            if live.is_in_use() {
                live.session.idle_sweeps.store(0, Relaxed);
            }
            live.is_in_use() || live.session.idle_sweeps.fetch_add(1, Relaxed) < IDLE_SWEEPS
        });
    }

    /// Drops the idlest sessions, enough of them that the search is rare.
    fn make_room(&self) -> bool {
        let idle = self.live.iter().filter(|live| !live.is_in_use());
        let mut idle: Vec<_> =
            idle.map(|live| (live.session.idle_sweeps.load(Relaxed), live.key().clone())).collect();
        idle.sort_unstable_by_key(|(sweeps, _)| std::cmp::Reverse(*sweeps));
        idle.iter()
            .take(MAX_LIVE / 16)
            .filter_map(|(_, id)| self.live.remove_if(id, |_, live| !live.is_in_use()))
            .count()
            > 0
    }
}
