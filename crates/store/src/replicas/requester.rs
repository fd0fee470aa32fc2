//! Sending a request to one replica or to all, and reading the answers.

use std::time::Duration;

use futures_util::{Stream, stream};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    ReplicaError, ReplicaId, Replicas,
    envelope::{Message, Payload},
    exchange::Exchange,
};
use crate::{Error, Result};

const RESPONDER_SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that a replica which hangs can hold up a broadcast.
const BROADCAST_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn ask<A: DeserializeOwned>(
    replicas: Replicas,
    replica: ReplicaId,
    topic: &'static str,
    request: Result<String>,
) -> Result<impl Stream<Item = Result<A, ReplicaError>>, ReplicaError> {
    replicas.0.redis.recovered().await;
    let (request, chunks) = replicas.0.pubsub.pack(request?).await?;
    let mut exchange = Exchange::open(&replicas, fastrand::u64(..), Some(replica))?;
    exchange.send(Message::Ask(topic.into(), request)).await?;
    // The request's chunks stay in the store until the first answer shows that they have been read.
    Ok(stream::try_unfold((exchange, Some(chunks)), |(mut exchange, unread_request)| async move {
        if unread_request.is_none() {
            exchange.send(Message::More).await?;
        }
        match exchange.receive(RESPONDER_SILENCE_TIMEOUT).await? {
            Message::Answer(json) => Ok(Some((read(&exchange.replicas, json).await?, (exchange, None)))),
            Message::End => Ok(None),
            _ => Err(ReplicaError::busy()),
        }
    }))
}

pub async fn broadcast<A: DeserializeOwned>(
    replicas: &Replicas,
    topic: &str,
    request: String,
) -> Result<Vec<A>, ReplicaError> {
    replicas.0.redis.recovered().await;
    let (request, chunks) = replicas.0.pubsub.pack(request).await?;
    let mut exchange = Exchange::open(replicas, fastrand::u64(..), None)?;
    let receivers = exchange.send(Message::Broadcast(topic.into(), request)).await?;
    let deadline = Instant::now() + BROADCAST_TIMEOUT;
    let mut answers = Vec::new();
    // This replica is one of the receivers, and does not answer itself.
    for _ in 1..receivers {
        let Some(message) = exchange.receive_until(deadline).await else {
            chunks.leave_to_expire();
            break;
        };
        if let Message::Answer(payload) = message {
            answers.push(read(replicas, payload).await?);
        }
    }
    Ok(answers)
}

async fn read<A: DeserializeOwned>(replicas: &Replicas, payload: Payload) -> Result<A> {
    // The parser's error is not kept, because it may quote the answer.
    serde_json::from_str(&replicas.0.pubsub.unpack(payload, false).await?)
        .map_err(|_| Error::other("another replica's answer cannot be read"))
}
