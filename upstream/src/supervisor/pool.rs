//! An upstream's instances: the common one, and one for each caller that needs its own.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use portico_config::{Instancing, UpstreamConfig};
use portico_protocol::{
    Call, CallError, Caller, Capabilities, Client, Era, FailureReason, ListKind, Message, Object, Outcome,
};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::instance::{Instance, Role, Shared};
use crate::{
    catalog::{ListProvider, PublishedLists, Settings},
    mcp::{conversation::LinkSource, link::Link},
    notify::UpstreamNotifier,
    status::UpstreamStatus,
};

pub struct Pool {
    /// Serves every caller, or only lists for them if the upstream is `per_caller`.
    pub common: Arc<Instance>,
    personal: Mutex<HashMap<Caller, CallerInstance>>,
    calls: TaskTracker,
}

struct CallerInstance {
    instance: Arc<Instance>,
    /// How many leases it has.
    leases: watch::Sender<usize>,
}

/// An instance that is not stopped for idleness while this is held.
pub struct Lease {
    pub(super) instance: Arc<Instance>,
    leases: Option<watch::Sender<usize>>,
    /// While a lease has this, an upstream that is being removed waits for it.
    pub(super) call: Option<TaskTrackerToken>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(leases) = &self.leases {
            leases.send_modify(|count| *count -= 1);
        }
    }
}

impl LinkSource for Lease {
    fn name(&self) -> &Arc<str> {
        &self.instance.name
    }

    fn permitted(&self) -> Capabilities {
        self.instance.permitted()
    }

    fn link(&self, call: &Call) -> impl Future<Output = Result<Arc<Link>, CallError>> + Send {
        self.instance.link(call)
    }

    fn call_ended(&self, call: &Call, outcome: &Outcome) {
        if call.method.has_tool_result() {
            self.instance.tool_calls.fetch_add(1, Relaxed);
        }
        if let Ok(result) = outcome {
            self.instance.shared.resource_owners.note(&call.caller, &self.instance.name, result);
        }
    }
}

impl Pool {
    pub fn start(
        shared: &Arc<Shared>,
        settings: Arc<Settings>,
        sole_client: Option<&(Caller, Client)>,
    ) -> Arc<Self> {
        let role = match (sole_client, settings.upstream.instance) {
            (Some((caller, client)), _) => Role::SoleClient(caller.clone(), client.clone()),
            (None, Instancing::Shared) => Role::Shared,
            (None, Instancing::PerCaller { .. }) => Role::Probe,
        };
        let common = Instance::start(Arc::clone(shared), Arc::default(), settings, role);
        Arc::new(Self { common, personal: Mutex::default(), calls: TaskTracker::new() })
    }

    /// Whether its instances have the roles that these settings call for.
    pub fn fits(&self, config: &UpstreamConfig) -> bool {
        matches!(
            (&self.common.role, config.instance),
            (Role::SoleClient(..), _)
                | (Role::Shared, Instancing::Shared)
                | (Role::Probe, Instancing::PerCaller { .. })
        )
    }

    /// Gives every instance new settings, and returns whether they have to start again.
    pub fn reconfigure(&self, settings: &Arc<Settings>) -> bool {
        // The lock is held throughout, so that no instance is started with the settings from before.
        let personal = self.personal.lock();
        personal.values().for_each(|own| _ = own.instance.reconfigure(settings));
        self.common.reconfigure(settings)
    }

    pub async fn drain_and_stop(&self) {
        self.calls.close();
        self.calls.wait().await;
        self.common.stop();
        self.personal.lock().drain().for_each(|(_, own)| own.instance.stop());
    }

    pub fn instances(&self) -> Vec<Arc<Instance>> {
        let personal = self.personal.lock();
        [&self.common].into_iter().chain(personal.values().map(|own| &own.instance)).cloned().collect()
    }

    fn personal(&self, caller: &Caller) -> Option<Arc<Instance>> {
        Some(Arc::clone(&self.personal.lock().get(caller)?.instance))
    }

    /// The instance whose lists this caller sees.
    fn listing_for(&self, caller: &Caller) -> Arc<Instance> {
        let own = self.personal(caller).filter(|own| own.lists().listings.is_some());
        own.unwrap_or_else(|| Arc::clone(&self.common))
    }

    /// The instance that takes this call, started if need be.
    pub fn lease(self: &Arc<Self>, call: &Call) -> Result<Lease, CallError> {
        let token = Some(self.calls.token());
        let upstream = &self.common.name;
        let instancing = matches!(self.common.role, Role::Probe).then(|| self.common.config().instance);
        let Some(Instancing::PerCaller { idle_timeout, max_instances }) = instancing else {
            return Ok(Lease { instance: Arc::clone(&self.common), leases: None, call: token });
        };
        let mut personal = self.personal.lock();
        if personal.len() >= max_instances && !personal.contains_key(&call.caller) {
            tracing::debug!(request_id = %call.request_id, %upstream, "no instance is free for the caller");
            let detail = format!("already runs its max_instances ({max_instances}) for other callers");
            return Err(self.common.failure(FailureReason::Overloaded, detail));
        }
        let CallerInstance { instance, leases } = personal.entry(call.caller.clone()).or_insert_with(|| {
            tracing::debug!(request_id = %call.request_id, %upstream, "starting the caller's own instance");
            let (leases, count) = watch::channel(0);
            let stop_when_idle = Arc::clone(self).stop_when_idle(call.caller.clone(), count, idle_timeout);
            tokio::spawn(self.common.shared.stopping.clone().run_until_cancelled_owned(stop_when_idle));
            CallerInstance { instance: self.common.start_personal(call), leases }
        });
        leases.send_modify(|count| *count += 1);
        Ok(Lease { instance: Arc::clone(instance), leases: Some(leases.clone()), call: token })
    }

    async fn stop_when_idle(
        self: Arc<Self>,
        caller: Caller,
        mut leases: watch::Receiver<usize>,
        idle_timeout: Duration,
    ) {
        let removed = loop {
            drop(leases.wait_for(|count| *count == 0).await);
            if timeout(idle_timeout, leases.changed()).await.is_err() {
                // Leases are taken under this lock, so none can slip in now.
                let mut personal = self.personal.lock();
                if *leases.borrow() == 0 {
                    break personal.remove(&caller);
                }
            }
        };
        if let Some(CallerInstance { instance, .. }) = removed {
            tracing::info!(upstream = %instance.name, %caller, "stopping an idle instance");
            instance.stop();
            instance.report_lists(&[]);
        }
    }
}

impl ListProvider for Pool {
    fn lists(&self, owner: Option<&Caller>) -> Option<PublishedLists> {
        match owner {
            Some(caller) => Some(self.personal(caller)?.lists()).filter(|own| own.listings.is_some()),
            None => Some(self.common.lists()),
        }
    }

    fn status(&self, caller: &Caller) -> UpstreamStatus {
        self.personal(caller).as_ref().unwrap_or(&self.common).status()
    }

    fn start_ended(&self) -> BoxFuture<'_, ()> {
        self.common.start_ended().boxed()
    }

    fn listed(&self, caller: &Caller) -> BoxFuture<'static, Result<(), CallError>> {
        let instance = self.listing_for(caller);
        Box::pin(async move { instance.listed().await })
    }

    fn refresh(&self, caller: &Caller, kind: ListKind, era: Era) -> BoxFuture<'static, ()> {
        let instance = self.listing_for(caller);
        Box::pin(async move { instance.refresh(kind, era).await })
    }
}

impl UpstreamNotifier for Pool {
    fn open_link(&self, caller: &Caller, era: Era) -> Option<Arc<Link>> {
        self.listing_for(caller).open_link(era)
    }

    fn roots_changed(&self, caller: &Caller) {
        let instance = self.listing_for(caller);
        if instance.owner().is_some()
            && instance.permitted().contains(Capabilities::ROOTS)
            && let Some(link) = instance.open_link(Era::Legacy).filter(|link| link.era() == Era::Legacy)
        {
            link.send_detached(&Message::notification("notifications/roots/list_changed", Object::new()));
        }
    }
}
