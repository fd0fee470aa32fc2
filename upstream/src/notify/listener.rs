//! One client's queue of messages that belong to no call.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use futures_util::{Stream, stream};
use parking_lot::Mutex;
use portico_protocol::{
    Caller, Client, Era, Event, ListKind, ListenerId, LogLevel, Message, Object, RpcError,
};
use portico_runtime::{Backlog, Charge};
use portico_telemetry::Incident;
use tokio::sync::Notify;

use super::Subscriptions;
use crate::catalog::Lookup;

const MAX_NOTICES: usize = 1024;
/// The notice that takes a queue past this is still accepted, so that one of any size can reach a client that reads.
const MAX_QUEUED_BYTES: usize = 1 << 20;
const MAX_SUBSCRIPTIONS: usize = 1024;

/// Something for a client that no request of its own is waiting on.
#[derive(Debug)]
pub enum Notice {
    /// A list has changed.
    ListChanged(ListKind),
    /// A resource that the client subscribed to has changed. These are the notification's parameters.
    ResourceUpdated(Object),
    /// A log message, other notification or question from an upstream that serves this caller alone.
    Event(Event),
}

impl Notice {
    fn size(&self) -> usize {
        match self {
            Self::ResourceUpdated(params) | Self::Event(Event::Log(params) | Event::Other(_, params)) => {
                params.size() + size_of::<Self>()
            }
            _ => 0,
        }
    }

    fn repeats(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::ListChanged(kind), Self::ListChanged(earlier)) => kind == earlier,
            (Self::ResourceUpdated(params), Self::ResourceUpdated(earlier)) => params == earlier,
            _ => false,
        }
    }
}

/// One client's notices and resource subscriptions: a legacy session's, or one `subscriptions/listen`'s.
/// Dropping it ends the subscriptions.
pub struct Listener {
    pub(super) id: ListenerId,
    pub(super) caller: Caller,
    pub(super) era: Era,
    /// A listener outlives reloads, so it keeps its endpoint and looks its view up anew each time.
    pub(super) scope: Option<Arc<str>>,
    pub(super) registry: Arc<Subscriptions>,
    pub(super) client: Mutex<Client>,
    pub(super) state: Mutex<State>,
    pub(super) arrival: Notify,
    pub(super) _charge: Charge,
}

#[derive(Default)]
pub(super) struct State {
    queue: VecDeque<Notice>,
    backlog: Backlog,
    /// How many streams are reading the queue.
    streams: usize,
    /// The subscriptions by URI. Dropping a value ends its subscription.
    subscriptions: HashMap<String, Box<dyn Send>>,
}

impl State {
    fn discard(&mut self, unwanted: impl Fn(&Notice) -> bool) {
        self.backlog.remove(self.queue.iter().filter(|notice| unwanted(notice)).map(Notice::size).sum());
        self.queue.retain(|notice| !unwanted(notice));
    }
}

impl Listener {
    /// The id by which a [`Call`](portico_protocol::Call) names this listener.
    pub fn id(&self) -> ListenerId {
        self.id
    }

    /// The client, with the log level that it last set.
    pub fn client(&self) -> Client {
        self.client.lock().clone()
    }

    /// Replaces the client, once it has introduced itself.
    pub fn set_client(&self, client: Client) {
        *self.client.lock() = client;
    }

    /// Sets the least severe log message that the client wants.
    pub fn set_log_level(&self, level: LogLevel) {
        self.client.lock().log_level = Some(level);
    }

    /// Takes the list changes out of the queue.
    pub fn take_list_changes(&self) -> Vec<Notice> {
        let mut state = self.state.lock();
        let is_list_change = |notice: &Notice| matches!(notice, Notice::ListChanged(_));
        let (changes, others): (VecDeque<_>, _) = state.queue.drain(..).partition(is_list_change);
        state.queue = others;
        changes.into()
    }

    /// Whether a stream is reading the notices.
    pub fn has_stream(&self) -> bool {
        self.state.lock().streams > 0
    }

    /// Sends a notification on the client's stream, if it has one open.
    pub fn notify(&self, message: Message) {
        if let (Message::Notification { method, params }, true) = (message, self.has_stream()) {
            self.push("", Notice::Event(Event::Other(method, params)));
        }
    }

    /// Ends the subscription to a resource, if there is one.
    pub fn unsubscribe(&self, uri: &str) {
        let ended = self.state.lock().subscriptions.remove(uri);
        // It is dropped outside the lock, because ending it takes the lock of its topic.
        drop(ended);
    }

    /// The notices, as they come. Changes wait for a stream to open; log messages and questions do not.
    pub fn notices(self: &Arc<Self>) -> impl Stream<Item = Notice> + Send + use<> {
        let reader = Reader::open(self);
        for upstream in self.registry.upstreams.load().values() {
            upstream.stream_opened(&self.caller, self.era);
        }
        stream::unfold(reader, |reader| async { Some((reader.0.next().await, reader)) })
    }

    async fn next(&self) -> Notice {
        loop {
            let arrival = self.arrival.notified();
            match self.pop() {
                Some(notice) => return notice,
                None => arrival.await,
            }
        }
    }

    fn pop(&self) -> Option<Notice> {
        let mut state = self.state.lock();
        let notice = state.queue.pop_front()?;
        state.backlog.remove(notice.size());
        Some(notice)
    }

    pub(super) fn push(&self, upstream: &str, notice: Notice) {
        let mut state = self.state.lock();
        if !matches!(notice, Notice::Event(_)) && state.queue.iter().any(|earlier| notice.repeats(earlier)) {
            return;
        }
        let is_full = state.queue.len() >= MAX_NOTICES || state.backlog.bytes() >= MAX_QUEUED_BYTES;
        // A list change is never dropped. There is at most one of each kind in the queue.
        if !matches!(notice, Notice::ListChanged(_))
            && (is_full || !state.backlog.add(&self.registry.queue_quota, &self.caller, notice.size()))
        {
            drop(state);
            return Incident::NotificationDropped.report(upstream, "", "a client is not reading its stream");
        }
        state.queue.push_back(notice);
        self.arrival.notify_waiters();
    }

    /// The way to what the client sees.
    pub(crate) fn lookup(&self) -> Lookup<'_> {
        self.registry.catalogs.lookup(&self.caller, self.scope.as_deref(), self.era)
    }

    /// Whether the client may see things of this kind at an upstream, which may be one that is being removed.
    pub(super) fn sees(&self, upstream: &str, kind: ListKind) -> bool {
        let catalogs = &self.registry.catalogs;
        let view = catalogs.view(&self.caller, self.scope.as_deref());
        if view.is_merged() {
            return view.permits(upstream, kind);
        }
        self.scope.as_deref() == Some(upstream) && catalogs.view(&self.caller, None).permits(upstream, kind)
    }

    pub(crate) fn list_changed(&self, kind: ListKind) {
        self.push("", Notice::ListChanged(kind.announced_as()));
    }

    /// Passes an update on, unless the policy has changed since the client subscribed.
    pub(crate) fn resource_updated(&self, upstream: &str, params: Object) {
        if self.sees(upstream, ListKind::Resources) {
            self.push(upstream, Notice::ResourceUpdated(params));
        }
    }

    /// Whether the client has subscribed to this resource.
    pub fn is_subscribed(&self, uri: &str) -> bool {
        self.state.lock().subscriptions.contains_key(uri)
    }

    /// Refuses a number of subscriptions that is more than one client may have.
    pub fn admit_subscriptions(count: usize) -> Result<(), RpcError> {
        if count > MAX_SUBSCRIPTIONS {
            return Err(RpcError::invalid_params(format_args!(
                "A client may subscribe to {MAX_SUBSCRIPTIONS} resources at most"
            )));
        }
        Ok(())
    }

    pub(crate) fn keep_subscription(&self, uri: &str, subscription: Box<dyn Send>) -> Result<(), RpcError> {
        let mut state = self.state.lock();
        Self::admit_subscriptions(state.subscriptions.len() + 1)?;
        state.subscriptions.insert(uri.to_owned(), subscription);
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.registry.listeners.lock().remove(self);
    }
}

/// One open stream of a listener's notices.
struct Reader(Arc<Listener>);

impl Reader {
    fn open(listener: &Arc<Listener>) -> Self {
        // The registry is told under the state's lock, so that a stream which is closing cannot undo this.
        let mut state = listener.state.lock();
        state.streams += 1;
        listener.registry.listeners.lock().streaming.insert(listener);
        Self(Arc::clone(listener))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.streams -= 1;
        if state.streams == 0 {
            self.0.registry.listeners.lock().streaming.remove(&self.0);
            state.discard(|notice| matches!(notice, Notice::Event(_)));
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_config::{Process, Sources};
    use portico_protocol::Revision;
    use portico_runtime::Budget;

    use super::*;
    use crate::catalog::Catalogs;

    fn listener() -> Arc<Listener> {
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let loaded = portico_config::load_single(&sources, "up", "unused".into(), Vec::new()).unwrap();
        let subscriptions =
            Subscriptions::new(Catalogs::new(Arc::new(loaded.config)), &Budget::new(1, 256 << 20));
        subscriptions.listen(Caller::anonymous(), None, Era::Legacy, Client::bare(Revision::LAST_LEGACY))
    }

    fn log(bytes: usize) -> Notice {
        let padded = |padding| Notice::Event(Event::Log(Object::new().with("data", "x".repeat(padding))));
        padded(bytes - padded(0).size())
    }

    #[test]
    fn a_log_message_is_offered_from_the_first_stream_opening_to_the_last_closing() {
        let listener = listener();
        let offered = || listener.registry.listeners.lock().streaming_of(&listener.caller).len();
        assert_eq!(offered(), 0);
        let first = listener.notices();
        let second = listener.notices();
        drop(first);
        assert_eq!(offered(), 1);
        drop(second);
        assert!(offered() == 0 && listener.registry.callers_with_streams().is_empty());
    }

    #[test]
    fn an_unread_stream_keeps_1024_notices_or_a_mebibyte_and_never_loses_a_list_change() {
        for (bytes, kept) in [(512, 1024), (64 << 10, 16), (2 << 20, 1)] {
            let listener = listener();
            (0..=kept).for_each(|_| listener.push("up", log(bytes)));
            listener.list_changed(ListKind::Tools);
            let mut notices: Vec<_> = std::iter::from_fn(|| listener.pop()).collect();
            assert!(matches!(notices.pop(), Some(Notice::ListChanged(ListKind::Tools))));
            assert_eq!(notices.len(), kept);

            listener.push("up", log(bytes));
            assert!(listener.pop().is_some());
        }
    }
}
