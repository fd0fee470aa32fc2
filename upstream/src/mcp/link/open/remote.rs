//! Opening the links to a remote upstream, which may speak both eras and either HTTP transport.

use std::{sync::Arc, time::Duration};

use futures_util::future::{Either, FutureExt, select};
use portico_config::RemoteKind;
use portico_protocol::{CallError, Era, FailureReason, framing::SseEvent};
use tokio::time::{Instant, timeout};

use super::{Opened, ReaderGuard, for_both_eras, open_built_in};
use crate::{
    mcp::link::{Link, LinkContext, handshake::Handshake, inbound::Inbound},
    transport::{Endpoint, EventStream, Sse, Streamable, Transport, TransportError, is_transient},
};

/// How much longer than the first era's handshake the second may take. Some servers never answer it.
const SECOND_ERA_TIMEOUT: Duration = Duration::from_secs(1);
const END_SESSION_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RemoteOpener<'a> {
    /// The configured transport, or `None` to find it out.
    pub kind: Option<RemoteKind>,
    pub endpoint: Arc<Endpoint>,
    pub context: &'a Arc<LinkContext>,
}

impl RemoteOpener<'_> {
    /// Tries both eras at once, unless the configuration settles the era.
    pub async fn open(&self, forced_era: Option<Era>) -> Result<[Arc<Link>; 2], CallError> {
        let open = |era| self.open_in(era).boxed();
        if let Some(era) =
            forced_era.or(self.kind.is_some_and(RemoteKind::is_legacy_only).then_some(Era::Legacy))
        {
            return open(era).await.map(for_both_eras);
        }
        let started = Instant::now();
        let (era, first, second) = match select(open(Era::Legacy), open(Era::Modern)).await {
            Either::Left((first, second)) => (Era::Legacy, first, second),
            Either::Right((first, second)) => (Era::Modern, first, second),
        };
        let (era, link, mut other) = match first {
            Ok(link) => (era, link, timeout(SECOND_ERA_TIMEOUT + started.elapsed(), second).await.ok()),
            Err(error) => match second.await {
                Ok(link) => (era.other(), link, Some(Err(error))),
                Err(later) if era == Era::Legacy => return Err(more_useful(error, later)),
                Err(later) => return Err(more_useful(later, error)),
            },
        };
        // The failed handshake may have met the server before it was up, and the other one shows that it is up now.
        if other.as_ref().is_some_and(is_inconclusive) {
            other = timeout(SECOND_ERA_TIMEOUT, open(era.other())).await.ok();
        }
        if other.as_ref().is_none_or(is_inconclusive) {
            tracing::warn!(upstream = %self.context.upstream, "it gave no clear answer in the {:?} era, so it is spoken to in the other until it reconnects", era.other());
        }
        let mut links = for_both_eras(link);
        if let Some(Ok(other)) = other {
            links[era.other() as usize] = other;
        }
        let [legacy, modern] = &links;
        // Its tools that need a task would fail for every legacy client.
        if modern.server().runs_tools_as_tasks() && !legacy.server().runs_tools_as_tasks() {
            legacy.closed.cancel();
            return Ok(for_both_eras(Arc::clone(modern)));
        }
        Ok(links)
    }

    async fn open_in(&self, era: Era) -> Opened {
        // An unreachable server, a refused credential or a 5xx says nothing about the transport.
        let is_wrong_transport = |error: &CallError| reason(error) == Some(FailureReason::BadResponse);
        match self.kind {
            Some(RemoteKind::Sse) => self.sse().await,
            Some(RemoteKind::Http) => self.streamable(era).await,
            None => match self.streamable(era).await {
                Err(first) if era == Era::Legacy && is_wrong_transport(&first) => match self.sse().await {
                    Err(second) if is_wrong_transport(&second) => Err(first),
                    opened => opened,
                },
                opened => opened,
            },
        }
    }

    async fn streamable(&self, era: Era) -> Opened {
        let transport = Arc::new(Streamable::new(Arc::clone(&self.endpoint), self.context.separates_cookies));
        let link = Link::new(self.context, Transport::Streamable(Arc::clone(&transport)));
        let closed = link.closed.clone();
        self.context.tasks.spawn(async move {
            closed.cancelled().await;
            drop(timeout(END_SESSION_TIMEOUT, Box::pin(transport.end_session())).await);
        });
        shake_hands(link, era).await
    }

    async fn sse(&self) -> Opened {
        let opened = Sse::open(Arc::clone(&self.endpoint)).await;
        let (transport, events) = opened.map_err(|error| error.at(&self.context.upstream))?;
        let link = Link::new(self.context, Transport::Sse(Arc::new(transport)));
        self.context.tasks.spawn(read_events(ReaderGuard(Arc::clone(&link)), events));
        shake_hands(link, Era::Legacy).await
    }
}

/// Opens another link like `model`, in the same era and over the same connections.
pub async fn connect_beside(model: &Link, context: &Arc<LinkContext>) -> Opened {
    let (kind, endpoint) = match &model.transport {
        Transport::Streamable(http) => (RemoteKind::Http, &http.endpoint),
        Transport::Sse(sse) => (RemoteKind::Sse, &sse.endpoint),
        Transport::BuiltIn(server) => return open_built_in(server.clone(), context).await,
        Transport::Pipe(_) => {
            return Err(
                model.error(TransportError::unsent(FailureReason::Unavailable, "is no remote server"))
            );
        }
    };
    RemoteOpener { kind: Some(kind), endpoint: Arc::clone(endpoint), context }.open_in(model.era()).await
}

async fn read_events(guard: ReaderGuard, mut events: EventStream) {
    let ReaderGuard(link) = &guard;
    while let Some(event) = link.closed.run_until_cancelled(events.next()).await {
        match event {
            Ok(Some(SseEvent::Message(frame))) => Inbound::receive_frame(link, frame).await,
            Ok(Some(SseEvent::Endpoint(_))) => {}
            Ok(None) => {
                link.close(TransportError::sent(FailureReason::Disconnected, "closed its event stream"))
            }
            Err(error) => link.close(error),
        }
    }
}

/// Closes the link if the handshake fails or is given up on.
pub async fn shake_hands(link: Arc<Link>, era: Era) -> Opened {
    let unfinished = link.closed.clone().drop_guard();
    let handshake = Handshake::new(link);
    let link = handshake.finish(handshake.in_era(era).await?).await?;
    unfinished.disarm();
    Ok(link)
}

/// Picks the error to show when both eras failed. Most servers are legacy ones, but credentials must be mended first.
fn more_useful(legacy: CallError, modern: CallError) -> CallError {
    match reason(&modern) {
        Some(FailureReason::NeedsSignIn | FailureReason::Unauthorized) => modern,
        _ => legacy,
    }
}

fn is_inconclusive(opened: &Opened) -> bool {
    opened.as_ref().err().and_then(reason).is_some_and(is_transient)
}

fn reason(error: &CallError) -> Option<FailureReason> {
    if let CallError::Failed(failure) = error { Some(failure.reason) } else { None }
}
