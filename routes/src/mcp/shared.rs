//! One legacy session, spread over replicas.
//!
//! Its calls run wherever they arrive, and its client cannot say where that was. So what concerns a call in
//! flight is told to all, and the replica that has the call acts on it. Subscriptions are of use only where the
//! stream of notices is, so they are kept in the store and follow that stream.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_stream::stream;
use futures_util::{Stream, StreamExt, stream};
use portico_protocol::{Id, Incident, Json, Message, Method, Object, Packet, Via};
use portico_store::{Change, ReplicaError, Replicas, Table, Topic};
use serde::{Deserialize, Serialize};

use super::{Inbound, Outbound, PARALLEL_SUBSCRIPTIONS, Peer, Session, Visitor, call};
use crate::Gateway;

/// How long a session's subscriptions outlast their last change, or the opening of its last stream.
const SUBSCRIPTIONS_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_SUBSCRIBERS: usize = 65_536;
/// From this many on, a caller has only so many further sessions stored, so that it cannot take the rest.
const CROWDED: usize = MAX_SUBSCRIBERS / 4 * 3;
const SESSIONS_WHEN_CROWDED: usize = 256;
const MAX_SUBSCRIBED_BYTES: usize = 256 << 10;

/// A replica answers only to `Cancelling`, with how many such requests it has.
const NEWS: Topic<Told, usize> = Topic::new("session");

#[derive(Serialize, Deserialize)]
struct Told {
    visitor: Visitor,
    session: String,
    news: News,
}

#[derive(Serialize, Deserialize)]
enum News {
    /// An answer or a notification, as the client sent it.
    Message(String),
    /// The client wants to cancel the request with this id.
    Cancelling(String),
    StreamOpened,
    Subscribed(String),
    Unsubscribed(String),
}

impl News {
    fn of(message: &Message) -> Self {
        Self::Message(String::from_utf8_lossy(&message.encode()).into_owned())
    }
}

/// A peer's session, as something that other replicas have a part of.
pub struct Shared<'a> {
    peer: &'a Peer,
    replicas: &'a Replicas,
    session: &'a Session,
    key: &'a str,
}

impl Peer {
    pub fn shared_session(&self) -> Option<Shared<'_>> {
        let (replicas, session) = (self.gateway.store.replicas()?, self.session.as_deref()?);
        Some(Shared { peer: self, replicas, session, key: session.key.as_deref()? })
    }

    /// Gives the other replicas a message that may be for one of them, and says whether this one should
    /// still take it.
    pub async fn pass_on(&self, message: &Message) -> Result<bool, ReplicaError> {
        match (message, self.gateway.store.replicas(), self.shared_session()) {
            // Roots are a caller's, with or without a session.
            (Message::Notification { method, .. }, Some(replicas), _)
                if method == "notifications/roots/list_changed" =>
            {
                let told =
                    Told { visitor: Visitor::of(self), session: String::new(), news: News::of(message) };
                drop(replicas.broadcast(&NEWS, &told).await);
                Ok(true)
            }
            (_, _, Some(shared)) => shared.pass_on(message).await,
            _ => Ok(true),
        }
    }
}

impl Shared<'_> {
    async fn tell(&self, news: News) -> Result<Vec<usize>, ReplicaError> {
        self.replicas
            .broadcast(&NEWS, &Told { visitor: Visitor::of(self.peer), session: self.key.into(), news })
            .await
    }

    async fn pass_on(&self, message: &Message) -> Result<bool, ReplicaError> {
        let whole = || self.tell(News::of(message));
        match message {
            Message::Response { id: Some(id), .. } if !self.session.awaits_answer(id) => {
                whole().await.map(|_| false)
            }
            Message::Notification { method, params } if method == "notifications/cancelled" => {
                let Some(id) = params.get("requestId").and_then(Id::new) else { return Ok(false) };
                let here = self.session.count_in_flight(&id);
                // As within one replica, nothing is cancelled if two requests have the id.
                match self.tell(News::Cancelling(Json::from(id).text().into())).await {
                    Ok(counts) if here == 0 && counts.iter().sum::<usize>() == 1 => {
                        whole().await.map(|_| false)
                    }
                    Ok(counts) => Ok(counts.iter().all(|count| *count == 0)),
                    Err(_) if here > 0 => Ok(true),
                    Err(why) => Err(why),
                }
            }
            _ => Ok(true),
        }
    }

    fn shelf(&self) -> Table<BTreeSet<String>> {
        self.peer.gateway.store.encrypted_table("subscriptions")
    }

    /// Changes the stored subscriptions, which starts their lifetime anew, and returns them.
    async fn change(
        &self,
        change: impl Fn(&mut BTreeSet<String>),
    ) -> portico_store::Result<BTreeSet<String>> {
        let decide = |found: Option<BTreeSet<String>>| {
            let mut uris = found.unwrap_or_default();
            change(&mut uris);
            match uris.is_empty() {
                true => (Change::Remove, uris),
                false => (Change::Put(uris.clone(), Some(SystemTime::now() + SUBSCRIPTIONS_LIFETIME)), uris),
            }
        };
        self.shelf().update(self.key, decide).await
    }

    async fn subscribed(&self, uri: &str) {
        let sharing = async {
            let subscribers = self.shelf().count().await?;
            if (CROWDED..MAX_SUBSCRIBERS).contains(&subscribers)
                && self.shelf().get(self.key).await?.is_none()
            {
                self.count_against_caller().await?;
            }
            let add = |uris: &mut BTreeSet<String>| {
                if has_room(subscribers, uris, uri) {
                    uris.insert(uri.into());
                }
            };
            let is_kept = self.change(add).await?.contains(uri);
            if !self.session.listener.has_stream() {
                self.tell(News::Subscribed(uri.into())).await?;
            }
            Ok::<_, ReplicaError>(is_kept)
        };
        match sharing.await {
            Ok(true) => {}
            Ok(false) => not_followed("there are too many"),
            Err(why) => not_followed(why),
        }
    }

    /// Notes this session as its caller's latest in a crowded store, and removes the oldest if that is one too many.
    async fn count_against_caller(&self) -> portico_store::Result<()> {
        let note = |found: Option<VecDeque<String>>| {
            let mut keys = found.unwrap_or_default();
            keys.retain(|key| key != self.key);
            keys.push_back(self.key.into());
            let oldest = (keys.len() > SESSIONS_WHEN_CROWDED).then(|| keys.pop_front()).flatten();
            (Change::Put(keys, Some(SystemTime::now() + SUBSCRIPTIONS_LIFETIME)), oldest)
        };
        let latest = self.peer.gateway.store.encrypted_table("subscribers");
        if let Some(oldest) = latest.update(self.peer.caller().name(), note).await?
            && self.shelf().remove(&oldest).await?
        {
            not_followed("its caller has too many newer sessions");
        }
        Ok(())
    }

    pub async fn unsubscribed(&self, uri: &str) {
        drop(self.change(|uris| _ = uris.remove(uri)).await);
        drop(self.tell(News::Unsubscribed(uri.into())).await);
    }

    /// Ends the session's stream at any other replica, and takes over its subscriptions.
    pub async fn take_over_stream(&self) {
        let (_, uris) = tokio::join!(self.tell(News::StreamOpened), self.change(|_| ()));
        stream::iter(uris.unwrap_or_default())
            .for_each_concurrent(PARALLEL_SUBSCRIPTIONS, |uri| resubscribe(self.peer, self.session, uri))
            .await;
    }

    pub async fn forget(&self) {
        drop(self.shelf().remove(self.key).await);
    }
}

/// Whether a session with `uris` may store one more, while `subscribers` sessions have some stored.
fn has_room(subscribers: usize, uris: &BTreeSet<String>, uri: &str) -> bool {
    let size = uri.len() + uris.iter().map(String::len).sum::<usize>();
    size <= MAX_SUBSCRIBED_BYTES && (subscribers < MAX_SUBSCRIBERS || !uris.is_empty())
}

fn not_followed(why: impl std::fmt::Display) {
    let detail = format_args!("a subscription cannot follow its session's stream to another replica: {why}");
    Incident::NotificationDropped.report("", Method::Subscribe.name(), detail);
}

async fn resubscribe(peer: &Peer, session: &Session, uri: String) {
    if session.listener.is_subscribed(&uri) {
        return;
    }
    let request = Inbound::own(Method::Subscribe, Object::new(), session.listener.client());
    if let Err(error) = call::subscribe(peer, &request, session.listener.id(), uri.into()).await {
        not_followed(peer.gateway.redactor.error(error));
    }
}

/// `resources/subscribe`, which is answered once the replica with the stream has subscribed too.
pub fn subscribe(peer: Peer, request: Inbound) -> impl Stream<Item = Outbound> {
    let uri = request.params.string("uri").unwrap_or_default().into_owned();
    let mut replies = call::forward(peer.clone(), request, Method::Subscribe).boxed();
    stream! {
        while let Some(reply) = replies.next().await {
            if let (Outbound::One(Message::Response { outcome: Ok(_), .. }), Some(shared)) = (&reply, peer.shared_session()) {
                shared.subscribed(&uri).await;
            }
            yield reply;
        }
    }
}

/// Acts on what other replicas tell of their sessions.
pub fn serve(replicas: &Replicas, gateway: Arc<Gateway>) {
    replicas.serve(&NEWS, move |told| stream::once(hear(Arc::clone(&gateway), told)).flat_map(stream::iter));
}

async fn hear(gateway: Arc<Gateway>, Told { visitor, session, news }: Told) -> Option<usize> {
    let mut peer = visitor.arrive(gateway, Via::Mcp);
    peer.session = peer.gateway.sessions.live(&session);
    match (news, peer.session.as_deref()) {
        (News::Message(text), _) => {
            if let Ok(Packet::One(message)) = Packet::parse(text.into()) {
                drop(peer.accept(message));
            }
        }
        (News::Cancelling(id), Some(session)) => {
            return Some(session.count_in_flight(&Id::new(&Json::parse(&id)?)?));
        }
        (News::StreamOpened, Some(session)) => session.close_stream(),
        (News::Subscribed(uri), Some(session)) if session.listener.has_stream() => {
            resubscribe(&peer, session, uri).await;
        }
        (News::Unsubscribed(uri), Some(session)) => session.listener.unsubscribe(&uri),
        _ => {}
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_full_of_subscribers_takes_more_only_from_those_that_it_has() {
        let (none, some) = (BTreeSet::new(), BTreeSet::from(["up://a".into()]));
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
