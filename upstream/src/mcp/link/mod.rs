//! A link is a transport after its handshake, on which many requests are in flight at once.
//!
//! [`connect`] opens links, and an [`Exchange`] sends one request. What comes back is sorted by `inbound` into the
//! queues of `pending`, from which each exchange takes its own events.

mod announcements;
mod exchange;
mod handshake;
pub mod health;
mod inbound;
mod open;
mod pending;
mod questions;

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture};
use http::HeaderMap;
use parking_lot::Mutex;
use portico_protocol::{
    CallError, Caller, Capabilities, Era, Event, FailureReason, Json, ListKind, LogLevel, Message, Object,
    Outcome, Revision, meta,
};
use portico_runtime::Budget;
use portico_sandbox::Launcher;
use portico_telemetry::Incident;
use tokio::{sync::Notify, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{announcements::Listening, pending::PendingRequests, questions::Questions};
pub use self::{
    announcements::UpstreamSubscription,
    exchange::{Exchange, Outgoing},
    open::{ConnectAs, connect, connect_beside, start_timeout},
};
use crate::transport::{Connections, StderrTail, Transport, TransportError};

/// How long a message of the gateway's own may take, where no client's deadline applies.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);
/// The most detached messages on their way at once. Each has a connection of its own.
const MAX_DETACHED: usize = 1024;

/// Takes what arrives on a link and belongs to no call.
pub trait Observer: Send + Sync {
    /// A list may differ from when it was read. `announced` is the era in which the upstream said so, if it did.
    fn list_changed(&self, kind: ListKind, announced: Option<Era>);
    fn resource_updated(&self, era: Era, params: Object);
    /// A question has its answer, which is sent to the upstream once this resolves.
    fn before_answer(&self) -> BoxFuture<'_, ()>;
    /// Offers an event to a caller's open streams, and gives it back if none will take it.
    fn offer(&self, caller: &Caller, event: Event) -> Option<Event>;
}

/// What the links of one start of one instance have in common.
pub struct LinkContext {
    pub upstream: Arc<str>,
    /// The only caller that the instance will ever serve, if it is dedicated, and the era that this caller speaks.
    pub owner: Option<(Caller, Era)>,
    /// The client capabilities that the gateway declares when it speaks for itself.
    pub offer: Capabilities,
    /// Whether callers who share a link must not get each other's cookies.
    pub separates_cookies: bool,
    pub connections: Arc<Connections>,
    pub message_limit: usize,
    pub budget: Budget,
    pub launcher: Arc<Launcher>,
    /// Where `install` puts the upstream's program.
    pub installed: Option<PathBuf>,
    pub observer: Weak<dyn Observer>,
    pub stderr: Arc<StderrTail>,
    /// Counts the responses to clients' calls, on all the links to the same server.
    pub answered_calls: Arc<AtomicU64>,
    /// Cancelling this closes every link.
    pub closing: CancellationToken,
    /// This is empty once every child is gone and every session has ended.
    pub tasks: TaskTracker,
}

/// What an upstream said of itself in the handshake.
pub struct Server {
    pub revision: Revision,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl Server {
    /// Whether the upstream declared a capability, or a flag within one.
    pub fn declares(&self, capability: &str, flag: Option<&str>) -> bool {
        self.capabilities.object(capability).is_some_and(|flags| flag.is_none_or(|flag| flags.flag(flag)))
    }

    /// Whether the upstream can run a tool call as a task.
    pub fn runs_tools_as_tasks(&self) -> bool {
        match self.revision.era() {
            Era::Legacy => self.has_capability(&["tasks", "requests", "tools", "call"]),
            Era::Modern => self.declares_tasks_extension(),
        }
    }

    /// A server with both eras may say so in the legacy one too, although it can then make no task.
    fn declares_tasks_extension(&self) -> bool {
        self.has_capability(&["extensions", meta::TASKS_EXTENSION])
    }

    fn has_capability(&self, path: &[&str]) -> bool {
        path.iter().try_fold(self.capabilities.clone(), |declared, key| declared.object(key)).is_some()
    }

    pub fn declares_any_list(&self) -> bool {
        ListKind::ALL.iter().any(|kind| self.declares(kind.capability(), None))
    }

    fn announces(&self, kind: ListKind) -> bool {
        self.declares(kind.capability(), Some("listChanged"))
    }
}

pub struct Link {
    context: Arc<LinkContext>,
    pub transport: Transport,
    pub pending: Mutex<PendingRequests>,
    pub questions: Questions,
    server: OnceLock<Server>,
    closed: CancellationToken,
    /// Why the link closed by itself, if it did.
    pub cause: OnceLock<TransportError>,
    /// Whether announcements of changes can arrive at present.
    hears_changes: AtomicBool,
    listening: tokio::sync::Mutex<Listening>,
    /// The level last sent with `logging/setLevel`.
    log_level: tokio::sync::Mutex<Option<LogLevel>>,
    /// The messages on their way that nobody waits for.
    detached: TaskTracker,
    /// Wakes the health checks when a call ends without its response.
    call_abandoned: Notify,
}

impl Link {
    fn new(context: &Arc<LinkContext>, transport: Transport) -> Arc<Self> {
        let owner = context.owner.as_ref().map(|(caller, _)| caller.clone());
        let notifications = Arc::clone(&context.budget.notifications);
        let pending = PendingRequests::new(owner, notifications, Arc::clone(&context.answered_calls));
        Arc::new(Self {
            context: Arc::clone(context),
            transport,
            pending: Mutex::new(pending),
            questions: Questions::new(),
            server: OnceLock::new(),
            closed: context.closing.child_token(),
            cause: OnceLock::new(),
            hears_changes: AtomicBool::new(false),
            listening: tokio::sync::Mutex::default(),
            log_level: tokio::sync::Mutex::new(None),
            detached: TaskTracker::new(),
            call_abandoned: Notify::new(),
        })
    }

    /// What the handshake said, or a legacy server that declares nothing while it is under way.
    pub fn server(&self) -> &Server {
        static UNKNOWN: Server =
            Server { revision: Revision::LAST_LEGACY, capabilities: Object::new(), instructions: None };
        self.server.get().unwrap_or(&UNKNOWN)
    }

    pub fn era(&self) -> Era {
        self.server().revision.era()
    }

    /// Whether the link will only ever serve one caller.
    pub fn has_owner(&self) -> bool {
        self.context.owner.is_some()
    }

    /// Whether the upstream can tell this link's requests from another link's, and so may keep state for it.
    pub fn has_session(&self) -> bool {
        self.transport.has_session()
    }

    /// Which of its upstream's URLs it leads to, if that has several.
    pub fn url_position(&self) -> Option<usize> {
        self.transport.endpoint()?.position
    }

    /// Opens the stream for what belongs to no call, and returns whether it was closed before.
    pub async fn listen(self: &Arc<Self>) -> bool {
        self.listening.lock().await.start(self).await
    }

    /// Closes that stream. Nobody can find it open while `is_needed` is asked.
    pub async fn stop_listening_unless(&self, is_needed: impl FnOnce() -> bool) {
        let mut listening = self.listening.lock().await;
        if !is_needed() && listening.stop() {
            self.hears_changes.store(false, Relaxed);
        }
    }

    /// Whether the upstream will say when this list changes.
    pub fn announces(&self, kind: ListKind) -> bool {
        self.hears_changes.load(Relaxed) && self.server().announces(kind)
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// A session outlasts an outage of its server, so an open link is not always a working one.
    pub fn is_reachable(&self) -> bool {
        !self.is_closed()
            && !matches!(&self.transport, Transport::Streamable(http) if !http.endpoint.is_reachable.load(Relaxed))
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Takes no more requests. Those in flight end as their transport allows.
    pub fn close(&self, cause: TransportError) {
        tracing::debug!(upstream = %self.context.upstream, reason = cause.reason.name(), "closing a link");
        self.cause.get_or_init(|| cause);
        self.closed.cancel();
    }

    /// Closes the link and fails its calls, since no answer will come.
    pub fn close_as_unresponsive(&self, cause: &str) {
        self.close(TransportError::sent(FailureReason::Disconnected, cause));
        self.fail_all();
    }

    /// Fails every request in flight, and withdraws every question.
    fn fail_all(&self) {
        let detail = self.cause.get().map_or("was stopped", |cause| &cause.detail);
        self.pending.lock().fail_all(&self.error(TransportError::sent(FailureReason::Disconnected, detail)));
        self.questions.withdraw_all();
    }

    pub fn error(&self, error: TransportError) -> CallError {
        error.at(&self.context.upstream)
    }

    pub(super) fn observe(&self, act: impl FnOnce(&dyn Observer)) {
        if let Some(observer) = self.context.observer.upgrade() {
            act(&*observer);
        }
    }

    /// Makes a request on the gateway's own behalf.
    pub async fn request(self: &Arc<Self>, method: &'static str, params: Object) -> Outcome {
        Exchange::start(self, Outgoing::own(self.era(), method, params))?.outcome().await
    }

    /// Sends a notification or a response without waiting. If it is lost, that is reported as an incident.
    pub fn send_detached(&self, message: &Message) {
        let upstream = Arc::clone(&self.context.upstream);
        let report_loss = move |why: &str| {
            let detail = format_args!("a message to it was lost: it {why}");
            Incident::NotificationDropped.report(&upstream, "", detail);
        };
        match self.transport.send(message, HeaderMap::new(), None) {
            Ok(None) => {}
            Ok(Some(_)) if self.detached.len() >= MAX_DETACHED => report_loss("has too many on their way"),
            Ok(Some(mut delivery)) => {
                let sending = self.closed.clone().run_until_cancelled_owned(async move {
                    match timeout(DELIVERY_TIMEOUT, delivery.next()).await {
                        Ok(Some(Err(error))) => report_loss(&error.detail),
                        Err(_) => report_loss("did not answer"),
                        Ok(_) => {}
                    }
                });
                self.context.tasks.spawn(self.detached.track_future(sending));
            }
            Err(error) => report_loss(&error.detail),
        }
    }

    /// Has a legacy upstream send log messages down to this level. Clients share the setting, so it
    /// only ever gets more verbose, and each client's own level is applied on the way out.
    pub async fn lower_log_level(self: &Arc<Self>, level: LogLevel) {
        if self.era() == Era::Modern || !self.server().declares("logging", None) {
            return;
        }
        let level = level.min(LogLevel::Info);
        let mut current = self.log_level.lock().await;
        if current.is_none_or(|current| level < current) {
            *current = Some(level);
            let request = self.request("logging/setLevel", Object::new().with("level", Json::of(&level)));
            drop(timeout(SET_LEVEL_TIMEOUT, request).await);
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_config::Remote;

    use super::*;
    use crate::transport::{Endpoint, Streamable};

    enum NoObserver {}

    impl Observer for NoObserver {
        fn list_changed(&self, _: ListKind, _: Option<Era>) {}

        fn resource_updated(&self, _: Era, _: Object) {}

        fn before_answer(&self) -> BoxFuture<'_, ()> {
            Box::pin(async {})
        }

        fn offer(&self, _: &Caller, event: Event) -> Option<Event> {
            Some(event)
        }
    }

    /// A link on which nothing is sent until the test yields or polls an exchange.
    fn link() -> Arc<Link> {
        let context = Arc::new(LinkContext {
            upstream: "up".into(),
            owner: None,
            offer: Capabilities::empty(),
            separates_cookies: false,
            connections: Arc::default(),
            message_limit: 1024,
            budget: Budget::new(1, 1),
            launcher: Launcher::unconfined(),
            installed: None,
            observer: Weak::<NoObserver>::new(),
            stderr: Arc::default(),
            answered_calls: Arc::default(),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        let remote = Remote::at("http://127.0.0.1:0".parse().unwrap());
        let endpoint = Arc::new(
            Endpoint::new(&remote, &remote.url, None, Arc::default(), 1024, &context.budget).unwrap(),
        );
        Link::new(&context, Transport::Streamable(Arc::new(Streamable::new(endpoint, false))))
    }

    #[tokio::test]
    async fn a_reader_that_panics_fails_its_calls_and_closes_its_link() {
        let link = link();
        let exchange = Exchange::start(&link, Outgoing::own(Era::Legacy, "ping", Object::new())).unwrap();
        let guard = open::ReaderGuard(Arc::clone(&link));
        let reading = tokio::spawn(async move {
            let open::ReaderGuard(link) = &guard;
            panic!("a bug in reading from {}", link.context.upstream)
        });
        assert!(reading.await.is_err() && link.is_closed());
        let Err(CallError::Failed(failure)) = exchange.outcome().await else { panic!("it did not fail") };
        assert_eq!((failure.reason, failure.sent), (FailureReason::Disconnected, true));
    }

    #[tokio::test]
    async fn a_detached_message_is_dropped_while_1024_are_on_their_way_whatever_else_is_running() {
        let link = link();
        let _reader = link.context.tasks.token();
        (0..=1024).for_each(|_| link.send_detached(&Message::notification("m", Object::new())));
        assert_eq!(link.context.tasks.len(), 1 + 1024);
    }
}
