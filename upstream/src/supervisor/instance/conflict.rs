//! Naming the remedy when a caller's instance may have failed because its server cannot run twice.

use std::time::Duration;

use super::{Instance, Role};

/// A child that exits this soon after its start may have found a port or a lock taken.
const EARLY_EXIT: Duration = Duration::from_secs(10);

/// Adds the remedy to the cause of a failed start, if another instance may have been in the way.
pub fn explain_failed_start(instance: &Instance, cause: &mut String) {
    let Role::Personal { caller, common, .. } = &instance.role else { return };
    // An upstream that varies by caller cannot be shared.
    if instance.varies {
        return;
    }
    if common.is_up() || instance.processes.has_other_than(caller) {
        cause.insert_str(0, "may be unable to run twice (if so, set `instance: shared`): it ");
    }
}

/// Does the same for a child that has exited, since many servers take their port only after the handshake.
pub fn explain_early_exit(instance: &Instance, cause: &mut String) {
    let started_at = instance.state.borrow().started_at;
    if started_at.is_some_and(|started| started.elapsed() < EARLY_EXIT) {
        explain_failed_start(instance, cause);
    }
}
