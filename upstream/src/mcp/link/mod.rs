//! A connection to an upstream, on which many calls are in flight at once.

mod announcements;
mod exchange;
mod handshake;
mod health;
mod inbound;
mod open;
mod switchboard;

use std::{
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::StreamExt;
use http::HeaderMap;
use parking_lot::Mutex;
use portico_protocol::{
    CallError, Caller, Capabilities, Era, Event, FailureReason, Incident, Json, ListKind, LogLevel, Message,
    Object, Outcome, Question, Revision,
};
use portico_runtime::{Budget, Quota};
use tokio::{sync::Notify, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::switchboard::PendingRequests;
pub use self::{
    announcements::Feed,
    exchange::Outgoing,
    open::{connect, start_limit},
    switchboard::Workload,
};
use crate::{
    credentials::Accounts,
    transport::{Extent, StderrTail, Transport, TransportError},
};

/// How long a message that nobody waits on may take to deliver.
const COURTESY: Duration = Duration::from_secs(10);
/// The most such messages on their way at once. Each has a connection of its own.
const MAX_POSTS: usize = 1024;

/// Takes what arrives on a link and belongs to no call.
pub trait Observer: Send + Sync {
    /// A list may differ from when it was read. `announced` is the era in which the upstream said so.
    fn list_changed(&self, kind: ListKind, announced: Option<Era>);
    fn resource_updated(&self, era: Era, params: Object);
    /// Offers an event to a caller's open streams, and gives it back if none will take it.
    fn offer(&self, caller: &Caller, event: Event) -> Option<Event>;
}

/// What the links of one start of one instance have in common.
pub struct Context {
    pub upstream: Arc<str>,
    /// The only caller that it will ever serve, and the era that this caller speaks.
    pub owner: Option<(Caller, Era)>,
    /// What the gateway declares when it speaks for itself.
    pub offer: Capabilities,
    pub message_limit: usize,
    pub budget: Budget,
    pub observer: Weak<dyn Observer>,
    pub accounts: Arc<Accounts>,
    pub stderr: Arc<StderrTail>,
    /// Counts the responses to clients' calls, on all the links to the same server.
    pub answered_calls: Arc<AtomicU64>,
    /// Closes every link.
    pub closing: CancellationToken,
    /// Empty once every child is gone and every session ended.
    pub tasks: TaskTracker,
}

impl Context {
    fn failure(&self, fault: TransportError) -> CallError {
        fault.of(&self.upstream)
    }
}

/// What an upstream said of itself in the handshake.
pub struct Server {
    pub revision: Revision,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl Server {
    /// Whether it declared a capability, or a flag within one.
    pub fn declares(&self, capability: &str, flag: Option<&str>) -> bool {
        self.capabilities.object(capability).is_some_and(|flags| flag.is_none_or(|flag| flags.flag(flag)))
    }

    pub fn declares_any_list(&self) -> bool {
        ListKind::ALL.iter().any(|kind| self.declares(kind.capability(), None))
    }
}

pub struct Link {
    context: Arc<Context>,
    wire: Transport,
    board: Mutex<PendingRequests>,
    server: OnceLock<Server>,
    closed: CancellationToken,
    cause: OnceLock<TransportError>,
    /// Whether announcements of changes can arrive at present.
    hears_changes: AtomicBool,
    /// The level last sent with `logging/setLevel`.
    log_level: tokio::sync::Mutex<Option<LogLevel>>,
    /// The messages on their way that nobody waits on.
    posts: TaskTracker,
    open_questions: Arc<Quota>,
    responses: AtomicU64,
    /// Wakes the health checks when a call ends without its response.
    abandonment: Notify,
}

impl Link {
    fn new(context: &Arc<Context>, wire: Transport) -> Arc<Self> {
        let owner = context.owner.as_ref().map(|(caller, _)| caller.clone());
        Arc::new(Self {
            board: Mutex::new(PendingRequests::new(
                owner,
                Arc::clone(&context.budget.notifications),
                Arc::clone(&context.answered_calls),
            )),
            context: Arc::clone(context),
            wire,
            server: OnceLock::new(),
            closed: context.closing.child_token(),
            cause: OnceLock::new(),
            hears_changes: AtomicBool::new(false),
            log_level: tokio::sync::Mutex::new(None),
            posts: TaskTracker::new(),
            open_questions: Quota::new("questions", inbound::MAX_QUESTIONS),
            responses: AtomicU64::new(0),
            abandonment: Notify::new(),
        })
    }

    pub fn server(&self) -> &Server {
        static UNKNOWN: Server =
            Server { revision: Revision::LAST_LEGACY, capabilities: Object::new(), instructions: None };
        self.server.get().unwrap_or(&UNKNOWN)
    }

    pub fn era(&self) -> Era {
        self.server().revision.era()
    }

    /// Its transport, as `kind` names it.
    pub fn transport(&self) -> &'static str {
        match self.wire {
            Transport::Pipe(_) => "stdio",
            Transport::Streamable(_) => "http",
            Transport::Sse(_) => "sse",
        }
    }

    /// Whether requests carry the modern era's HTTP headers.
    pub fn mirrors_headers(&self) -> bool {
        self.wire.is_streamable() && self.era() == Era::Modern
    }

    /// Whether the upstream will say when this list changes.
    pub fn announces(&self, kind: ListKind) -> bool {
        self.hears_changes.load(Relaxed) && self.server().declares(kind.capability(), Some("listChanged"))
    }

    /// Takes no more requests. Those in flight end as their wire allows.
    fn close(&self, cause: TransportError) {
        self.cause.get_or_init(|| cause);
        self.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// A session outlasts an outage of its server, so an open link is not always a working one.
    pub fn is_reachable(&self) -> bool {
        !self.is_closed() && !matches!(&self.wire, Transport::Streamable(wire) if !wire.is_reachable())
    }

    /// Whether any client is waiting on it.
    pub fn has_calls(&self) -> bool {
        self.board.lock().has_calls()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Why the link closed by itself, if it did.
    pub fn cause(&self) -> Option<&TransportError> {
        self.cause.get()
    }

    fn failure(&self, fault: TransportError) -> CallError {
        self.context.failure(fault)
    }

    /// Fails every call in flight, once the one stream that their replies would come on has ended.
    fn hang_up(&self) {
        let detail = self.cause().map_or("was stopped", |cause| &cause.detail);
        self.board.lock().fail_all(&self.failure(TransportError::sent(FailureReason::Disconnected, detail)));
    }

    /// Makes a request on the gateway's own behalf.
    pub async fn ask(self: &Arc<Self>, method: &'static str, params: Object) -> Outcome {
        self.request(Outgoing::own(self.era(), method, params))?.outcome().await
    }

    /// Sends a notification or a response, and waits until the upstream has it.
    async fn tell(&self, message: &Message) -> Result<(), TransportError> {
        let Some(mut delivery) = self.wire.send(message, HeaderMap::new(), None)? else { return Ok(()) };
        match delivery.next().await {
            Some(Err(fault)) => {
                if fault.extent == Extent::Session {
                    self.close(fault.clone());
                }
                Err(fault)
            }
            _ => Ok(()),
        }
    }

    /// Sends a notification or a response without waiting.
    pub fn post(&self, message: &Message) {
        let upstream = Arc::clone(&self.context.upstream);
        let lost = move |why: &str| {
            Incident::NotificationDropped.report(
                &upstream,
                "",
                format_args!("a message to it was lost: it {why}"),
            )
        };
        match self.wire.send(message, HeaderMap::new(), None) {
            Ok(None) => {}
            Ok(Some(_)) if self.posts.len() >= MAX_POSTS => lost("has too many on their way"),
            Ok(Some(mut delivery)) => {
                let posting = self.closed.clone().run_until_cancelled_owned(async move {
                    match timeout(COURTESY, delivery.next()).await {
                        Ok(Some(Err(fault))) => lost(&fault.detail),
                        Err(_) => lost("did not answer"),
                        Ok(_) => {}
                    }
                });
                self.context.tasks.spawn(self.posts.track_future(posting));
            }
            Err(fault) => lost(&fault.detail),
        }
    }

    /// Has a legacy upstream send log messages down to this level. Clients share the setting, so it
    /// only ever gets more verbose, and each client's own level is applied on the way out.
    pub async fn lower_log_level(self: &Arc<Self>, level: LogLevel) {
        if self.era() == Era::Modern {
            return;
        }
        let level = level.min(LogLevel::Info);
        let mut current = self.log_level.lock().await;
        if current.is_none_or(|current| level < current) {
            *current = Some(level);
            if self.server().declares("logging", None) {
                let request = self.ask("logging/setLevel", Object::new().with("level", Json::of(&level)));
                drop(timeout(Duration::from_secs(2), request).await);
            }
        }
    }

    /// Gives the upstream time to act on the answers to held questions. Nothing says when it has, and a
    /// file server that has not would serve the next call from the wrong folders.
    pub async fn let_answers_settle(self: &Arc<Self>) {
        // The first round trip lets the answers leave, and the second follows them.
        for _ in 0..2 {
            drop(timeout(COURTESY, self.ask("ping", Object::new())).await);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    /// Takes the questions that came before anyone could be asked.
    pub fn take_held(&self) -> Vec<Question> {
        std::mem::take(&mut self.board.lock().held)
    }
}

#[cfg(test)]
mod tests {
    use portico_config::Remote;
    use portico_store::Store;

    use super::*;
    use crate::transport::{Endpoint, Streamable};

    struct Unobserved;

    impl Observer for Unobserved {
        fn list_changed(&self, _: ListKind, _: Option<Era>) {}

        fn resource_updated(&self, _: Era, _: Object) {}

        fn offer(&self, _: &Caller, event: Event) -> Option<Event> {
            Some(event)
        }
    }

    /// Nothing is sent on it until something yields or polls an exchange.
    fn link() -> Arc<Link> {
        let store = Store::local("unused".as_ref(), None);
        let context = Arc::new(Context {
            upstream: "up".into(),
            owner: None,
            offer: Capabilities::NONE,
            message_limit: 1024,
            budget: Budget::new(1, 1),
            observer: Weak::<Unobserved>::new(),
            answered_calls: Arc::default(),
            accounts: Arc::new(Accounts::new(store, Arc::default())),
            stderr: Arc::new(StderrTail::new(Arc::default())),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        let url = "http://127.0.0.1:0".parse().unwrap();
        let remote = Remote { url, kind: None, headers: HeaderMap::new(), oauth: None };
        let endpoint = Arc::new(Endpoint::new(&remote, None, 1024, &context.budget).unwrap());
        Link::new(&context, Transport::Streamable(Arc::new(Streamable::new(endpoint))))
    }

    #[tokio::test]
    async fn a_reader_that_panics_fails_its_calls_and_closes_its_link() {
        let link = link();
        let exchange = link.request(Outgoing::own(Era::Legacy, "ping", Object::new())).unwrap();
        let reader = open::Reader(Arc::clone(&link));
        let reading =
            tokio::spawn(async move { panic!("a bug in reading from {}", reader.0.context.upstream) });
        assert!(reading.await.is_err() && link.is_closed());
        let Err(CallError::Failed(failure)) = exchange.outcome().await else { panic!("it did not fail") };
        assert_eq!((failure.reason, failure.sent), (FailureReason::Disconnected, true));
    }

    #[tokio::test]
    async fn a_post_is_dropped_while_1024_are_on_their_way_whatever_else_is_running() {
        let link = link();
        let _reader = link.context.tasks.token();
        (0..=1024).for_each(|_| link.post(&Message::notification("m", Object::new())));
        assert_eq!(link.context.tasks.len(), 1 + 1024);
    }
}
