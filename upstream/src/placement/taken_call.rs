//! What comes back for a call that another replica has taken.

use std::{future::ready, sync::Arc};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use portico_protocol::{Call, CallError, Event, Outcome, Reply, UpstreamFailure};

use super::{Placement, channel::FrameChannel, events, frame::Frame, key::InstanceKey};
use crate::notify::Listener;

/// A call that runs at another replica, and is cancelled there if this is dropped.
pub struct TakenCall {
    pub(super) placement: Arc<Placement>,
    pub(super) channel: FrameChannel,
    /// The first frame of its reply.
    pub(super) first: Frame,
}

impl TakenCall {
    pub async fn reply(self, call: Call) -> Result<Reply, CallError> {
        let Self { placement, mut channel, first } = self;
        let key = channel.key.clone();
        // The result nearly always comes first, and then needs no task.
        let events = if first.is_outcome() {
            stream::iter(first.into_outcome(&key.upstream).map(Event::Done)).left_stream()
        } else {
            channel.put_back(first);
            events::receive(channel).right_stream()
        };
        let note_outcome = move |event: &Event| {
            if let Event::Done(outcome) = event {
                call_ended(&placement, &key, &call, outcome);
            }
        };
        let mut events = events.inspect(note_outcome).boxed();
        Reply::starting_with(events.next().await.ok_or(CallError::Cancelled)?, || events)
    }

    /// For a subscription: the future that delivers its updates, until its instance ends or cannot be reached.
    pub fn updates_for(self, listener: &Arc<Listener>) -> Result<BoxFuture<'static, ()>, CallError> {
        let InstanceKey { upstream, caller } = self.channel.key.clone();
        self.first.into_outcome(&upstream).transpose()?;
        let charge = self.placement.passed_subscriptions.take(&caller, 1)?;
        let listener = Arc::downgrade(listener);
        let redactor = Arc::clone(&self.placement.redactor);
        let deliver = move |mut event| {
            redactor.event(&mut event);
            if let (Event::Other(_, params), Some(listener)) = (event, listener.upgrade()) {
                listener.resource_updated(&upstream, params);
            }
            ready(())
        };
        Ok(events::receive(self.channel).for_each(deliver).map(|()| drop(charge)).boxed())
    }
}

fn call_ended(placement: &Placement, key: &InstanceKey, call: &Call, outcome: &Outcome) {
    match outcome {
        Ok(result) => placement.catalogs.resource_owners.note(&key.caller, &key.upstream, result),
        Err(error) => retract_if_unsent(error, call),
    }
}

/// Takes back the count of a passed call that has turned out not to have reached its instance.
pub(super) fn retract_if_unsent(error: &CallError, call: &Call) {
    if matches!(
        error,
        CallError::Failed(UpstreamFailure { sent: false, .. })
            | CallError::Limited(_)
            | CallError::Refused(_)
    ) {
        call.record.retract_sent();
    }
}
