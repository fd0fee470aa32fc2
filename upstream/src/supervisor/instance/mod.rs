//! One running copy of an upstream: a process, or a session at a remote server.

mod health;
mod plan;
mod refresh;
mod report;
mod subscriptions;
mod supervise;

use std::{
    sync::{Arc, Weak, atomic::AtomicU64},
    time::{Duration, SystemTime},
};

use arc_swap::ArcSwap;
use portico_config::{Config, Launch, UpstreamConfig};
use portico_protocol::{
    CallError, Caller, Capabilities, Client, Era, Event, FailureReason, ListKind, Object, Revision,
    UpstreamFailure, redact::Redactor,
};
use portico_runtime::Budget;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

pub use self::subscriptions::Subscription;
use self::{refresh::Freshness, subscriptions::Topics};
use crate::{
    Fleet,
    catalog::{Listing, Source},
    credentials::Accounts,
    mcp::link::{Link, Observer},
    transport::StderrHistory,
};

/// A call waits for a restart that is this close, rather than fail.
const IMMINENT: Duration = Duration::from_secs(2);

/// How long a call waits for an upstream that has stopped answering to come back.
const UNRESPONSIVE_WAIT: Duration = Duration::from_millis(500);

/// Whom an instance serves.
#[derive(Clone)]
pub enum Role {
    /// Every caller.
    Shared,
    /// This caller alone, whose client decides the era and the capabilities offered.
    Dedicated(Caller, Client),
    /// Nobody: it reads the lists of a `per_caller` upstream for those who have no instance yet, then stops.
    Probe,
}

/// An upstream's settings, with those of the gateway that they came with.
pub struct Settings {
    pub gateway: Arc<Config>,
    pub upstream: Arc<UpstreamConfig>,
}

/// One value for the clients of each era, indexed by `era as usize`.
pub type ByEra<T> = [T; 2];

enum Phase {
    Starting,
    Up(ByEra<Arc<Link>>),
    Down {
        /// A phrase that follows the upstream's name.
        cause: String,
        /// When it can next be started, if ever.
        available: Option<Instant>,
    },
}

struct Status {
    phase: Phase,
    failed_starts: u64,
    restarts: u64,
    /// Counts changes to the launch settings.
    launches: u64,
    /// Whether its last start or run ended badly.
    has_failed: bool,
    /// Whether that was for want of a sign-in.
    needs_sign_in: bool,
    /// Set while its last start or run ended in silence: when that was, or when the present attempt to start began.
    unresponsive_since: Option<Instant>,
    /// Whether anyone has asked for it since it went down.
    wanted: bool,
    /// The transport and the revisions of its last good start.
    spoke: Option<(&'static str, Vec<Revision>)>,
    last_failure: Option<(SystemTime, String)>,
    published: Published,
    freshness: Freshness,
}

impl Status {
    /// From this moment calls wait for the new process, whenever the supervisor gets to it.
    fn relaunch(&mut self) {
        self.launches += 1;
        self.phase = Phase::Starting;
        self.unresponsive_since = None;
    }

    /// When a call that has been waiting since `asked` gives up, if the upstream is not expected to answer.
    fn give_up_at(&self, asked: Instant) -> Option<Instant> {
        let since = self.unresponsive_since?;
        Some(if matches!(self.phase, Phase::Starting) { since.min(asked) } else { asked } + UNRESPONSIVE_WAIT)
    }
}

/// What an instance contributes to the catalog.
#[derive(Clone, Default)]
pub struct Published {
    /// `None` until it has started once.
    pub listings: Option<ByEra<Arc<Listing>>>,
    /// Whether a start has failed, so that nothing is to be gained by waiting for its lists.
    pub has_failed: bool,
    /// Whether it has been given up on.
    pub withdrawn: bool,
}

impl Published {
    pub fn listing(&self, era: Era) -> Option<&Arc<Listing>> {
        self.listings.as_ref().filter(|_| !self.withdrawn).map(|listings| &listings[era as usize])
    }
}

pub struct Instance {
    pub name: Arc<str>,
    settings: ArcSwap<Settings>,
    pub role: Role,
    fleet: Weak<Fleet>,
    redactor: Arc<Redactor>,
    budget: Budget,
    accounts: Arc<Accounts>,
    status: watch::Sender<Status>,
    topics: Topics,
    pub stderr: Arc<StderrHistory>,
    /// Counts tool calls, any of which may have changed a list without a word.
    pub tool_calls: AtomicU64,
    stopping: CancellationToken,
}

impl Instance {
    /// Starts an instance, which runs until it or the fleet is stopped.
    pub fn start(fleet: &Arc<Fleet>, settings: Arc<Settings>, role: Role) -> Arc<Self> {
        let status = Status {
            phase: Phase::Starting,
            failed_starts: 0,
            restarts: 0,
            launches: 0,
            has_failed: false,
            needs_sign_in: false,
            unresponsive_since: None,
            wanted: false,
            spoke: None,
            last_failure: None,
            published: Published::default(),
            freshness: Freshness::default(),
        };
        let instance = Arc::new(Self {
            name: settings.upstream.name.as_str().into(),
            settings: ArcSwap::new(settings),
            role,
            fleet: Arc::downgrade(fleet),
            redactor: Arc::clone(&fleet.redactor),
            accounts: Arc::clone(&fleet.accounts),
            budget: fleet.budget().clone(),
            status: watch::Sender::new(status),
            topics: Topics::default(),
            stderr: Arc::default(),
            tool_calls: AtomicU64::new(0),
            stopping: fleet.stopping.child_token(),
        });
        fleet.tasks.spawn(Arc::clone(&instance).supervise());
        instance
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub fn config(&self) -> Arc<UpstreamConfig> {
        Arc::clone(&self.settings.load().upstream)
    }

    /// Takes on new settings, and returns whether it has to start again. The fleet publishes the change.
    pub fn reconfigure(&self, settings: &Arc<Settings>) -> bool {
        // Whoever reloads may just have mended what made it fail.
        let deserves_another_try = self.status.borrow().published.withdrawn
            && !matches!(settings.upstream.launch, Launch::Blocked(_));
        let relaunches = deserves_another_try || !settings.upstream.launches_like(&self.config());
        self.status.send_modify(|status| {
            self.settings.store(Arc::clone(settings));
            self.reshape(&mut status.published);
            if relaunches {
                status.relaunch();
            }
        });
        relaunches
    }

    /// Brings the lists into line with the current settings, from what the upstream listed.
    fn reshape(&self, published: &mut Published) {
        if let Some(listings) = &mut published.listings {
            Listing::reshape(
                listings,
                &Source { upstream: &self.name, settings: &self.settings(), redactor: &self.redactor },
            );
        }
    }

    /// Starts it again as if its launch settings had changed.
    pub fn restart(&self) {
        self.status.send_modify(Status::relaunch);
    }

    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub fn owner(&self) -> Option<&Caller> {
        match &self.role {
            Role::Dedicated(caller, _) => Some(caller),
            _ => None,
        }
    }

    /// What the configuration lets this upstream ask of clients.
    pub fn permitted(&self) -> Capabilities {
        let allowed = self.settings.load().upstream.client_capabilities;
        Capabilities::APPS
            .or(Capabilities::ELICITATION.when(allowed.elicitation))
            .or(Capabilities::SAMPLING.when(allowed.sampling))
            .or(Capabilities::ROOTS.when(allowed.roots))
    }

    pub fn published(&self) -> Published {
        self.status.borrow().published.clone()
    }

    /// Whether its first start has ended, well or badly.
    pub fn is_tried(&self) -> bool {
        let status = self.status.borrow();
        status.failed_starts > 0
            || status.published.listings.is_some() && !matches!(status.phase, Phase::Starting)
    }

    pub async fn tried(&self) {
        drop(
            self.status
                .subscribe()
                .wait_for(|status| !matches!(status.phase, Phase::Starting) || status.failed_starts > 0)
                .await,
        );
    }

    /// The link for a client of this era, if it is up.
    pub fn open_link(&self, era: Era) -> Option<Arc<Link>> {
        match &self.status.borrow().phase {
            Phase::Up(links) if !links[era as usize].is_closed() => Some(Arc::clone(&links[era as usize])),
            _ => None,
        }
    }

    /// The link for a client of this era, after one attempt to start if that is what it takes.
    pub async fn link(&self, era: Era) -> Result<Arc<Link>, CallError> {
        match self.open_link(era) {
            Some(link) => Ok(link),
            None => Box::pin(self.until(|| self.open_link(era))).await,
        }
    }

    /// Waits until it has lists to show.
    pub async fn listed(&self) -> Result<(), CallError> {
        let is_listed = |status: &Status| {
            status.published.listing(Era::Legacy).is_some() && !matches!(status.phase, Phase::Starting)
        };
        self.until(|| is_listed(&self.status.borrow()).then_some(())).await
    }

    async fn until<T>(&self, ready: impl Fn() -> Option<T>) -> Result<T, CallError> {
        let mut changes = self.status.subscribe();
        let failed_before = changes.borrow().failed_starts;
        let asked = Instant::now();
        loop {
            if let Some(value) = ready() {
                return Ok(value);
            }
            if let Status { phase: Phase::Down { cause, available }, failed_starts, needs_sign_in, .. } =
                &*self.status.borrow()
                && (*failed_starts > failed_before
                    || available.is_none_or(|at| at > Instant::now() + IMMINENT))
            {
                let reason =
                    if *needs_sign_in { FailureReason::NeedsSignIn } else { FailureReason::Unavailable };
                return Err(self.failure(reason, cause.clone()));
            }
            self.want(IMMINENT);
            let give_up_at = self.status.borrow().give_up_at(asked);
            // `self` holds the sender, so waiting for a change cannot fail.
            match give_up_at {
                None => drop(changes.changed().await),
                Some(deadline) if timeout_at(deadline, changes.changed()).await.is_ok() => {}
                Some(_) => {
                    let last_failure = self.status.borrow().last_failure.clone();
                    let cause = last_failure.map_or("does not answer".into(), |(_, cause)| cause);
                    return Err(self.failure(FailureReason::Unavailable, cause));
                }
            }
        }
    }

    /// Asks for another start, if it is down and can be started within `patience`.
    fn want(&self, patience: Duration) {
        self.status.send_if_modified(|status| {
            let can_start = matches!(status.phase, Phase::Down { available: Some(at), .. } if at <= Instant::now() + patience);
            can_start && !std::mem::replace(&mut status.wanted, true)
        });
    }

    pub fn failure(&self, reason: FailureReason, detail: String) -> CallError {
        UpstreamFailure::new(&self.name, reason, detail, false).into()
    }

    /// Changes what it contributes to the catalog, and tells the clients concerned.
    fn publish(&self, announced: &[(Era, ListKind)], change: impl FnOnce(&mut Published)) {
        self.status.send_modify(|status| {
            change(&mut status.published);
            // The settings may have changed while the lists were being read.
            self.reshape(&mut status.published);
        });
        if let Some(fleet) = self.fleet.upgrade() {
            fleet.republish(self, announced);
        }
    }
}

impl Observer for Instance {
    fn list_changed(&self, kind: ListKind, announced: Option<Era>) {
        self.status.send_modify(|status| status.freshness.mark(kind, announced));
    }

    fn resource_updated(&self, era: Era, mut params: Object) {
        self.redactor.content(&mut params);
        self.topics.publish(&self.name, era, params);
    }

    fn offer(&self, caller: &Caller, mut event: Event) -> Option<Event> {
        self.redactor.event(&mut event);
        self.fleet.upgrade()?.hub.offer(&self.name, caller, event)
    }
}
