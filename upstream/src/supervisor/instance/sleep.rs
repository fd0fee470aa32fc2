//! A shared child with `idle_timeout`: it is stopped while nobody uses it, and the next call starts it again.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::time::sleep;

use super::{Instance, Role, state::Phase};
use crate::{catalog::ByEra, mcp::link::Link};

/// Whether the instance is of a kind that sleeps, once its settings say so.
pub fn may_sleep(instance: &Instance) -> bool {
    matches!(instance.role, Role::Shared | Role::SoleClient(..))
}

/// How long it stays awake with nothing to do, if it sleeps at all.
pub fn idle_timeout(instance: &Instance) -> Option<Duration> {
    let config = instance.config();
    config.idle_timeout.filter(|_| config.starts_on_demand && may_sleep(instance))
}

/// Resolves once an instance that is up has fallen asleep. Its child is still to be stopped.
pub async fn until_asleep(instance: &Instance, links: &ByEra<Arc<Link>>) {
    let mut changes = instance.state.subscribe();
    loop {
        let timeout = idle_timeout(instance);
        let falling_asleep = timeout.map(|timeout| fall_asleep_when_idle(instance, links, timeout));
        tokio::select! {
            Some(()) = OptionFuture::from(falling_asleep) => return,
            _ = changes.wait_for(|_| idle_timeout(instance) != timeout) => {}
        }
    }
}

async fn fall_asleep_when_idle(instance: &Instance, links: &ByEra<Arc<Link>>, timeout: Duration) {
    loop {
        sleep(timeout).await;
        instance.usage.idle_for(timeout).await;
        // A question that belongs to no call has no lease.
        if !links.iter().any(|link| link.questions.awaits_answers()) && fall_asleep(instance) {
            return;
        }
    }
}

/// Returns false if the instance is in use.
///
/// A call takes its lease before it looks at the phase, and this looks at the leases while it has the phase locked.
/// So a call either keeps the instance awake or finds it asleep, and never gets a link that is about to close.
pub fn fall_asleep(instance: &Instance) -> bool {
    instance.state.send_if_modified(|state| {
        let is_idle = !instance.usage.is_busy();
        if is_idle {
            state.phase = Phase::Asleep;
        }
        is_idle
    })
}

/// Has the instance started, if it is asleep.
pub fn wake(instance: &Instance) {
    instance
        .state
        .send_if_modified(|state| state.is_asleep() && !std::mem::replace(&mut state.is_wanted, true));
}
