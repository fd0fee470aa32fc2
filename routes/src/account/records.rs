//! Short-lived records that belong to a caller, and that a browser names by a secret id.

use std::time::{Duration, SystemTime};

use portico_config::Login;
use portico_oauth::hashed;
use portico_store::{Change, Result, Store, Table};
use serde::{Serialize, de::DeserializeOwned};

/// A caller's next record ends their oldest.
const MAX_PER_CALLER: usize = 20;

/// The records of one kind. They are encrypted, and their keys are digests, so the store holds no id.
pub struct Records<T> {
    table: Table<T>,
    /// The keys of each caller's latest records, oldest first.
    index: Table<Vec<String>>,
    name: &'static str,
    lifetime: Duration,
}

impl<T: Serialize + DeserializeOwned> Records<T> {
    pub fn new(store: &Store, name: &'static str, lifetime: Duration) -> Self {
        Self { table: store.encrypted_table(name), index: store.table("account_page_index"), name, lifetime }
    }

    /// An operator may type a user's name in any case.
    fn index_key(&self, caller: &str) -> String {
        let lower = caller.to_ascii_lowercase();
        format!("{} {}", self.name, hashed(if lower.starts_with(Login::USER) { &lower } else { caller }))
    }

    pub async fn add(&self, caller: &str, id: &str, record: &T) -> Result<()> {
        let key = hashed(id);
        let expires = Some(SystemTime::now() + self.lifetime);
        let append = |found: Option<Vec<String>>| {
            let mut evicted = found.unwrap_or_default();
            evicted.push(key.clone());
            let kept = evicted.split_off(evicted.len().saturating_sub(MAX_PER_CALLER));
            (Change::Put(kept, expires), evicted)
        };
        for evicted in self.index.update(&self.index_key(caller), append).await? {
            self.table.remove(&evicted).await?;
        }
        self.table.put(&key, record, expires).await
    }

    /// A record that cannot be read, as after a change of `secret_key`, counts as gone.
    pub async fn get(&self, id: &str) -> Result<Option<T>> {
        Ok(self.table.read(&hashed(id)).await?.and_then(Result::ok))
    }

    /// Removes a record and returns it. If several try at once, only one gets it.
    pub async fn take(&self, id: &str) -> Result<Option<T>> {
        let found = self.get(id).await?;
        let was_first = self.table.remove(&hashed(id)).await?;
        Ok(found.filter(|_| was_first))
    }

    /// Returns how many there were.
    pub async fn remove_all(&self, caller: &str) -> Result<usize> {
        let index_key = self.index_key(caller);
        let mut count = 0;
        for key in self.index.get(&index_key).await?.unwrap_or_default() {
            count += usize::from(self.table.remove(&key).await?);
        }
        self.index.remove(&index_key).await.map(|_| count)
    }
}
