//! This process's copy of every caller's records.
//!
//! With all of them in memory, neither a call nor a list asks the store, and every token is redacted even at a
//! replica that its caller has never reached. Whoever changes a record leaves a short-lived notice for the others.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use portico_protocol::{random_id, redact::Redactor};
use portico_store::{Store, Table, Topic};
use tokio::sync::{Mutex, broadcast};
use tokio_util::sync::CancellationToken;

use super::{Owner, Roster, secrets::StoredSecrets};
use crate::credentials::{Account, error::SignInError, session::Session};

/// The most pairs of a caller and an upstream for which anything is kept.
const MAX_ENTRIES: usize = 100_000;
const MAX_UNREAD_CHANGES: usize = 1024;
pub const NOTICE_LIFETIME: Duration = Duration::from_secs(20);
/// Has the other replicas read the records with this key.
pub const CHANGED: Topic<String, ()> = Topic::new("caller account changed");

/// A caller has connected an upstream, changed what they have there, or lost it. A new token is no change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccountChange {
    /// The upstream's name.
    pub upstream: String,
    /// The caller's name.
    pub caller: String,
}

/// What the store has under one key.
#[derive(Clone, Default)]
pub struct Records {
    pub session: Option<Arc<Session>>,
    pub secrets: Option<Arc<StoredSecrets>>,
}

impl Records {
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        let of_session = self.session.iter().flat_map(|session| &session.owner);
        of_session.chain(self.secrets.iter().map(|secrets| &secrets.owner))
    }

    /// The id of a person's sign-in, for as long as its issuer honours it.
    fn sign_in(&self) -> Option<&str> {
        let session =
            self.session.as_ref().filter(|session| !session.is_exchanged() && session.tokens.is_ok());
        session.map(|session| session.id.as_str())
    }

    /// Whether it has a token from an exchange that the store would not drop by itself yet.
    fn has_live_exchange(&self) -> bool {
        let session = self.session.as_ref().filter(|session| session.is_exchanged());
        session.is_some_and(|session| session.tokens.as_ref().is_ok_and(|tokens| !tokens.life.is_due()))
    }

    fn differ_from(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|records| records.secrets.as_ref().map(|stored| stored.owner.since));
        self.sign_in() != other.sign_in() || own != others
    }
}

/// One caller at one upstream.
#[derive(Default)]
pub struct Entry {
    pub records: Records,
    /// Cancelled when the sign-in of `records` ends.
    pub ended: CancellationToken,
    /// Made at the first call, and shared by all that follow.
    pub account: Option<Arc<Account>>,
}

impl Entry {
    fn is_unused(&self) -> bool {
        self.records.owners().next().is_none()
            && self.account.as_ref().is_none_or(|account| Arc::strong_count(account) == 1)
    }
}

pub struct Mirror {
    pub store: Store,
    pub redactor: Arc<Redactor>,
    pub sessions: Table<Session>,
    pub secrets: Table<StoredSecrets>,
    /// The keys of the records that have just changed, each under a random id.
    pub notices: Table<String>,
    pub entries: DashMap<String, Entry, foldhash::fast::RandomState>,
    pub changes: broadcast::Sender<AccountChange>,
    roster: ArcSwap<Roster>,
    /// Held from reading a record to applying it, so that an older one never replaces a newer.
    reading: Mutex<()>,
}

impl Mirror {
    pub fn new(store: Store, redactor: Arc<Redactor>) -> Self {
        Self {
            sessions: store.encrypted_table("caller_sessions"),
            secrets: store.encrypted_table("caller_secrets"),
            notices: store.table("caller_changes"),
            store,
            redactor,
            entries: DashMap::default(),
            changes: broadcast::Sender::new(MAX_UNREAD_CHANGES),
            roster: ArcSwap::default(),
            reading: Mutex::default(),
        }
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.load_full()
    }

    pub fn set_roster(&self, roster: Roster) {
        self.roster.store(Arc::new(roster));
    }

    pub fn records(&self, key: &str) -> Records {
        self.entries.get(key).map(|entry| entry.records.clone()).unwrap_or_default()
    }

    pub fn all_records(&self) -> Vec<Records> {
        self.entries.iter().map(|entry| entry.records.clone()).collect()
    }

    /// Fails if something under this key would be one entry too many.
    pub fn check_room(&self, key: &str) -> Result<(), SignInError> {
        match self.entries.contains_key(key) || self.entries.len() < MAX_ENTRIES {
            true => Ok(()),
            false => {
                Err(format!("the gateway keeps {MAX_ENTRIES} accounts already, and can keep no more").into())
            }
        }
    }

    /// Takes in a change that this process has stored. Other processes follow within a second.
    pub async fn announce(&self, key: &str) {
        let expires = Some(SystemTime::now() + NOTICE_LIFETIME);
        if let Err(error) = self.notices.insert(&random_id(), &key.to_owned(), expires).await {
            tracing::warn!(
                "other processes will be late to see that a caller's account has changed: {error}"
            );
        }
        self.try_to_read(key).await;
    }

    /// Like [`announce`](Self::announce), but it returns only once the other replicas have followed.
    pub async fn announce_at_once(&self, key: &str) {
        self.announce(key).await;
        if let Some(replicas) = self.store.replicas()
            && let Err(error) = replicas.broadcast(&CHANGED, &key.to_owned()).await
        {
            tracing::debug!("the other replicas have to find a change of an account themselves: {error}");
        }
    }

    /// If this fails, the watcher comes to the same change later.
    pub async fn try_to_read(&self, key: &str) {
        if let Err(error) = self.read(key).await {
            tracing::debug!("cannot read a caller's account that has changed: {error}");
        }
    }

    /// Reads the records with one key. One that cannot be decoded counts as absent.
    pub async fn read(&self, key: &str) -> portico_store::Result<()> {
        let _reading = self.reading.lock().await;
        let session = self.sessions.read(key).await?.and_then(Result::ok).map(Arc::new);
        let secrets = self.secrets.read(key).await?.and_then(Result::ok).map(Arc::new);
        self.apply(key, Records { session, secrets });
        Ok(())
    }

    pub async fn read_all(&self) -> portico_store::Result<()> {
        let _reading = self.reading.lock().await;
        let known = self.entries.iter().map(|entry| (entry.key().clone(), Records::default()));
        let mut all: HashMap<_, _> = known.collect();
        for (key, session) in self.sessions.list().await? {
            all.entry(key).or_default().session = Some(Arc::new(session));
        }
        for (key, secrets) in self.secrets.list().await? {
            all.entry(key).or_default().secrets = Some(Arc::new(secrets));
        }
        for (key, records) in all {
            self.apply(&key, records);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn apply(&self, key: &str, records: Records) {
        let roster = self.roster();
        if let Some(session) = &records.session {
            session.redact_as_callers(key, &self.redactor);
        }
        if let Some(stored) = &records.secrets {
            self.redactor
                .learn_chosen(roster.name_of(&stored.owner), stored.values.values().map(String::as_str));
        }
        let mut entry = self.entries.entry(key.to_owned()).or_default();
        let before = std::mem::replace(&mut entry.records, records.clone());
        let was_deleted = records.session.is_none() && before.has_live_exchange();
        if before.sign_in() != records.sign_in() || was_deleted {
            std::mem::take(&mut entry.ended).cancel();
            entry.account = None;
        } else if before.session.is_some() && records.session.is_none() {
            // A token from an exchange has expired. Its account goes on, and gets another.
            entry.account.iter().for_each(|account| account.bearer.store(None));
        }
        drop(entry);
        self.entries.remove_if(key, |_, entry| entry.is_unused());
        if let Some(owner) = records
            .owners()
            .chain(before.owners())
            .next()
            .filter(|_| was_deleted || records.differ_from(&before))
        {
            let change =
                AccountChange { upstream: owner.upstream.clone(), caller: roster.name_of(owner).into() };
            tracing::debug!(upstream = %change.upstream, caller = %change.caller, "a caller's account has changed");
            drop(self.changes.send(change));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn at_100_000_entries_only_a_known_caller_finds_room_until_unused_ones_go() {
        let folder = tempfile::tempdir().unwrap();
        let mirror = Mirror::new(Store::local(folder.path(), None), Arc::default());
        (0..100_000).for_each(|number| drop(mirror.entries.insert(number.to_string(), Entry::default())));
        assert!(mirror.check_room("7").is_ok() && mirror.check_room("new").is_err());
        mirror.read_all().await.unwrap();
        assert!(mirror.entries.is_empty());
    }
}
