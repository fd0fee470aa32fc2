//! Answering the requests of other replicas.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use parking_lot::RwLock;

use super::{
    Channel, ReplicaError, ReplicaId, Replicas,
    envelope::{Body, Envelope, Message},
    exchange::Exchange,
};

/// This is long, because a requester sends nothing while its own client is slow to read.
const REQUESTER_SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// The answers to one request, as JSON.
type Answers = BoxStream<'static, crate::Result<String>>;
/// Each topic's handler, which returns `None` for a request that it cannot read.
pub type Handlers = RwLock<HashMap<&'static str, Arc<dyn Fn(&str) -> Option<Answers> + Send + Sync>>>;
/// Serves a channel that another replica has opened.
pub type Acceptor = Box<dyn Fn(Channel) -> BoxFuture<'static, ()> + Send + Sync>;

/// Starts to answer a request, or to serve a channel. Any other message goes to the exchange that it belongs to.
pub fn receive(replicas: &Replicas, Envelope { from, exchange: id, message }: Envelope) {
    let (topic, request, is_broadcast) = match message {
        Message::Ask(topic, request) => (topic, request, false),
        Message::Broadcast(topic, request) => (topic, request, true),
        Message::Open(first) => return accept(replicas, from, id, first),
        Message::Claimed(names) => return replicas.0.claimed.add(&names),
        message => return replicas.0.inboxes.deliver(id, message),
    };
    let exchange = Exchange::open(replicas, id, Some(from));
    let shared = Arc::clone(&replicas.0);
    replicas.spawn(async move {
        let Ok(exchange) = exchange else {
            return drop(shared.pubsub.send(Some(from), id, Message::Refused).await);
        };
        let handler = shared.handlers.read().get(&*topic).cloned();
        let request = shared.pubsub.unpack(request, is_broadcast).await;
        let outcome = match handler.zip(request.ok()).and_then(|(handler, request)| handler(&request)) {
            Some(answers) if is_broadcast => send_first(exchange, answers).await,
            Some(answers) => send_each(exchange, answers).await,
            None => exchange.send_last(Message::Refused).await,
        };
        if let Err(error) = outcome {
            tracing::debug!("replica {from} did not get its answer about {topic}: {error}");
        }
    });
}

fn accept(replicas: &Replicas, from: ReplicaId, id: u64, first: Body) {
    let accepted =
        replicas.0.acceptor.get().and_then(|serve| Some(serve(Channel::new(replicas, id, from).ok()?)));
    let Some(serving) = accepted else {
        let shared = Arc::clone(&replicas.0);
        return replicas
            .spawn(async move { drop(shared.pubsub.send(Some(from), id, Message::Refused).await) });
    };
    replicas.0.inboxes.deliver(id, Message::Data(first));
    replicas.spawn(serving);
}

async fn send_first(exchange: Exchange, mut answers: Answers) -> Result<(), ReplicaError> {
    let Some(answer) = answers.next().await else { return exchange.send_last(Message::End).await };
    let (payload, chunks) = exchange.replicas.0.pubsub.pack(answer?).await?;
    chunks.leave_to_expire();
    exchange.send_last(Message::Answer(payload)).await
}

/// Sends each answer once the requester has asked for more, and stops when the requester goes away.
async fn send_each(mut exchange: Exchange, mut answers: Answers) -> Result<(), ReplicaError> {
    // The chunks of the last answer, until the requester has taken it.
    let mut untaken = None;
    loop {
        tokio::select! {
            biased;
            answer = answers.next(), if untaken.is_none() => {
                let Some(answer) = answer else { return exchange.send_last(Message::End).await };
                let (payload, chunks) = exchange.replicas.0.pubsub.pack(answer?).await?;
                untaken = Some(chunks);
                exchange.send(Message::Answer(payload)).await?;
            }
            message = exchange.receive(REQUESTER_SILENCE_TIMEOUT) => match message? {
                Message::More => untaken = None,
                _ => return Ok(()),
            },
        }
    }
}
