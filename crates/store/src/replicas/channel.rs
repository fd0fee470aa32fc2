//! Bytes that go both ways between two replicas, in order and at one `PUBLISH` for each small message.
//!
//! A channel that is open costs the store nothing, so there may be thousands. It has no flow control: each end must
//! wait to be asked before it sends much more.

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{
    ReplicaError, ReplicaId, Replicas,
    envelope::{Body, Message},
    exchange::Exchange,
    presence::{Departure, departure},
    pubsub::Chunks,
};
use crate::Error;

/// Why a channel carries no more.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ChannelError {
    /// The other replica was not there to get the message that would have opened the channel.
    #[error("the other replica is not connected to the store")]
    Absent,
    /// One of the two replicas has all the channels that it may have, so the first message was not read.
    #[error("too many requests are open between replicas")]
    Refused,
    /// The other end has been dropped.
    #[error("the other replica has closed the channel")]
    Closed,
    /// The other replica has stopped, hangs, or has lost the store.
    #[error("the other replica is gone")]
    Departed,
    /// This replica could not use the store.
    #[error(transparent)]
    Store(#[from] Error),
}

impl From<ReplicaError> for ChannelError {
    fn from(error: ReplicaError) -> Self {
        match error {
            ReplicaError::Gone => Self::Departed,
            ReplicaError::Unreachable(error) => Self::Store(error),
        }
    }
}

/// One end of a channel. Dropping it closes the other.
pub struct Channel {
    exchange: Exchange,
    departure: Departure,
    /// Messages may be missed once the connection to the store is lost, so the channel ends with that connection.
    store_lost: CancellationToken,
    /// A large first message is removed from the store even if the other replica never reads it.
    first_chunks: Option<Chunks>,
}

impl Channel {
    pub(super) async fn open(
        replicas: &Replicas,
        peer: ReplicaId,
        first: Vec<u8>,
    ) -> Result<Self, ChannelError> {
        replicas.0.redis.recovered().await;
        let mut channel = Self::new(replicas, fastrand::u64(..), peer)?;
        let (body, chunks) = replicas.0.pubsub.pack_bytes(first).await?;
        channel.first_chunks = Some(chunks);
        match channel.exchange.send(Message::Open(body)).await {
            Ok(_) => Ok(channel),
            Err(ReplicaError::Gone) => Err(ChannelError::Absent),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn new(replicas: &Replicas, id: u64, peer: ReplicaId) -> Result<Self, ChannelError> {
        let store_lost = replicas.0.redis.connected().now_or_never().ok_or(ChannelError::Absent)?;
        let mut exchange = Exchange::open(replicas, id, Some(peer)).map_err(|_| ChannelError::Refused)?;
        exchange.ends_after_outage = true;
        Ok(Self { exchange, departure: departure(replicas, peer), store_lost, first_chunks: None })
    }

    /// Sends a message.
    pub async fn send(&mut self, bytes: Vec<u8>) -> Result<(), ChannelError> {
        let (body, chunks) = self.exchange.replicas.0.pubsub.pack_bytes(bytes).await?;
        self.exchange.send(Message::Data(body)).await?;
        chunks.leave_to_expire();
        Ok(())
    }

    /// Sends a message and closes the channel, in one step.
    pub async fn send_last(self, bytes: Vec<u8>) -> Result<(), ChannelError> {
        let (body, chunks) = self.exchange.replicas.0.pubsub.pack_bytes(bytes).await?;
        self.exchange.send_last(Message::LastData(body)).await?;
        chunks.leave_to_expire();
        Ok(())
    }

    /// Waits for the next message. None is lost if the future is dropped.
    pub async fn receive(&mut self) -> Result<Incoming, ChannelError> {
        let message = tokio::select! {
            biased;
            () = self.store_lost.cancelled() => return Err(Error::other("the store was lost").into()),
            message = self.exchange.next() => message,
            () = self.departure.clone() => return Err(ChannelError::Departed),
        };
        match message {
            Some(Message::Data(body) | Message::LastData(body)) => {
                Ok(Incoming { replicas: self.exchange.replicas.clone(), body })
            }
            Some(Message::Refused) => Err(ChannelError::Refused),
            _ => Err(ChannelError::Closed),
        }
    }
}

/// A message that has arrived. A large one is still in the store, so room can be made for it first.
pub struct Incoming {
    replicas: Replicas,
    body: Body,
}

impl Incoming {
    /// Its length in bytes.
    pub fn size(&self) -> usize {
        match &self.body {
            Body::Attached(bytes) => bytes.len(),
            Body::Chunked { size, .. } => *size,
        }
    }

    /// Its bytes.
    pub async fn read(self) -> Result<Vec<u8>, ChannelError> {
        Ok(self.replicas.0.pubsub.unpack_bytes(self.body).await?)
    }
}
