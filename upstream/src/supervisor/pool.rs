//! An upstream's instances: the common one, and one for each caller that needs its own.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use portico_config::{Instancing, UpstreamConfig};
use portico_protocol::{CallError, Caller, Client, FailureReason};
use tokio::{sync::watch, time::timeout};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    Fleet,
    supervisor::instance::{Instance, Role, Settings},
};

pub struct Pool {
    /// Serves every caller, or only lists for them if the upstream is `per_caller`.
    pub common: Arc<Instance>,
    personal: Mutex<HashMap<Caller, Personal>>,
    calls: TaskTracker,
}

struct Personal {
    instance: Arc<Instance>,
    leases: watch::Sender<usize>,
}

/// An instance that is not stopped for idleness while this is held.
pub struct Lease {
    instance: Arc<Instance>,
    leases: Option<watch::Sender<usize>>,
    call: Option<TaskTrackerToken>,
}

impl Lease {
    /// A subscription has no end, so an upstream that is being removed cannot wait for it.
    pub fn stop_counting_as_call(&mut self) {
        self.call = None;
    }
}

impl Deref for Lease {
    type Target = Arc<Instance>;

    fn deref(&self) -> &Self::Target {
        &self.instance
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(leases) = &self.leases {
            leases.send_modify(|count| *count -= 1);
        }
    }
}

impl Pool {
    /// `only` is the one client that the gateway will ever have, if there is such a one.
    pub fn start(fleet: &Arc<Fleet>, settings: Arc<Settings>, only: Option<&(Caller, Client)>) -> Arc<Self> {
        let role = match (only, settings.upstream.instance) {
            (Some((caller, client)), _) => Role::Dedicated(caller.clone(), client.clone()),
            (None, Instancing::Shared) => Role::Shared,
            (None, Instancing::PerCaller { .. }) => Role::Probe,
        };
        Arc::new(Self {
            common: Instance::start(fleet, settings, role),
            personal: Mutex::default(),
            calls: TaskTracker::new(),
        })
    }

    /// Whether its instances have the roles that these settings call for.
    pub fn can_take(&self, config: &UpstreamConfig) -> bool {
        matches!(
            (&self.common.role, config.instance),
            (Role::Dedicated(..), _)
                | (Role::Shared, Instancing::Shared)
                | (Role::Probe, Instancing::PerCaller { .. })
        )
    }

    /// Gives every instance new settings, and returns whether they have to start again.
    pub fn reconfigure(&self, settings: &Arc<Settings>) -> bool {
        // Held throughout, so that no instance is started with the settings from before.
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

    /// The caller's own instance, if it has one.
    pub fn personal(&self, caller: &Caller) -> Option<Arc<Instance>> {
        Some(Arc::clone(&self.personal.lock().get(caller)?.instance))
    }

    /// The instance whose lists this caller sees.
    pub fn listed_by(&self, caller: &Caller) -> Arc<Instance> {
        self.personal(caller)
            .filter(|own| own.published().listings.is_some())
            .unwrap_or_else(|| Arc::clone(&self.common))
    }

    /// The instance that takes this caller's calls, started if need be.
    pub fn lease(
        self: &Arc<Self>,
        fleet: &Arc<Fleet>,
        caller: &Caller,
        client: &Client,
    ) -> Result<Lease, CallError> {
        let call = Some(self.calls.token());
        let instancing = matches!(self.common.role, Role::Probe).then(|| self.common.config().instance);
        let Some(Instancing::PerCaller { idle_timeout, max_instances }) = instancing else {
            return Ok(Lease { instance: Arc::clone(&self.common), leases: None, call });
        };
        let mut personal = self.personal.lock();
        if personal.len() >= max_instances && !personal.contains_key(caller) {
            return Err(self.common.failure(
                FailureReason::Overloaded,
                format!("already runs its max_instances ({max_instances}) for other callers"),
            ));
        }
        let Personal { instance, leases } = personal.entry(caller.clone()).or_insert_with(|| {
            let (leases, count) = watch::channel(0);
            let retirement =
                Arc::clone(self).retire(Arc::downgrade(fleet), caller.clone(), count, idle_timeout);
            tokio::spawn(fleet.stopping.clone().run_until_cancelled_owned(retirement));
            Personal {
                instance: Instance::start(
                    fleet,
                    self.common.settings(),
                    Role::Dedicated(caller.clone(), client.clone()),
                ),
                leases,
            }
        });
        leases.send_modify(|count| *count += 1);
        Ok(Lease { instance: Arc::clone(instance), leases: Some(leases.clone()), call })
    }

    async fn retire(
        self: Arc<Self>,
        fleet: Weak<Fleet>,
        caller: Caller,
        mut leases: watch::Receiver<usize>,
        idle_timeout: Duration,
    ) {
        let retired = loop {
            drop(leases.wait_for(|count| *count == 0).await);
            if timeout(idle_timeout, leases.changed()).await.is_err() {
                // Leases are taken under this lock, so none can slip in now.
                let mut personal = self.personal.lock();
                if *leases.borrow() == 0 {
                    break personal.remove(&caller);
                }
            }
        };
        if let (Some(Personal { instance, .. }), Some(fleet)) = (retired, fleet.upgrade()) {
            tracing::info!(upstream = %instance.name, %caller, "stopping an idle instance");
            instance.stop();
            fleet.republish(&instance, &[]);
        }
    }
}
