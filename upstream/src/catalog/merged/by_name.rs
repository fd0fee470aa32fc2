//! Finding entries by name. Every view has indexes of its own, so they hold one pointer for each entry and copy no name.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use portico_protocol::Naming;

use crate::catalog::Entry;

/// Entries by the names under which a view shows them.
pub enum ShownNames {
    Merged(HashSet<Key<true>>),
    Own(HashSet<Key<false>>),
}

impl ShownNames {
    pub fn new(naming: Naming) -> Self {
        match naming {
            Naming::Merged => Self::Merged(HashSet::default()),
            Naming::Own => Self::Own(HashSet::default()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Entry>> {
        match self {
            Self::Merged(keys) => keys.get(name).map(|key| &key.0),
            Self::Own(keys) => keys.get(name).map(|key| &key.0),
        }
    }

    /// Adds an entry unless another has its name, and returns whether it did.
    pub fn insert(&mut self, entry: &Arc<Entry>) -> bool {
        match self {
            Self::Merged(keys) => keys.insert(Key(Arc::clone(entry))),
            Self::Own(keys) => keys.insert(Key(Arc::clone(entry))),
        }
    }
}

/// Entries by the names that their upstreams gave them, each with whether its name is ambiguous.
#[derive(Default)]
pub struct OriginalNames(HashMap<Key<false>, bool>);

impl OriginalNames {
    /// Adds an entry. A name that comes twice is ambiguous in any case.
    pub fn insert(&mut self, entry: &Arc<Entry>, is_ambiguous: bool) {
        self.0.entry(Key(Arc::clone(entry))).and_modify(|first| *first = true).or_insert(is_ambiguous);
    }

    pub fn get(&self, name: &str) -> Option<Found<'_>> {
        let (key, is_ambiguous) = self.0.get_key_value(name)?;
        Some(if *is_ambiguous { Found::Ambiguous } else { Found::One(&key.0) })
    }
}

/// What a known name stands for.
pub enum Found<'a> {
    One(&'a Entry),
    /// Several upstreams have something of that name, or may have.
    Ambiguous,
}

/// An entry that hashes and compares as its merged name, or else as its own.
pub struct Key<const IS_MERGED: bool>(Arc<Entry>);

impl<const IS_MERGED: bool> Key<IS_MERGED> {
    fn name(&self) -> &str {
        if IS_MERGED { &self.0.merged_name } else { &self.0.target.name }
    }
}

impl<const IS_MERGED: bool> Borrow<str> for Key<IS_MERGED> {
    fn borrow(&self) -> &str {
        self.name()
    }
}

impl<const IS_MERGED: bool> Hash for Key<IS_MERGED> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl<const IS_MERGED: bool> PartialEq for Key<IS_MERGED> {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl<const IS_MERGED: bool> Eq for Key<IS_MERGED> {}
