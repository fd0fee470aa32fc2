//! An upstream's instances, and which of them serves a call, a list or a status.

use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use portico_config::{Instancing, Launch};
use portico_protocol::{Call, CallError, Caller, Capabilities, Client, Era, ListKind, Message, Object};
use tokio_util::task::TaskTracker;

use super::{
    callers::CallerInstances,
    instance::{Instance, Role, Shared, own_lists},
    lease::Lease,
};
use crate::{
    catalog::{ListProvider, PublishedLists, Settings, Source},
    mcp::link::Link,
    notify::{OtherReplicas, UpstreamNotifier},
    status::{UpstreamState, UpstreamStatus},
};

pub struct Pool {
    /// Serves every caller, or lists for them if they have instances of their own.
    pub common: Arc<Instance>,
    pub callers: Arc<CallerInstances>,
    /// A pool keeps this for life. With a sole client there is nobody to keep apart, whatever the settings say.
    instancing: Instancing,
    calls: TaskTracker,
}

impl Pool {
    /// `predecessor` is the pool that it replaces, whose children may take a moment to go.
    pub fn start(
        shared: &Arc<Shared>,
        settings: Arc<Settings>,
        sole_client: Option<&(Caller, Client)>,
        predecessor: Option<&Self>,
    ) -> Arc<Self> {
        let instancing = if sole_client.is_some() { Instancing::Shared } else { settings.upstream.instance };
        let role = match sole_client {
            Some((caller, client)) => Role::SoleClient(caller.clone(), client.clone()),
            None if needs_probe(&settings) => Role::Probe,
            None => Role::Shared,
        };
        let processes = predecessor.map(|pool| Arc::clone(&pool.common.processes)).unwrap_or_default();
        let common = Instance::start(Arc::clone(shared), processes, settings, role);
        Arc::new(Self { common, callers: Arc::default(), instancing, calls: TaskTracker::new() })
    }

    /// Whether its instances have the roles that these settings call for, and hold no other caller's state.
    pub fn fits(&self, settings: &Settings) -> bool {
        let has_same_caller =
            || self.common.settings().gateway.access.sole_caller() == settings.gateway.access.sole_caller();
        matches!(self.common.role, Role::SoleClient(..))
            || self.instancing == settings.upstream.instance
                && self.has_probe() == needs_probe(settings)
                && (self.instancing != Instancing::SoleCaller || has_same_caller())
    }

    fn has_probe(&self) -> bool {
        matches!(self.common.role, Role::Probe)
    }

    /// Gives every instance new settings, and returns whether they have to start again.
    pub fn reconfigure(&self, settings: &Arc<Settings>) -> bool {
        if !self.instancing.separates_callers() {
            return self.common.reconfigure(settings);
        }
        let earlier = self.common.settings();
        let is_dropped = settings.gateway.access.dropped_since(&earlier.gateway.access);
        for link in Era::BOTH.into_iter().filter_map(|era| self.common.open_link(era)) {
            link.transport.forget_cookies(&is_dropped);
        }
        // The common instance comes first, since a session starts from what that one has.
        let relaunches = self.common.reconfigure(settings);
        self.callers.reconfigure(settings, is_dropped);
        relaunches
    }

    pub async fn drain_and_stop(&self) {
        self.calls.close();
        self.calls.wait().await;
        self.common.stop();
    }

    /// Every instance, the common one first.
    pub fn instances(&self) -> Vec<Arc<Instance>> {
        [vec![Arc::clone(&self.common)], self.callers.all()].concat()
    }

    /// Whether calls of this era go to their caller's own instance. `None` while a remote upstream is not up, since it
    /// has yet to show whether it keeps sessions.
    fn separates(&self, era: Era) -> Option<bool> {
        match self.instancing {
            Instancing::Shared | Instancing::SoleCaller => Some(false),
            _ if self.has_probe() => Some(true),
            _ => self.common.open_link(era).map(|link| self.separates_at(&link)),
        }
    }

    fn separates_at(&self, common_link: &Link) -> bool {
        self.instancing == Instancing::PerCaller || common_link.has_session()
    }

    /// Whether a call goes to its caller's own instance, after one attempt to reach a remote upstream if need be.
    pub async fn needs_own_instance(&self, call: &Call) -> Result<bool, CallError> {
        let _call = self.calls.token();
        match self.separates(call.client.revision.era()) {
            Some(separates) => Ok(separates),
            None => Ok(self.separates_at(&*self.common.link(call).await?)),
        }
    }

    /// The instance that takes this call, if that is known and it exists.
    pub fn lease_running(&self, call: &Call) -> Option<Lease> {
        let lease = match self.separates(call.client.revision.era())? {
            true => self.callers.lease(&call.caller)?,
            false => Lease::new(&self.common, None),
        };
        Some(self.for_call(lease))
    }

    /// The instance that takes this call, started if need be. In doubt that is the caller's own.
    pub fn lease(&self, call: &Call) -> Result<Lease, CallError> {
        match self.lease_running(call) {
            Some(lease) => Ok(lease),
            None => Ok(self.for_call(self.callers.lease_or_start(&self.common, call)?)),
        }
    }

    fn for_call(&self, mut lease: Lease) -> Lease {
        lease.call = Some(self.calls.token());
        lease.refuses_session = self.instancing.separates_callers() && lease.instance.role.caller().is_none();
        lease
    }

    /// The caller's own instance, if it is up and takes that caller's calls of this era.
    fn serving(&self, caller: &Caller, era: Era) -> Option<Arc<Instance>> {
        self.separates(era)?.then(|| self.callers.get(caller))?.filter(|own| own.is_up())
    }

    /// The other replicas, if the caller's calls of this era may go to an instance at one of them.
    pub fn elsewhere(&self, caller: &Caller, era: Era) -> Option<Arc<dyn OtherReplicas>> {
        (self.separates(era)? && self.callers.get(caller).is_none())
            .then(|| self.common.shared.other_replicas())?
    }

    fn own_lists(&self, caller: &Caller) -> Option<PublishedLists> {
        if let Some(own) = self.callers.get(caller) {
            return own_lists::keep_if_different(&own);
        }
        let Instance { name, shared, .. } = &*self.common;
        let others = shared.other_replicas().filter(|_| self.instancing.separates_callers())?;
        others.lists(
            &Source { upstream: name, settings: &self.common.settings(), redactor: &shared.redactor },
            caller,
        )
    }

    /// How the upstream is doing as a whole. It may quote any caller's child, so it is for the operator alone.
    pub fn overall_status(&self) -> UpstreamStatus {
        let mut status = self.common.status();
        if Era::BOTH.into_iter().all(|era| self.separates(era) == Some(false)) {
            return status;
        }
        let counts = self.callers.counts();
        // A child that serves a caller says more than a probe that has failed, or is starting.
        if self.has_probe() && counts.up > 0 {
            status.state = UpstreamState::Up;
            status.error = None;
        }
        status.last_failure = status.last_failure.max(self.common.last_caller_failure());
        UpstreamStatus { instances: Some(counts), ..status }
    }
}

/// Whether the common instance is a child that no call will use.
fn needs_probe(settings: &Settings) -> bool {
    settings.upstream.instance.separates_callers() && !matches!(settings.upstream.launch, Launch::Remote(_))
}

impl ListProvider for Pool {
    fn lists(&self, owner: Option<&Caller>) -> Option<PublishedLists> {
        match owner {
            Some(caller) => self.own_lists(caller),
            None => Some(self.common.lists()),
        }
    }

    fn status(&self, caller: &Caller) -> UpstreamStatus {
        // A session that has ended is opened again by the next call, so it is as well as its server.
        self.callers.get(caller).filter(|_| self.has_probe()).as_ref().unwrap_or(&self.common).status()
    }

    fn start_ended(&self) -> BoxFuture<'_, ()> {
        self.common.start_ended().boxed()
    }

    fn listed(&self, caller: &Caller) -> BoxFuture<'static, Result<(), CallError>> {
        let own = self.callers.get(caller).filter(|own| self.has_probe() && own.lists().listings.is_some());
        let instance = own.unwrap_or_else(|| Arc::clone(&self.common));
        Box::pin(async move { instance.listed().await })
    }

    fn refresh(&self, caller: &Caller, kind: ListKind, era: Era) -> BoxFuture<'static, ()> {
        let own = self.serving(caller, era);
        // A change at a remote server may be for everyone. If the common list has it first, no caller needs a copy.
        let common = (own.is_none() || !self.has_probe()).then(|| Arc::clone(&self.common));
        let elsewhere =
            self.elsewhere(caller, era).map(|others| others.refresh(&self.common.name, caller, kind, era));
        Box::pin(async move {
            OptionFuture::from(elsewhere).await;
            for instance in [common, own].into_iter().flatten() {
                instance.refresh(kind, era).await;
            }
        })
    }
}

impl UpstreamNotifier for Pool {
    fn open_link(&self, caller: &Caller, era: Era) -> Option<Arc<Link>> {
        match self.separates(era)? {
            true => self.callers.get(caller)?.open_link(era),
            false => self.common.open_link(era),
        }
    }

    fn roots_changed(&self, caller: &Caller) {
        if self.common.permitted().contains(Capabilities::ROOTS)
            && let Some(link) = self.open_link(caller, Era::Legacy)
            && link.has_owner()
            && link.era() == Era::Legacy
        {
            link.send_detached(&Message::notification("notifications/roots/list_changed", Object::new()));
        }
    }

    fn stream_opened(&self, caller: &Caller, era: Era) {
        // A use has a session open its own stream again.
        if let Some(session) = self.serving(caller, era).filter(|own| own.role.is_session()) {
            drop(Lease::new(&session, None));
        } else if let Some(others) = self.elsewhere(caller, era).filter(|_| !self.has_probe()) {
            others.stream_opened(&self.common.name, caller, era);
        }
    }
}
