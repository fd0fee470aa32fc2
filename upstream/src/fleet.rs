//! Every upstream, and what they show together.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use portico_config::Config;
use portico_protocol::{
    Caller, Capabilities, Client, Era, ListKind, LogLevel, Message, Object, redact::Redactor,
};
use portico_runtime::Budget;
use portico_store::Store;
use tokio::{sync::SetOnce, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Catalog, Listener, Viewer,
    catalog::{Snapshot, resource_owners::ResourceOwners},
    credentials::Accounts,
    notify::hub::Hub,
    supervisor::{instance::Instance, pool::Pool, roster::Roster},
};

/// How long after the start lists wait for upstreams that are still coming up.
const WARM_UP: Duration = Duration::from_secs(3);
/// Over stdio they start only once the client is waiting, and it asks for their instructions only once.
const WARM_UP_ON_STDIO: Duration = Duration::from_secs(5);

/// How one upstream is doing.
#[derive(Clone, Debug)]
pub struct Health {
    /// Its name.
    pub upstream: Arc<str>,
    /// Whether it could take a call, as far as is known.
    pub is_up: bool,
    /// Whether it is down until someone signs in to it.
    pub needs_sign_in: bool,
    /// How often it has been started again after a failure.
    pub restarts: u64,
}

/// The upstreams of the current configuration.
pub struct Fleet {
    pub(crate) roster: ArcSwap<Roster>,
    /// Set by the start: the gateway's one client, or `None` if it may have many.
    pub(crate) audience: OnceLock<Option<(Caller, Client)>>,
    /// Pools that are no longer configured, and still have calls.
    pub(crate) leaving: Mutex<Vec<Arc<Pool>>>,
    pub(crate) was_ready: AtomicBool,
    /// For what reaches clients without passing the layers: lists, and messages outside any call.
    pub(crate) redactor: Arc<Redactor>,
    pub(crate) accounts: Arc<Accounts>,
    common: ArcSwap<Snapshot>,
    /// The snapshots of callers who have instances of their own.
    personal: DashMap<Caller, Arc<Snapshot>, foldhash::fast::RandomState>,
    pub(crate) publishing: Mutex<()>,
    warm: SetOnce<()>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) linked: ResourceOwners,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

impl Fleet {
    /// A fleet in which nothing runs yet.
    pub fn new(config: Arc<Config>, redactor: Arc<Redactor>, store: Store) -> Arc<Self> {
        let tasks = TaskTracker::new();
        Arc::new(Self {
            roster: ArcSwap::from_pointee(Roster::idle(Arc::clone(&config))),
            audience: OnceLock::new(),
            leaving: Mutex::default(),
            was_ready: AtomicBool::new(false),
            common: ArcSwap::from_pointee(Snapshot::new(&config, Vec::new())),
            personal: DashMap::default(),
            publishing: Mutex::new(()),
            warm: SetOnce::new(),
            hub: Arc::new(Hub::new(Arc::clone(&config))),
            accounts: Arc::new(Accounts::new(store, Arc::clone(&redactor), tasks.clone())),
            redactor,
            linked: ResourceOwners::default(),
            stopping: CancellationToken::new(),
            tasks,
        })
    }

    /// What the gateway may hold at once.
    pub fn budget(&self) -> &Budget {
        &self.hub.budget
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        Arc::clone(&self.roster.load().config)
    }

    /// Starts every upstream at once, unless that has been done. `only` is the gateway's one client when
    /// it serves stdio: upstreams are then spoken to in its era, and offered what it declared.
    pub fn start(self: &Arc<Self>, only: Option<(Caller, Client)>) {
        // An instance that is quick must not publish before the fleet knows of it.
        let _publishing = self.publishing.lock();
        if self.audience.get().is_some() {
            return;
        }
        let (roster, _) = self.roster.load().succeed(self, self.config(), only.as_ref());
        let (fleet, starting) = (Arc::clone(self), roster.pools.clone());
        let patience = if only.is_some() { WARM_UP_ON_STDIO } else { WARM_UP };
        self.roster.store(Arc::new(roster));
        self.audience.get_or_init(|| only);
        tokio::spawn(async move {
            drop(timeout(patience, join_all(starting.iter().map(|pool| pool.common.tried()))).await);
            drop(fleet.warm.set(()));
        });
    }

    /// Stops every upstream, and returns once no child is left.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Whether every upstream has had its first try.
    pub fn is_ready(&self) -> bool {
        self.was_ready.load(Relaxed)
            || self.audience.get().is_some()
                && self.roster.load().pools.iter().all(|pool| pool.common.is_tried())
    }

    /// What takes secrets out of an upstream's words.
    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// The same, for another fleet to use.
    pub fn shared_redactor(&self) -> Arc<Redactor> {
        Arc::clone(&self.redactor)
    }

    /// How each upstream is doing.
    pub fn health(&self) -> Vec<Health> {
        self.roster.load().pools.iter().map(|pool| pool.common.health()).collect()
    }

    /// The scope of the endpoint for one upstream, if there is one of that name that the caller may know of.
    pub fn scope(&self, caller: &Caller, upstream: &str) -> Option<Arc<str>> {
        let roster = self.roster.load();
        let (name, _) = roster.by_name.get_key_value(upstream)?;
        roster
            .config
            .access
            .restriction(caller.entry())
            .is_none_or(|rules| rules.reveals(name))
            .then(|| Arc::clone(name))
    }

    /// A channel for a client's notices.
    pub fn listen(&self, viewer: Viewer, client: Client) -> Arc<Listener> {
        self.hub.listen(viewer, client)
    }

    /// Whether a caller may have one more stream, of those that all callers share with the sessions.
    pub fn has_room_for_listener(&self, caller: &Caller) -> bool {
        self.hub.listener_quota.has_room(caller, 1)
    }

    /// What a viewer sees at this moment.
    pub(crate) fn catalog_now(&self, viewer: &Viewer) -> Arc<Catalog> {
        let (scope, entry) = (viewer.scope.as_deref(), viewer.caller.entry());
        match self.personal.get(&viewer.caller) {
            Some(own) => own.catalog(scope, viewer.era, entry),
            None => self.common.load().catalog(scope, viewer.era, entry),
        }
    }

    /// What a viewer sees, once upstreams that are starting, or rereading `kind`, have had a moment.
    pub async fn catalog(&self, viewer: &Viewer, kind: Option<ListKind>) -> Arc<Catalog> {
        self.warmed(viewer).await;
        if let Some(kind) = kind {
            let instances: Vec<_> =
                self.pools_of(viewer).map(|pool| pool.listed_by(&viewer.caller)).collect();
            join_all(instances.iter().map(|instance| instance.freshen(kind, viewer.era))).await;
        }
        self.catalog_now(viewer)
    }

    pub(crate) fn is_warm(&self) -> bool {
        self.warm.initialized()
    }

    async fn warmed(&self, viewer: &Viewer) {
        if !self.is_warm() {
            tokio::select! {
                _ = self.warm.wait() => {}
                _ = self.all_tried(viewer) => {}
            }
        }
    }

    pub(crate) async fn all_tried(&self, viewer: &Viewer) {
        join_all(self.pools_of(viewer).map(|pool| async move { pool.common.tried().await })).await;
    }

    pub(crate) fn pool(&self, upstream: &str) -> Option<Arc<Pool>> {
        let leaving = || self.leaving.lock().iter().rfind(|pool| &*pool.common.name == upstream).cloned();
        self.roster.load().by_name.get(upstream).cloned().or_else(leaving)
    }

    /// The upstreams that a viewer knows of.
    pub(crate) fn pools_of(&self, viewer: &Viewer) -> std::vec::IntoIter<Arc<Pool>> {
        self.pools_with(viewer, ListKind::Tools).into_iter()
    }

    /// The upstreams at which a viewer may use things of this kind.
    pub(crate) fn pools_with(&self, viewer: &Viewer, kind: ListKind) -> Vec<Arc<Pool>> {
        let roster = self.roster.load();
        roster
            .pools
            .iter()
            .filter(|pool| viewer.sees(&roster.config, &pool.common.name, kind))
            .cloned()
            .collect()
    }

    /// Has the upstreams that a viewer sees send log messages down to this level.
    pub async fn lower_log_level(&self, viewer: &Viewer, level: LogLevel) {
        let links: Vec<_> = self
            .pools_of(viewer)
            .filter_map(|pool| pool.listed_by(&viewer.caller).open_link(viewer.era))
            .collect();
        join_all(links.iter().map(|link| link.lower_log_level(level))).await;
    }

    /// Tells the upstreams that serve this caller alone that its roots are different now.
    pub fn roots_changed(&self, viewer: &Viewer) {
        let instances = self.pools_of(viewer).map(|pool| pool.listed_by(&viewer.caller));
        for instance in instances
            .filter(|instance| instance.owner().is_some() && instance.permitted().has(Capabilities::ROOTS))
        {
            if let Some(link) = instance.open_link(Era::Legacy).filter(|link| link.era() == Era::Legacy) {
                link.post(&Message::notification("notifications/roots/list_changed", Object::new()));
            }
        }
    }

    fn snapshot(&self, caller: Option<&Caller>) -> Arc<Snapshot> {
        let roster = self.roster.load();
        let instances = roster
            .pools
            .iter()
            .map(|pool| caller.map_or_else(|| Arc::clone(&pool.common), |caller| pool.listed_by(caller)));
        Arc::new(Snapshot::new(&roster.config, instances.map(|instance| instance.published()).collect()))
    }

    /// Renews every snapshot, and returns the common one with its predecessor. The caller holds `publishing`.
    pub(crate) fn take_snapshots(&self) -> (Arc<Snapshot>, Arc<Snapshot>) {
        self.personal.alter_all(|caller, _| self.snapshot(Some(caller)));
        let current = self.snapshot(None);
        (Arc::clone(&current), self.common.swap(current))
    }

    /// Takes new snapshots after an instance has changed, and tells the clients that see a difference.
    pub(crate) fn republish(&self, instance: &Instance, announced: &[(Era, ListKind)]) {
        let (publishing, roster) = (self.publishing.lock(), self.roster.load_full());
        let Some(pool) = roster.by_name.get(&instance.name) else { return };
        let owner = instance.owner().filter(|_| !std::ptr::eq(instance, &*pool.common));
        let (current, previous) = match owner {
            None => self.take_snapshots(),
            Some(caller) => {
                let current = self.snapshot(owner);
                let previous = match roster.pools.iter().any(|pool| pool.personal(caller).is_some()) {
                    true => self.personal.insert(caller.clone(), Arc::clone(&current)),
                    false => self.personal.remove(caller).map(|(_, snapshot)| snapshot),
                };
                (current, previous.unwrap_or_else(|| self.common.load_full()))
            }
        };
        let mut changes = current.changes_since(&previous, &instance.name);
        drop(publishing);

        if !changes.is_empty() {
            // Built now, so that collisions are reported whether or not a client ever asks.
            current.catalog(None, Era::Legacy, None);
        }
        changes.extend(announced);
        if !changes.is_empty() {
            self.hub.list_changed(&instance.name, owner, &changes);
        }
    }
}
