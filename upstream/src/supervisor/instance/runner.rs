//! The task that starts an instance, and starts it again.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use futures_util::future::{FutureExt, OptionFuture, join};
use portico_config::Launch;
use portico_protocol::{CallError, Caller, Era, FailureReason, ListKind};
use portico_telemetry::Incident;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Instance, Role,
    backoff::{Backoff, RECONNECT_INTERVAL},
    health::{self, ServerLoad},
    lists::ListReader,
    processes::{HANDOVER_TIMEOUT, ProcessPermit, Purpose},
    saving::ListSaver,
    session,
    sleep::{fall_asleep, may_sleep, until_asleep},
    state::{Phase, State},
};
use crate::{
    catalog::{ByEra, Listing},
    mcp::link::{Link, LinkContext, connect, start_timeout},
    transport::StderrTail,
};

/// After an instance has been up for this long, its earlier failures no longer count.
const FAILURE_COUNT_LIFETIME: Duration = Duration::from_secs(60);
/// How long a start waits on lists while the upstream waits on a question that nobody can be asked yet.
const HELD_QUESTION_TIMEOUT: Duration = Duration::from_secs(1);
/// A list starts a probe again once its lists are this old.
const PROBED_LISTS_LIFETIME: Duration = Duration::from_secs(86_400);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How one start, and the run that followed it, ended. Each `String` is a phrase that follows the upstream's name.
enum Ended {
    /// It never came up.
    Failed(String),
    /// It did not come up in time.
    TimedOut(String),
    /// It cannot come up until someone signs in.
    NeedsSignIn(String),
    /// It was up, and stopped answering.
    Unresponsive(String),
    /// It was up, and one of its links closed.
    Lost,
    /// A probe has the lists, which were read this long ago.
    Probed(Duration),
    /// Nobody is using it, and it starts on demand.
    Asleep,
}

/// Runs an instance until it is stopped.
pub async fn run(instance: Arc<Instance>) {
    let created = Instant::now();
    // The account is held from one start to the next, so that what it has in memory lasts.
    let mut account;
    let mut last_config = None;
    while !instance.stopping.is_cancelled() {
        let mut changes = instance.state.subscribe();
        let relaunches = changes.borrow().relaunches;
        let is_new_launch =
            last_config.replace(instance.config()).is_none_or(|last| !instance.config().launches_like(&last));
        let saver = ListSaver::of(&instance, is_new_launch);
        let mut runner = Runner::new(&instance, saver.as_deref(), created);
        account = instance.shared.accounts.of(&instance.name, &instance.config().launch);
        // The common instance watches the store on behalf of all the callers' sessions.
        let session_change =
            account.clone().map(|account| Box::pin(account.session_change(!instance.role.is_session())));
        let restoring = saver.as_ref().map(|saver| Box::pin(saver.run(account.as_deref())));
        tokio::select! {
            biased;
            () = instance.stopping.cancelled() => {}
            _ = changes.wait_for(|state| state.relaunches != relaunches) => {}
            // Whoever is signed in now may be shown other tools, and must not inherit a session.
            Some(()) = OptionFuture::from(session_change) => {}
            _ = join(OptionFuture::from(restoring), Box::pin(runner.keep_running())) => {}
        }
        instance.state.send_modify(State::begin_start);
        if let Some(context) = runner.context {
            let closing = close_when_drained(context, runner.links, instance.stopping.clone());
            // The old process may hold a port or a lock, so the new one gives it a moment to go.
            drop(timeout(HANDOVER_TIMEOUT, instance.shared.tasks.spawn(closing)).await);
        }
    }
    instance.state.send_modify(|state| state.phase = Phase::down(None, "has been stopped".into()));
}

/// Closes links once their calls are done, or at once if the instance is stopping.
async fn close_when_drained(context: Arc<LinkContext>, links: Vec<Arc<Link>>, stopping: CancellationToken) {
    while links.iter().any(|link| link.pending.lock().has_calls_up_to(u64::MAX))
        && stopping.run_until_cancelled(sleep(DRAIN_POLL_INTERVAL)).await.is_some()
    {}
    context.closing.cancel();
    context.tasks.close();
    context.tasks.wait().await;
}

/// Starts an instance again and again under one set of launch settings.
struct Runner<'a> {
    instance: &'a Arc<Instance>,
    saver: Option<&'a ListSaver<'a>>,
    created: Instant,
    /// How many starts or runs in a row have failed.
    failures: u32,
    /// Whether the latest start succeeded, or `None` before the first.
    came_up: Option<bool>,
    /// Whether it is a probe that has read the lists.
    has_probed: bool,
    /// This and `links` belong to the latest start, and have to be closed when the runner is interrupted.
    context: Option<Arc<LinkContext>>,
    links: Vec<Arc<Link>>,
}

impl<'a> Runner<'a> {
    fn new(instance: &'a Arc<Instance>, saver: Option<&'a ListSaver<'a>>, created: Instant) -> Self {
        Self {
            instance,
            saver,
            created,
            failures: 0,
            came_up: None,
            has_probed: false,
            context: None,
            links: Vec::new(),
        }
    }

    async fn keep_running(&mut self) {
        if let Some(ended) = self.skip_first_start().await {
            let backoff = self.record_end(ended);
            self.wait_for_next_start(Instant::now(), backoff).await;
            self.instance.state.send_modify(State::begin_start);
        }
        loop {
            let permit = Box::pin(self.wait_for_turn()).await;
            // All the instances of a remote upstream lead to the same server, while each child is its own.
            let is_remote = matches!(self.instance.config().launch, Launch::Remote(_));
            let load = if is_remote { Arc::clone(&self.instance.remote_load) } else { Arc::default() };
            let context = self.new_context(&load);
            self.context = Some(Arc::clone(&context));
            self.links.clear();
            if let Some(permit) = permit {
                // The child may outlive this runner, while it finishes its calls.
                let tasks = context.tasks.clone();
                tokio::spawn(async move { tasks.wait().map(|()| drop(permit)).await });
            }
            let ended = self.run_once(&context, &load).await;
            context.closing.cancel();
            context.tasks.close();
            // Callers hear of any other end at once, while the child may take seconds to go.
            if matches!(ended, Ended::Lost | Ended::Probed(_)) {
                context.tasks.wait().await;
            }
            let ended_at = Instant::now();
            let backoff = self.record_end(ended);
            context.tasks.wait().await;
            self.wait_for_next_start(ended_at, backoff).await;
            let mut is_restart = false;
            self.instance.state.send_modify(|state| {
                state.begin_start();
                state.unresponsive_since = state.unresponsive_since.map(|_| Instant::now());
                is_restart = state.has_failed && !state.needs_sign_in && !self.instance.role.is_session();
            });
            // The common instance keeps the count, since callers' instances come and go.
            let common = self.instance.role.common().unwrap_or(self.instance);
            common.state.send_modify(|state| state.restarts += u64::from(is_restart));
        }
    }

    /// A child that starts on demand and has saved lists goes on as if it had just run.
    async fn skip_first_start(&self) -> Option<Ended> {
        let age = self.saver.filter(|_| self.instance.config().starts_on_demand)?.restored().await?;
        match self.instance.role {
            // A reload may have taken `idle_timeout` away meanwhile.
            _ if !self.instance.config().starts_on_demand => None,
            Role::Probe => Some(Ended::Probed(age)),
            _ => fall_asleep(self.instance).then_some(Ended::Asleep),
        }
    }

    /// Waits until a child may be started, or until a caller's session is needed.
    async fn wait_for_turn(&self) -> Option<ProcessPermit> {
        let instance = self.instance;
        if instance.role.is_session() {
            if instance.lists().listings.is_some() {
                instance.publish(&[], |lists| lists.listings = None);
            }
            instance.usage.next_use().await;
        }
        if !matches!(instance.config().launch, Launch::Command(_)) {
            return None;
        }
        let processes = &instance.processes;
        let is_first = instance.state.borrow().first_start.is_none();
        Some(match &instance.role {
            Role::Personal { caller, .. } => {
                if is_first {
                    processes.hand_over_for(caller).await;
                }
                let permit = processes.add_for_caller(caller, || instance.config().max_instances).await;
                instance.state.send_modify(|state| state.started_at = Some(Instant::now()));
                permit
            }
            Role::Probe => processes.add_after_handover(Purpose::Probe).await,
            _ if is_first => processes.add_after_handover(Purpose::Shared).await,
            _ => processes.add(Purpose::Shared),
        })
    }

    fn new_context(&self, load: &ServerLoad) -> Arc<LinkContext> {
        let instance = self.instance;
        let era = instance.role.client().map_or(Era::Legacy, |client| client.revision.era());
        Arc::new(LinkContext {
            upstream: Arc::clone(&instance.name),
            owner: instance.role.owner().map(|caller| (caller.clone(), era)),
            offer: instance.offered(),
            separates_cookies: instance.role.owner().is_none()
                && instance.config().instance.separates_callers(),
            message_limit: instance.settings.load().gateway.message_limit,
            budget: instance.shared.budget.clone(),
            launcher: Arc::clone(&instance.shared.launcher),
            installed: instance.config().install.as_ref().map(|install| install.directory.clone()),
            observer: Arc::downgrade(instance) as Weak<_>,
            stderr: Arc::new(StderrTail::new(Arc::clone(&instance.stderr))),
            answered_calls: Arc::clone(&load.answered_calls),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    async fn run_once(&mut self, context: &Arc<LinkContext>, load: &ServerLoad) -> Ended {
        let instance = self.instance;
        instance.is_used.store(false, Relaxed);
        let stderr = || context.stderr.stderr_suffix();
        let links = match timeout(start_timeout(&instance.config()), Box::pin(self.start(context))).await {
            Ok(Ok(links)) => links,
            Ok(Err(CallError::Failed(failure))) if failure.reason == FailureReason::NeedsSignIn => {
                return Ended::NeedsSignIn(failure.detail);
            }
            Ok(Err(CallError::Failed(failure))) => return Ended::Failed(failure.detail),
            Ok(Err(error)) => return Ended::Failed(format!("refused to start: {error}{}", stderr())),
            Err(_) => {
                let limit = instance.config().startup_timeout;
                let cause = format!("did not start within startup_timeout ({limit:?}){}", stderr());
                return Ended::TimedOut(cause);
            }
        };
        self.came_up = Some(true);
        self.saver.inspect(|saver| saver.save_if_unused());
        if matches!(instance.role, Role::Probe) {
            return Ended::Probed(Duration::ZERO);
        }
        let since = Instant::now();
        self.links.extend(links.clone());
        self.enter(Phase::Up(links.clone()), |_| {});
        let lists = ListReader { instance, links: &links, saver: self.saver };
        let falling_asleep = may_sleep(instance).then(|| Box::pin(until_asleep(instance, &links)));
        let ended = tokio::select! {
            () = links[0].closed() => Ended::Lost,
            () = links[1].closed() => Ended::Lost,
            cause = health::until_unresponsive(instance, &links, load) => {
                links.iter().for_each(|link| link.close_as_unresponsive(&cause));
                Ended::Unresponsive(cause)
            }
            Some(()) = OptionFuture::from(falling_asleep) => Ended::Asleep,
            () = session::listen_while_needed(instance, &links), if instance.role.is_session() => Ended::Lost,
            _ = async { tokio::join!(lists.keep_fresh(), instance.topics.renew(instance)) } => Ended::Lost,
        };
        if since.elapsed() >= FAILURE_COUNT_LIFETIME {
            self.failures = 0;
        }
        ended
    }

    /// Connects, and publishes the lists.
    async fn start(&self, context: &Arc<LinkContext>) -> Result<ByEra<Arc<Link>>, CallError> {
        let instance = self.instance;
        let config = instance.config();
        let links = match instance.role.common().filter(|_| instance.role.is_session()) {
            Some(common) => session::open(common, context).await?,
            None => {
                let credentials = instance.shared.accounts.of(&instance.name, &config.launch);
                connect(
                    &config,
                    &instance.folder_key(),
                    credentials.map(|account| Box::new(account) as _),
                    context,
                )
                .await?
            }
        };
        let mut revisions = links.each_ref().map(|link| link.server().revision).to_vec();
        revisions.dedup();
        // A session that is offered what the common one was has no reason to list anything else.
        let listings = if instance.role.is_session() && instance.role.client().is_none() {
            instance.state.send_modify(|state| state.freshness = Default::default());
            None
        } else {
            let listings = self.read_lists(&links).await?;
            tracing::info!(
                upstream = %instance.name,
                caller = instance.role.owner().map(tracing::field::display),
                tools = listings[0].entries(ListKind::Tools).len(),
                "up, speaking {}",
                revisions.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
            );
            Some(listings)
        };
        instance.state.send_modify(|state| {
            state.has_failed = false;
            state.needs_sign_in = false;
            state.unresponsive_since = None;
            state.transport = Some(links[0].transport.name());
            state.revisions = revisions;
        });
        if listings.is_some() {
            instance.publish(&[], |lists| {
                lists.listings = listings;
                lists.is_withdrawn = false;
            });
        }
        Ok(links)
    }

    async fn read_lists(&self, links: &ByEra<Arc<Link>>) -> Result<ByEra<Arc<Listing>>, CallError> {
        let reader = ListReader { instance: self.instance, links, saver: None };
        let mut reading = std::pin::pin!(reader.read_all());
        loop {
            match timeout(HELD_QUESTION_TIMEOUT, &mut reading).await {
                Ok(listings) => return listings,
                Err(_) => drop(links[Era::Legacy as usize].questions.take_held()),
            }
        }
    }

    /// Ends a start or a run, together with whatever else `change` does to the state.
    fn enter(&self, phase: Phase, change: impl FnOnce(&mut State)) {
        self.instance.state.send_modify(|state| {
            state.phase = phase;
            state.first_start.get_or_insert_with(|| self.created.elapsed());
            change(state);
        });
    }

    fn record_end(&mut self, ended: Ended) -> Backoff {
        let name = &self.instance.name;
        let config = self.instance.config();
        let failed_to_start = matches!(ended, Ended::Failed(_) | Ended::TimedOut(_));
        let is_silent = matches!(ended, Ended::TimedOut(_) | Ended::Unresponsive(..));
        let (incident, mut cause) = match ended {
            Ended::Failed(cause) | Ended::TimedOut(cause) => (Incident::UpstreamStartFailed, cause),
            Ended::Unresponsive(cause) => (Incident::UpstreamUnresponsive, cause),
            Ended::Lost => {
                let cause =
                    self.links.iter().find_map(|link| link.cause.get()).map(|cause| cause.detail.clone());
                (Incident::UpstreamLost, cause.unwrap_or(FailureReason::Disconnected.name().into()))
            }
            Ended::NeedsSignIn(cause) => return self.record_missing_sign_in(cause),
            Ended::Probed(age) => return self.record_probe(age),
            Ended::Asleep => return self.record_sleep(),
        };
        if incident == Incident::UpstreamLost && self.instance.role.is_session() {
            return self.record_ended_session(cause);
        }
        match failed_to_start {
            true => self.instance.explain_failed_start(&mut cause),
            false if is_silent => {}
            false => self.instance.explain_early_exit(&mut cause),
        }
        let whose =
            self.instance.role.caller().map(|caller| format!("failed for {caller}: it ")).unwrap_or_default();
        if let Some(common) = self.instance.role.common() {
            let is_newly_failing = failed_to_start && self.came_up.replace(false) != Some(false);
            common.state.send_modify(|state| {
                state.last_caller_failure = Some((SystemTime::now(), format!("{whose}{cause}")));
                state.needs_check |=
                    is_newly_failing && !self.instance.role.is_session() && !state.has_failed;
            });
        }
        self.failures = self.failures.saturating_add(1);
        let failures = self.failures;
        let backoff = Backoff::after(failures, config.restart, &config.launch);
        let subject = self.instance.role.caller().map_or("", Caller::name);
        incident.report(name, subject, format_args!("{name} {whose}{cause}"));
        if backoff.unasked.is_none() && !matches!(config.launch, Launch::Blocked(_)) {
            let detail = match backoff.on_demand {
                Some(_) => &format!(
                    "gave up after {failures} failures in a row; a request after max_backoff tries again"
                ),
                None => "restart.enabled is false, so it stays down",
            };
            let whose =
                self.instance.role.caller().map(|caller| format!("for {caller} alone: ")).unwrap_or_default();
            Incident::UpstreamGaveUp.report(name, subject, format_args!("{whose}{detail}"));
        }
        self.instance.publish(&[], |lists| {
            lists.has_failed = true;
            // These settings have worked, so what stops a later probe may be no more than one caller's leavings.
            lists.is_withdrawn = backoff.unasked.is_none() && !self.has_probed;
        });
        self.enter(Phase::down(backoff.on_demand, cause.clone()), |state| {
            state.last_failure = Some((SystemTime::now(), cause));
            state.failed_starts += u64::from(failed_to_start);
            state.unresponsive_since = is_silent.then(Instant::now);
            state.has_failed = true;
            state.needs_sign_in = false;
        });
        backoff
    }

    fn record_probe(&mut self, age: Duration) -> Backoff {
        self.failures = 0;
        self.has_probed = true;
        let backoff = Backoff { on_demand: Some(PROBED_LISTS_LIFETIME.saturating_sub(age)), unasked: None };
        self.enter(Phase::down(backoff.on_demand, "is idle".into()), |state| state.has_failed = false);
        backoff
    }

    fn record_sleep(&mut self) -> Backoff {
        tracing::info!(upstream = %self.instance.name, "asleep until a call needs it");
        self.failures = 0;
        self.saver.inspect(|saver| saver.show_unused());
        self.enter(Phase::Asleep, |state| state.has_failed = false);
        Backoff { on_demand: Some(Duration::ZERO), unasked: None }
    }

    /// Servers end the sessions that are idle, so this is no failure. The caller's next call opens another.
    fn record_ended_session(&mut self, cause: String) -> Backoff {
        let caller = self.instance.role.caller().map(tracing::field::display);
        tracing::info!(upstream = %self.instance.name, caller, "a caller's session is over: the upstream {cause}");
        let config = self.instance.config();
        self.failures = self.failures.saturating_add(1);
        let backoff = Backoff::after(self.failures, config.restart, &config.launch);
        self.enter(Phase::down(backoff.on_demand, cause), |_| {});
        backoff
    }

    /// The tools stay listed, so that a call to one is told what to do. A sign-in starts the instance again.
    fn record_missing_sign_in(&self, cause: String) -> Backoff {
        let name = &self.instance.name;
        if !self.instance.state.borrow().needs_sign_in {
            Incident::UpstreamNeedsSignIn.report(name, "", format_args!("{name} {cause}"));
        }
        self.instance.publish(&[], |lists| lists.has_failed = true);
        let backoff = Backoff { on_demand: Some(RECONNECT_INTERVAL), unasked: None };
        self.enter(Phase::down(backoff.on_demand, cause), |state| {
            state.failed_starts += 1;
            state.unresponsive_since = None;
            state.has_failed = true;
            state.needs_sign_in = true;
        });
        backoff
    }

    async fn wait_for_next_start(&self, ended_at: Instant, backoff: Backoff) {
        let after = |delay: Option<Duration>| async move {
            match delay {
                Some(delay) => sleep_until(ended_at + delay).await,
                None => std::future::pending().await,
            }
        };
        let asked = async {
            after(backoff.on_demand).await;
            drop(self.instance.state.subscribe().wait_for(|state| state.is_wanted).await);
        };
        let mut changes = self.instance.state.subscribe();
        tokio::select! {
            () = asked => {}
            () = after(backoff.unasked) => {}
            () = changes.wait_for(|state| state.needs_check).map(drop) => {}
        }
        // Once there are lists to show, a probe is not worth getting in the way of a caller's child.
        if matches!(self.instance.role, Role::Probe) && self.instance.listing(Era::Legacy).is_some() {
            self.instance.processes.all_gone().await;
        }
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use portico_config::{Process, Restart, Sources, load_single};
    use portico_protocol::{Call, Client, Revision};
    use portico_runtime::Budget;

    use super::*;
    use crate::{
        catalog::Catalogs,
        credentials::Accounts,
        notify::Subscriptions,
        status::UpstreamState,
        supervisor::{Sink, Supervisor},
    };

    /// Supervises a child that shakes hands, lists no tools, then exits on the next request.
    fn supervisor(restart: Restart) -> Arc<Supervisor> {
        let script = r#"read _; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}}'
            read _; read _; echo '{"jsonrpc":"2.0","id":2,"result":{"tools":[]}}'; read _"#;
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let loaded = load_single(&sources, "up", "/bin/sh".into(), vec!["-c".into(), script.into()]).unwrap();
        let mut config = loaded.config;
        Arc::get_mut(&mut config.upstreams[0]).unwrap().restart = restart;
        let config = Arc::new(config);
        let budget = Budget::new(config.max_calls, config.buffer_limit);
        let catalogs = Catalogs::new(Arc::clone(&config));
        let sink = Sink::new(Arc::clone(&catalogs), Subscriptions::new(catalogs, &budget));
        let accounts = Arc::new(Accounts::new(portico_store::Store::of(&config), Arc::default()));
        let supervisor = Supervisor::new(
            config,
            sink,
            budget,
            Arc::default(),
            accounts,
            portico_sandbox::Launcher::unconfined(),
        );
        supervisor.start(None);
        supervisor
    }

    #[tokio::test]
    async fn an_upstream_that_restarts_leaves_the_gateway_ready() {
        let supervisor = supervisor(Restart::NEVER);
        assert!(!supervisor.is_ready());
        supervisor.first_starts().await;
        supervisor.restart("up");
        assert_eq!(supervisor.statuses()[0].state, UpstreamState::Starting);
        assert!(supervisor.is_ready());
        supervisor.stop().await;
    }

    #[tokio::test]
    async fn a_stable_minute_resets_the_count_of_failures() {
        let supervisor = supervisor(Restart {
            enabled: true,
            initial_backoff: Duration::ZERO,
            max_backoff: Duration::from_secs(5),
            max_attempts: 1,
        });
        let call = Call { client: Client::bare(Revision::LAST_LEGACY), ..Call::example("up", "tool") };
        let instance = &supervisor.pool("up").unwrap().common;

        for uptime in [Duration::ZERO, FAILURE_COUNT_LIFETIME, Duration::ZERO] {
            let link = instance.link(&call).await.expect("it is restarted");
            // Time runs while the child works, or every timeout would fire at once.
            tokio::time::pause();
            tokio::time::advance(uptime).await;
            tokio::time::resume();
            link.request("ping", Default::default()).await.unwrap_err();
        }
        assert!(instance.link(&call).await.is_err());
        assert_eq!(instance.status().state, UpstreamState::GivenUp);
        supervisor.stop().await;
    }
}
