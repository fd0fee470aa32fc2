//! One running copy of an upstream: a process, or a session at a remote server.
//!
//! An [`Instance`] is what calls and the catalog use. Its own task, in [`runner`], starts it and starts it again, and
//! while it is up also checks its [`health`], reads its [`lists`] and renews its [`topics`]. A common
//! instance also does the [`saving`] of its lists, and may [`sleep`].

mod backoff;
mod balancer;
pub mod conflict;
mod health;
mod history;
pub mod identity;
mod lists;
mod observer;
pub mod own_lists;
mod pool_state;
mod probe;
mod processes;
mod refresh;
pub mod restart;
mod role;
mod runner;
mod saving;
mod session;
mod shared;
mod sleep;
mod start;
mod state;
mod topics;
pub mod url_links;
mod usage;
mod waiting;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use arc_swap::ArcSwap;
use portico_config::{Launch, UpstreamConfig};
use portico_protocol::{
    Call, CallError, Caller, Capabilities, Client, Era, FailureReason, ListKind, Refusal, UpstreamFailure,
    redact::Redactor,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::{
    health::ServerLoad,
    pool_state::PoolState,
    processes::Processes,
    state::{Phase, State},
    topics::Topics,
    usage::Usage,
};
pub use self::{identity::Identity, role::Role, shared::Shared, topics::Subscription};
use crate::{
    catalog::{ByEra, List, Listing, PublishedLists, Settings, Source},
    mcp::{link::Link, url_mark},
    status::UpstreamStatus,
    transport::StderrHistory,
};

pub struct Instance {
    pub name: Arc<str>,
    pub role: Role,
    pub shared: Arc<Shared>,
    /// Whether it, and every other instance of its pool, is a session at a remote server.
    pub is_remote: bool,
    /// Whether its upstream's credentials or identity vary by caller. A pool keeps this for life.
    pub varies: bool,
    pub pool_state: Arc<PoolState>,
    /// If it acts as its caller, this knows that caller's keys too.
    pub redactor: Arc<Redactor>,
    pub stderr: Arc<StderrHistory>,
    /// Counts tool calls, any of which may have changed a list without an announcement.
    pub tool_calls: AtomicU64,
    pub usage: Usage,
    /// Whether a caller has sent it a call, an answer or a relayed request since it last started.
    is_used: AtomicBool,
    /// The children of its pool, and of the pool that it has replaced.
    pub processes: Arc<Processes>,
    settings: ArcSwap<Settings>,
    state: watch::Sender<State>,
    topics: Topics,
    /// What the instances of its pool have asked of their server, if that is a remote one.
    remote_load: Arc<ServerLoad>,
    stopping: CancellationToken,
    /// Cancelled when it stops, or earlier if it is left to finish its calls.
    retiring: CancellationToken,
}

impl Instance {
    /// Starts an instance, which runs until it, its common instance or the supervisor is stopped.
    pub fn start(
        shared: Arc<Shared>,
        processes: Arc<Processes>,
        settings: Arc<Settings>,
        role: Role,
    ) -> Arc<Self> {
        let stopping = role.common().map_or(&shared.stopping, |common| &common.stopping).child_token();
        let instance = Arc::new(Self {
            name: settings.upstream.name.as_str().into(),
            is_remote: matches!(settings.upstream.launch, Launch::Remote(_)),
            varies: settings.upstream.varies_by_caller(),
            pool_state: role.common().map(|common| Arc::clone(&common.pool_state)).unwrap_or_default(),
            redactor: role
                .identity()
                .map_or_else(|| Arc::clone(&shared.redactor), |own| own.redactor(&shared)),
            stderr: Arc::default(),
            tool_calls: AtomicU64::new(0),
            usage: Usage::default(),
            is_used: AtomicBool::new(false),
            processes,
            settings: ArcSwap::new(settings),
            state: watch::Sender::default(),
            topics: Topics::default(),
            remote_load: role.common().map(|common| Arc::clone(&common.remote_load)).unwrap_or_default(),
            retiring: stopping.child_token(),
            stopping,
            role,
            shared,
        });
        instance.shared.tasks.spawn(runner::run(Arc::clone(&instance)));
        instance
    }

    /// Starts another instance of the same upstream, for one caller alone.
    pub fn start_personal(
        self: &Arc<Self>,
        caller: Caller,
        client: Option<Client>,
        identity: Option<Arc<Identity>>,
    ) -> Arc<Self> {
        let settings = self.settings();
        let role = Role::Personal { caller, client, common: Arc::clone(self), identity };
        Self::start(Arc::clone(&self.shared), Arc::clone(&self.processes), settings, role)
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub fn config(&self) -> Arc<UpstreamConfig> {
        Arc::clone(&self.settings.load().upstream)
    }

    /// Takes on new settings, and returns whether it has to start again. The caller reports the changed lists.
    pub fn reconfigure(&self, settings: &Arc<Settings>) -> bool {
        // Whoever reloads may just have mended what made it fail.
        let deserves_another_try =
            self.state.borrow().lists.is_withdrawn && !matches!(settings.upstream.launch, Launch::Blocked(_));
        let is_new_launch = !settings.upstream.launches_like(&self.config());
        let relaunches = deserves_another_try || is_new_launch;
        // Every call reads the state, so the lists are reshaped before it is locked. Only lists that have changed
        // meanwhile are reshaped under the lock.
        let earlier = self.lists().listings;
        let mut reshaped = earlier.clone();
        let source = Source { upstream: &self.name, settings, redactor: &self.redactor };
        reshaped.iter_mut().for_each(|listings| Listing::reshape(listings, &source));
        self.state.send_modify(|state| {
            self.settings.store(Arc::clone(settings));
            if addresses(&state.lists.listings) == addresses(&earlier) {
                state.lists.listings = reshaped;
            }
            self.reshape(&mut state.lists);
            state.is_wanted |= state.is_asleep() && !settings.upstream.starts_on_demand;
            if is_new_launch && self.role.common().is_none() {
                state.lists.is_outdated = true;
                state.lists.wait_has_ended = false;
            }
            if relaunches {
                state.relaunch();
            }
        });
        relaunches
    }

    /// Brings the lists into line with the current settings, from what the upstream listed, and has them compared with
    /// their pins.
    fn reshape(&self, lists: &mut PublishedLists) {
        if let Some(listings) = &mut lists.listings {
            let settings = &self.settings.load_full();
            let source = Source { upstream: &self.name, settings, redactor: &self.redactor };
            Listing::reshape(listings, &source);
            if let Some(monitor) = self.shared.pin_monitor.get() {
                monitor.observe(listings, settings, &self.redactor, self.role.caller());
            }
        }
    }

    /// Starts it again as if its launch settings had changed.
    pub fn restart(&self) {
        self.state.send_modify(State::relaunch);
    }

    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// Lets go of whatever would keep it in use for ever, so that only its calls do.
    pub fn retire(&self) {
        self.retiring.cancel();
    }

    /// Resolves once it has been retired or stopped.
    pub fn retired(&self) -> impl Future<Output = ()> + Send + use<> {
        self.retiring.clone().cancelled_owned()
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state.borrow().phase, Phase::Up(_))
    }

    /// Whether stopping it could lose something. One that acts as its caller may have been started only for a list.
    pub fn may_have_state(&self) -> bool {
        self.is_up() && (self.is_used() || !self.varies)
    }

    /// Whether its last start or run ended badly.
    pub fn has_failed(&self) -> bool {
        self.state.borrow().has_failed
    }

    pub fn last_caller_failure(&self) -> Option<(SystemTime, String)> {
        self.state.borrow().last_caller_failure.clone()
    }

    /// What the configuration lets this upstream ask of clients.
    pub fn permitted(&self) -> Capabilities {
        let allowed = self.settings.load().upstream.client_capabilities;
        let mut permitted = Capabilities::APPS;
        permitted.set(Capabilities::ELICITATION, allowed.elicitation);
        permitted.set(Capabilities::SAMPLING, allowed.sampling);
        permitted.set(Capabilities::ROOTS, allowed.roots);
        permitted
    }

    /// The client capabilities that the gateway declares to it.
    fn offered(&self) -> Capabilities {
        self.role.client().map_or(self.permitted(), |client| self.permitted() & client.capabilities)
    }

    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    fn note_use(&self) {
        // Every call comes here, and only reading keeps the flag in each core's cache.
        if !self.is_used() {
            self.is_used.store(true, Relaxed);
        }
    }

    pub fn status(&self) -> UpstreamStatus {
        let listing = self.listing(Era::Legacy);
        let listing = listing.as_ref();
        let state = self.state.borrow();
        let summary = state.summary(matches!(self.role, Role::Probe));
        UpstreamStatus {
            upstream: self.config(),
            state: summary,
            error: match &state.phase {
                _ if summary.is_up() => None,
                Phase::Down { cause, .. } => Some(cause.clone()),
                _ => Some("is not up".into()),
            },
            first_start: state.first_start,
            transport: state.transport,
            revisions: state.revisions.clone(),
            counts: ListKind::ALL.map(|kind| listing.map_or(0, |listing| listing.entries(kind).len())),
            instances: None,
            restarts: state.restarts,
            last_failure: state.last_failure.clone(),
        }
    }

    /// Resolves once the instance is up or down, or at once if any start has failed before.
    pub async fn start_ended(&self) {
        drop(self.state.subscribe().wait_for(|state| !state.is_starting() || state.failed_starts > 0).await);
    }

    /// Resolves once its child can have opened its port, which a sleeping one is woken for. It must be leased.
    pub async fn prepare_for_relay(&self) {
        if sleep::idle_timeout(self).is_some() {
            drop(waiting::until_up(self, Era::Legacy).await);
        } else {
            self.start_ended().await;
        }
        if sleep::may_sleep(self) {
            self.note_use();
        }
    }

    /// The link for a client of this era, if the instance is up.
    pub fn open_link(&self, era: Era) -> Option<Arc<Link>> {
        match &self.state.borrow().phase {
            Phase::Up(links) if !links[era as usize].is_closed() => Some(Arc::clone(&links[era as usize])),
            _ => None,
        }
    }

    /// The link for a call, after one attempt to start if that is what it takes.
    pub async fn link(self: &Arc<Self>, call: &Call) -> Result<Arc<Link>, CallError> {
        let era = call.client.revision.era();
        let mut link = match self.balanced_link(call, era).or_else(|| self.open_link(era)) {
            Some(link) => link,
            None => Box::pin(waiting::for_link(self, call, era)).await?,
        };
        if let Some(own) = link.url_position()
            && let Some(asked) = url_mark::read(&call.params).filter(|asked| *asked != own)
        {
            link = Box::pin(url_links::open_for_a_while(self, asked, era)).await?;
        }
        self.note_use();
        if self.role.is_session() {
            session::listen(self, &link).await;
        }
        Ok(link)
    }

    /// The link to whichever of several URLs is to take a call, if the call needs no session.
    fn balanced_link(&self, call: &Call, era: Era) -> Option<Arc<Link>> {
        let settings = self.settings.load();
        let remote = settings
            .upstream
            .remote()
            .filter(|it| !it.other_urls.is_empty() && self.role.common().is_none())?;
        self.pool_state.balancer.link_for_call(remote.balance, era, url_mark::read(&call.params))
    }

    /// Any link of this era, which shows whether the server keeps sessions.
    pub fn any_link(&self, era: Era) -> Option<Arc<Link>> {
        self.open_link(era).or_else(|| self.pool_state.balancer.any_link(era))
    }

    /// Waits until it is up, after one attempt to start if that is what it takes.
    pub async fn until_up(&self, era: Era) -> Result<(), CallError> {
        waiting::until_up(self, era).await.map(drop)
    }

    /// The refusal that an error comes to, if the instance acts as its caller and that caller must put it right.
    pub fn refusal_for(&self, error: &CallError) -> Option<Refusal> {
        self.role.identity()?.refusal_for(&self.shared, &self.config(), error)
    }

    /// Has the upstream's probe run again, to find out whether what has failed for this caller would for anyone.
    pub fn request_probe(&self) {
        if let Some(probe) = self.role.common().filter(|common| matches!(common.role, Role::Probe)) {
            probe.state.send_modify(|state| state.needs_check |= !state.has_failed);
        }
    }

    /// Has each list reread when a client next asks for it.
    pub fn distrust_lists(&self) {
        self.state.send_modify(|state| state.freshness.iter_mut().for_each(|list| list.read_at = None));
    }

    /// Resolves with its lists, once they are not these.
    pub async fn lists_other_than(&self, known: Option<ByEra<Arc<Listing>>>) -> Option<ByEra<Arc<Listing>>> {
        let differ = |state: &State| addresses(&state.lists.listings) != addresses(&known);
        self.state.subscribe().wait_for(differ).await.ok()?.lists.listings.clone()
    }

    /// Waits until it has lists to show.
    pub async fn listed(&self) -> Result<(), CallError> {
        waiting::until(self, || {
            self.listing(Era::Legacy).filter(|_| !self.state.borrow().is_starting()).map(drop)
        })
        .await
    }

    pub fn failure(&self, reason: FailureReason, detail: String) -> CallError {
        UpstreamFailure::new(&self.name, reason, detail, false).into()
    }

    pub fn lists(&self) -> PublishedLists {
        self.state.borrow().lists.clone()
    }

    /// What it shows, which for a caller's instance is mostly what the common one does.
    fn listing(&self, era: Era) -> Option<Arc<Listing>> {
        let own = self.state.borrow().lists.listing(era).cloned();
        own.or_else(|| self.role.common()?.listing(era))
    }

    fn list(&self, era: Era, kind: ListKind) -> Option<List> {
        Some(self.listing(era)?.list(kind).clone())
    }

    /// Gives a list that is, or may be, out of date a moment to be reread.
    pub async fn refresh(&self, kind: ListKind, era: Era) {
        refresh::if_stale(self, kind, era).await;
    }

    /// Changes what it contributes to the catalog, and reports that.
    fn publish(&self, announced: &[(Era, ListKind)], change: impl FnOnce(&mut PublishedLists)) {
        // An instance that acts as its caller reads all of its lists itself.
        let common = self.role.common().filter(|_| !self.varies).and_then(|common| common.lists().listings);
        self.state.send_modify(|state| {
            state.lists.listings = state.lists.listings.take().or(common);
            change(&mut state.lists);
            // The settings may have changed while the lists were being read.
            self.reshape(&mut state.lists);
        });
        self.report_lists(announced);
    }

    pub fn report_lists(&self, announced: &[(Era, ListKind)]) {
        let Some(sink) = self.shared.sink.upgrade() else { return };
        let changes = sink.lists_changed(&self.name, self.role.caller(), announced);
        if let Some((caller, others)) = self.role.caller().zip(self.shared.other_replicas())
            && !changes.is_empty()
        {
            others.lists_changed(&self.name, caller, changes);
        }
    }
}

/// Lists never change in place, so equal addresses mean equal lists.
fn addresses(listings: &Option<ByEra<Arc<Listing>>>) -> Option<ByEra<*const Listing>> {
    listings.as_ref().map(|both| both.each_ref().map(Arc::as_ptr))
}
