//! Ending the gateway's own access tokens before they expire.
//!
//! Checking a token asks nothing of the store. A revoked grant goes on a short list instead, which every gateway
//! reads once a second, and stays there for as long as one of its tokens could live.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use portico_config::Access;
use portico_store::{Store, Table};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{AccessToken, Denial};

const POLL: Duration = Duration::from_secs(1);
/// Covers a refresh that races a revocation, and clocks that differ between replicas.
const MARGIN: Duration = Duration::from_secs(600);

fn revoked_grants(store: &Store) -> Table<()> {
    store.table("revoked_grants")
}

/// Ends the access tokens of a grant, on every replica.
pub async fn revoke_tokens(store: &Store, grant: &str) -> portico_store::Result<()> {
    revoked_grants(store).put(grant, &(), Some(SystemTime::now() + AccessToken::LIFETIME + MARGIN)).await
}

/// Which grants still stand, by the store and by the configuration.
pub(super) struct Standing {
    state: Arc<Mutex<State>>,
    /// Cancelled once the store has been asked for the first time.
    asked: CancellationToken,
    _polling: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    access: Access,
    /// Whether the list has ever been read. Until then any grant may be on it.
    is_informed: bool,
    /// Each with when it may be forgotten. A store that restarts empty must not bring its tokens back.
    revoked: HashMap<String, SystemTime>,
    /// The grants whose tokens have been seen.
    watched: HashMap<String, Watched>,
}

struct Watched {
    caller: String,
    terms: String,
    /// When the last of its tokens expires.
    until: SystemTime,
    ended: CancellationToken,
}

fn still_hold(access: &Access, caller: &str, terms: &str) -> bool {
    access
        .login()
        .and_then(|login| login.terms(caller, &access.claim_rules))
        .is_some_and(|current| current == terms)
}

impl State {
    fn update(&mut self, list: Option<Vec<(String, ())>>) {
        let now = SystemTime::now();
        self.is_informed |= list.is_some();
        // While the store is away, nothing can be revoked either, so what was read last still holds.
        for (grant, ()) in list.unwrap_or_default() {
            self.watched.remove(&grant).inspect(|watched| watched.ended.cancel());
            self.revoked.entry(grant).or_insert(now + AccessToken::LIFETIME + MARGIN);
        }
        self.revoked.retain(|_, until| *until > now);
        self.watched.retain(|_, watched| watched.until > now);
    }
}

impl Standing {
    pub fn start(store: &Store, access: Access) -> Self {
        let state = Arc::new(Mutex::new(State { access, ..State::default() }));
        let (list, shared, asked) = (revoked_grants(store), Arc::clone(&state), CancellationToken::new());
        let answered = asked.clone();
        let polling = tokio::spawn(async move {
            loop {
                let revoked = list.list().await.ok();
                shared.lock().update(revoked);
                answered.cancel();
                tokio::time::sleep(POLL).await;
            }
        });
        Self { state, asked, _polling: AbortOnDropHandle::new(polling) }
    }

    /// What is cancelled when a token's grant falls before `until`, or why it has fallen already.
    pub async fn watch(&self, token: &AccessToken, until: SystemTime) -> Result<CancellationToken, Denial> {
        self.asked.cancelled().await;
        let (mut state, AccessToken { sub, sid, terms, .. }) = (self.state.lock(), token);
        if !state.is_informed {
            return Err(Denial::Uncheckable("the store has not yet said which grants are revoked".into()));
        }
        if state.revoked.contains_key(sid) {
            return Err(Denial::Invalid(format!("the grant of {sub} has been revoked")));
        }
        if !still_hold(&state.access, sub, terms) {
            return Err(Denial::Invalid(format!(
                "the settings under which {sub} got the token have changed"
            )));
        }
        let watched = state.watched.entry(sid.clone()).or_insert_with(|| Watched {
            caller: sub.clone(),
            terms: terms.clone(),
            until,
            ended: CancellationToken::new(),
        });
        watched.until = until.max(watched.until);
        Ok(watched.ended.clone())
    }

    /// Ends the tokens that were given on other terms than these.
    pub fn reconfigure(&self, access: Access) {
        let mut state = self.state.lock();
        let fallen =
            state.watched.extract_if(|_, watched| !still_hold(&access, &watched.caller, &watched.terms));
        fallen.for_each(|(_, watched)| watched.ended.cancel());
        state.access = access;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revocation_outlives_the_store_that_told_of_it() {
        let mut state = State::default();
        state.update(Some(vec![("grant".into(), ())]));
        state.update(Some(Vec::new()));
        assert!(state.revoked.contains_key("grant"));
    }

    #[test]
    fn only_an_outage_before_the_first_list_leaves_grants_in_doubt() {
        let mut state = State::default();
        let informed = [None, Some(Vec::new()), None].map(|list| {
            state.update(list);
            state.is_informed
        });
        assert_eq!(informed, [false, true, true]);
    }
}
