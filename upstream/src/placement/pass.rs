//! Finding a caller's instance, and passing a call to the replica that has it.

use std::sync::Arc;

use portico_protocol::{Call, CallError, FailureReason, Target, UpstreamFailure};
use portico_store::{ChannelError, Claim, Holder, ReplicaId};
use tracing::debug;

use super::{
    Placement,
    channel::{FrameChannel, PassError},
    frame::{Frame, Header},
    key::InstanceKey,
    lists,
    passed_call::PassedCall,
    taken_call::{TakenCall, retract_if_unsent},
};
use crate::supervisor::Lease;

/// How many replicas are tried for one call. More than one is tried only while an instance moves.
const MAX_ATTEMPTS: usize = 4;

/// Where a call is served.
pub enum Destination {
    Here(Lease),
    Elsewhere(Box<TakenCall>),
}

/// What came of passing a call to one replica.
enum Attempt {
    /// The frame is the first of the reply.
    Taken(Box<FrameChannel>, Box<Frame>),
    /// It has not run, and the store knows better where it belongs.
    Moved,
    /// It has not run, and that replica will not have it, whatever the store says.
    Declined,
}

/// Takes a call to the caller's own instance, which is started here if no replica has it.
pub async fn reach(
    placement: &Arc<Placement>,
    target: &Target,
    call: &Call,
) -> Result<Destination, CallError> {
    let key = InstanceKey::new(&target.upstream, &call.caller);
    let mut ousted = None;
    for _ in 0..MAX_ATTEMPTS {
        let holder = match placement.holders.get(&key).filter(|_| placement.replicas.is_connected()) {
            Some(replica) => Holder::Other(replica),
            None => placement.replicas.claim(&key.claim_name(), ousted).await,
        };
        let replica = match holder {
            Holder::This(claim) => return lease_here(placement, key, claim, call).map(Destination::Here),
            Holder::Other(replica) => replica,
        };
        debug!(request_id = %call.request_id, upstream = %key.upstream, %replica, "passing the call to the replica that has the caller's instance");
        let header = Header::Call(Box::new(PassedCall::new(call, target)));
        match attempt(placement, &key, replica, Frame::new(header, call.params.clone()), call).await {
            Ok(Attempt::Taken(channel, first)) => {
                placement.holders.confirm(&key, replica);
                let taken = TakenCall { placement: Arc::clone(placement), channel: *channel, first: *first };
                return Ok(Destination::Elsewhere(Box::new(taken)));
            }
            Ok(Attempt::Moved) => {}
            Ok(Attempt::Declined) => ousted = Some(replica),
            Err(error) => {
                placement.holders.forget(&key);
                return Err(error);
            }
        }
        debug!(request_id = %call.request_id, upstream = %key.upstream, %replica, "that replica did not take the call");
        placement.holders.forget(&key);
    }
    let detail = "is moving between replicas";
    Err(UpstreamFailure::new(&key.upstream, FailureReason::Unavailable, detail, false).into())
}

/// Leases the caller's instance at this replica, which holds the claim for as long as the instance runs.
pub fn lease_here(
    placement: &Arc<Placement>,
    key: InstanceKey,
    claim: Arc<Claim>,
    call: &Call,
) -> Result<Lease, CallError> {
    if let Some(lease) = placement.supervisor.lease_running(&key.upstream, call) {
        return Ok(lease);
    }
    debug!(request_id = %call.request_id, upstream = %key.upstream, "this replica has claimed the caller's instance");
    let lease = placement.supervisor.lease(&key.upstream, call)?;
    hold(placement, key, claim, lease.instance_ended());
    Ok(lease)
}

/// Keeps the claim of an instance that has just been started here, until it has `ended`.
pub fn hold(
    placement: &Placement,
    key: InstanceKey,
    claim: Arc<Claim>,
    ended: impl Future<Output = ()> + Send + 'static,
) {
    placement.holders.forget(&key);
    lists::moved_here(placement, &key);
    let supervisor = Arc::clone(&placement.supervisor);
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = ended => {}
            () = claim.lost() => supervisor.retire_own_instance(&key.upstream, &key.caller),
        }
    });
}

/// The call's record counts it as sent exactly while the other replica may have let it run.
async fn attempt(
    placement: &Placement,
    key: &InstanceKey,
    replica: ReplicaId,
    request: Frame,
    call: &Call,
) -> Result<Attempt, CallError> {
    call.record.add_sent();
    let mut channel = match placement.replicas.open_channel(replica, request.into_message()).await {
        Ok(channel) => Box::new(FrameChannel::new(key.clone(), channel, &placement.budget.replies)),
        Err(ChannelError::Absent) => {
            call.record.retract_sent();
            return Ok(Attempt::Moved);
        }
        Err(error) => return Err(failed(error.into(), key, call)),
    };
    loop {
        let frame = channel.receive().await.map_err(|error| failed(error, key, call))?;
        let not_taken = match frame.header {
            Header::Starting => None,
            Header::Moved => Some(Attempt::Moved),
            Header::Declined => Some(Attempt::Declined),
            _ => return Ok(Attempt::Taken(channel, Box::new(frame))),
        };
        call.record.retract_sent();
        if let Some(attempt) = not_taken {
            return Ok(attempt);
        }
        debug!(request_id = %call.request_id, "waiting for the instance to start there");
        let Ok(started) = channel.receive().await else { return Ok(Attempt::Moved) };
        // A start that has failed ends the call.
        started.into_outcome(&key.upstream).transpose()?;
        call.record.add_sent();
        channel.send(Header::Proceed).await.map_err(|error| failed(error, key, call))?;
    }
}

fn failed(error: PassError, key: &InstanceKey, call: &Call) -> CallError {
    debug!(request_id = %call.request_id, upstream = %key.upstream, ?error, "the passed call has failed");
    let error = error.into_call_error(&key.upstream);
    retract_if_unsent(&error, call);
    error
}
