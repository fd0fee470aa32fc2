//! Waiting for the outcome of a restart.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Instance, state::State};

/// Resolves once each of these instances, which have just been restarted, has come up or failed to.
///
/// A status cannot tell this, since a probe counts as up while it starts again.
pub async fn until_ended(instances: &[Arc<Instance>]) {
    // A caller's session is not opened again until its next use.
    let starting = instances.iter().filter(|instance| !instance.role.is_session());
    join_all(starting.map(|instance| until_start_ended(instance))).await;
}

async fn until_start_ended(instance: &Instance) {
    let mut changes = instance.state.subscribe();
    let failed_before = changes.borrow().failed_starts;
    // With a short backoff, the attempt after a failed one may have begun already.
    let has_ended = |state: &State| !state.is_starting() || state.failed_starts > failed_before;
    // The instance holds the sender, so waiting for a change cannot fail.
    drop(changes.wait_for(has_ended).await);
}
