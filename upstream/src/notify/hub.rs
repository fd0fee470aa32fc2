//! Clients' channels for messages that belong to no call.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use portico_config::Config;
use portico_protocol::{Caller, Client, Era, Event, ListKind, ListenerId};
use portico_runtime::{Budget, Quota};

use crate::{Listener, Notice, Viewer};

const MAX_LISTENERS: usize = 65_536;

/// Every listener there is.
pub struct Hub {
    pub config: ArcSwap<Config>,
    pub budget: Budget,
    listeners: Mutex<HashMap<ListenerId, Weak<Listener>>>,
    /// Each listener counts against this, for its caller.
    pub listener_quota: Arc<Quota>,
    last_id: AtomicU64,
}

impl Hub {
    pub fn new(config: Arc<Config>) -> Self {
        let budget = Budget::new(config.max_calls, config.buffer_limit);
        Self {
            config: ArcSwap::new(config),
            budget,
            listeners: Mutex::default(),
            listener_quota: Quota::new("streams", MAX_LISTENERS),
            last_id: AtomicU64::new(0),
        }
    }

    pub fn listen(self: &Arc<Self>, viewer: Viewer, client: Client) -> Arc<Listener> {
        let id = ListenerId(self.last_id.fetch_add(1, Relaxed));
        let listener = Arc::new(Listener::new(id, viewer, Arc::clone(self), client));
        self.listeners.lock().insert(id, Arc::downgrade(&listener));
        listener
    }

    pub fn forget(&self, id: ListenerId) {
        self.listeners.lock().remove(&id);
    }

    pub fn get(&self, id: ListenerId) -> Option<Arc<Listener>> {
        self.listeners.lock().get(&id)?.upgrade()
    }

    pub fn all(&self) -> Vec<Arc<Listener>> {
        self.listeners.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// The listeners that see an upstream, newest first: all of them, or one caller's.
    fn audience(&self, upstream: &str, caller: Option<&Caller>) -> Vec<Arc<Listener>> {
        // Filtered outside the lock, which the last reference to a listener takes as it goes.
        let mut all = self.all();
        all.retain(|listener| {
            listener.viewer().sees(&self.config.load(), upstream, ListKind::Tools)
                && caller.is_none_or(|caller| *caller == listener.viewer().caller)
        });
        all.sort_unstable_by_key(|listener| std::cmp::Reverse(listener.id().0));
        all
    }

    pub fn list_changed(&self, upstream: &str, caller: Option<&Caller>, changes: &[(Era, ListKind)]) {
        for listener in self.audience(upstream, caller) {
            for (_, kind) in changes.iter().filter(|(era, kind)| {
                *era == listener.viewer().era && listener.viewer().sees(&self.config.load(), upstream, *kind)
            }) {
                listener.list_changed(*kind);
            }
        }
    }

    /// Gives a notification to each of a caller's open legacy streams, or a question to the newest that
    /// can answer it. The modern era has no place for either outside a request.
    pub fn offer(&self, upstream: &str, caller: &Caller, event: Event) -> Option<Event> {
        let audience = self.audience(upstream, Some(caller));
        let mut open = audience.iter().filter_map(|listener| Some((listener, listener.legacy_reader()?)));
        match &event {
            Event::Question(question) => {
                match open.find(|(_, client)| client.capabilities.has(question.needs())) {
                    Some((listener, _)) => listener.push(upstream, Notice::Event(event)),
                    None => return Some(event),
                }
            }
            Event::Log(params) => open
                .filter(|(_, client)| client.wants_log(params))
                .for_each(|(listener, _)| listener.push(upstream, Notice::Event(Event::Log(params.clone())))),
            Event::Other(method, params) => {
                open.for_each(|(listener, _)| {
                    listener.push(upstream, Notice::Event(Event::Other(method.clone(), params.clone())))
                });
            }
            _ => {}
        }
        None
    }
}
