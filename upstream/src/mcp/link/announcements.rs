//! The long-lived streams on which an upstream announces changes to its lists and resources.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use portico_protocol::{
    CallError, Era, Event, FailureReason, Json, ListKind, Object, RpcError, framing::SseEvent,
};
use portico_telemetry::Incident;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{DELIVERY_TIMEOUT, Exchange, Link, Outgoing, inbound::Inbound};
use crate::transport::{Extent, Streamable, Transport, TransportError};

/// How long a handshake waits for the stream, so that no change falls between it and the first list.
const FIRST_OPEN_TIMEOUT: Duration = Duration::from_millis(250);
const MIN_REOPEN_DELAY: Duration = Duration::from_millis(250);
const MAX_REOPEN_DELAY: Duration = Duration::from_secs(15);

/// Spaces out attempts to reopen a stream.
struct ReopenDelay {
    delay: Duration,
    last_attempt: Instant,
}

impl ReopenDelay {
    fn new() -> Self {
        Self { delay: MIN_REOPEN_DELAY, last_attempt: Instant::now() }
    }

    async fn wait(&mut self) {
        if self.last_attempt.elapsed() > MAX_REOPEN_DELAY {
            self.delay = MIN_REOPEN_DELAY;
        }
        sleep(self.delay).await;
        *self = Self { delay: (self.delay * 2).min(MAX_REOPEN_DELAY), last_attempt: Instant::now() };
    }
}

/// The task that follows a link's announcements.
#[derive(Default)]
pub struct Listening {
    task: Option<AbortOnDropHandle<Option<()>>>,
    /// Whether a stream has worked on this link. A refusal is then taken to be a passing one.
    has_worked: Arc<AtomicBool>,
}

impl Listening {
    /// Starts the task and waits briefly for its first attempt, unless there is one or no need for one.
    pub async fn start(&mut self, link: &Arc<Link>) -> bool {
        let session = match (link.era(), &link.transport) {
            _ if self.task.is_some() => return false,
            (Era::Modern, _) => None,
            (Era::Legacy, Transport::Streamable(http)) if http.endpoint.refuses_get.load(Relaxed) => {
                return false;
            }
            (Era::Legacy, Transport::Streamable(http)) => Some(Arc::clone(http)),
            // Announcements come on the stream that carries everything else.
            (Era::Legacy, _) => {
                link.hears_changes.store(true, Relaxed);
                return false;
            }
        };
        let (handshake, first_attempt) = oneshot::channel();
        let listener = ChangeListener { link: Arc::clone(link), handshake: Some(handshake) };
        let following = match session {
            Some(transport) => listener.follow_session(transport, Arc::clone(&self.has_worked)).boxed(),
            None => listener.follow_subscription().boxed(),
        };
        let task = tokio::spawn(link.closed.clone().run_until_cancelled_owned(following));
        self.task = Some(AbortOnDropHandle::new(task));
        drop(timeout(FIRST_OPEN_TIMEOUT, first_attempt).await);
        true
    }

    /// Returns whether there was a task to stop.
    pub fn stop(&mut self) -> bool {
        self.task.take().is_some()
    }
}

struct ChangeListener {
    link: Arc<Link>,
    /// The handshake waits until this is used or dropped, which the first attempt does.
    handshake: Option<oneshot::Sender<()>>,
}

impl ChangeListener {
    /// Notes that the stream is open. Unless the handshake was still waiting, changes may have been missed.
    fn opened(&mut self) {
        self.link.hears_changes.store(true, Relaxed);
        if self.handshake.take().is_none_or(|handshake| handshake.send(()).is_err()) {
            self.reread_lists();
        }
    }

    fn reread_lists(&self) {
        self.link
            .observe(|observer| ListKind::ALL.into_iter().for_each(|kind| observer.list_changed(kind, None)));
    }

    fn announced_kinds(&self) -> impl Iterator<Item = ListKind> {
        ListKind::ALL.into_iter().filter(|kind| self.link.server().announces(*kind))
    }

    fn report_no_stream(&self, why: impl std::fmt::Display) {
        if self.announced_kinds().next().is_some() {
            let detail =
                format!("it offers no stream for announcements, so its lists are reread on demand: {why}");
            Incident::SseStreamUnavailable.report(&self.link.context.upstream, "", detail);
        }
    }

    /// Keeps a legacy session's GET stream open.
    async fn follow_session(mut self, transport: Arc<Streamable>, has_worked: Arc<AtomicBool>) {
        let mut reopen_delay = ReopenDelay::new();
        let mut resume_from = None;
        loop {
            let is_resuming = resume_from.is_some();
            match transport.listen(resume_from.take(), None).await {
                Ok(mut events) => {
                    has_worked.store(true, Relaxed);
                    self.opened();
                    while let Ok(Some(event)) = events.next().await {
                        if let SseEvent::Message(frame) = event {
                            Inbound::receive_frame(&self.link, frame).await;
                        }
                    }
                    resume_from = Streamable::resume_point(&events);
                    self.link.hears_changes.store(false, Relaxed);
                }
                // It may be only the event id that has expired, so the next attempt goes without one.
                Err(_) if is_resuming => {}
                Err(error) if has_worked.load(Relaxed) => match error.extent {
                    Extent::Session => return self.link.close(error),
                    Extent::EraInDoubt => self.reread_lists(),
                    Extent::Message => {}
                },
                // A server with no route for GET says 404, as if the session were gone.
                Err(error)
                    if error.extent != Extent::Message || error.reason == FailureReason::BadResponse =>
                {
                    // What the common link learns spares every caller's session the attempt.
                    transport.endpoint.refuses_get.fetch_or(!self.link.has_owner(), Relaxed);
                    return self.report_no_stream("GET was refused");
                }
                Err(_) => self.handshake = None,
            }
            reopen_delay.wait().await;
        }
    }

    /// Keeps a modern subscription to list changes open.
    async fn follow_subscription(mut self) {
        let filter =
            self.announced_kinds().fold(Object::new(), |filter, kind| filter.with(kind.filter(), true));
        let mut reopen_delay = ReopenDelay::new();
        while !filter.is_empty() {
            let subscribed = subscribe(&self.link, filter.clone()).await;
            if let Ok((_, honoured)) = &subscribed
                && filter.iter().all(|(kind, _)| honoured.flag(kind))
            {
                self.opened();
            }
            self.handshake = None;
            match subscribed {
                Ok((exchange, _)) => drop(exchange.outcome().await),
                Err(CallError::Upstream(error)) => return self.report_no_stream(error),
                Err(CallError::Failed(failure)) if failure.reason == FailureReason::BadResponse => {
                    self.reread_lists()
                }
                Err(_) => {}
            }
            self.link.hears_changes.store(false, Relaxed);
            reopen_delay.wait().await;
        }
    }
}

/// Opens a modern subscription, and returns it with the part of the filter that the upstream honours.
async fn subscribe(link: &Arc<Link>, filter: Object) -> Result<(Exchange, Object), CallError> {
    let params = Object::new().with("notifications", filter);
    let mut exchange = Exchange::start(link, Outgoing::own(Era::Modern, "subscriptions/listen", params))?;
    loop {
        match exchange.next().await {
            Event::Other(_, ack) => return Ok((exchange, ack.object("notifications").unwrap_or_default())),
            Event::Done(outcome) => {
                outcome?;
                let detail = "ended a subscription without acknowledging it";
                return Err(link.error(TransportError::unsent(FailureReason::Disconnected, detail)));
            }
            _ => {}
        }
    }
}

/// The gateway's subscription to one resource at an upstream.
pub enum UpstreamSubscription {
    Legacy(Arc<Link>, Object),
    Modern { _task: AbortOnDropHandle<Option<()>> },
}

impl UpstreamSubscription {
    /// Has the upstream announce updates to a resource, until the subscription is closed.
    pub async fn open(link: &Arc<Link>, uri: &str) -> Result<Self, CallError> {
        let link = Arc::clone(link);
        if link.era() == Era::Legacy {
            let params = Object::new().with("uri", uri);
            link.request("resources/subscribe", params.clone()).await?;
            return Ok(Self::Legacy(link, params));
        }
        let filter = Object::new().with("resourceSubscriptions", Json::array([uri.into()]));
        let (exchange, honoured) = subscribe(&link, filter.clone()).await?;
        if honoured.get("resourceSubscriptions").and_then(Json::items).is_none_or(|uris| uris.is_empty()) {
            let error = RpcError::invalid_params("The server sends no updates for this resource");
            return Err(CallError::Upstream(error));
        }
        let following = link.closed.clone().run_until_cancelled_owned(async move {
            let mut reopen_delay = ReopenDelay::new();
            drop(exchange.outcome().await);
            loop {
                reopen_delay.wait().await;
                if let Ok((exchange, _)) = subscribe(&link, filter.clone()).await {
                    drop(exchange.outcome().await);
                }
            }
        });
        Ok(Self::Modern { _task: AbortOnDropHandle::new(tokio::spawn(following)) })
    }

    pub fn era(&self) -> Era {
        match self {
            Self::Legacy(..) => Era::Legacy,
            Self::Modern { .. } => Era::Modern,
        }
    }

    pub async fn close(self) {
        if let Self::Legacy(link, params) = self {
            drop(timeout(DELIVERY_TIMEOUT, link.request("resources/unsubscribe", params)).await);
        }
    }
}
