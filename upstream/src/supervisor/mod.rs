//! Starting upstreams, keeping them running, and changing them on a reload without failing a call.

mod account_changes;
mod caller_lists;
mod callers;
mod instance;
mod lease;
mod list_store;
mod pool;
mod remembered;
mod sink;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use portico_config::{Config, Launch};
use portico_protocol::{Call, CallError, Caller, Client, FailureReason, UpstreamFailure, redact::Redactor};
use portico_runtime::Budget;
use portico_sandbox::Launcher;
use portico_store::Store;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{instance::Shared, list_store::ListStore};
pub use self::{instance::Subscription, lease::Lease, pool::Pool, sink::Sink};
use crate::{catalog::Settings, credentials::Accounts, pins::Monitor, status::UpstreamStatus};

/// How long a pool that is leaving waits for calls that are about to take their leases.
const DRAIN_DELAY: Duration = Duration::from_millis(100);

/// Runs the upstreams of the current configuration.
pub struct Supervisor {
    pools: ArcSwap<Pools>,
    /// The pools that are no longer configured, and may still have calls.
    leaving: Arc<Mutex<Vec<Arc<Pool>>>>,
    /// Set by the start: the gateway's only client, or `None` if it may have many.
    sole_client: OnceLock<Option<(Caller, Client)>>,
    /// Once the gateway has been ready, an upstream that a reload adds must not take it out of service.
    was_ready: AtomicBool,
    pub(crate) sink: Arc<Sink>,
    shared: Arc<Shared>,
}

/// The pools of one configuration. There are none until the supervisor is started.
struct Pools {
    config: Arc<Config>,
    in_order: Vec<Arc<Pool>>,
    by_name: foldhash::HashMap<Arc<str>, Arc<Pool>>,
}

impl Pools {
    fn new(config: Arc<Config>, in_order: Vec<Arc<Pool>>) -> Arc<Self> {
        let by_name = in_order.iter().map(|pool| (Arc::clone(&pool.common.name), Arc::clone(pool))).collect();
        Arc::new(Self { config, in_order, by_name })
    }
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

impl Supervisor {
    /// A supervisor under which nothing runs yet. The redactor is for what reaches clients without passing the
    /// layers: lists, and messages outside any call.
    pub fn new(
        config: Arc<Config>,
        sink: Arc<Sink>,
        budget: Budget,
        redactor: Arc<Redactor>,
        accounts: Arc<Accounts>,
        launcher: Arc<Launcher>,
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            budget,
            redactor,
            accounts,
            launcher,
            resource_owners: Arc::clone(&sink.catalogs.resource_owners),
            list_store: OnceLock::new(),
            pin_monitor: OnceLock::new(),
            sink: Arc::downgrade(&sink),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        Arc::new(Self {
            pools: ArcSwap::new(Pools::new(config, Vec::new())),
            leaving: Arc::default(),
            sole_client: OnceLock::new(),
            was_ready: AtomicBool::new(false),
            sink,
            shared,
        })
    }

    /// Has the upstreams' lists saved in this store, and shown from it until they have started. It is called before
    /// [`Self::start`], and not by a command that is to report what the upstreams really do.
    pub fn save_lists_in(&self, store: Store) {
        self.shared.list_store.get_or_init(|| ListStore::new(store));
    }

    /// Has the upstreams' lists compared with their pins, and what was first seen kept in this store. It is called before
    /// [`Self::start`], and not by a command.
    pub fn watch_pins_in(&self, store: &Store) {
        let Shared { pin_monitor, tasks, stopping, .. } = &*self.shared;
        pin_monitor.get_or_init(|| Monitor::new(store, tasks.clone(), stopping.clone()));
    }

    /// Starts every upstream at once, and is called only once. `sole_client` is the gateway's one client when it
    /// serves stdio: upstreams are then spoken to in that client's era, and offered what it declared.
    pub fn start(&self, sole_client: Option<(Caller, Client)>) {
        self.sink.replace_upstreams(|| {
            let config = Arc::clone(&self.pools.load().config);
            self.replace_pools(config, sole_client.as_ref());
            self.sole_client.get_or_init(|| sole_client);
            self.pools.load_full()
        });
    }

    /// Takes on a new configuration with the least change.
    pub fn reconfigure(&self, config: Arc<Config>) -> ReloadDiff {
        self.was_ready.store(self.is_ready(), Relaxed);
        let mut diff = ReloadDiff::default();
        let earlier = self.config();
        self.sink.replace_upstreams(|| {
            match self.sole_client.get() {
                Some(sole_client) => diff = self.replace_pools(config, sole_client.as_ref()),
                None => self.pools.store(Pools::new(config, Vec::new())),
            }
            self.pools.load_full()
        });
        account_changes::reloaded(&self.pools.load().in_order, &self.sink, &earlier);
        diff
    }

    /// Keeps every pool that fits the configuration, starts those that are missing, and stops the rest.
    fn replace_pools(&self, config: Arc<Config>, sole_client: Option<&(Caller, Client)>) -> ReloadDiff {
        let previous = self.pools.load_full();
        let mut diff = ReloadDiff::default();
        let pools = config.upstreams.iter().map(|upstream| {
            let settings =
                Arc::new(Settings { gateway: Arc::clone(&config), upstream: Arc::clone(upstream) });
            let predecessor = previous.by_name.get(&*upstream.name);
            match predecessor {
                Some(pool) if pool.fits(&settings) => {
                    diff.restarted.extend(pool.reconfigure(&settings).then(|| upstream.name.clone()));
                    return Arc::clone(pool);
                }
                Some(_) => diff.restarted.push(upstream.name.clone()),
                None => diff.started.push(upstream.name.clone()),
            }
            Pool::start(&self.shared, settings, sole_client, predecessor.map(Arc::as_ref))
        });
        let next = Pools::new(Arc::clone(&config), pools.collect());
        for pool in &previous.in_order {
            match next.by_name.get(&pool.common.name) {
                Some(successor) if Arc::ptr_eq(successor, pool) => {}
                Some(_) => self.stop_when_drained(Arc::clone(pool), Duration::ZERO),
                None => {
                    diff.stopped.push(pool.common.name.to_string());
                    // A call that is waiting for a limit has yet to take its lease.
                    self.stop_when_drained(Arc::clone(pool), pool.common.config().calls.queue_timeout);
                }
            }
        }
        self.pools.store(next);
        diff
    }

    /// Stops a pool once `delay` has passed and its calls are done. Until then the router can still find it.
    fn stop_when_drained(&self, pool: Arc<Pool>, delay: Duration) {
        let leaving = Arc::clone(&self.leaving);
        leaving.lock().push(Arc::clone(&pool));
        tokio::spawn(self.shared.stopping.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(delay + DRAIN_DELAY).await;
            pool.drain_and_stop().await;
            leaving.lock().retain(|other| !Arc::ptr_eq(other, &pool));
        }));
    }

    /// Stops every upstream, and returns once no child is left and every renewed token is stored.
    pub async fn stop(&self) {
        self.shared.stopping.cancel();
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
        self.shared.accounts.finish_renewals().await;
    }

    /// Starts an upstream again, if there is one of this name. Its calls in flight finish first.
    pub fn restart(&self, upstream: &str) -> bool {
        let Some(pool) = self.pools.load().by_name.get(upstream).cloned() else { return false };
        pool.restart();
        true
    }

    /// An upstream's status once the starts of a [restart](Self::restart) have ended, unless it has been removed.
    pub async fn restart_outcome(&self, upstream: &str) -> Option<UpstreamStatus> {
        instance::restart::until_ended(&self.pool(upstream)?.instances()).await;
        self.pools.load().by_name.get(upstream).map(|pool| pool.overall_status())
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.pools.load().config)
    }

    /// What starts its children.
    pub fn launcher(&self) -> &Launcher {
        &self.shared.launcher
    }

    /// Whether every upstream has had its first try, or is asleep.
    pub fn is_ready(&self) -> bool {
        self.was_ready.load(Relaxed)
            || self.sole_client.get().is_some()
                && self.pools.load().in_order.iter().all(|pool| pool.common.status().first_start.is_some())
    }

    /// How each upstream is doing. Asking never starts one.
    pub fn statuses(&self) -> Vec<UpstreamStatus> {
        self.pools.load().in_order.iter().map(|pool| pool.overall_status()).collect()
    }

    /// Each upstream's status at the end of its first start, which takes up to its `startup_timeout`.
    pub async fn first_starts(&self) -> Vec<UpstreamStatus> {
        let pools = self.pools.load_full();
        join_all(pools.in_order.iter().map(|pool| async move {
            pool.common.start_ended().await;
            pool.overall_status()
        }))
        .await
    }

    /// Tries each URL of the upstreams that have several, and returns a sentence about each that fails.
    pub async fn check_urls(&self) -> Vec<String> {
        let pools = self.pools.load_full();
        join_all(pools.in_order.iter().map(|pool| instance::url_links::check(&pool.common))).await.concat()
    }

    /// Resolves once an upstream's child can have opened its port, with a guard that keeps the child awake. `None` if
    /// the upstream is no child.
    pub fn hold_child(&self, upstream: &str) -> Option<BoxFuture<'static, Box<dyn Send>>> {
        let pool =
            self.pool(upstream).filter(|pool| matches!(pool.common.config().launch, Launch::Command(_)))?;
        let lease = Lease::new(&pool.common, None);
        Some(Box::pin(async move {
            lease.instance.prepare_for_relay().await;
            Box::new(lease) as _
        }))
    }

    /// The last lines that an upstream's children wrote to standard error, oldest first and not redacted.
    pub fn stderr(&self, upstream: &str) -> Vec<(SystemTime, String)> {
        let instances = self.pool(upstream).map(|pool| pool.instances()).unwrap_or_default();
        let mut lines: Vec<_> =
            instances.iter().flat_map(|instance| instance.stderr.lock().clone()).collect();
        lines.sort_by_key(|(time, _)| *time);
        lines
    }

    /// The instance that takes a call to this upstream, if that is known and it exists.
    pub(crate) fn lease_running(&self, upstream: &str, call: &Call) -> Option<Lease> {
        // The pool is used in place, which spares every call a contended reference count.
        self.pools.load().by_name.get(upstream)?.lease_running(call)
    }

    /// Whether a call goes to an instance of its caller's that only one replica may have.
    pub(crate) async fn needs_placement(&self, upstream: &Arc<str>, call: &Call) -> Result<bool, CallError> {
        self.started_pool(upstream)?.needs_placement(call).await
    }

    /// The instance that takes a call to this upstream, started if need be.
    pub(crate) fn lease(&self, upstream: &Arc<str>, call: &Call) -> Result<Lease, CallError> {
        self.started_pool(upstream)?.lease(call)
    }

    /// Takes a caller's own instance out of use, and stops it once its calls are done.
    pub(crate) fn retire_own_instance(&self, upstream: &str, caller: &Caller) {
        if let Some(pool) = self.pool(upstream)
            && let Some(own) = pool.callers.get(caller)
        {
            pool.callers.remembered.insert_from(&own);
            pool.callers.retire_instance(&own, "to leave it to the other replicas");
        }
    }

    fn started_pool(&self, upstream: &Arc<str>) -> Result<Arc<Pool>, CallError> {
        let missing =
            || UpstreamFailure::new(upstream, FailureReason::Unavailable, "has not been started", false);
        Ok(self.pool(upstream).ok_or_else(missing)?)
    }

    pub(crate) fn pool(&self, upstream: &str) -> Option<Arc<Pool>> {
        let leaving = || self.leaving.lock().iter().rfind(|pool| &*pool.common.name == upstream).cloned();
        self.pools.load().by_name.get(upstream).cloned().or_else(leaving)
    }
}
