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
use portico_protocol::CallerDetails;
use portico_store::{Store, Table};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{AccessToken, Claims, TokenError};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The extra ten minutes cover a refresh that races a revocation, and clocks that differ between replicas.
const REVOCATION_LIFETIME: Duration = AccessToken::LIFETIME.saturating_add(Duration::from_secs(600));

fn revoked_grants(store: &Store) -> Table<()> {
    store.table("revoked_grants")
}

/// Ends the access tokens of a grant, on every replica.
pub async fn revoke_tokens(store: &Store, grant: &str) -> portico_store::Result<()> {
    revoked_grants(store).put(grant, &(), Some(SystemTime::now() + REVOCATION_LIFETIME)).await
}

/// Follows which grants have been revoked, in the store or by a change of the configuration.
pub(super) struct Revocations {
    pub store: Store,
    state: Arc<Mutex<RevocationState>>,
    /// Cancelled once the store has been asked for the first time.
    first_read: CancellationToken,
    _polling: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct RevocationState {
    access: Access,
    /// Whether the list has ever been read. Until then any grant may be on it.
    has_list: bool,
    /// The revoked grants, each with when it may be forgotten.
    /// A store that restarts empty must not bring its tokens back.
    revoked: HashMap<String, SystemTime>,
    /// The grants whose tokens have been seen.
    watched: HashMap<String, WatchedGrant>,
}

struct WatchedGrant {
    caller: String,
    terms: String,
    /// When the last of its tokens expires.
    until: SystemTime,
    revoked: CancellationToken,
}

/// Whether the settings under which a caller got a token are still in force.
fn is_current(access: &Access, caller: &str, terms: &str) -> bool {
    access.login().and_then(|login| login.terms(caller, &access.claim_rules)).as_deref() == Some(terms)
}

impl RevocationState {
    fn update(&mut self, list: Option<Vec<(String, ())>>) {
        let now = SystemTime::now();
        self.has_list |= list.is_some();
        // While the store is away, nothing can be revoked either, so what was read last still holds.
        for (grant, ()) in list.unwrap_or_default() {
            self.watched.remove(&grant).inspect(|watched| watched.revoked.cancel());
            self.revoked.entry(grant).or_insert(now + REVOCATION_LIFETIME);
        }
        self.revoked.retain(|_, until| *until > now);
        self.watched.retain(|_, watched| watched.until > now);
    }
}

impl Revocations {
    pub fn start(store: &Store, access: Access) -> Self {
        let state = Arc::new(Mutex::new(RevocationState { access, ..RevocationState::default() }));
        let list = revoked_grants(store);
        let shared = Arc::clone(&state);
        let first_read = CancellationToken::new();
        let has_read = first_read.clone();
        let polling = tokio::spawn(async move {
            loop {
                let revoked = list.list().await.ok();
                shared.lock().update(revoked);
                has_read.cancel();
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        });
        Self { store: store.clone(), state, first_read, _polling: AbortOnDropHandle::new(polling) }
    }

    /// Returns what is cancelled if the token's grant is revoked before `end`, or fails if it has been already.
    pub async fn watch(&self, token: &AccessToken, end: SystemTime) -> Result<CancellationToken, TokenError> {
        self.first_read.cancelled().await;
        let AccessToken { sub, sid, terms, .. } = token;
        let mut state = self.state.lock();
        if !state.has_list {
            let why = "the store has not yet said which grants are revoked";
            return Err(TokenError::Uncheckable(why.into(), None));
        }
        if state.revoked.contains_key(sid) {
            return Err(TokenError::Invalid(format!("the grant of {sub} has been revoked")));
        }
        if !is_current(&state.access, sub, terms) {
            let why = format!("the settings under which {sub} got the token have changed");
            return Err(TokenError::Invalid(why));
        }
        let watched = state.watched.entry(sid.clone()).or_insert_with(|| WatchedGrant {
            caller: sub.clone(),
            terms: terms.clone(),
            until: end,
            revoked: CancellationToken::new(),
        });
        watched.until = end.max(watched.until);
        Ok(watched.revoked.clone())
    }

    /// What the config says of a caller who has a password. It stays out of their tokens, which their clients can read.
    ///
    /// It has every claim, so that a cached token still serves when a reload makes an upstream need another.
    pub fn user_details(&self, caller: &str) -> Option<CallerDetails> {
        let state = self.state.lock();
        let claims = Claims::of_user(state.access.login()?.user(caller)?);
        let named = claims.identifier("sub").filter(|name| name.contains('@'));
        let email = claims.identifier("email").or(named).map(str::to_owned);
        Some(CallerDetails { email, claims: claims.0.into_iter().collect(), ..CallerDetails::default() })
    }

    /// Revokes the tokens that were issued under settings which have changed in `access`.
    pub fn reconfigure(&self, access: Access) {
        let mut state = self.state.lock();
        let outdated = state.watched.extract_if(|_, grant| !is_current(&access, &grant.caller, &grant.terms));
        outdated.for_each(|(_, watched)| watched.revoked.cancel());
        state.access = access;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revocation_is_kept_when_the_store_restarts_empty() {
        let mut state = RevocationState::default();
        state.update(Some(vec![("grant".into(), ())]));
        state.update(Some(Vec::new()));
        assert!(state.revoked.contains_key("grant"));
    }

    #[test]
    fn only_an_outage_before_the_first_list_leaves_grants_in_doubt() {
        let mut state = RevocationState::default();
        let informed = [None, Some(Vec::new()), None].map(|list| {
            state.update(list);
            state.has_list
        });
        assert_eq!(informed, [false, true, true]);
    }
}
