//! Which client is subscribed to what, for the messages that belong to no call.

mod listener;

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Weak, atomic::AtomicU64},
};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use portico_protocol::{Caller, Client, Era, Event, ListKind, ListenerId, LogLevel, View};
use portico_runtime::{Budget, Quota};

pub use self::listener::{Listener, Notice};
use crate::catalog::Catalogs;

const MAX_LISTENERS: usize = 65_536;

/// Passes on to one upstream what a client says outside any call.
pub trait UpstreamNotifier: Send + Sync {
    /// Has the upstream send log messages down to this level.
    fn lower_log_level(&self, caller: &Caller, era: Era, level: LogLevel) -> BoxFuture<'static, ()>;
    /// Tells the upstream that the caller's roots have changed, if it serves that caller alone.
    fn roots_changed(&self, caller: &Caller);
}

/// Every client's [`Listener`], and the way from a client to the upstreams outside a call.
pub struct Subscriptions {
    catalogs: Arc<Catalogs>,
    listeners: Mutex<HashMap<ListenerId, Weak<Listener>>>,
    last_id: AtomicU64,
    /// Each listener counts against this, for its caller.
    listener_quota: Arc<Quota>,
    /// The bytes in the listeners' queues count against this.
    queue_quota: Arc<Quota>,
    pub(crate) upstreams: ArcSwap<HashMap<Arc<str>, Arc<dyn UpstreamNotifier>>>,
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
        let listener = Arc::new(Listener::new(Arc::clone(self), caller, scope, era, client));
        self.listeners.lock().insert(listener.id(), Arc::downgrade(&listener));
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
        let requests: Vec<_> = shown.map(|upstream| upstream.lower_log_level(caller, era, level)).collect();
        join_all(requests).await;
    }

    /// Tells the upstreams of a view that serve this caller alone that its roots have changed.
    pub fn roots_changed(&self, view: &View, caller: &Caller) {
        let upstreams = self.upstreams.load();
        for upstream in view.upstreams.iter().filter_map(|name| upstreams.get(name)) {
            upstream.roots_changed(caller);
        }
    }

    pub(crate) fn listener(&self, id: ListenerId) -> Option<Arc<Listener>> {
        self.listeners.lock().get(&id)?.upgrade()
    }

    pub(crate) fn listeners(&self) -> Vec<Arc<Listener>> {
        self.listeners.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// The listeners that see an upstream, newest first: all of them, or one caller's.
    fn listeners_of(&self, upstream: &str, caller: Option<&Caller>) -> Vec<Arc<Listener>> {
        // They are filtered outside the lock, because dropping the last reference to a listener takes it.
        let mut all = self.listeners();
        all.retain(|listener| {
            caller.is_none_or(|caller| *caller == listener.caller) && listener.sees(upstream, ListKind::Tools)
        });
        all.sort_unstable_by_key(|listener| Reverse(listener.id().0));
        all
    }

    /// Tells the clients that see these lists of an upstream, or only those of one caller.
    pub(crate) fn lists_changed(&self, upstream: &str, caller: Option<&Caller>, changes: &[(Era, ListKind)]) {
        for listener in self.listeners_of(upstream, caller) {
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
        for listener in self.listeners_of(upstream, Some(caller)) {
            let Some(client) = listener.legacy_reader() else { continue };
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
