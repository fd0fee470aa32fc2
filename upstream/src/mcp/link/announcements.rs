//! The long-lived streams on which an upstream announces changes.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use portico_protocol::{
    CallError, Era, Event, FailureReason, Incident, Json, ListKind, Object, RpcError, framing::SseEvent,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Link, Outgoing, exchange::Exchange};
use crate::transport::{Extent, Streamable, Transport, TransportError};

/// How long a start waits for the stream, so that no change falls between it and the first list.
const HEAD_START: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Spaces out attempts to reopen a stream.
struct Pacing {
    pause: Duration,
    last: Instant,
}

impl Pacing {
    fn new() -> Self {
        Self { pause: FIRST_PAUSE, last: Instant::now() }
    }

    async fn wait(&mut self) {
        if self.last.elapsed() > LONGEST_PAUSE {
            self.pause = FIRST_PAUSE;
        }
        sleep(self.pause).await;
        (self.pause, self.last) = ((self.pause * 2).min(LONGEST_PAUSE), Instant::now());
    }
}

/// Whether the start is still waiting for the stream, and so has yet to read the lists.
fn is_in_time(tried: Option<oneshot::Sender<()>>) -> bool {
    tried.is_some_and(|tried| tried.send(()).is_ok())
}

impl Link {
    pub(super) async fn listen_for_changes(self: &Arc<Self>) {
        // Dropping the sender ends the head start, whether the stream opened or not.
        let (tried, first_try) = oneshot::channel::<()>();
        let (link, closed) = (Arc::clone(self), self.closed.clone());
        match (self.era(), &self.wire) {
            (Era::Modern, _) => {
                drop(tokio::spawn(closed.run_until_cancelled_owned(link.follow_lists(tried))))
            }
            (Era::Legacy, Transport::Streamable(wire)) => {
                tokio::spawn(closed.run_until_cancelled_owned(link.follow_session(Arc::clone(wire), tried)));
            }
            (Era::Legacy, _) => return self.hears_changes.store(true, Relaxed),
        }
        drop(timeout(HEAD_START, first_try).await);
    }

    /// Notes that the stream is open. Unless that is before the first list, changes may have been missed.
    fn hear(&self, in_time: bool) {
        self.hears_changes.store(true, Relaxed);
        if !in_time {
            self.doubt_lists();
        }
    }

    fn doubt_lists(&self) {
        self.observe(|observer| ListKind::ALL.into_iter().for_each(|kind| observer.list_changed(kind, None)));
    }

    fn announced_kinds(&self) -> impl Iterator<Item = ListKind> {
        ListKind::ALL
            .into_iter()
            .filter(|kind| self.server().declares(kind.capability(), Some("listChanged")))
    }

    fn report_deafness(&self, why: impl std::fmt::Display) {
        if self.announced_kinds().next().is_some() {
            let detail = format_args!(
                "it offers no stream for announcements, so its lists are reread on demand: {why}"
            );
            Incident::SseStreamUnavailable.report(&self.context.upstream, "", detail);
        }
    }

    /// Keeps a legacy session's GET stream open.
    async fn follow_session(self: Arc<Self>, wire: Arc<Streamable>, tried: oneshot::Sender<()>) {
        let (mut tried, mut resume_from, mut pacing, mut has_worked) =
            (Some(tried), None, Pacing::new(), false);
        loop {
            let is_resuming = resume_from.is_some();
            match wire.listen(resume_from.take()).await {
                Ok(mut events) => {
                    has_worked = true;
                    self.hear(is_in_time(tried.take()));
                    while let Ok(Some(event)) = events.next().await {
                        if let SseEvent::Message(frame) = event {
                            self.receive_frame(frame).await;
                        }
                    }
                    resume_from = Streamable::resume_point(&events);
                    self.hears_changes.store(false, Relaxed);
                }
                // It may be only the event id that has expired, so the next try goes without.
                Err(_) if is_resuming => {}
                Err(fault @ TransportError { extent: Extent::Session, .. }) if has_worked => {
                    return self.close(fault);
                }
                Err(TransportError { extent: Extent::Doubt, .. }) if has_worked => self.doubt_lists(),
                // A server with no route for GET says 404, as if the session were gone.
                Err(fault)
                    if !has_worked
                        && (fault.extent != Extent::Message
                            || fault.reason == FailureReason::BadResponse) =>
                {
                    return self.report_deafness("GET was refused");
                }
                Err(_) => tried = None,
            }
            pacing.wait().await;
        }
    }

    /// Keeps a modern subscription to list changes open.
    async fn follow_lists(self: Arc<Self>, tried: oneshot::Sender<()>) {
        let filter =
            self.announced_kinds().fold(Object::new(), |filter, kind| filter.with(kind.filter(), true));
        let (mut tried, mut pacing) = (Some(tried), Pacing::new());
        while !filter.is_empty() {
            let (listening, in_time) = (self.listen(filter.clone()).await, is_in_time(tried.take()));
            match listening {
                Ok((exchange, honoured)) => {
                    if filter.iter().all(|(kind, _)| honoured.flag(kind)) {
                        self.hear(in_time);
                    }
                    drop(exchange.outcome().await);
                    self.hears_changes.store(false, Relaxed);
                }
                Err(CallError::Upstream(error)) => return self.report_deafness(error),
                Err(CallError::Failed(failure)) if failure.reason == FailureReason::BadResponse => {
                    self.doubt_lists()
                }
                Err(_) => {}
            }
            pacing.wait().await;
        }
    }

    /// Opens a modern subscription, and returns it with the part of the filter that the upstream honours.
    async fn listen(self: &Arc<Self>, filter: Object) -> Result<(Exchange, Object), CallError> {
        let params = Object::new().with("notifications", filter);
        let mut exchange = self.request(Outgoing::own(Era::Modern, "subscriptions/listen", params))?;
        loop {
            match exchange.next().await {
                Event::Other(_, ack) => {
                    return Ok((exchange, ack.object("notifications").unwrap_or_default()));
                }
                Event::Done(outcome) => {
                    outcome?;
                    return Err(self.failure(TransportError::unsent(
                        FailureReason::Disconnected,
                        "ended a subscription without acknowledging it",
                    )));
                }
                _ => {}
            }
        }
    }

    /// Has the upstream announce updates to a resource, until the feed is closed.
    pub async fn open_feed(self: &Arc<Self>, uri: &str) -> Result<Feed, CallError> {
        let params = Object::new().with("uri", uri);
        if self.era() == Era::Legacy {
            self.ask("resources/subscribe", params.clone()).await?;
            return Ok(Feed::Subscription(Arc::clone(self), params));
        }
        let filter = Object::new().with("resourceSubscriptions", Json::array([uri.into()]));
        let (exchange, honoured) = self.listen(filter.clone()).await?;
        if honoured.get("resourceSubscriptions").and_then(Json::items).is_none_or(|uris| uris.is_empty()) {
            return Err(CallError::Upstream(RpcError::invalid_params(
                "The server sends no updates for this resource",
            )));
        }
        let link = Arc::clone(self);
        let following = self.closed.clone().run_until_cancelled_owned(async move {
            let (mut exchange, mut pacing) = (Some(exchange), Pacing::new());
            loop {
                if let Some(exchange) = exchange {
                    drop(exchange.outcome().await);
                }
                pacing.wait().await;
                exchange = link.listen(filter.clone()).await.ok().map(|(exchange, _)| exchange);
            }
        });
        Ok(Feed::Stream { _task: AbortOnDropHandle::new(tokio::spawn(following)) })
    }
}

/// The upstream's side of a resource subscription.
pub enum Feed {
    Subscription(Arc<Link>, Object),
    Stream { _task: AbortOnDropHandle<Option<()>> },
}

impl Feed {
    pub fn era(&self) -> Era {
        match self {
            Self::Subscription(..) => Era::Legacy,
            Self::Stream { .. } => Era::Modern,
        }
    }

    pub async fn close(self) {
        if let Self::Subscription(link, params) = self {
            drop(timeout(super::COURTESY, link.ask("resources/unsubscribe", params)).await);
        }
    }
}
