//! Which client is subscribed to what, for the messages that belong to no call.

mod listener;
mod other_replicas;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use portico_protocol::{Caller, Capabilities, Client, Era, Event, ListKind, ListenerId, LogLevel, View};
use portico_runtime::{Budget, Quota};

pub use self::{
    listener::{Listener, Notice},
    other_replicas::OtherReplicas,
};
use crate::{catalog::Catalogs, mcp::link::Link};

const MAX_LISTENERS: usize = 65_536;

/// Passes on to one upstream what a client says outside any call.
pub trait UpstreamNotifier: Send + Sync {
    /// The link that this caller's requests of this era would take, if the upstream is up.
    fn open_link(&self, caller: &Caller, era: Era) -> Option<Arc<Link>>;
    /// Tells the upstream that the caller's roots have changed, if it serves that caller alone.
    fn roots_changed(&self, caller: &Caller);
    /// Notes that a client of this caller has begun to listen.
    fn stream_opened(&self, caller: &Caller, era: Era);
}

#[derive(Default)]
struct Listeners {
    by_id: HashMap<ListenerId, Weak<Listener>>,
    /// What is for one caller is delivered without a look at the listeners of the others.
    all: ByCaller,
    /// What is only for open streams is delivered without a look at the idle sessions.
    streaming: ByCaller,
}

impl Listeners {
    fn insert(&mut self, listener: &Arc<Listener>) {
        self.by_id.insert(listener.id, Arc::downgrade(listener));
        self.all.insert(listener);
    }

    fn remove(&mut self, listener: &Listener) {
        self.by_id.remove(&listener.id);
        self.all.remove(listener);
    }

    fn of(&self, caller: &Caller) -> Vec<Arc<Listener>> {
        self.upgrade(self.all.newest_first(caller))
    }

    fn streaming_of(&self, caller: &Caller) -> Vec<Arc<Listener>> {
        self.upgrade(self.streaming.newest_first(caller))
    }

    fn upgrade(&self, ids: impl Iterator<Item = ListenerId>) -> Vec<Arc<Listener>> {
        ids.filter_map(|id| self.by_id.get(&id)?.upgrade()).collect()
    }
}

/// The ids of some listeners, by their callers.
#[derive(Default)]
struct ByCaller(HashMap<Caller, BTreeSet<u64>>);

impl ByCaller {
    fn insert(&mut self, listener: &Listener) {
        self.0.entry(listener.caller.clone()).or_default().insert(listener.id.0);
    }

    fn remove(&mut self, listener: &Listener) {
        let Some(ids) = self.0.get_mut(&listener.caller) else { return };
        ids.remove(&listener.id.0);
        if ids.is_empty() {
            self.0.remove(&listener.caller);
        }
    }

    fn newest_first(&self, caller: &Caller) -> impl Iterator<Item = ListenerId> {
        self.0.get(caller).into_iter().flatten().rev().copied().map(ListenerId)
    }
}

/// Every client's [`Listener`], and the way from a client to the upstreams outside a call.
pub struct Subscriptions {
    catalogs: Arc<Catalogs>,
    listeners: Mutex<Listeners>,
    last_id: AtomicU64,
    /// Each listener counts against this, for its caller.
    listener_quota: Arc<Quota>,
    /// The bytes in the listeners' queues count against this.
    queue_quota: Arc<Quota>,
    pub(crate) upstreams: ArcSwap<HashMap<Arc<str>, Arc<dyn UpstreamNotifier>>>,
    /// This is set only at a gateway that is one of several replicas.
    pub(crate) other_replicas: OnceLock<Arc<dyn OtherReplicas>>,
}

impl Subscriptions {
    /// The subscriptions of a gateway that has no clients yet.
    pub fn new(catalogs: Arc<Catalogs>, budget: &Budget) -> Arc<Self> {
        Arc::new(Self {
            catalogs,
            listeners: Mutex::default(),
            last_id: AtomicU64::new(0),
            listener_quota: Quota::new("streams", MAX_LISTENERS),
            queue_quota: Arc::clone(&budget.notifications),
            upstreams: ArcSwap::default(),
            other_replicas: OnceLock::new(),
        })
    }

    /// A queue for the notices of a client at the endpoint of the upstream `scope`, or at the merged one.
    pub fn listen(
        self: &Arc<Self>,
        caller: Caller,
        scope: Option<Arc<str>>,
        era: Era,
        client: Client,
    ) -> Arc<Listener> {
        // Whoever opens a stream has asked for room before, and sessions have a cap of their own.
        let mut charge = self.listener_quota.open();
        charge.force(&caller, 1);
        let listener = Arc::new(Listener {
            id: ListenerId(self.last_id.fetch_add(1, Relaxed)),
            caller,
            era,
            scope,
            registry: Arc::clone(self),
            client: Mutex::new(client),
            state: Mutex::default(),
            arrival: Default::default(),
            _charge: charge,
        });
        self.listeners.lock().insert(&listener);
        listener
    }

    /// Whether a caller may have one more stream, of those that all callers share with the sessions.
    pub fn has_room_for_listener(&self, caller: &Caller) -> bool {
        self.listener_quota.has_room(caller, 1)
    }

    /// Has the upstreams of a view send log messages down to this level.
    pub async fn lower_log_level(&self, view: &View, caller: &Caller, era: Era, level: LogLevel) {
        let upstreams = self.upstreams.load_full();
        let shown = view.upstreams.iter().filter_map(|name| upstreams.get(name));
        let links: Vec<_> = shown.filter_map(|upstream| upstream.open_link(caller, era)).collect();
        join_all(links.iter().map(|link| link.lower_log_level(level))).await;
        if let Some(others) = self.other_replicas.get() {
            others.lower_log_level(view, caller, era, level).await;
        }
    }

    /// Tells the upstreams of a view that serve this caller alone that its roots have changed.
    pub fn roots_changed(&self, view: &View, caller: &Caller) {
        let upstreams = self.upstreams.load();
        for upstream in view.upstreams.iter().filter_map(|name| upstreams.get(name)) {
            upstream.roots_changed(caller);
        }
    }

    pub(crate) fn listener(&self, id: ListenerId) -> Option<Arc<Listener>> {
        self.listeners.lock().by_id.get(&id)?.upgrade()
    }

    pub(crate) fn listeners(&self) -> Vec<Arc<Listener>> {
        self.listeners.lock().by_id.values().filter_map(Weak::upgrade).collect()
    }

    /// A caller's listeners that have a stream open and see an upstream, newest first.
    fn streams(&self, upstream: &str, caller: &Caller) -> impl Iterator<Item = Arc<Listener>> {
        // They are filtered outside the lock, because dropping the last reference to a listener takes it.
        let streaming = self.listeners.lock().streaming_of(caller);
        streaming.into_iter().filter(move |listener| listener.sees(upstream, ListKind::Tools))
    }

    /// Whether any client of this caller would hear what an upstream says outside a call.
    pub(crate) fn has_stream(&self, upstream: &str, caller: &Caller) -> bool {
        self.streams(upstream, caller).next().is_some()
    }

    /// The callers who have a stream open.
    pub(crate) fn callers_with_streams(&self) -> HashSet<Caller> {
        self.listeners.lock().streaming.0.keys().cloned().collect()
    }

    /// Whether [`offer`](Self::offer) would find a stream for a question that needs these capabilities.
    pub(crate) fn can_ask(&self, upstream: &str, caller: &Caller, needs: Capabilities) -> bool {
        self.legacy_streams(upstream, caller).any(|listener| listener.client().capabilities.contains(needs))
    }

    fn legacy_streams(&self, upstream: &str, caller: &Caller) -> impl Iterator<Item = Arc<Listener>> {
        self.streams(upstream, caller).filter(|listener| listener.era == Era::Legacy)
    }

    /// Tells the clients that see these lists of an upstream, or only those of one caller.
    pub(crate) fn lists_changed(&self, upstream: &str, caller: Option<&Caller>, changes: &[(Era, ListKind)]) {
        let listeners = caller.map_or_else(|| self.listeners(), |caller| self.listeners.lock().of(caller));
        for listener in listeners.iter().filter(|listener| listener.sees(upstream, ListKind::Tools)) {
            for &(era, kind) in changes {
                if era == listener.era && listener.sees(upstream, kind) {
                    listener.list_changed(kind);
                }
            }
        }
    }

    /// Gives a notification to each of a caller's open legacy streams, or a question to the newest that can answer
    /// it. A question that none can answer is returned. The modern era has no place for either outside a request.
    pub(crate) fn offer(&self, upstream: &str, caller: &Caller, event: Event) -> Option<Event> {
        for listener in self.legacy_streams(upstream, caller) {
            let client = listener.client();
            let copy = match &event {
                Event::Question(question) if client.capabilities.contains(question.needs()) => {
                    listener.push(upstream, Notice::Event(event));
                    return None;
                }
                Event::Log(params) if client.wants_log(params) => Event::Log(params.clone()),
                Event::Other(method, params) => Event::Other(method.clone(), params.clone()),
                _ => continue,
            };
            listener.push(upstream, Notice::Event(copy));
        }
        matches!(event, Event::Question(_)).then_some(event)
    }
}
