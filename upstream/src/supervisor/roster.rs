//! Which upstreams there are, and changing that without failing a call.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use portico_config::{Config, UpstreamConfig};
use portico_protocol::{Caller, Client};

use crate::{
    Fleet,
    supervisor::{instance::Settings, pool::Pool},
};

/// The pools of one configuration.
pub struct Roster {
    pub config: Arc<Config>,
    /// In the configuration's order. Empty until the fleet is started.
    pub pools: Vec<Arc<Pool>>,
    pub by_name: foldhash::HashMap<Arc<str>, Arc<Pool>>,
}

/// What a new configuration did to the upstreams, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReloadDiff {
    /// Those that are new.
    pub started: Vec<String>,
    /// Those whose launch settings changed.
    pub restarted: Vec<String>,
    /// Those that are gone once their calls are done.
    pub stopped: Vec<String>,
}

impl Roster {
    pub fn idle(config: Arc<Config>) -> Self {
        Self { config, pools: Vec::new(), by_name: Default::default() }
    }

    /// The roster of another configuration, which keeps every pool that it can.
    pub fn succeed(
        &self,
        fleet: &Arc<Fleet>,
        config: Arc<Config>,
        only: Option<&(Caller, Client)>,
    ) -> (Self, ReloadDiff) {
        let (mut next, mut turnover) = (Self::idle(Arc::clone(&config)), ReloadDiff::default());
        for upstream in &config.upstreams {
            let settings =
                Arc::new(Settings { gateway: Arc::clone(&config), upstream: Arc::clone(upstream) });
            let pool = match self.by_name.get(&*upstream.name) {
                Some(pool) if pool.can_take(upstream) => {
                    turnover.restarted.extend(pool.reconfigure(&settings).then(|| upstream.name.clone()));
                    Arc::clone(pool)
                }
                previous => {
                    if previous.is_some() { &mut turnover.restarted } else { &mut turnover.started }
                        .push(upstream.name.clone());
                    Pool::start(fleet, settings, only)
                }
            };
            next.by_name.insert(Arc::clone(&pool.common.name), Arc::clone(&pool));
            next.pools.push(pool);
        }
        for pool in &self.pools {
            let successor = next.by_name.get(&pool.common.name);
            turnover.stopped.extend(successor.is_none().then(|| pool.common.name.to_string()));
            if successor.is_none_or(|successor| !Arc::ptr_eq(successor, pool)) {
                fleet.dismiss(Arc::clone(pool));
            }
        }
        (next, turnover)
    }
}

impl Fleet {
    /// Takes on a new configuration with the least change, and tells the clients whose lists differ.
    pub fn reconfigure(self: &Arc<Self>, config: Arc<Config>) -> ReloadDiff {
        // Once it has been ready, an upstream that is added must not take the gateway out of service.
        self.was_ready.store(self.is_ready(), Relaxed);
        let publishing = self.publishing.lock();
        let listeners = self.hub.all();
        let before: Vec<_> = listeners.iter().map(|listener| self.catalog_now(listener.viewer())).collect();
        let (roster, turnover) = match self.audience.get() {
            Some(only) => self.roster.load().succeed(self, Arc::clone(&config), only.as_ref()),
            None => (Roster::idle(Arc::clone(&config)), ReloadDiff::default()),
        };
        self.roster.store(Arc::new(roster));
        self.hub.config.store(config);
        self.take_snapshots();
        drop(publishing);

        // Most listeners share their catalogs with others.
        let mut differences = HashMap::new();
        for (listener, before) in listeners.iter().zip(&before) {
            let after = self.catalog_now(listener.viewer());
            let key = (Arc::as_ptr(before), Arc::as_ptr(&after));
            let (kinds, _) = differences.entry(key).or_insert_with(|| (after.differences(before), after));
            kinds.iter().for_each(|kind| listener.list_changed(*kind));
        }
        turnover
    }

    /// The settings of the upstreams that a call can still reach: those that are configured, then those that are leaving.
    pub fn reachable_upstreams(&self) -> Vec<Arc<UpstreamConfig>> {
        let (roster, leaving) = (self.roster.load(), self.leaving.lock());
        roster.pools.iter().chain(leaving.iter().rev()).map(|pool| pool.common.config()).collect()
    }

    /// Stops a pool once its calls are done. Until then the router can still find it.
    fn dismiss(self: &Arc<Self>, pool: Arc<Pool>) {
        self.leaving.lock().push(Arc::clone(&pool));
        let fleet = Arc::clone(self);
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            // A call that is waiting for a limit has yet to take its lease.
            tokio::time::sleep(pool.common.config().calls.queue_timeout + Duration::from_millis(100)).await;
            pool.drain_and_stop().await;
            fleet.leaving.lock().retain(|other| !Arc::ptr_eq(other, &pool));
        }));
    }
}
