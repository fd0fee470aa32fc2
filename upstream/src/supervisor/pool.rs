//! An upstream's instances, and which of them serves a call, a list or a status.

use std::sync::{Arc, Weak};

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use portico_config::{Instancing, Launch};
use portico_protocol::{
    Call, CallError, Caller, Capabilities, Client, Era, FailureReason, ListKind, Message, Method, Object,
};
use tokio_util::task::TaskTracker;

use super::{
    account_changes,
    caller_lists::{self, Need},
    callers::{CallerInstances, NewInstance},
    instance::{Identity, Instance, Role, Shared, own_lists},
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
    /// The gateway's only client, if it has one and yet needs an instance that acts as its caller.
    sole_client: Option<Client>,
    calls: TaskTracker,
    this: Weak<Self>,
}

impl Pool {
    /// `predecessor` is the pool that it replaces, whose children may take a moment to go.
    pub fn start(
        shared: &Arc<Shared>,
        settings: Arc<Settings>,
        sole_client: Option<&(Caller, Client)>,
        predecessor: Option<&Self>,
    ) -> Arc<Self> {
        // Even a sole client's calls must not go out as the instance that reads the lists.
        let varies = settings.upstream.varies_by_caller();
        let own_client = sole_client.filter(|_| varies).map(|(_, client)| client.clone());
        let sole_client = sole_client.filter(|_| !varies);
        let instancing = if sole_client.is_some() { Instancing::Shared } else { settings.upstream.instance };
        let role = match sole_client {
            Some((caller, client)) => Role::SoleClient(caller.clone(), client.clone()),
            None if needs_probe(&settings) => Role::Probe,
            None => Role::Shared,
        };
        let processes = predecessor.map(|pool| Arc::clone(&pool.common.processes)).unwrap_or_default();
        let common = Instance::start(Arc::clone(shared), processes, settings, role);
        let pool = Arc::new_cyclic(|this| Self {
            common,
            callers: Arc::default(),
            instancing,
            sole_client: own_client,
            calls: TaskTracker::new(),
            this: Weak::clone(this),
        });
        if varies {
            tokio::spawn(account_changes::follow(Arc::clone(&pool), shared.accounts.changes()));
        }
        pool
    }

    /// Whether its instances have the roles that these settings call for, and hold no other caller's state.
    pub fn fits(&self, settings: &Settings) -> bool {
        // A caller's credentials were looked up for one URL or command, and must never reach another.
        if self.common.varies || settings.upstream.varies_by_caller() {
            return self.common.varies == settings.upstream.varies_by_caller()
                && self.instancing == settings.upstream.instance
                && settings.upstream.launches_like(&self.common.config());
        }
        let has_same_caller =
            || self.common.settings().gateway.access.sole_caller() == settings.gateway.access.sole_caller();
        matches!(self.common.role, Role::SoleClient(..))
            || self.instancing == settings.upstream.instance
                && (self.is_remote() == matches!(settings.upstream.launch, Launch::Remote(_))
                    || !self.instancing.separates_callers())
                && self.has_probe() == needs_probe(settings)
                && (self.instancing != Instancing::SoleCaller || has_same_caller())
    }

    fn has_probe(&self) -> bool {
        matches!(self.common.role, Role::Probe)
    }

    pub fn is_remote(&self) -> bool {
        self.common.is_remote
    }

    /// Starts every instance again.
    pub fn restart(&self) {
        self.callers.remembered.mark_outdated();
        self.instances().iter().for_each(|instance| instance.restart());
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
        self.callers.remembered.remove_all(&is_dropped);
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
            _ if self.has_probe() => Some(true),
            Instancing::Shared | Instancing::SoleCaller => Some(false),
            _ => self.common.any_link(era).map(|link| self.separates_at(&link)),
        }
    }

    fn separates_at(&self, common_link: &Link) -> bool {
        self.instancing == Instancing::PerCaller || common_link.has_session()
    }

    /// Whether a call goes to an instance of its caller's that only one replica may have, after one attempt to reach a
    /// remote upstream if need be. It fails if the caller lacks what the upstream needs.
    pub async fn needs_placement(&self, call: &Call) -> Result<bool, CallError> {
        let _call = self.calls.token();
        if self.common.varies {
            self.common.shared.accounts.loaded().await;
            self.identify(&call.caller).inspect_err(|_| {
                tracing::debug!(request_id = %call.request_id, upstream = %self.common.name, "the caller lacks what the upstream needs");
            })?;
            return Ok(!self.common.pool_state.is_sessionless());
        }
        match self.separates(call.client.revision.era()) {
            Some(separates) => Ok(separates),
            None => Ok(self.separates_at(&*self.common.link(call).await?)),
        }
    }

    /// Whom the caller would act as now, at an upstream that varies by caller.
    pub fn identify(&self, caller: &Caller) -> Result<Identity, CallError> {
        Identity::of(&self.common.shared, &self.common.config(), caller)
    }

    /// Returns whether the caller has an instance with this identity. One that has another is retired.
    pub fn keep_if_current(&self, identity: &Identity) -> bool {
        self.callers.get(&identity.caller()).is_some_and(|own| self.keep_if_it_has(&own, identity))
    }

    fn keep_if_it_has(&self, own: &Arc<Instance>, identity: &Identity) -> bool {
        let Some(current) = own.role.identity().filter(|current| current.is_same_as(identity)) else {
            self.callers.retire_instance(own, "since its caller has new credentials or claims");
            return false;
        };
        if current.follow(identity) && self.is_remote() {
            own.distrust_lists();
        }
        true
    }

    /// Whether an instance may take this call, at an upstream that varies by caller. If not, it has been retired, or
    /// the call will be refused.
    fn acts_for(&self, own: &Arc<Instance>, call: &Call) -> bool {
        let Ok(identity) = self.identify(&call.caller) else { return false };
        // A subscription is made again with the claims that it first came with, which must not displace newer ones.
        if call.method == Method::Subscribe
            && own.role.identity().is_some_and(|own| own.credentials.is_same_as(&identity.credentials))
        {
            return true;
        }
        if own.role.client().is_none() && !own.is_used() && self.client_of(Some(call)).is_some() {
            self.callers.remembered.insert_from(own);
            self.callers.retire_instance(own, "that was started for a list, since it must suit the client");
            return false;
        }
        self.keep_if_it_has(own, &identity)
    }

    /// The client whose era and capabilities a caller's new instance takes.
    fn client_of<'a>(&'a self, call: Option<&'a Call>) -> Option<&'a Client> {
        let calling = call.filter(|_| self.instancing == Instancing::PerCaller).map(|call| &call.client);
        self.sole_client.as_ref().or(calling)
    }

    /// The instance that takes this call, if that is known and it exists.
    pub fn lease_running(&self, call: &Call) -> Option<Lease> {
        let lease = match self.separates(call.client.revision.era())? {
            true => self.callers.lease(&call.caller)?,
            false => Lease::new(&self.common, None),
        };
        (!self.common.varies || self.acts_for(&lease.instance, call)).then(|| self.for_call(lease))
    }

    /// The instance that takes this call, started if need be. In doubt that is the caller's own.
    pub fn lease(&self, call: &Call) -> Result<Lease, CallError> {
        match self.lease_running(call) {
            Some(lease) => Ok(lease),
            None => Ok(self.for_call(self.lease_or_start(&call.caller, Some(call), true)?)),
        }
    }

    /// The caller's own instance, started if need be so that it can read its lists.
    pub fn lease_for_lists(&self, caller: &Caller, need: Need) -> Result<Lease, CallError> {
        let may_displace = need == Need::Name || self.common.lists().listings.is_none();
        self.lease_or_start(caller, None, may_displace)
    }

    fn lease_or_start(
        &self,
        caller: &Caller,
        call: Option<&Call>,
        may_displace: bool,
    ) -> Result<Lease, CallError> {
        let identity = self.common.varies.then(|| self.identify(caller).map(Arc::new)).transpose()?;
        let client = self.client_of(call).cloned();
        let request_id = call.map(|call| &call.request_id);
        let new = NewInstance { caller, client, identity: identity.clone(), may_displace, request_id };
        let lease = self.callers.lease_or_start(&self.common, new)?;
        let Some(identity) = identity else { return Ok(lease) };
        // Another request may have started an instance first, with other claims.
        if !self.keep_if_it_has(&lease.instance, &identity) {
            let detail = "is starting again with the caller's new credentials or claims".into();
            return Err(self.common.failure(FailureReason::Unavailable, detail));
        }
        // A change of the account between the look-up and the start found no instance to stop.
        account_changes::check(self, caller);
        Ok(lease)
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
        (self.separates(era)?
            && self.callers.get(caller).is_none()
            && !self.common.pool_state.is_sessionless())
        .then(|| self.common.shared.other_replicas())?
    }

    fn own_lists(&self, caller: &Caller) -> Option<PublishedLists> {
        let own = self.callers.get(caller);
        if !self.common.varies {
            return own.map_or_else(|| self.copy_of_lists(caller), |own| own_lists::keep_if_different(&own));
        }
        let listings = own.and_then(|own| own.lists().listings);
        let listings = listings.or_else(|| self.copy_of_lists(caller)?.listings);
        let listings = listings
            .or_else(|| self.as_source(caller, |source| self.callers.remembered.get(caller, source)))?;
        (!own_lists::are_common(&listings, &self.common.lists()))
            .then(|| PublishedLists { listings: Some(listings), ..PublishedLists::default() })
    }

    /// The lists of the caller's instance at another replica, if they are not the common ones.
    pub fn copy_of_lists(&self, caller: &Caller) -> Option<PublishedLists> {
        let others = self.common.shared.other_replicas().filter(|_| self.instancing.separates_callers())?;
        self.as_source(caller, |source| others.lists(source, caller))
    }

    /// Lends the upstream as the source of one caller's lists.
    pub fn as_source<T>(&self, caller: &Caller, read: impl FnOnce(&Source<'_>) -> T) -> T {
        let Instance { name, shared, .. } = &*self.common;
        let redactor = &shared.redactor.for_caller(caller);
        read(&Source { upstream: name, settings: &self.common.settings(), redactor })
    }

    /// Gives a list of the caller's instance at this replica a moment to be reread, for a client of another replica.
    pub async fn refresh_for_other_replica(
        &self,
        caller: &Caller,
        kind: ListKind,
        era: Era,
    ) -> Result<(), CallError> {
        if !self.common.varies {
            self.refresh(caller, kind, era).await;
            return Ok(());
        }
        // That replica has not sent the caller's claims along, and may have heard of a new sign-in first.
        account_changes::check(self, caller);
        let Some(own) = self.callers.get(caller) else { return Ok(()) };
        caller_lists::refresh(&own, Need::List(era, kind)).await
    }

    fn load_lists(&self, caller: &Caller, need: Need) -> BoxFuture<'static, Result<(), CallError>> {
        let loading = self.this.upgrade().map(|pool| caller_lists::load(pool, caller.clone(), need));
        OptionFuture::from(loading).map(|loaded| loaded.unwrap_or(Ok(()))).boxed()
    }

    /// How the upstream is doing as a whole. It may quote any caller's child, so it is for the operator alone.
    pub fn overall_status(&self) -> UpstreamStatus {
        let mut status = self.common.status();
        if Era::BOTH.into_iter().all(|era| self.separates(era) == Some(false)) {
            return status;
        }
        let counts = self.callers.counts();
        // A child that serves a caller says more than a probe that has failed, or is starting.
        if self.has_probe() && !self.is_remote() && counts.up > 0 {
            status.state = UpstreamState::Up;
            status.error = None;
        }
        status.last_failure = status.last_failure.max(self.common.last_caller_failure());
        UpstreamStatus { instances: Some(counts), ..status }
    }
}

/// Whether no call will use the common instance.
fn needs_probe(settings: &Settings) -> bool {
    let upstream = &settings.upstream;
    upstream.varies_by_caller()
        || upstream.instance.separates_callers() && !matches!(upstream.launch, Launch::Remote(_))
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
        self.callers.get(caller).filter(|_| !self.is_remote()).as_ref().unwrap_or(&self.common).status()
    }

    fn start_ended(&self) -> BoxFuture<'_, ()> {
        self.common.start_ended().boxed()
    }

    fn listed(&self, caller: &Caller) -> BoxFuture<'static, Result<(), CallError>> {
        if self.common.varies {
            return self.load_lists(caller, Need::Name);
        }
        let own = self.callers.get(caller).filter(|own| self.has_probe() && own.lists().listings.is_some());
        let instance = own.unwrap_or_else(|| Arc::clone(&self.common));
        Box::pin(async move { instance.listed().await })
    }

    fn refresh(&self, caller: &Caller, kind: ListKind, era: Era) -> BoxFuture<'static, ()> {
        if self.common.varies {
            let common = Arc::clone(&self.common);
            let loading = self.load_lists(caller, Need::List(era, kind));
            return Box::pin(async move {
                if loading.await.is_err() {
                    common.refresh(kind, era).await;
                }
            });
        }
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
        } else if let Some(others) = self.elsewhere(caller, era).filter(|_| self.is_remote()) {
            others.stream_opened(&self.common.name, caller, era);
        }
    }
}
