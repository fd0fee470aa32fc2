//! Where the supervisor reports what the upstreams list and announce.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use portico_protocol::{Caller, Era, ListKind};
use portico_runtime::offload;

use super::{Pools, pool::Pool};
use crate::{
    catalog::{Catalogs, Upstream},
    notify::Subscriptions,
};

/// Hands the upstreams' lists to the catalogs, and has the clients told that see a difference.
pub struct Sink {
    pub(crate) catalogs: Arc<Catalogs>,
    pub(crate) subscriptions: Arc<Subscriptions>,
    /// Held while the catalogs change, so that older lists never replace newer ones.
    publishing: Mutex<()>,
}

impl Sink {
    /// A sink that reports to these two.
    pub fn new(catalogs: Arc<Catalogs>, subscriptions: Arc<Subscriptions>) -> Arc<Self> {
        Arc::new(Self { catalogs, subscriptions, publishing: Mutex::new(()) })
    }

    /// Reports the pools that `replace` leaves. No instance publishes meanwhile, so no catalog mixes two
    /// configurations, and an instance that starts quickly is known by the time that it publishes.
    pub(super) fn replace_upstreams(&self, replace: impl FnOnce() -> Arc<Pools>) {
        let publishing = self.publishing.lock();
        let listeners = self.subscriptions.listeners();
        let before: Vec<_> = listeners.iter().map(|listener| listener.lookup().deferred_catalog()).collect();
        let pools = replace();
        let upstream = |pool: &Arc<Pool>| {
            let name = Arc::clone(&pool.common.name);
            Arc::new(Upstream { name, config: pool.common.config(), provider: Arc::clone(pool) as _ })
        };
        self.catalogs.reconfigure(Arc::clone(&pools.config), pools.in_order.iter().map(upstream).collect());
        let notifiers = pools.by_name.iter().map(|(name, pool)| (Arc::clone(name), Arc::clone(pool) as _));
        self.subscriptions.upstreams.store(Arc::new(notifiers.collect()));
        drop(publishing);

        // Most listeners share their catalogs with others, so each pair of catalogs is compared once.
        let mut differences = HashMap::new();
        for (listener, (before_key, before)) in listeners.iter().zip(&before) {
            let (after_key, after) = listener.lookup().deferred_catalog();
            let compare = || (after().differences(&before()), after);
            let (kinds, _) = differences.entry((before_key, after_key)).or_insert_with(compare);
            kinds.iter().for_each(|kind| listener.list_changed(*kind));
        }
        self.catalogs.changed.notify_waiters();
    }

    /// Reports that an upstream's lists may have changed, for all callers or for `owner` alone. Clients hear of the
    /// changes that the upstream `announced` even if those lists look the same. Returns what they hear of.
    pub(crate) fn lists_changed(
        &self,
        upstream: &str,
        owner: Option<&Caller>,
        announced: &[(Era, ListKind)],
    ) -> Vec<(Era, ListKind)> {
        let publishing = self.publishing.lock();
        let Some((previous, current)) = self.catalogs.update(upstream, owner) else { return Vec::new() };
        drop(publishing);
        let mut changes = current.changes_since(&previous, upstream);
        let has_changed = !changes.is_empty();
        changes.extend(announced);
        if !changes.is_empty() {
            self.subscriptions.lists_changed(upstream, owner, &changes);
        }
        self.catalogs.changed.notify_waiters();
        if has_changed {
            // Collisions are reported whether or not a client ever asks. Changes that come together share one merge.
            let catalogs = Arc::clone(&self.catalogs);
            let owner = owner.cloned();
            tokio::spawn(offload(move || catalogs.report_collisions(owner.as_ref())));
        }
        changes
    }

    /// Takes a caller's lists anew and tells no client, for a change that a client could not see by listing.
    pub(crate) fn reread_lists(&self, upstream: &str, caller: &Caller) {
        let _publishing = self.publishing.lock();
        self.catalogs.update(upstream, Some(caller));
    }
}
