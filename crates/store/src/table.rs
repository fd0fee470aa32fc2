//! Typed values in one table.

use std::{marker::PhantomData, sync::Arc, time::SystemTime};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Error, Result,
    backend::{SharedBackend, Swap},
    cipher::Cipher,
    secret::SecretKey,
};

/// A swap fails only when another writer succeeds, so this many failures mean that the key changes constantly.
const MAX_SWAP_ATTEMPTS: usize = 64;

/// What becomes of a value.
pub enum Change<T> {
    /// It stays as it is, or absent.
    Keep,
    /// It is replaced by this value, which expires at this time.
    Put(T, Option<SystemTime>),
    /// It is removed.
    Remove,
}

/// Values of one type, by key.
pub struct Table<T> {
    backend: SharedBackend,
    name: &'static str,
    /// The key of an encrypted table.
    secret_key: Option<Arc<SecretKey>>,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self::new(self.backend.clone(), self.name, self.secret_key.clone())
    }
}

impl<T> Table<T> {
    pub(crate) fn new(
        backend: SharedBackend,
        name: &'static str,
        secret_key: Option<Arc<SecretKey>>,
    ) -> Self {
        Self { backend, name, secret_key, values: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    /// The value of a key.
    pub async fn get(&self, key: &str) -> Result<Option<T>> {
        self.read(key).await?.transpose()
    }

    /// Like [`get`](Self::get), but it tells a value that cannot be decoded from a store that cannot be used.
    pub async fn read(&self, key: &str) -> Result<Option<Result<T>>> {
        Ok(self.backend.clone()?.get(self.name, key).await?.map(|bytes| self.decode(key, bytes)))
    }

    /// Every key with its value, in no order. One that cannot be decoded is passed over, so as not to hide the rest.
    pub async fn list(&self) -> Result<Vec<(String, T)>> {
        let records = self.backend.clone()?.list(self.name).await?;
        let mut decoded = Vec::with_capacity(records.len());
        for (key, bytes) in records {
            // Decrypting tens of thousands in one go would hold up this thread's calls.
            tokio::task::coop::consume_budget().await;
            match self.decode(&key, bytes) {
                Ok(value) => decoded.push((key, value)),
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(decoded)
    }

    /// How many keys there are.
    pub async fn count(&self) -> Result<usize> {
        self.backend.clone()?.count(self.name).await
    }

    /// Sets a value, whatever was there and whether or not that could still be read.
    pub async fn put(&self, key: &str, value: &T, expires: Option<SystemTime>) -> Result<()> {
        let bytes = self.encode(key, value)?;
        self.update_bytes(key, |_| Ok((Change::Put(bytes.clone(), expires), ()))).await
    }

    /// Sets a value unless the key has one, and says whether it did.
    pub async fn insert(&self, key: &str, value: &T, expires: Option<SystemTime>) -> Result<bool> {
        let swap = Swap { expected: None, new: Some(self.encode(key, value)?), expires };
        self.backend.clone()?.swap(self.name, key, swap).await
    }

    /// Sets each of these keys that has no value, far sooner than one by one. If it fails, it may have set some.
    pub async fn insert_all(
        &self,
        values: impl IntoIterator<Item = (String, T)>,
        expires: SystemTime,
    ) -> Result<()> {
        let mut records = Vec::new();
        for (key, value) in values {
            let bytes = self.encode(&key, &value)?;
            records.push((key, bytes));
            tokio::task::coop::consume_budget().await;
        }
        self.backend.clone()?.insert_all(self.name, records, expires).await
    }

    /// Removes a value, readable or not, and says whether there was one.
    pub async fn remove(&self, key: &str) -> Result<bool> {
        self.update_bytes(key, |found| Ok((Change::Remove, found.is_some()))).await
    }

    /// Removes a value and returns it. If several try at once, only one gets it.
    pub async fn take(&self, key: &str) -> Result<Option<T>> {
        self.update(key, |found| (Change::Remove, found)).await
    }

    /// Changes a value atomically. `decide` runs again whenever another writer changed the value first.
    pub async fn update<R>(
        &self,
        key: &str,
        mut decide: impl FnMut(Option<T>) -> (Change<T>, R),
    ) -> Result<R> {
        self.update_bytes(key, |found| {
            let (change, outcome) = decide(found.map(|bytes| self.decode(key, bytes.to_vec())).transpose()?);
            let change = match change {
                Change::Keep => Change::Keep,
                Change::Put(value, expires) => Change::Put(self.encode(key, &value)?, expires),
                Change::Remove => Change::Remove,
            };
            Ok((change, outcome))
        })
        .await
    }

    async fn update_bytes<R>(
        &self,
        key: &str,
        mut decide: impl FnMut(Option<&[u8]>) -> Result<(Change<Vec<u8>>, R)>,
    ) -> Result<R> {
        let backend = self.backend.clone()?;
        for _ in 0..MAX_SWAP_ATTEMPTS {
            let expected = backend.get(self.name, key).await?;
            let (change, outcome) = decide(expected.as_deref())?;
            let swap = match change {
                Change::Put(bytes, expires) => Swap { expected, new: Some(bytes), expires },
                Change::Remove if expected.is_some() => Swap { expected, new: None, expires: None },
                Change::Keep | Change::Remove => return Ok(outcome),
            };
            if backend.swap(self.name, key, swap).await? {
                return Ok(outcome);
            }
        }
        Err(self.error("is changing too often"))
    }

    fn cipher(&self, secret_key: &SecretKey) -> Result<Cipher> {
        Cipher::new(&secret_key.derive(&format!("shelf {}", self.name))?)
    }

    fn encode(&self, key: &str, value: &T) -> Result<Vec<u8>> {
        let bytes = serde_json::to_vec(value).map_err(Error::other)?;
        let Some(secret_key) = &self.secret_key else { return Ok(bytes) };
        self.cipher(secret_key)?.encrypt(key, bytes)
    }

    fn decode(&self, key: &str, mut bytes: Vec<u8>) -> Result<T> {
        if let Some(secret_key) = &self.secret_key {
            let plain = self.cipher(secret_key)?.decrypt(key, bytes);
            bytes = plain.ok_or_else(|| self.error("was encrypted with another secret_key"))?;
        }
        // The parser's error is not kept, because it may quote the value.
        serde_json::from_slice(&bytes).map_err(|_| self.error("is damaged"))
    }

    fn error(&self, what_is_wrong: &str) -> Error {
        Error::other(format!("a record of {} {what_is_wrong}", self.name))
    }
}
