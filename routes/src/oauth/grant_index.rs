//! The ids of each person's grants, so that a sign-in can count them without reading anybody else's.
//!
//! The grants themselves are the truth. The index may name one that has expired, and it is filled from them when a store
//! is first used, since earlier releases kept none.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, SystemTime},
};

use portico_oauth::hashed;
use portico_store::{Change, Result, Store, Table};
use serde::{Deserialize, Serialize};

/// The key of the record that marks the index as filled. Every other key is the digest of a person's name.
const COMPLETE: &str = "complete";

#[derive(Serialize, Deserialize)]
struct Record {
    ids: BTreeSet<String>,
    expires: SystemTime,
}

pub struct GrantIndex {
    table: Table<Record>,
    /// The longest that a grant lasts after it was made or refreshed.
    grant_lifetime: Duration,
}

impl GrantIndex {
    pub fn new(store: &Store, grant_lifetime: Duration) -> Self {
        Self { table: store.table("grants_by_person"), grant_lifetime }
    }

    /// A record is written to last twice as long as it must, so that few refreshes have to write it again.
    fn expiry(&self) -> SystemTime {
        SystemTime::now() + 2 * self.grant_lifetime
    }

    pub async fn is_complete(&self) -> Result<bool> {
        Ok(self.table.get(COMPLETE).await?.is_some())
    }

    /// Fills the index from the person and the id of every grant. Nothing may be added before this has been done once.
    /// Several may do it at a time, since none replaces a record.
    pub async fn complete(&self, grants: impl Iterator<Item = (String, String)>) -> Result<()> {
        let mut by_person = HashMap::<_, BTreeSet<_>>::new();
        for (person, id) in grants {
            by_person.entry(person).or_default().insert(id);
            tokio::task::coop::consume_budget().await;
        }
        let expires = self.expiry();
        let records = by_person.into_iter().map(|(person, ids)| (hashed(&person), Record { ids, expires }));
        self.table.insert_all(records, expires).await?;
        self.table.put(COMPLETE, &Record { ids: BTreeSet::new(), expires }, None).await
    }

    pub async fn ids(&self, person: &str) -> Result<BTreeSet<String>> {
        Ok(self.table.get(&hashed(person)).await?.map(|record| record.ids).unwrap_or_default())
    }

    /// Makes sure that the index has a grant for as long as that can last from now.
    pub async fn add(&self, person: &str, id: &str) -> Result<()> {
        let needed_until = SystemTime::now() + self.grant_lifetime;
        let expires = self.expiry();
        let add = |found: Option<Record>| match found {
            Some(record) if record.ids.contains(id) && record.expires > needed_until => (Change::Keep, ()),
            found => {
                let mut ids = found.map(|record| record.ids).unwrap_or_default();
                ids.insert(id.to_owned());
                (Change::Put(Record { ids, expires }, Some(expires)), ())
            }
        };
        self.table.update(&hashed(person), add).await
    }

    pub async fn remove(&self, person: &str, id: &str) -> Result<()> {
        let remove = |found: Option<Record>| {
            let Some(Record { mut ids, expires }) = found else { return (Change::Keep, ()) };
            let change = match ids.remove(id) {
                false => Change::Keep,
                true if ids.is_empty() => Change::Remove,
                true => Change::Put(Record { ids, expires }, Some(expires)),
            };
            (change, ())
        };
        self.table.update(&hashed(person), remove).await
    }
}
