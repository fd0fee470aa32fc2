//! Running the calls that other replicas pass here. Such a call is never passed on, so it cannot go in circles.

use std::{future::ready, sync::Arc};

use futures_util::{FutureExt, StreamExt};
use portico_protocol::{Call, CallError, Era, Event, FailureReason, LimitExceeded, Method};
use portico_runtime::{Budget, CallPermit, Charge};
use portico_store::{Channel, Holder};
use tracing::debug;

use super::{
    Placement,
    channel::{FrameChannel, PassError},
    events,
    frame::{Failure, Frame, Header},
    key::InstanceKey,
    pass, questions,
};
use crate::{
    mcp::conversation::{LinkSource, converse},
    notify::Notice,
    supervisor::{Lease, Subscription},
};

/// Serves a channel that another replica has opened.
pub async fn accept(placement: Arc<Placement>, channel: Channel) {
    if let Err(error) = serve(placement, channel).await {
        debug!(?error, "a channel from another replica has ended early");
    }
}

async fn serve(placement: Arc<Placement>, mut channel: Channel) -> Result<(), PassError> {
    let in_flight = placement.passed_calls.token();
    let message = channel.receive().await?.read().await?;
    let size = message.len();
    let first = Frame::read_all(message.into(), None).and_then(|mut frames| frames.pop());
    let (passed, params) = match first {
        Some(Frame { header: Header::Call(passed), payload: Ok(params) }) => (passed, params),
        Some(Frame { header: Header::Offer(key), .. }) => {
            drop(in_flight);
            questions::take_offer(&placement, FrameChannel::new(key, channel, &placement.budget.replies))
                .await;
            return Ok(());
        }
        _ => return Ok(channel.send_last(unreadable().into_message()).await?),
    };
    let mut channel = FrameChannel::new(passed.key.clone(), channel, &placement.budget.requests);
    let Some(pool) = placement.supervisor.pool(&passed.key.upstream).filter(|_| !placement.is_leaving())
    else {
        return channel.close_with(Header::Declined).await;
    };
    let Some(call) = passed.into_call(params, Arc::clone(&pool.common.config().calls)) else {
        return channel.close_with(unreadable()).await;
    };
    debug!(request_id = %call.request_id, upstream = %channel.key.upstream, "another replica has passed a call here");
    let admission = match admit(&placement, &channel.key, size) {
        Ok(admission) => admission,
        Err(exceeded) => return channel.close_with(failure(&placement, &call, exceeded.into())).await,
    };
    let lease = match ready_instance(&placement, &mut channel, &call).await? {
        Ok(lease) => lease,
        Err(refusal) => return channel.close_with(refusal).await,
    };
    // A replica that has hung finds calls that their clients have long given up.
    if let Some(error) = channel.closed().now_or_never() {
        return Err(error);
    }
    if call.method == Method::Subscribe {
        return subscribe(&placement, channel, lease, call, (in_flight, admission)).await;
    }
    // The other replica redacts too, but only this one may know a token that it has just been given.
    let redactor = placement.redactor.for_caller(&call.caller);
    let redact = move |mut event| {
        _ = &admission;
        redactor.event(&mut event);
        event
    };
    events::send(channel, converse(lease, call).map(redact).boxed()).await
}

/// Admits a call of this size by the same rules as one that a client has sent to this replica.
fn admit(
    placement: &Placement,
    InstanceKey { upstream, caller }: &InstanceKey,
    size: usize,
) -> Result<(CallPermit, Option<Charge>), LimitExceeded> {
    let budget = &placement.budget;
    let has_others = || placement.supervisor.config().upstreams.len() > 1;
    let permit = budget.admit_to(upstream, caller, budget.admit(caller), size, has_others)?;
    let charge = (size > Budget::SMALL).then(|| budget.requests.take(caller, size));
    Ok((permit, charge.transpose()?))
}

fn unreadable() -> Frame {
    let detail = "runs at another replica, whose release cannot read this call".into();
    Header::Failed(Failure::Upstream { reason: FailureReason::Unavailable, detail, sent: false }).into()
}

/// The frame that ends a call with an error.
fn failure(placement: &Placement, call: &Call, error: CallError) -> Frame {
    Frame::of_outcome(Err(placement.redactor.for_caller(&call.caller).error(error)))
}

/// The caller's instance once it is up, or the frame that says why the call does not run here.
async fn ready_instance(
    placement: &Arc<Placement>,
    channel: &mut FrameChannel,
    call: &Call,
) -> Result<Result<Lease, Frame>, PassError> {
    let lease = match own_instance(placement, channel.key.clone(), call).await {
        Ok(lease) if !lease.is_up() => lease,
        settled => return Ok(settled),
    };
    // A start takes long enough for a timeout or a crash, and the other replica must know that the call has not run.
    channel.send(Header::Starting).await?;
    tokio::select! {
        link = lease.link(call) => if let Err(error) = link {
            return Ok(Err(failure(placement, call, error)));
        },
        error = channel.closed() => return Err(error),
    }
    channel.send(Header::Started).await?;
    channel.receive().await?;
    Ok(Ok(lease))
}

async fn own_instance(placement: &Arc<Placement>, key: InstanceKey, call: &Call) -> Result<Lease, Frame> {
    let supervisor = &placement.supervisor;
    let failed = |error| failure(placement, call, error);
    if !supervisor.needs_placement(&key.upstream, call).await.map_err(failed)? {
        debug!(request_id = %call.request_id, "declining the call: the caller needs no instance at one replica alone");
        // The other replica will take the claim over, so no instance may be left here.
        supervisor.retire_own_instance(&key.upstream, &key.caller);
        return Err(Header::Declined.into());
    }
    if let Some(lease) = supervisor.lease_running(&key.upstream, call) {
        return Ok(lease);
    }
    match placement.replicas.claim(&key.claim_name(), None).await {
        Holder::This(_) if placement.is_leaving() => Err(Header::Declined.into()),
        Holder::This(claim) => pass::lease_here(placement, key, claim, call).map_err(failed),
        Holder::Other(_) => Err(Header::Moved.into()),
    }
}

/// Subscribes for a client of another replica, and sends it the updates until the instance ends. `admission` is what
/// the request holds until the subscription is made.
async fn subscribe(
    placement: &Placement,
    mut channel: FrameChannel,
    lease: Lease,
    call: Call,
    admission: impl Send,
) -> Result<(), PassError> {
    // As a modern listener it is offered no log message or question, which reach the other replica in their own way.
    let listener =
        placement.subscriptions.listen(call.caller.clone(), None, Era::Modern, call.client.clone());
    let ended = lease.instance_ended();
    let subscribing = async {
        let charge = placement.passed_subscriptions.take(&call.caller, 1)?;
        Ok((charge, Subscription::open(lease, &listener, &call).await?))
    };
    let _subscription = tokio::select! {
        outcome = subscribing => match outcome {
            Ok(subscription) => subscription,
            Err(error) => return channel.close_with(failure(placement, &call, error)).await,
        },
        error = channel.closed() => return Err(error),
    };
    channel.send(Header::Subscribed).await?;
    drop(admission);
    let update = |notice| match notice {
        Notice::ResourceUpdated(params) => {
            ready(Some(Event::Other("notifications/resources/updated".into(), params)))
        }
        _ => ready(None),
    };
    events::send(channel, listener.notices().filter_map(update).take_until(ended).boxed()).await
}
