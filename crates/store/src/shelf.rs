//! Typed values on one shelf.

use std::{marker::PhantomData, time::SystemTime};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Record, Result, Store, seal::Seal};

/// Every lost race is another writer's success, so this many means that a key is being hammered.
const MAX_RACES: usize = 64;

/// What becomes of a value.
pub enum Change<T> {
    /// It stays as it is, or absent.
    Keep,
    /// It is replaced by this one, until that time.
    Put(T, Option<SystemTime>),
    /// It goes.
    Remove,
}

/// Values of one type, by key.
pub struct Table<T> {
    store: Store,
    name: &'static str,
    is_sealed: bool,
    values: PhantomData<fn(T) -> T>,
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self::new(self.store.clone(), self.name, self.is_sealed)
    }
}

impl<T> Table<T> {
    pub(crate) fn new(store: Store, name: &'static str, is_sealed: bool) -> Self {
        Self { store, name, is_sealed, values: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Table<T> {
    /// The value of a key.
    pub async fn get(&self, key: &str) -> Result<Option<T>> {
        self.read(key).await?.transpose()
    }

    /// Like [`get`](Self::get), but it tells a value that cannot be decoded from a store that cannot be used.
    pub async fn read(&self, key: &str) -> Result<Option<Result<T>>> {
        Ok(self.store.backend.get(self.name, key).await?.map(|bytes| self.decode(key, bytes)))
    }

    /// Every key with its value, in no order. One that cannot be decoded is passed over, so as not to hide the rest.
    pub async fn list(&self) -> Result<Vec<(String, T)>> {
        let records = self.store.backend.list(self.name).await?;
        let decoded =
            records.into_iter().map(|(key, bytes)| self.decode(&key, bytes).map(|value| (key, value)));
        Ok(decoded.filter_map(|record| record.inspect_err(|error| tracing::warn!("{error}")).ok()).collect())
    }

    /// How many keys there are.
    pub async fn count(&self) -> Result<usize> {
        self.store.backend.count(self.name).await
    }

    /// Sets a value, whatever was there and whether or not that could still be read.
    pub async fn put(&self, key: &str, value: &T, expires: Option<SystemTime>) -> Result<()> {
        let record = Record { value: self.encode(key, value)?, expires };
        self.race(key, |_| Ok((Some(Some(record.clone())), ()))).await
    }

    /// Sets a value unless the key has one, and says whether it did.
    pub async fn insert(&self, key: &str, value: &T, expires: Option<SystemTime>) -> Result<bool> {
        let record = Record { value: self.encode(key, value)?, expires };
        self.store.backend.swap(self.name, key, None, Some(record)).await
    }

    /// Removes a value, readable or not, and says whether there was one.
    pub async fn remove(&self, key: &str) -> Result<bool> {
        self.race(key, |found| Ok((found.is_some().then_some(None), found.is_some()))).await
    }

    /// Removes a value and returns it. Of any number of takers, one gets it.
    pub async fn take(&self, key: &str) -> Result<Option<T>> {
        self.update(key, |found| (Change::Remove, found)).await
    }

    /// Changes a value atomically. `decide` runs again whenever someone else got there first.
    pub async fn update<R>(
        &self,
        key: &str,
        mut decide: impl FnMut(Option<T>) -> (Change<T>, R),
    ) -> Result<R> {
        self.race(key, |found| {
            let (change, outcome) = decide(found.map(|bytes| self.decode(key, bytes.to_vec())).transpose()?);
            let write = match change {
                Change::Keep => None,
                Change::Put(value, expires) => {
                    Some(Some(Record { value: self.encode(key, &value)?, expires }))
                }
                Change::Remove => found.is_some().then_some(None),
            };
            Ok((write, outcome))
        })
        .await
    }

    /// `decide` gives what to write in the place of the bytes that it is shown, if anything.
    async fn race<R>(
        &self,
        key: &str,
        mut decide: impl FnMut(Option<&[u8]>) -> Result<(Option<Option<Record>>, R)>,
    ) -> Result<R> {
        for _ in 0..MAX_RACES {
            let found = self.store.backend.get(self.name, key).await?;
            let (write, outcome) = decide(found.as_deref())?;
            let Some(new) = write else { return Ok(outcome) };
            if self.store.backend.swap(self.name, key, found, new).await? {
                return Ok(outcome);
            }
        }
        Err(Error::new(format_args!("a record of {} is changing too often", self.name)))
    }

    fn seal(&self) -> Result<Seal> {
        Seal::new(&self.store.key(&format!("shelf {}", self.name))?)
    }

    fn encode(&self, key: &str, value: &T) -> Result<Vec<u8>> {
        let bytes = serde_json::to_vec(value).map_err(Error::new)?;
        if self.is_sealed { self.seal()?.close(key, bytes) } else { Ok(bytes) }
    }

    fn decode(&self, key: &str, bytes: Vec<u8>) -> Result<T> {
        let plain = if self.is_sealed { self.seal()?.open(key, bytes) } else { Some(bytes) };
        let plain = plain.ok_or_else(|| {
            Error::new(format_args!("a record of {} was encrypted with another secret_key", self.name))
        })?;
        serde_json::from_slice(&plain)
            .map_err(|_| Error::new(format_args!("a record of {} is damaged", self.name)))
    }
}
