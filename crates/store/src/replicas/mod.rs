//! What replicas do together, besides sharing tables.
//!
//! The id of something that lives in one process has a [`label`](Replicas::label) that names that process. Any replica
//! that is given the id can [`ask`](Replicas::ask) its owner. Without a label, a request is
//! [`broadcast`](Replicas::broadcast). What every replica must know without asking is in a [`ReplicatedLog`].
//!
//! For something that must exist once among all replicas, each tries to [`claim`](Replicas::claim) its name. Those that
//! lose reach the winner over a [`Channel`].

mod channel;
mod claimed;
mod claims;
mod envelope;
mod exchange;
mod limits;
mod log;
mod presence;
mod pubsub;
mod requester;
mod responder;

use std::{
    fmt,
    marker::PhantomData,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use portico_config::Rate;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::task::TaskTracker;

pub use self::{
    channel::{Channel, ChannelError, Incoming},
    claims::{Claim, Holder},
    envelope::ReplicaId,
    exchange::ReplicaError,
    limits::Slot,
    log::ReplicatedLog,
};
use self::{
    claimed::ClaimedNames,
    claims::Claims,
    envelope::to_json,
    exchange::Inboxes,
    limits::Slots,
    presence::Departures,
    pubsub::PubSub,
    responder::{Acceptor, Handlers},
};
use crate::{Result, cipher::Cipher, redis::Redis};

/// The longest wait, as a replica stops, for its last messages to reach the store.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// A kind of request `Q`, whose answers are of type `A`.
pub struct Topic<Q, A>(&'static str, PhantomData<fn(Q) -> A>);

impl<Q, A> Topic<Q, A> {
    /// The topic with this name.
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

/// This replica's handle on the other replicas.
#[derive(Clone)]
pub struct Replicas(Arc<Shared>);

struct Shared {
    redis: Arc<Redis>,
    pubsub: PubSub,
    handlers: Handlers,
    inboxes: Inboxes,
    acceptor: OnceLock<Acceptor>,
    departures: Departures,
    claims: Claims,
    claimed: ClaimedNames,
    slots: Slots,
    /// Has a token for each log that has yet to be read for the first time.
    unread_logs: TaskTracker,
    /// The tasks that should finish before the process ends.
    tasks: TaskTracker,
}

impl fmt::Debug for Replicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicas").field(&self.0.pubsub.id).finish()
    }
}

impl Replicas {
    pub(crate) fn join(redis: Arc<Redis>, cipher: Cipher) -> Self {
        let replicas = Self(Arc::new(Shared {
            pubsub: PubSub { redis: Arc::clone(&redis), cipher: Arc::new(cipher), id: ReplicaId::random() },
            redis,
            handlers: Handlers::default(),
            inboxes: Inboxes::default(),
            acceptor: OnceLock::new(),
            departures: Departures::default(),
            claims: Claims::default(),
            claimed: ClaimedNames::default(),
            slots: Slots::default(),
            unread_logs: TaskTracker::new(),
            tasks: TaskTracker::new(),
        }));
        let receiver = replicas.clone();
        replicas.0.pubsub.subscribe(move |envelope| responder::receive(&receiver, envelope));
        tokio::spawn(limits::keep_slots_renewed(replicas.clone()));
        tokio::spawn(claims::keep_claims_recorded(replicas.clone()));
        tokio::spawn(claimed::follow_claims(replicas.clone()));
        replicas
    }

    /// This replica's id.
    pub fn id(&self) -> ReplicaId {
        self.0.pubsub.id
    }

    /// Resolves once the replicated logs have been read, or the store has proved to be down.
    pub async fn joined(&self) {
        self.0.unread_logs.close();
        tokio::join!(self.0.unread_logs.wait(), self.0.redis.first_attempt());
    }

    /// Resolves once the answers and the releases of slots that are under way have reached the store.
    pub async fn leave(&self) {
        self.0.tasks.close();
        drop(tokio::time::timeout(LEAVE_TIMEOUT, self.0.tasks.wait()).await);
    }

    /// Whether the store can be used at this moment.
    pub fn is_connected(&self) -> bool {
        self.0.redis.is_up()
    }

    /// How many other replicas are connected to the store.
    pub async fn others(&self) -> Result<usize> {
        Ok(self.0.pubsub.subscribers().await?.saturating_sub(1))
    }

    /// Puts this replica's id before the id of something that lives in this process.
    pub fn label(&self, id: impl fmt::Display) -> String {
        format!("{}-{id}", self.0.pubsub.id)
    }

    /// The replica that made a label, unless it was this one.
    pub fn remote_owner(&self, label: &str) -> Option<ReplicaId> {
        ReplicaId::split_label(label).map(|(owner, _)| owner).filter(|owner| *owner != self.0.pubsub.id)
    }

    /// The id in a label that this replica made. Anything else stays as it is.
    pub fn unlabelled<'a>(&self, label: &'a str) -> &'a str {
        ReplicaId::split_label(label)
            .filter(|(owner, _)| *owner == self.0.pubsub.id)
            .map_or(label, |(_, id)| id)
    }

    /// Answers the other replicas' requests on a topic. The stream is dropped when its asker goes away.
    pub fn serve<Q: DeserializeOwned, A: Serialize, S: Stream<Item = A> + Send + 'static>(
        &self,
        topic: &Topic<Q, A>,
        answer: impl Fn(Q) -> S + Send + Sync + 'static,
    ) {
        let handler = move |json: &str| {
            Some(answer(serde_json::from_str(json).ok()?).map(|answer| to_json(&answer)).boxed())
        };
        self.0.handlers.write().insert(topic.0, Arc::new(handler));
    }

    /// One replica's answers to a request. It sends each only when the one before has been taken.
    pub fn ask<Q: Serialize, A: DeserializeOwned + Send + 'static>(
        &self,
        replica: ReplicaId,
        topic: &Topic<Q, A>,
        request: &Q,
    ) -> BoxStream<'static, Result<A, ReplicaError>> {
        let asking = requester::ask(self.clone(), replica, topic.0, to_json(request));
        stream::once(asking).try_flatten().boxed()
    }

    /// Sends a request to every other replica, waits until they have acted on it, and returns their answers.
    pub async fn broadcast<Q: Serialize, A: DeserializeOwned>(
        &self,
        topic: &Topic<Q, A>,
        request: &Q,
    ) -> Result<Vec<A>, ReplicaError> {
        requester::broadcast(self, topic.0, to_json(request)?).await
    }

    /// Opens a channel to another replica, with its first message.
    pub async fn open_channel(&self, replica: ReplicaId, first: Vec<u8>) -> Result<Channel, ChannelError> {
        Channel::open(self, replica, first).await
    }

    /// Serves each channel that another replica opens, in a task of its own. Only the first call has any effect.
    pub fn accept_channels<F: Future<Output = ()> + Send + 'static>(
        &self,
        serve: impl Fn(Channel) -> F + Send + Sync + 'static,
    ) {
        self.0.acceptor.get_or_init(|| Box::new(move |channel| Box::pin(serve(channel))));
    }

    /// Claims a name, unless a replica other than `ousted` holds it. While the store is down the claim always succeeds,
    /// and may be [lost](Claim::lost) once the store is back.
    pub async fn claim(&self, name: &str, ousted: Option<ReplicaId>) -> Holder {
        claims::claim(self, name, ousted).await
    }

    /// Whether another replica may hold a name, as far as this one knows without asking.
    pub fn may_be_held(&self, name: &str) -> bool {
        self.0.claimed.may_have(name)
    }

    /// The other replica that holds a name, if one does.
    pub async fn holder_of(&self, name: &str) -> Result<Option<ReplicaId>> {
        claims::find(self, name).await
    }

    /// Gives up every claim, as a replica does before it stops. The others are not told of any later one.
    pub async fn give_up_claims(&self) {
        claims::give_up_all(self).await;
    }

    /// Takes a token from the shared bucket with this name, or says how long until there is one.
    pub async fn take_token(&self, bucket: &str, rate: Rate) -> Result<Result<(), Duration>> {
        limits::take_token(&self.0.redis, bucket, rate).await
    }

    /// Takes one of the `cap` slots of the shared limit with this name, if one is free. While the store is down one
    /// always is, and it is counted once the store is back.
    pub async fn take_slot(&self, limit: &str, cap: usize) -> Option<Slot> {
        Slot::take(self, limit, cap).await
    }

    /// Runs a task that [`leave`](Self::leave) waits for. A drop may call this after the runtime has ended.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.0.tasks.spawn_on(task, &runtime);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    /// A replica whose store refuses connections for as long as the socket is kept.
    pub fn disconnected() -> (Replicas, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let redis = Redis::new(&format!("redis://{}", socket.local_addr().unwrap()), &[0; 32]).unwrap();
        (Replicas::join(Arc::new(redis), Cipher::new(&[0; 32]).unwrap()), socket)
    }

    #[test]
    fn only_a_label_names_a_replica() {
        let id = ReplicaId::random();
        assert_eq!(ReplicaId::split_label(&format!("{id}-id")), Some((id, "id")));
        for text in ["", "9f2c41d07ab3e655", "00000000beef", "00000000bee*-id", "00000000beefé", "ééééééé-"]
        {
            assert_eq!(ReplicaId::split_label(text), None, "{text}");
        }
    }
}
