//! What each upstream's last start came to, kept in the store for the next process.
//!
//! It is only a cache. Whatever goes wrong with it, the upstream is started and lists wait for it.

mod failure;
mod key;

use std::{
    sync::{Arc, Once},
    time::{Duration, SystemTime},
};

use portico_runtime::offload;
use portico_store::{Change, Store, Table};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Mutex;

pub use self::{failure::Failure, key::LaunchIdentity};
use crate::catalog::SavedLists;

const MAX_RECORDS: usize = 1024;
const MAX_RECORD_BYTES: usize = 8 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;

const RECORD_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// Lists that have not changed are written again at this age, so that they do not expire.
const RENEWAL_AGE: Duration = Duration::from_secs(86_400);

const INDEX_KEY: &str = "all";

/// What a start came to.
#[derive(Clone, Serialize, Deserialize)]
pub enum StartOutcome {
    Listed(Box<SavedLists>),
    Failed(Failure),
}

impl StartOutcome {
    fn size(&self) -> usize {
        match self {
            Self::Listed(lists) => lists.size(),
            Self::Failed(_) => 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub outcome: StartOutcome,
    saved_at: SystemTime,
}

impl Record {
    pub fn age(&self) -> Duration {
        self.saved_at.elapsed().unwrap_or_default()
    }

    /// Whether saving this outcome in its place would add nothing. Lists stay through any failure.
    fn makes_needless(&self, outcome: &StartOutcome) -> bool {
        match (&self.outcome, outcome) {
            (StartOutcome::Listed(old), StartOutcome::Listed(new)) => old == new && self.age() < RENEWAL_AGE,
            (StartOutcome::Listed(_), StartOutcome::Failed(_)) => true,
            (StartOutcome::Failed(_), _) => false,
        }
    }
}

/// The key and the size of each record, from the one that was written longest ago.
type Index = Vec<(String, usize)>;

pub struct ListStore {
    store: Store,
    /// These are encrypted, because lists are saved before they are redacted.
    records: Table<Record>,
    /// The lock spares this process's own writers from retrying against each other.
    index: Mutex<Table<Index>>,
    warning: Once,
}

impl ListStore {
    pub fn new(store: Store) -> Arc<Self> {
        let index = Mutex::new(store.table("lists_index"));
        Arc::new(Self { records: store.encrypted_table("lists"), index, store, warning: Once::new() })
    }

    /// The key of an upstream's record. There is none without the gateway's secret key.
    pub async fn key(&self, identity: LaunchIdentity) -> Option<String> {
        let store = self.store.clone();
        offload(move || identity.digest(&store)).await
    }

    pub async fn load(&self, upstream: &str, key: &str) -> Option<Record> {
        let record = self.records.get(key).await;
        record.inspect_err(|error| tracing::debug!(%upstream, %error, "cannot read its saved lists")).ok()?
    }

    pub async fn save(&self, upstream: &str, key: &str, outcome: StartOutcome) {
        match self.write(key, outcome).await {
            Ok(()) => tracing::debug!(%upstream, "the store has the outcome of its start"),
            Err(error) => self.warning.call_once(|| {
                tracing::warn!("lists cannot be saved, so the next start will wait for them: {error}");
            }),
        }
    }

    async fn write(&self, key: &str, outcome: StartOutcome) -> portico_store::Result<()> {
        let size = outcome.size();
        if size > MAX_RECORD_BYTES {
            // The lists that were saved before are out of date.
            return self.records.remove(key).await.map(drop);
        }
        remove_if_damaged(&self.records, key).await?;
        // This is one step, or a failure could replace the lists that another gateway has just saved.
        let replace = |old: Option<Record>| {
            if old.is_some_and(|old| old.makes_needless(&outcome)) {
                return (Change::Keep, false);
            }
            let saved_at = SystemTime::now();
            (
                Change::Put(Record { outcome: outcome.clone(), saved_at }, Some(saved_at + RECORD_LIFETIME)),
                true,
            )
        };
        if !self.records.update(key, replace).await? {
            return Ok(());
        }
        for evicted in self.add_to_index(key, size).await? {
            self.records.remove(&evicted).await?;
        }
        Ok(())
    }

    /// Returns the keys of the records that have to make room.
    async fn add_to_index(&self, key: &str, size: usize) -> portico_store::Result<Vec<String>> {
        let table = self.index.lock().await;
        remove_if_damaged(&table, INDEX_KEY).await?;
        let add = |index: Option<Index>| {
            let mut index = index.unwrap_or_default();
            let evicted = make_newest(&mut index, key, size);
            (Change::Put(index, Some(SystemTime::now() + RECORD_LIFETIME)), evicted)
        };
        table.update(INDEX_KEY, add).await
    }
}

async fn remove_if_damaged<T: Serialize + DeserializeOwned>(
    table: &Table<T>,
    key: &str,
) -> portico_store::Result<()> {
    if let Some(Err(_damaged)) = table.read(key).await? {
        table.remove(key).await?;
    }
    Ok(())
}

/// Puts a record last, and takes out the oldest until the rest are within the bounds.
fn make_newest(index: &mut Index, key: &str, size: usize) -> Vec<String> {
    index.retain(|(other, _)| other != key);
    index.push((key.to_owned(), size));
    let mut total = 0_usize;
    let fits = |(_, size): &&(String, usize)| {
        total = total.saturating_add(*size);
        total <= MAX_TOTAL_BYTES
    };
    let kept = index.iter().rev().take(MAX_RECORDS).take_while(fits).count();
    index.drain(..index.len() - kept).map(|(key, _)| key).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure() -> StartOutcome {
        StartOutcome::Failed(Failure::after(None, None, Duration::ZERO))
    }

    fn listed() -> StartOutcome {
        let empty = r#"{"legacy": {"declares_resources": false, "lists": [null, null, null, null]}}"#;
        StartOutcome::Listed(serde_json::from_str(empty).unwrap())
    }

    #[tokio::test]
    async fn one_gateways_failure_never_replaces_the_lists_that_another_saves_meanwhile() {
        let folder = tempfile::tempdir().unwrap();
        let [one, other] = [(); 2].map(|()| ListStore::new(Store::local(folder.path(), None)));
        for key in (0..10).map(|number| number.to_string()) {
            tokio::join!(one.save("up", &key, listed()), other.save("up", &key, failure()));
            assert!(matches!(other.load("up", &key).await.unwrap().outcome, StartOutcome::Listed(_)));
        }
    }

    #[test]
    fn the_records_that_were_written_longest_ago_make_room() {
        let mut index: Index = (0..1024).map(|number| (number.to_string(), 1)).collect();
        assert!(make_newest(&mut index, "0", 1).is_empty());
        assert_eq!(make_newest(&mut index, "new", 1), ["1"]);

        let mut index: Index = (0..8).map(|number| (number.to_string(), 8 << 20)).collect();
        assert_eq!(make_newest(&mut index, "new", 1), ["0"]);
    }

    #[tokio::test]
    async fn an_evicted_record_leaves_the_store() {
        let folder = tempfile::tempdir().unwrap();
        let lists = ListStore::new(Store::local(folder.path(), None));
        lists.save("up", "old", failure()).await;
        let full = vec![("old".to_owned(), MAX_TOTAL_BYTES), ("other".to_owned(), 1)];
        lists.index.lock().await.put(INDEX_KEY, &full, None).await.unwrap();
        assert!(lists.load("up", "old").await.is_some());

        lists.save("up", "new", failure()).await;
        assert!(lists.load("up", "old").await.is_none());
        assert!(lists.load("up", "new").await.is_some());
    }

    #[tokio::test]
    async fn a_damaged_record_and_a_damaged_index_are_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::local(folder.path(), None);
        store.table("lists").put("key", &0, None).await.unwrap();
        store.table("lists_index").put(INDEX_KEY, &0, None).await.unwrap();
        let lists = ListStore::new(store);
        assert!(lists.load("up", "key").await.is_none());

        lists.save("up", "key", failure()).await;
        assert!(lists.load("up", "key").await.is_some());
        assert_eq!(lists.index.lock().await.get(INDEX_KEY).await.unwrap(), Some(vec![("key".into(), 0)]));
    }

    #[test]
    fn lists_that_have_not_changed_are_renewed_only_once_they_have_aged() {
        let listed = listed();
        let aged = |age| Record { outcome: listed.clone(), saved_at: SystemTime::now() - age };
        assert!(aged(Duration::from_secs(60)).makes_needless(&listed));
        assert!(!aged(RENEWAL_AGE).makes_needless(&listed));
        assert!(aged(RENEWAL_AGE).makes_needless(&failure()));
    }
}
