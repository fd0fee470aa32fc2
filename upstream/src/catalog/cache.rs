//! A bounded cache for the views, and their catalogs, that are too many to build in advance.

use std::{borrow::Borrow, hash::Hash};

use parking_lot::RwLock;

const MAX_ENTRIES: usize = 1024;

/// Values that can be made again at any time. When it is full it starts afresh, so those in use soon come back.
pub struct Cache<K, V>(RwLock<foldhash::HashMap<K, V>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn get_or_make<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.0.read().get(key) {
            return value.clone();
        }
        let value = make();
        let mut values = self.0.write();
        // They are dropped once the lock is free, since that may take a while.
        let forgotten = (values.len() >= MAX_ENTRIES).then(|| std::mem::take(&mut *values));
        let value = values.entry(key.to_owned()).or_insert(value).clone();
        drop(values);
        drop(forgotten);
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_1024_values_and_then_starts_afresh() {
        let cache = Cache::<usize, &str>::default();
        (0..1024).for_each(|key| _ = cache.get_or_make(&key, || "first"));
        assert_eq!(cache.get_or_make(&0, || "second"), "first");
        cache.get_or_make(&1024, || "first");
        assert_eq!(cache.0.read().len(), 1);
        assert_eq!(cache.get_or_make(&0, || "second"), "second");
    }
}
