//! Questions that a caller's instance asks outside any call, when the caller's stream is at another replica.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use portico_protocol::{Capabilities, Event, Object, Question};
use portico_store::{ReplicaId, Topic};
use portico_telemetry::Incident;

use super::{
    Placement,
    channel::FrameChannel,
    events,
    frame::{Frame, Header},
    key::InstanceKey,
};
use crate::mcp::link::Link;

/// Carries the capabilities that a question needs. Each replica with a stream that could take it answers with its id.
const WHO_CAN_ASK: Topic<(InstanceKey, u32), ReplicaId> = Topic::new("who-can-ask");

pub fn serve(placement: &Arc<Placement>) {
    let here = Arc::clone(placement);
    placement.replicas.serve(&WHO_CAN_ASK, move |(key, needs)| {
        let can_ask =
            here.subscriptions.can_ask(&key.upstream, &key.caller, Capabilities::from_bits_retain(needs));
        stream::iter(can_ask.then(|| here.replicas.id()))
    });
}

/// Has another replica ask the caller. If none can, the link deals with the question as if there were no replicas.
pub async fn offer(placement: Arc<Placement>, key: InstanceKey, question: Question, link: Arc<Link>) {
    let method = question.kind.method();
    let upstream = Arc::clone(&key.upstream);
    match channel_to_stream(&placement, key, question.needs()).await {
        Some(channel) => {
            let events = [Event::Question(question), Event::Done(Ok(Object::new()))];
            drop(events::send(channel, stream::iter(events).boxed()).await);
        }
        None => {
            if let Err(why) = link.questions.hold(question) {
                Incident::ServerRequestDropped.report(&upstream, method, format_args!("refused: {why}"));
            }
        }
    }
}

async fn channel_to_stream(
    placement: &Placement,
    key: InstanceKey,
    needs: Capabilities,
) -> Option<FrameChannel> {
    let replica =
        placement.replicas.broadcast(&WHO_CAN_ASK, &(key.clone(), needs.bits())).await.ok()?.pop()?;
    let offer = Frame::from(Header::Offer(key.clone())).into_message();
    let channel = placement.replicas.open_channel(replica, offer).await.ok()?;
    Some(FrameChannel::new(key, channel, &placement.budget.requests))
}

/// Puts the question that comes over a channel to the caller's stream. If that has closed since, it is refused.
pub async fn take_offer(placement: &Placement, channel: FrameChannel) {
    let key = channel.key.clone();
    let mut events = events::receive(channel);
    while let Some(question @ Event::Question(_)) = events.next().await {
        placement.offer_here(&key, question);
    }
}
