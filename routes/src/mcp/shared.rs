//! One legacy session, spread over replicas.
//!
//! A session's calls run wherever they arrive, and its client cannot say where that was. So an answer or a
//! cancellation is broadcast, and the replica that has the call acts on it. Subscriptions are useful only at the
//! replica with the notification stream, so they are kept in the store and follow that stream.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_stream::stream;
use futures_util::{Stream, StreamExt, stream};
use portico_protocol::{
    Id, Json, Message, Method, Object, Packet, Via,
    server::{ClientRequest, Outbound, cancelled_id},
};
use portico_store::{Change, ReplicaError, Replicas, Table, Topic};
use portico_telemetry::Incident;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::{PARALLEL_SUBSCRIPTIONS, ROOTS_CHANGED, call, client_call::own_request};
use crate::{
    context::{ForwardedContext, RequestContext},
    gateway::Gateway,
    session::Session,
};

/// How long a session's subscriptions outlast their last change, or the opening of its last stream.
const SUBSCRIPTIONS_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_SUBSCRIBERS: usize = 65_536;
/// Once this many are stored, each caller may add only [`SESSIONS_WHEN_NEARLY_FULL`], so that none takes the rest.
const NEARLY_FULL: usize = MAX_SUBSCRIBERS / 4 * 3;
const SESSIONS_WHEN_NEARLY_FULL: usize = 256;
const MAX_SUBSCRIBED_BYTES: usize = 256 << 10;

type Uris = BTreeSet<String>;

/// A replica answers only [`SessionEvent::Cancelling`], with how many requests it has with that id.
const EVENTS: Topic<Broadcast, usize> = Topic::new("session");

#[derive(Serialize, Deserialize)]
struct Broadcast {
    #[serde(rename = "visitor")]
    context: ForwardedContext,
    session: String,
    #[serde(rename = "news")]
    event: SessionEvent,
}

#[derive(Serialize, Deserialize)]
enum SessionEvent {
    /// An answer or a notification, as the client sent it.
    Message(String),
    /// The client wants to cancel the request with this id.
    Cancelling(String),
    StreamOpened,
    Subscribed(String),
    Unsubscribed(String),
    /// A notification for the client, from a replica that does not have its stream.
    Notification(String),
}

impl SessionEvent {
    fn of(message: &Message) -> Self {
        Self::Message(text(message))
    }

    fn addressed(self, context: &RequestContext, session: &str) -> Broadcast {
        debug!(request_id = %context.request_id, "passing a session's event to the other replicas");
        Broadcast { context: ForwardedContext::of(context), session: session.into(), event: self }
    }
}

fn text(message: &Message) -> String {
    String::from_utf8_lossy(&message.encode()).into_owned()
}

/// Gives the other replicas a message that may be for one of them, and says whether this one should
/// still take it.
pub async fn pass_on(context: &RequestContext, message: &Message) -> Result<bool, ReplicaError> {
    let Some(replicas) = context.gateway.store.replicas() else { return Ok(true) };
    // Roots belong to a caller, with or without a session.
    if matches!(message, Message::Notification { method, .. } if method == ROOTS_CHANGED) {
        drop(replicas.broadcast(&EVENTS, &SessionEvent::of(message).addressed(context, "")).await);
        return Ok(true);
    }
    let Some(shared) = SharedSession::of(context) else { return Ok(true) };
    shared.pass_on(message).await
}

/// A request's session, when other replicas may hold a part of it.
pub struct SharedSession<'a> {
    context: &'a RequestContext,
    replicas: &'a Replicas,
    session: &'a Session,
    key: &'a str,
}

impl<'a> SharedSession<'a> {
    pub fn of(context: &'a RequestContext) -> Option<Self> {
        let session = context.session.as_deref()?;
        let replicas = context.gateway.store.replicas()?;
        Some(Self { context, replicas, session, key: session.key.as_deref()? })
    }

    async fn send(&self, event: SessionEvent) -> Result<Vec<usize>, ReplicaError> {
        self.replicas.broadcast(&EVENTS, &event.addressed(self.context, self.key)).await
    }

    async fn pass_on(&self, message: &Message) -> Result<bool, ReplicaError> {
        let hand_over = async || self.send(SessionEvent::of(message)).await.map(|_| false);
        if matches!(message, Message::Response { id: Some(id), .. } if !self.session.awaits_answer(id)) {
            return hand_over().await;
        }
        let Some(id) = cancelled_id(message) else { return Ok(true) };
        let here = self.session.count_in_flight(&id);
        // As within one replica, nothing is cancelled if two requests have the id.
        match self.send(SessionEvent::Cancelling(Json::from(id).text().into())).await {
            Ok(counts) if here == 0 && counts.iter().sum::<usize>() == 1 => hand_over().await,
            Ok(counts) => Ok(counts.iter().all(|count| *count == 0)),
            Err(_) if here > 0 => Ok(true),
            Err(error) => Err(error),
        }
    }

    fn table(&self) -> Table<Uris> {
        self.context.gateway.store.encrypted_table("subscriptions")
    }

    /// Changes the stored subscriptions, which restarts their lifetime, and returns them.
    async fn change(&self, change: impl Fn(&mut Uris)) -> portico_store::Result<Uris> {
        let decide = |found: Option<Uris>| {
            let mut uris = found.unwrap_or_default();
            change(&mut uris);
            match uris.is_empty() {
                true => (Change::Remove, uris),
                false => (Change::Put(uris.clone(), Some(SystemTime::now() + SUBSCRIPTIONS_LIFETIME)), uris),
            }
        };
        self.table().update(self.key, decide).await
    }

    async fn subscribed(&self, uri: &str) {
        let sharing = async {
            let subscribers = self.table().count().await?;
            if (NEARLY_FULL..MAX_SUBSCRIBERS).contains(&subscribers)
                && self.table().get(self.key).await?.is_none()
            {
                self.count_against_caller().await?;
            }
            let add = |uris: &mut Uris| {
                if has_room(subscribers, uris, uri) {
                    uris.insert(uri.into());
                }
            };
            let is_kept = self.change(add).await?.contains(uri);
            if !self.session.listener.has_stream() {
                self.send(SessionEvent::Subscribed(uri.into())).await?;
            }
            Ok::<_, ReplicaError>(is_kept)
        };
        match sharing.await {
            Ok(true) => {}
            Ok(false) => report_unshared("there are too many"),
            Err(why) => report_unshared(why),
        }
    }

    /// Records this session as its caller's latest, and removes the caller's oldest if it has too many.
    async fn count_against_caller(&self) -> portico_store::Result<()> {
        let record = |found: Option<VecDeque<String>>| {
            let mut keys = found.unwrap_or_default();
            keys.retain(|key| key != self.key);
            keys.push_back(self.key.into());
            let oldest = (keys.len() > SESSIONS_WHEN_NEARLY_FULL).then(|| keys.pop_front()).flatten();
            (Change::Put(keys, Some(SystemTime::now() + SUBSCRIPTIONS_LIFETIME)), oldest)
        };
        let latest = self.context.gateway.store.encrypted_table("subscribers");
        if let Some(oldest) = latest.update(self.context.caller().name(), record).await?
            && self.table().remove(&oldest).await?
        {
            report_unshared("its caller has too many newer sessions");
        }
        Ok(())
    }

    pub async fn unsubscribed(&self, uri: &str) {
        drop(self.change(|uris| _ = uris.remove(uri)).await);
        drop(self.send(SessionEvent::Unsubscribed(uri.into())).await);
    }

    /// Has the replica with the session's stream send a notification, if there is such a replica.
    pub async fn notify_elsewhere(&self, notification: &Message) {
        drop(self.send(SessionEvent::Notification(text(notification))).await);
    }

    /// Ends the session's stream at any other replica, and takes over its subscriptions.
    pub async fn take_over_stream(&self) {
        let (_, uris) = tokio::join!(self.send(SessionEvent::StreamOpened), self.change(|_| ()));
        stream::iter(uris.unwrap_or_default())
            .for_each_concurrent(PARALLEL_SUBSCRIPTIONS, |uri| resubscribe(self.context, self.session, uri))
            .await;
    }

    pub async fn forget(&self) {
        drop(self.table().remove(self.key).await);
    }
}

/// Whether a session with `uris` may store one more, while `subscribers` sessions have some stored.
fn has_room(subscribers: usize, uris: &Uris, uri: &str) -> bool {
    let size = uri.len() + uris.iter().map(String::len).sum::<usize>();
    size <= MAX_SUBSCRIBED_BYTES && (subscribers < MAX_SUBSCRIBERS || !uris.is_empty())
}

fn report_unshared(why: impl std::fmt::Display) {
    let detail = format_args!("a subscription cannot follow its session's stream to another replica: {why}");
    Incident::NotificationDropped.report("", Method::Subscribe.name(), detail);
}

async fn resubscribe(context: &RequestContext, session: &Session, uri: String) {
    if session.listener.is_subscribed(&uri) {
        return;
    }
    let request = own_request(Method::Subscribe, Object::new(), session.listener.client());
    if let Err(error) = call::subscribe(context, &request, session.listener.id(), uri.into()).await {
        report_unshared(context.gateway.redactor.error(error));
    }
}

/// `resources/subscribe`, which is answered once the replica with the stream has subscribed too.
pub fn subscribe(context: RequestContext, request: ClientRequest) -> impl Stream<Item = Outbound> {
    let uri = request.params.string("uri").unwrap_or_default().into_owned();
    let replies = call::forward(context.clone(), request, Method::Subscribe);
    stream! {
        for await reply in replies {
            let has_succeeded = matches!(reply, Outbound::One(Message::Response { outcome: Ok(_), .. }));
            if let Some(shared) = SharedSession::of(&context).filter(|_| has_succeeded) {
                shared.subscribed(&uri).await;
            }
            yield reply;
        }
    }
}

/// Acts on the session events that other replicas broadcast.
pub fn serve(replicas: &Replicas, gateway: Arc<Gateway>) {
    replicas.serve(&EVENTS, move |event| {
        stream::once(receive(Arc::clone(&gateway), event)).flat_map(stream::iter)
    });
}

async fn receive(gateway: Arc<Gateway>, Broadcast { context, session, event }: Broadcast) -> Option<usize> {
    let mut context = context.restore(gateway, Via::Mcp);
    context.session = context.gateway.sessions.get_by_key(&session);
    match (event, context.session.as_deref()) {
        (SessionEvent::Message(text), _) => {
            if let Ok(Packet::One(message)) = Packet::parse(text.into()) {
                drop(super::accept(&context, message));
            }
        }
        (SessionEvent::Cancelling(id), Some(session)) => {
            return Some(session.count_in_flight(&Id::new(&Json::parse(&id)?)?));
        }
        (SessionEvent::StreamOpened, Some(session)) => session.close_stream(),
        (SessionEvent::Subscribed(uri), Some(session)) if session.listener.has_stream() => {
            resubscribe(&context, session, uri).await;
        }
        (SessionEvent::Unsubscribed(uri), Some(session)) => session.listener.unsubscribe(&uri),
        (SessionEvent::Notification(text), Some(session)) => {
            if let Ok(Packet::One(notification)) = Packet::parse(text.into()) {
                session.listener.notify(notification);
            }
        }
        _ => {}
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_full_of_subscribers_takes_more_only_from_those_that_it_has() {
        let none = BTreeSet::new();
        let some = BTreeSet::from(["up://a".into()]);
        assert!(has_room(65_535, &none, "up://b"));
        assert!(!has_room(65_536, &none, "up://b"));
        assert!(has_room(65_536, &some, "up://b"));
    }

    #[test]
    fn a_session_stores_256_kib_of_uris_and_no_more() {
        let uris = BTreeSet::from(["a".repeat(128 << 10), "b".repeat((128 << 10) - 1)]);
        assert!(has_room(1, &uris, "c"));
        assert!(!has_room(1, &uris, "cc"));
    }
}
