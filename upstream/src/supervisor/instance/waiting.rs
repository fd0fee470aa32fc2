//! Waiting for an instance that is not up, for as long as a start is near enough to be worth it.

use std::{sync::Arc, time::Duration};

use portico_protocol::{Call, CallError, Era, FailureReason};
use tokio::time::{Instant, timeout_at};

use super::{
    Instance, sleep,
    state::{Phase, State},
};
use crate::mcp::link::Link;

/// A call waits for a restart that is no further off than this, rather than fail.
const MAX_RESTART_DELAY: Duration = Duration::from_secs(2);

pub async fn for_link(instance: &Instance, call: &Call, era: Era) -> Result<Arc<Link>, CallError> {
    tracing::debug!(request_id = %call.request_id, upstream = %instance.name, "waiting for the upstream to start");
    let link = until_up(instance, era).await;
    tracing::debug!(request_id = %call.request_id, upstream = %instance.name, is_up = link.is_ok(), "the wait for the upstream has ended");
    link
}

pub async fn until_up(instance: &Instance, era: Era) -> Result<Arc<Link>, CallError> {
    until(instance, move || {
        sleep::wake(instance);
        instance.open_link(era)
    })
    .await
}

/// Waits until `ready` has a value, unless a start fails first or none is near.
pub async fn until<T>(instance: &Instance, ready: impl Fn() -> Option<T>) -> Result<T, CallError> {
    let mut changes = instance.state.subscribe();
    let failed_before = changes.borrow().failed_starts;
    let asked = Instant::now();
    loop {
        if let Some(value) = ready() {
            return Ok(value);
        }
        if let State {
            phase: Phase::Down { cause, next_start }, failed_starts, needs_sign_in, refusal, ..
        } = &*instance.state.borrow()
            && (*failed_starts > failed_before
                || next_start.is_none_or(|at| at > Instant::now() + MAX_RESTART_DELAY))
        {
            if let Some(refusal) = refusal {
                return Err(CallError::Refused(refusal.clone()));
            }
            let reason = if *needs_sign_in { FailureReason::NeedsSignIn } else { FailureReason::Unavailable };
            return Err(instance.failure(reason, cause.clone()));
        }
        request_start(instance, MAX_RESTART_DELAY);
        let give_up_at = instance.state.borrow().give_up_at(asked);
        // The instance holds the sender, so waiting for a change cannot fail.
        match give_up_at {
            None => drop(changes.changed().await),
            Some(deadline) if timeout_at(deadline, changes.changed()).await.is_ok() => {}
            Some(_) => {
                let last_failure = instance.state.borrow().last_failure.clone();
                let cause = last_failure.map_or("does not answer".into(), |(_, cause)| cause);
                return Err(instance.failure(FailureReason::Unavailable, cause));
            }
        }
    }
}

/// Asks for another start, if the instance is down and can be started within `delay`.
pub fn request_start(instance: &Instance, delay: Duration) {
    let is_near = |start: Instant| start <= Instant::now() + delay;
    instance.state.send_if_modified(|state| {
        matches!(state.phase, Phase::Down { next_start: Some(at), .. } if is_near(at))
            && !std::mem::replace(&mut state.is_wanted, true)
    });
}
