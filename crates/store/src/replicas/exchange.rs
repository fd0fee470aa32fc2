//! One end of a request and its answers. It notices when the replica at the other end has gone.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout, timeout_at},
};

use super::{ReplicaId, Replicas, envelope::Message};
use crate::redis::HEARTBEAT_SECONDS;

const MAX_EXCHANGES: usize = 16_384;
/// A broadcast gets one message from each replica. In any other exchange the two ends take turns.
const MAX_UNREAD: usize = 1024;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Why another replica gave no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReplicaError {
    /// It has stopped, or has lost the store. What it held is most likely lost.
    #[error("the replica that holds it is gone")]
    Gone,
    /// It may still be there.
    #[error(transparent)]
    Unreachable(#[from] crate::Error),
}

impl ReplicaError {
    pub(super) fn busy() -> Self {
        crate::Error::other("a replica is too busy to take it, or cannot read it").into()
    }
}

/// Where the messages of each open exchange go, by its id.
#[derive(Default)]
pub struct Inboxes(Mutex<HashMap<u64, Inbox>>);

struct Inbox {
    messages: mpsc::Sender<Message>,
    last_received: Instant,
}

impl Inboxes {
    pub fn deliver(&self, exchange: u64, message: Message) {
        if let Some(inbox) = self.0.lock().get_mut(&exchange) {
            inbox.last_received = Instant::now();
            if !matches!(message, Message::Heartbeat) {
                drop(inbox.messages.try_send(message));
            }
        }
    }
}

pub struct Exchange {
    pub replicas: Replicas,
    id: u64,
    /// The other end, or `None` for all replicas.
    peer: Option<ReplicaId>,
    messages: mpsc::Receiver<Message>,
    next_heartbeat: Instant,
    /// Whether the other end has to be told when this one is dropped.
    is_open: bool,
    /// Whether it is told even if that has to wait for the store. It must be if it does not expect heartbeats.
    pub ends_after_outage: bool,
}

impl Exchange {
    pub fn open(replicas: &Replicas, id: u64, peer: Option<ReplicaId>) -> Result<Self, ReplicaError> {
        let (sender, messages) = mpsc::channel(MAX_UNREAD);
        let mut inboxes = replicas.0.inboxes.0.lock();
        if inboxes.len() >= MAX_EXCHANGES || inboxes.contains_key(&id) {
            return Err(ReplicaError::busy());
        }
        inboxes.insert(id, Inbox { messages: sender, last_received: Instant::now() });
        let next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        let is_open = peer.is_some();
        Ok(Self {
            replicas: replicas.clone(),
            id,
            peer,
            messages,
            next_heartbeat,
            is_open,
            ends_after_outage: false,
        })
    }

    /// Returns how many replicas it went to, which is one at least.
    pub async fn send(&mut self, message: Message) -> Result<usize, ReplicaError> {
        let receivers = self.replicas.0.pubsub.send(self.peer, self.id, message).await?;
        self.is_open &= receivers > 0;
        if receivers == 0 { Err(ReplicaError::Gone) } else { Ok(receivers) }
    }

    pub async fn send_last(mut self, message: Message) -> Result<(), ReplicaError> {
        self.is_open = false;
        self.send(message).await.map(drop)
    }

    /// The next message, without a check that the other end is still there.
    pub async fn next(&mut self) -> Option<Message> {
        let message = self.messages.recv().await?;
        if matches!(message, Message::LastData(_)) {
            self.messages.close();
        }
        self.is_open &= !matches!(message, Message::End | Message::Refused | Message::LastData(_));
        Some(message)
    }

    pub async fn receive_until(&mut self, deadline: Instant) -> Option<Message> {
        timeout_at(deadline, self.next()).await.ok()?
    }

    /// The next message. A dead replica is noticed at the next heartbeat, and one that hangs after `silence_timeout`.
    /// No message is lost if the future is dropped.
    pub async fn receive(&mut self, silence_timeout: Duration) -> Result<Message, ReplicaError> {
        loop {
            if let Some(message) = self.receive_until(self.next_heartbeat).await {
                return Ok(message);
            }
            if self.replicas.0.inboxes.0.lock()[&self.id].last_received.elapsed() > silence_timeout {
                return Err(crate::Error::other("the replica that holds it does not answer").into());
            }
            self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
            // A replica may send its last message and stop at once, and that message still counts.
            if let Err(error) = self.send(Message::Heartbeat).await {
                return self.receive_until(Instant::now() + HEARTBEAT_INTERVAL / 10).await.ok_or(error);
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.replicas.0.inboxes.0.lock().remove(&self.id);
        if self.is_open {
            self.replicas.spawn(send_end(self.replicas.clone(), self.peer, self.id, self.ends_after_outage));
        }
    }
}

async fn send_end(replicas: Replicas, peer: Option<ReplicaId>, id: u64, even_after_outage: bool) {
    let send = || replicas.0.pubsub.send(peer, id, Message::End);
    // After a longer outage the other end has seen this replica's heartbeat expire.
    let longest_unnoticed = Duration::from_secs(2 * u64::from(HEARTBEAT_SECONDS));
    if send().await.is_err()
        && even_after_outage
        && timeout(longest_unnoticed, replicas.0.redis.connected()).await.is_ok()
    {
        drop(send().await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replicas::tests::disconnected;

    #[tokio::test]
    async fn an_exchange_past_16384_is_refused_until_another_ends() {
        let (replicas, _port) = disconnected();
        let open = |id| Exchange::open(&replicas, id, None);
        let mut exchanges: Vec<_> = (0..16_384).map(|id| open(id).unwrap()).collect();
        assert!(open(16_384).is_err_and(|error| error.to_string().contains("too busy")));
        exchanges.pop();
        assert!(open(16_384).is_ok());
    }

    #[tokio::test]
    async fn an_exchange_keeps_its_first_1024_unread_messages() {
        let (replicas, _port) = disconnected();
        let mut exchange = Exchange::open(&replicas, 7, None).unwrap();
        (0..1024).for_each(|_| replicas.0.inboxes.deliver(7, Message::More));
        replicas.0.inboxes.deliver(7, Message::End);
        let messages: Vec<_> = std::iter::from_fn(|| exchange.messages.try_recv().ok()).collect();
        assert_eq!(messages.len(), 1024);
        assert!(messages.iter().all(|message| matches!(message, Message::More)));
    }
}
