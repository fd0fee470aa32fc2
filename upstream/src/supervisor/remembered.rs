//! The lists of callers whose instances have stopped, at an upstream that varies by caller.
//!
//! Listing starts such an instance. If its lists went with it, its caller's clients would be told of a change, list
//! again, and so start it again.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use portico_protocol::Caller;
use tokio::time::Instant;

use super::instance::{Identity, Instance};
use crate::catalog::{ByEra, Listing, Source};

const LIFETIME: Duration = Duration::from_hours(24);
const MAX_CALLERS: usize = 16_384;

#[derive(Default)]
pub struct RememberedLists(DashMap<Caller, Entry, foldhash::fast::RandomState>);

struct Entry {
    identity: Arc<Identity>,
    listings: ByEra<Arc<Listing>>,
    since: Instant,
    /// Whether the upstream has been restarted since, and may be another version.
    is_outdated: bool,
}

impl RememberedLists {
    pub fn insert(&self, identity: Arc<Identity>, listings: ByEra<Arc<Listing>>) {
        let caller = Caller::clone(&identity.caller());
        if self.0.len() < MAX_CALLERS || self.0.contains_key(&caller) {
            self.0.insert(caller, Entry { identity, listings, since: Instant::now(), is_outdated: false });
        }
    }

    /// Keeps the lists of an instance that is about to stop, if it acts as its caller.
    pub fn insert_from(&self, instance: &Instance) {
        if let Some((identity, listings)) = instance.role.identity().zip(instance.lists().listings) {
            self.insert(Arc::clone(identity), listings);
        }
    }

    /// The lists under the present settings, which a reload may have changed.
    pub fn get(&self, caller: &Caller, source: &Source<'_>) -> Option<ByEra<Arc<Listing>>> {
        let mut entry = self.0.get_mut(caller)?;
        Listing::reshape(&mut entry.listings, source);
        Some(entry.listings.clone())
    }

    /// The identity with which a caller's lists were read.
    pub fn identity(&self, caller: &Caller) -> Option<Arc<Identity>> {
        Some(Arc::clone(&self.0.get(caller)?.identity))
    }

    /// Whether an instance with this identity is expected to list the same again.
    pub fn are_current(&self, identity: &Identity) -> bool {
        let entry = self.0.get(&*identity.caller());
        entry.is_some_and(|entry| !entry.is_outdated && entry.identity.is_same_as(identity))
    }

    pub fn mark_outdated(&self) {
        self.0.iter_mut().for_each(|mut entry| entry.is_outdated = true);
    }

    pub fn callers(&self) -> Vec<Caller> {
        self.0.iter().map(|entry| Caller::clone(&entry.identity.caller())).collect()
    }

    pub fn remove_all(&self, is_dropped: impl Fn(&Caller) -> bool) {
        self.0.retain(|caller, _| !is_dropped(caller));
    }

    /// Returns whether there were any.
    pub fn remove(&self, caller: &Caller) -> bool {
        self.0.remove(caller).is_some()
    }

    /// Removes the lists that are too old, and returns whose they were.
    pub fn remove_expired(&self) -> Vec<Caller> {
        let mut expired = Vec::new();
        self.0.retain(|caller, entry| {
            let is_kept = entry.since.elapsed() < LIFETIME;
            expired.extend((!is_kept).then(|| caller.clone()));
            is_kept
        });
        expired
    }
}
