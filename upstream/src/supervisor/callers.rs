//! The instances that callers have of their own at one upstream: starting them, and making room.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use portico_protocol::{CallError, Caller, Client, FailureReason, RequestId};
use tokio::{sync::Notify, time::Instant};

use super::{
    instance::{Identity, Instance},
    lease::Lease,
    remembered::RememberedLists,
};
use crate::{catalog::Settings, status::InstanceCounts};

/// One search for an instance to evict finds a candidate for every so many instances. Among thousands it takes
/// milliseconds, which is too long to spend on each new caller.
const INSTANCES_PER_CANDIDATE: usize = 64;

/// An instance that is evicted in its turn, unless it has been used since it was found.
struct Candidate {
    caller: Caller,
    idle_since: Instant,
}

/// How long a child stays if it was started only for its caller's lists. A call often follows those.
const UNUSED_CHILD_TIMEOUT: Duration = Duration::from_secs(60);

/// Whom an instance is to be started for.
pub struct NewInstance<'a> {
    pub caller: &'a Caller,
    pub client: Option<Client>,
    pub identity: Option<Arc<Identity>>,
    /// Whether it is worth the state of another caller's instance, if there is no other room.
    pub may_displace: bool,
    /// Names the call that needs it in the debug log.
    pub request_id: Option<&'a RequestId>,
}

#[derive(Default)]
pub struct CallerInstances {
    pub remembered: RememberedLists,
    /// A lease is taken under the lock of its entry, so none can slip in while an idle instance is removed.
    by_caller: DashMap<Caller, Arc<Instance>, foldhash::fast::RandomState>,
    /// Held while an instance is added, so that there are never too many and none gets the settings from before a
    /// reload. A call to an instance that exists does not take it. It holds the candidates for eviction, the next last.
    adding: Mutex<Vec<Candidate>>,
    reconfigured: Notify,
    evictions: AtomicU64,
}

impl CallerInstances {
    pub fn get(&self, caller: &Caller) -> Option<Arc<Instance>> {
        Some(Arc::clone(&*self.by_caller.get(caller)?))
    }

    pub fn all(&self) -> Vec<Arc<Instance>> {
        self.by_caller.iter().map(|entry| Arc::clone(entry.value())).collect()
    }

    /// The callers who have an instance or remembered lists.
    pub fn known(&self) -> Vec<Caller> {
        let mut callers = self.remembered.callers();
        callers.retain(|caller| !self.by_caller.contains_key(caller));
        // An identity has the caller's latest entry, by which its policy is found.
        let latest = |entry: &Instance, caller: &Caller| {
            entry.role.identity().map_or_else(|| caller.clone(), |identity| Caller::clone(&identity.caller()))
        };
        callers.extend(self.by_caller.iter().map(|entry| latest(entry.value(), entry.key())));
        callers
    }

    pub fn counts(&self) -> InstanceCounts {
        let instances = self.all();
        InstanceCounts {
            up: instances.iter().filter(|instance| instance.is_up()).count(),
            failed: instances.iter().filter(|instance| instance.has_failed()).count(),
            evicted: self.evictions.load(Relaxed),
        }
    }

    pub fn lease(&self, caller: &Caller) -> Option<Lease> {
        Some(Lease::new(&*self.by_caller.get(caller)?, None))
    }

    /// Leases the caller's instance, which is started beside `common` if there is none.
    pub fn lease_or_start(
        self: &Arc<Self>,
        common: &Arc<Instance>,
        new: NewInstance<'_>,
    ) -> Result<Lease, CallError> {
        let NewInstance { caller, client, identity, may_displace, request_id } = new;
        let request_id = request_id.map(tracing::field::display);
        let mut candidates = self.adding.lock();
        if let Some(lease) = self.lease(caller) {
            return Ok(lease);
        }
        let upstream = &common.name;
        let limit = common.config().max_instances;
        while self.by_caller.len() >= limit {
            let next = self.next_to_evict(&mut candidates);
            let Some(evicted) = next.filter(|next| may_displace || !next.may_have_state()) else {
                tracing::debug!(request_id, %upstream, "no instance is free for the caller");
                let detail = format!("has all of its max_instances ({limit}) busy for other callers");
                return Err(common.failure(FailureReason::Overloaded, detail));
            };
            if self.stop_if_idle(&evicted, "to stay within max_instances") {
                self.evictions.fetch_add(1, Relaxed);
            }
        }
        tracing::debug!(request_id, %upstream, "starting the caller's own instance");
        let instance = common.start_personal(caller.clone(), client, identity);
        let lease = Lease::new(&instance, None);
        self.by_caller.insert(caller.clone(), Arc::clone(&instance));
        tokio::spawn(Arc::clone(self).stop_when_idle(instance));
        Ok(lease)
    }

    fn next_to_evict(&self, candidates: &mut Vec<Candidate>) -> Option<Arc<Instance>> {
        loop {
            if candidates.is_empty() {
                *candidates = self.find_candidates();
            }
            let Candidate { caller, idle_since } = candidates.pop()?;
            if let Some(instance) = self.get(&caller)
                && instance.usage.idle_since() == Some(idle_since)
            {
                return Some(instance);
            }
        }
    }

    /// The instances that have been idle for longest. One that has no state to lose goes first.
    fn find_candidates(&self) -> Vec<Candidate> {
        let idle = self.by_caller.iter().filter_map(|entry| {
            let idle_since = entry.usage.idle_since().filter(|_| !entry.usage.awaits_answer())?;
            Some((entry.may_have_state(), Candidate { caller: entry.key().clone(), idle_since }))
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_unstable_by_key(|(has_state, candidate)| (*has_state, candidate.idle_since));
        idle.truncate(idle.len().div_ceil(INSTANCES_PER_CANDIDATE));
        idle.into_iter().rev().map(|(_, candidate)| candidate).collect()
    }

    async fn stop_when_idle(self: Arc<Self>, instance: Arc<Instance>) {
        loop {
            let reconfigured = self.reconfigured.notified();
            let idle_timeout = idle_timeout(&instance);
            tokio::select! {
                biased;
                () = instance.retired() => break,
                () = reconfigured => {}
                () = instance.usage.idle_for(idle_timeout) => {
                    // Its first call gives it the whole timeout.
                    if idle_timeout >= self::idle_timeout(&instance) {
                        self.stop_if_idle(&instance, "after idle_timeout");
                    }
                }
            }
        }
        if instance.lists().listings.is_some() {
            instance.report_lists(&[]);
        }
    }

    fn stop_if_idle(&self, instance: &Arc<Instance>, why: &str) -> bool {
        self.remembered.insert_from(instance);
        let is_this_and_idle =
            |current: &Arc<Instance>| Arc::ptr_eq(current, instance) && !current.usage.is_busy();
        instance.role.caller().is_some_and(|caller| self.stop_if(caller, why, is_this_and_idle))
    }

    /// Stops a caller's instance, whatever it is doing.
    pub fn stop(&self, caller: &Caller, why: &str) {
        self.stop_if(caller, why, |_| true);
    }

    /// Does the same, unless another instance has taken this one's place.
    pub fn stop_instance(&self, instance: &Arc<Instance>, why: &str) {
        if let Some(caller) = instance.role.caller() {
            self.stop_if(caller, why, |current| Arc::ptr_eq(current, instance));
        }
    }

    /// Takes an instance out of use, and stops it once its calls are done.
    pub fn retire_instance(&self, instance: &Arc<Instance>, why: &str) {
        let remove = |caller| self.by_caller.remove_if(caller, |_, current| Arc::ptr_eq(current, instance));
        let Some((caller, instance)) = instance.role.caller().and_then(remove) else { return };
        tracing::info!(upstream = %instance.name, %caller, "retiring a caller's instance {why}");
        instance.retire();
        tokio::spawn(async move {
            instance.usage.idle_for(Duration::ZERO).await;
            instance.stop();
        });
    }

    fn stop_if(&self, caller: &Caller, why: &str, holds: impl FnOnce(&Arc<Instance>) -> bool) -> bool {
        let Some((_, instance)) = self.by_caller.remove_if(caller, |_, instance| holds(instance)) else {
            return false;
        };
        tracing::info!(upstream = %instance.name, %caller, "stopping a caller's instance {why}");
        instance.stop();
        true
    }

    /// Gives every instance new settings, which the common one has taken on already. Those of dropped callers stop.
    pub fn reconfigure(&self, settings: &Arc<Settings>, is_dropped: impl Fn(&Caller) -> bool) {
        let instances = {
            let _adding = self.adding.lock();
            self.all()
        };
        for instance in instances {
            match instance.role.caller().filter(|caller| is_dropped(caller)) {
                Some(caller) => self.stop(caller, "because the caller is no longer configured"),
                None => _ = instance.reconfigure(settings),
            }
        }
        self.reconfigured.notify_waiters();
    }
}

fn idle_timeout(instance: &Instance) -> Duration {
    let configured = instance.config().idle_timeout.unwrap_or(Duration::MAX);
    let has_only_listed = instance.varies && !instance.is_remote && !instance.is_used();
    if has_only_listed { configured.min(UNUSED_CHILD_TIMEOUT) } else { configured }
}
