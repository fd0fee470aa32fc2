//! Every upstream, and what they show together.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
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
use tokio::{sync::SetOnce, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Catalog, Listener, Viewer, catalog::Snapshot, hub::Hub, instance::Instance, linked::Linked, pool::Pool,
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
    /// How often it has been started again after a failure.
    pub restarts: u64,
}

/// The upstreams of one configuration.
pub struct Fleet {
    pub(crate) config: Arc<Config>,
    /// For what reaches clients without passing the layers: lists, and messages outside any call.
    pub(crate) redactor: Arc<Redactor>,
    /// Positions in the configuration, by name.
    positions: HashMap<Arc<str>, usize>,
    pools: OnceLock<Vec<Arc<Pool>>>,
    common: ArcSwap<Snapshot>,
    /// The snapshots of callers who have instances of their own.
    personal: DashMap<Caller, Arc<Snapshot>>,
    publishing: Mutex<()>,
    warm: SetOnce<()>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) linked: Linked,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

impl Fleet {
    /// A fleet in which nothing runs yet.
    pub fn new(config: Arc<Config>, redactor: Arc<Redactor>) -> Arc<Self> {
        Arc::new(Self {
            positions: config
                .upstreams
                .iter()
                .enumerate()
                .map(|(position, upstream)| (upstream.name.as_str().into(), position))
                .collect(),
            pools: OnceLock::new(),
            common: ArcSwap::from_pointee(Snapshot::new(&config, Vec::new())),
            personal: DashMap::new(),
            publishing: Mutex::new(()),
            warm: SetOnce::new(),
            hub: Arc::new(Hub::new(Arc::clone(&config))),
            redactor,
            linked: Linked::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            config,
        })
    }

    /// Starts every upstream at once, unless that has been done. `only` is the gateway's one client when
    /// it serves stdio: upstreams are then spoken to in its era, and offered what it declared.
    pub fn start(self: &Arc<Self>, only: Option<(Caller, Client)>) {
        // An instance that is quick must not publish before the fleet knows of it.
        let _publishing = self.publishing.lock();
        self.pools.get_or_init(|| {
            let pools: Vec<_> =
                self.config.upstreams.iter().map(|config| Pool::start(self, config, only.as_ref())).collect();
            let (fleet, starting) = (Arc::clone(self), pools.clone());
            let patience = if only.is_some() { WARM_UP_ON_STDIO } else { WARM_UP };
            tokio::spawn(async move {
                drop(timeout(patience, join_all(starting.iter().map(|pool| pool.common.tried()))).await);
                drop(fleet.warm.set(()));
            });
            pools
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
        self.pools.get().is_some_and(|pools| pools.iter().all(|pool| pool.common.is_tried()))
    }

    /// What takes secrets out of an upstream's words.
    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// How each upstream is doing.
    pub fn health(&self) -> impl Iterator<Item = Health> {
        self.pools.get().into_iter().flatten().map(|pool| pool.common.health())
    }

    /// The scope of the endpoint for one upstream, if there is one of that name that the caller may know of.
    pub fn scope(&self, caller: &Caller, upstream: &str) -> Option<Arc<str>> {
        let (name, _) = self.positions.get_key_value(upstream)?;
        self.config
            .access
            .restriction(caller.entry())
            .is_none_or(|rules| rules.reveals(name))
            .then(|| Arc::clone(name))
    }

    /// A channel for a client's notices.
    pub fn listen(&self, viewer: Viewer, client: Client) -> Arc<Listener> {
        self.hub.listen(viewer, client)
    }

    /// Whether there are as many sessions and streams as there may be.
    pub fn is_full_of_listeners(&self) -> bool {
        self.hub.is_full()
    }

    /// What a viewer sees at this moment.
    pub(crate) fn catalog_now(&self, viewer: &Viewer) -> Arc<Catalog> {
        let position = viewer.scope.as_ref().and_then(|name| self.positions.get(name).copied());
        match self.personal.get(&viewer.caller) {
            Some(own) => own.catalog(position, viewer.era, viewer.caller.entry()),
            None => self.common.load().catalog(position, viewer.era, viewer.caller.entry()),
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
                _ = join_all(self.pools_of(viewer).map(|pool| pool.common.tried())) => {}
            }
        }
    }

    pub(crate) fn pool(&self, upstream: &str) -> Option<&Arc<Pool>> {
        self.pools.get()?.get(*self.positions.get(upstream)?)
    }

    /// The upstreams that a viewer knows of.
    pub(crate) fn pools_of(&self, viewer: &Viewer) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools_with(viewer, ListKind::Tools)
    }

    /// The upstreams at which a viewer may use things of this kind.
    pub(crate) fn pools_with(&self, viewer: &Viewer, kind: ListKind) -> impl Iterator<Item = &Arc<Pool>> {
        self.pools
            .get()
            .into_iter()
            .flatten()
            .filter(move |pool| viewer.sees(&self.config, &pool.common.name, kind))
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

    /// Takes new snapshots after an instance has changed, and tells the clients that see a difference.
    pub(crate) fn republish(&self, instance: &Instance, announced: &[(Era, ListKind)]) {
        let publishing = self.publishing.lock();
        let (Some(pools), Some(&position)) = (self.pools.get(), self.positions.get(&instance.name)) else {
            return;
        };
        let owner = instance.owner().filter(|_| !std::ptr::eq(instance, &*pools[position].common));
        let take = |caller: Option<&Caller>| {
            let instances = pools
                .iter()
                .map(|pool| caller.map_or_else(|| Arc::clone(&pool.common), |caller| pool.listed_by(caller)));
            Arc::new(Snapshot::new(&self.config, instances.map(|instance| instance.published()).collect()))
        };
        let current = take(owner);
        let previous = match owner {
            None => {
                self.personal.alter_all(|caller, _| take(Some(caller)));
                Some(self.common.swap(Arc::clone(&current)))
            }
            Some(caller) if pools.iter().any(|pool| pool.personal(caller).is_some()) => {
                self.personal.insert(caller.clone(), Arc::clone(&current))
            }
            Some(caller) => self.personal.remove(caller).map(|(_, snapshot)| snapshot),
        };
        let mut changes =
            current.changes_since(&previous.unwrap_or_else(|| self.common.load_full()), position);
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
