//! The holders of the instances that this replica has lately passed calls to, which saves asking the store each time.

use std::time::Duration;

use dashmap::DashMap;
use portico_store::ReplicaId;
use tokio::time::Instant;

use super::key::InstanceKey;

/// After this long without a reply the store is asked again. By then it knows if that replica hangs, and a call that
/// was passed to it would fail without anyone knowing whether it ran.
const LIFETIME: Duration = Duration::from_secs(10);
const MAX_ENTRIES: usize = 65_536;

#[derive(Default)]
pub struct RecentHolders(DashMap<InstanceKey, (ReplicaId, Instant), foldhash::fast::RandomState>);

impl RecentHolders {
    pub fn get(&self, key: &InstanceKey) -> Option<ReplicaId> {
        let (replica, confirmed) = *self.0.get(key)?;
        (confirmed.elapsed() < LIFETIME).then_some(replica)
    }

    /// Notes that a replica has just answered for an instance.
    pub fn confirm(&self, key: &InstanceKey, replica: ReplicaId) {
        let entry = (replica, Instant::now());
        let is_known = self.0.get_mut(key).map(|mut known| *known = entry).is_some();
        if !is_known && self.0.len() < MAX_ENTRIES {
            self.0.insert(key.clone(), entry);
        }
    }

    pub fn forget(&self, key: &InstanceKey) {
        self.0.remove(key);
    }

    pub fn forget_replica(&self, replica: ReplicaId) {
        self.0.retain(|_, (holder, _)| *holder != replica);
    }

    pub fn remove_expired(&self) {
        self.0.retain(|_, (_, confirmed)| confirmed.elapsed() < LIFETIME);
    }
}
