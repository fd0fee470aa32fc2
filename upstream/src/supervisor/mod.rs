//! Starting upstreams, keeping them running, and changing them on a reload without failing a call.

mod instance;
mod pool;
mod sink;

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, FutureExt, join_all};
use parking_lot::Mutex;
use portico_config::{Config, Launch};
use portico_protocol::{
    Call, CallError, Caller, Client, Era, FailureReason, UpstreamFailure, redact::Redactor,
};
use portico_runtime::Budget;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{instance::Shared, pool::Pool};
pub use self::{instance::Subscription, pool::Lease, sink::Sink};
use crate::{catalog::Settings, credentials::Accounts, status::UpstreamStatus};

/// How long after the start lists wait for upstreams that are still coming up.
const WARM_UP_TIMEOUT: Duration = Duration::from_secs(3);
/// Over stdio, upstreams start only once the client is waiting, and it asks for their instructions only once.
const STDIO_WARM_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long after its `queue_timeout` a removed upstream begins to drain.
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
    sink: Arc<Sink>,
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
    ) -> Arc<Self> {
        let shared = Arc::new(Shared {
            budget,
            redactor,
            accounts,
            resource_owners: Arc::clone(&sink.catalogs.resource_owners),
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

    /// Starts every upstream at once, and is called only once. `sole_client` is the gateway's one client when it
    /// serves stdio: upstreams are then spoken to in that client's era, and offered what it declared.
    pub fn start(&self, sole_client: Option<(Caller, Client)>) {
        let limit = if sole_client.is_some() { STDIO_WARM_UP_TIMEOUT } else { WARM_UP_TIMEOUT };
        self.sink.replace_upstreams(|| {
            let config = Arc::clone(&self.pools.load().config);
            self.replace_pools(config, sole_client.as_ref());
            self.sole_client.get_or_init(|| sole_client);
            self.pools.load_full()
        });
        Arc::clone(&self.sink.catalogs).warm_up(limit);
    }

    /// Takes on a new configuration with the least change.
    pub fn reconfigure(&self, config: Arc<Config>) -> ReloadDiff {
        self.was_ready.store(self.is_ready(), Relaxed);
        let mut diff = ReloadDiff::default();
        self.sink.replace_upstreams(|| {
            match self.sole_client.get() {
                Some(sole_client) => diff = self.replace_pools(config, sole_client.as_ref()),
                None => self.pools.store(Pools::new(config, Vec::new())),
            }
            self.pools.load_full()
        });
        diff
    }

    /// Keeps every pool that fits the configuration, starts those that are missing, and stops the rest.
    fn replace_pools(&self, config: Arc<Config>, sole_client: Option<&(Caller, Client)>) -> ReloadDiff {
        let previous = self.pools.load_full();
        let mut diff = ReloadDiff::default();
        let pools = config.upstreams.iter().map(|upstream| {
            let settings =
                Arc::new(Settings { gateway: Arc::clone(&config), upstream: Arc::clone(upstream) });
            match previous.by_name.get(&*upstream.name) {
                Some(pool) if pool.fits(upstream) => {
                    diff.restarted.extend(pool.reconfigure(&settings).then(|| upstream.name.clone()));
                    return Arc::clone(pool);
                }
                Some(_) => diff.restarted.push(upstream.name.clone()),
                None => diff.started.push(upstream.name.clone()),
            }
            Pool::start(&self.shared, settings, sole_client)
        });
        let next = Pools::new(Arc::clone(&config), pools.collect());
        for pool in &previous.in_order {
            let successor = next.by_name.get(&pool.common.name);
            diff.stopped.extend(successor.is_none().then(|| pool.common.name.to_string()));
            if successor.is_none_or(|successor| !Arc::ptr_eq(successor, pool)) {
                self.stop_when_drained(Arc::clone(pool));
            }
        }
        self.pools.store(next);
        diff
    }

    /// Stops a pool once its calls are done. Until then the router can still find it.
    fn stop_when_drained(&self, pool: Arc<Pool>) {
        let leaving = Arc::clone(&self.leaving);
        leaving.lock().push(Arc::clone(&pool));
        tokio::spawn(self.shared.stopping.clone().run_until_cancelled_owned(async move {
            // A call that is waiting for a limit has yet to take its lease.
            tokio::time::sleep(pool.common.config().calls.queue_timeout + DRAIN_DELAY).await;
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
        pool.instances().iter().for_each(|instance| instance.restart());
        true
    }

    /// Whether every upstream has had its first try.
    pub fn is_ready(&self) -> bool {
        self.was_ready.load(Relaxed)
            || self.sole_client.get().is_some()
                && self.statuses().iter().all(|status| status.first_start.is_some())
    }

    /// How each upstream is doing. Asking never starts one.
    pub fn statuses(&self) -> Vec<UpstreamStatus> {
        self.pools.load().in_order.iter().map(|pool| pool.common.status()).collect()
    }

    /// Each upstream's status at the end of its first start, which takes up to its `startup_timeout`.
    pub async fn first_starts(&self) -> Vec<UpstreamStatus> {
        let pools = self.pools.load_full();
        join_all(pools.in_order.iter().map(|pool| async move {
            pool.common.start_ended().await;
            pool.common.status()
        }))
        .await
    }

    /// Resolves once an upstream that is a child process is no longer starting. `None` if there is no need to wait.
    pub fn child_started(&self, upstream: &str) -> Option<BoxFuture<'static, ()>> {
        let instance = Arc::clone(&self.pool(upstream)?.common);
        let is_child = matches!(instance.config().launch, Launch::Command(_));
        let may_be_starting = is_child && instance.open_link(Era::Legacy).is_none();
        may_be_starting.then(|| async move { instance.start_ended().await }.boxed())
    }

    /// The last lines that an upstream's children wrote to standard error, oldest first and not redacted.
    pub fn stderr(&self, upstream: &str) -> Vec<(SystemTime, String)> {
        let instances = self.pool(upstream).map(|pool| pool.instances()).unwrap_or_default();
        let mut lines: Vec<_> =
            instances.iter().flat_map(|instance| instance.stderr.lock().clone()).collect();
        lines.sort_by_key(|(time, _)| *time);
        lines
    }

    /// The instance that takes a call to this upstream, started if need be.
    pub(crate) fn lease(&self, upstream: &Arc<str>, call: &Call) -> Result<Lease, CallError> {
        // A pool that is configured is used in place, which spares every call a contended reference count.
        if let Some(pool) = self.pools.load().by_name.get(upstream) {
            return pool.lease(call);
        }
        let missing =
            || UpstreamFailure::new(upstream, FailureReason::Unavailable, "has not been started", false);
        self.pool(upstream).ok_or_else(missing)?.lease(call)
    }

    fn pool(&self, upstream: &str) -> Option<Arc<Pool>> {
        let leaving = || self.leaving.lock().iter().rfind(|pool| &*pool.common.name == upstream).cloned();
        self.pools.load().by_name.get(upstream).cloned().or_else(leaving)
    }
}
