//! The task that starts an instance, and starts it again.

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures_util::future::OptionFuture;
use portico_config::{Instancing, Launch};
use portico_protocol::{CallError, Era, FailureReason, ListKind};
use portico_telemetry::Incident;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Instance, Role,
    backoff::{Backoff, RECONNECT_INTERVAL},
    health::{self, ServerLoad},
    lists::ListReader,
    state::{Phase, State},
};
use crate::{
    catalog::ByEra,
    credentials::Account,
    mcp::link::{Link, LinkContext, connect, start_timeout},
    transport::StderrTail,
};

/// After an instance has been up for this long, its earlier failures no longer count.
const FAILURE_COUNT_LIFETIME: Duration = Duration::from_secs(60);
/// How long a start waits on lists while the upstream waits on a question that nobody can be asked yet.
const HELD_QUESTION_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a start under new settings waits for the process from before to finish its calls.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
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
    /// A probe has read the lists.
    Probed,
}

/// Runs an instance until it is stopped.
pub async fn run(instance: Arc<Instance>) {
    let created = Instant::now();
    // The account is held from one start to the next, so that what it has in memory lasts.
    let mut account;
    while !instance.stopping.is_cancelled() {
        let mut changes = instance.state.subscribe();
        let relaunches = changes.borrow().relaunches;
        let mut runner =
            Runner { instance: &instance, created, failures: 0, context: None, links: Vec::new() };
        account = instance.shared.accounts.of(&instance.name, &instance.config().launch);
        tokio::select! {
            biased;
            () = instance.stopping.cancelled() => {}
            _ = changes.wait_for(|state| state.relaunches != relaunches) => {}
            // Whoever is signed in now may be shown other tools, and must not inherit a session.
            Some(()) = OptionFuture::from(account.clone().map(Account::session_change)) => {}
            () = Box::pin(runner.keep_running()) => {}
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
    created: Instant,
    /// How many starts or runs in a row have failed.
    failures: u32,
    /// This and `links` belong to the latest start, and have to be closed when the runner is interrupted.
    context: Option<Arc<LinkContext>>,
    links: Vec<Arc<Link>>,
}

impl Runner<'_> {
    async fn keep_running(&mut self) {
        loop {
            // All the instances of a remote upstream lead to the same server, while each child is its own.
            let is_remote = matches!(self.instance.config().launch, Launch::Remote(_));
            let load = if is_remote { Arc::clone(&self.instance.remote_load) } else { Arc::default() };
            let context = self.new_context(&load);
            self.context = Some(Arc::clone(&context));
            self.links.clear();
            let ended = self.run_once(&context, &load).await;
            context.closing.cancel();
            context.tasks.close();
            // Callers hear of any other end at once, while the child may take seconds to go.
            if matches!(ended, Ended::Lost | Ended::Probed) {
                context.tasks.wait().await;
            }
            let ended_at = Instant::now();
            let backoff = self.record_end(ended);
            context.tasks.wait().await;
            self.wait_for_next_start(ended_at, backoff).await;
            self.instance.state.send_modify(|state| {
                state.begin_start();
                state.unresponsive_since = state.unresponsive_since.map(|_| Instant::now());
                state.restarts += u64::from(state.has_failed && !state.needs_sign_in);
            });
        }
    }

    fn new_context(&self, load: &ServerLoad) -> Arc<LinkContext> {
        let instance = self.instance;
        let permitted = instance.permitted();
        Arc::new(LinkContext {
            upstream: Arc::clone(&instance.name),
            owner: instance.owner().map(|(caller, client)| (caller.clone(), client.revision.era())),
            offer: instance.owner().map_or(permitted, |(_, client)| permitted & client.capabilities),
            message_limit: instance.settings.load().gateway.message_limit,
            budget: instance.shared.budget.clone(),
            observer: Arc::downgrade(instance) as Weak<_>,
            stderr: Arc::new(StderrTail::new(Arc::clone(&instance.stderr))),
            answered_calls: Arc::clone(&load.answered_calls),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    async fn run_once(&mut self, context: &Arc<LinkContext>, load: &ServerLoad) -> Ended {
        let instance = self.instance;
        let stderr = || context.stderr.stderr_suffix();
        let links = match timeout(start_timeout(&instance.config()), self.start(context)).await {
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
        if matches!(instance.role, Role::Probe) {
            return Ended::Probed;
        }
        let since = Instant::now();
        self.links.extend(links.clone());
        self.enter(Phase::Up(links.clone()), |_| {});
        let lists = ListReader { instance, links: &links };
        let ended = tokio::select! {
            () = links[0].closed() => Ended::Lost,
            () = links[1].closed() => Ended::Lost,
            cause = health::until_unresponsive(instance, &links, load) => {
                links.iter().for_each(|link| link.close_as_unresponsive(&cause));
                Ended::Unresponsive(cause)
            }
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
        let credentials = instance.shared.accounts.of(&instance.name, &config.launch);
        let links = connect(&config, credentials.map(|account| Box::new(account) as _), context).await?;
        let reader = ListReader { instance, links: &links };
        let mut reading = std::pin::pin!(reader.read_all());
        let listings = loop {
            match timeout(HELD_QUESTION_TIMEOUT, &mut reading).await {
                Ok(listings) => break listings?,
                Err(_) => drop(links[Era::Legacy as usize].questions.take_held()),
            }
        };
        let mut revisions = links.each_ref().map(|link| link.server().revision).to_vec();
        revisions.dedup();
        tracing::info!(
            upstream = %instance.name,
            caller = instance.owner().map(|(caller, _)| tracing::field::display(caller)),
            tools = listings[0].entries(ListKind::Tools).len(),
            "up, speaking {}",
            revisions.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
        );
        instance.state.send_modify(|state| {
            state.has_failed = false;
            state.needs_sign_in = false;
            state.unresponsive_since = None;
            state.transport = Some(links[0].transport.name());
            state.revisions = revisions;
        });
        instance.publish(&[], |lists| {
            lists.listings = Some(listings);
            lists.is_withdrawn = false;
        });
        Ok(links.clone())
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
        let (incident, cause) = match ended {
            Ended::Failed(cause) | Ended::TimedOut(cause) => (Incident::UpstreamStartFailed, cause),
            Ended::Unresponsive(cause) => (Incident::UpstreamUnresponsive, cause),
            Ended::Lost => {
                let cause =
                    self.links.iter().find_map(|link| link.cause.get()).map(|cause| cause.detail.clone());
                (Incident::UpstreamLost, cause.unwrap_or(FailureReason::Disconnected.name().into()))
            }
            Ended::NeedsSignIn(cause) => return self.record_missing_sign_in(cause),
            Ended::Probed => {
                let Instancing::PerCaller { idle_timeout, .. } = config.instance else {
                    unreachable!("only a per_caller upstream has a probe")
                };
                self.failures = 0;
                let backoff = Backoff { on_demand: Some(idle_timeout), unasked: None };
                self.enter(Phase::down(backoff.on_demand, "is idle".into()), |_| {});
                return backoff;
            }
        };
        self.failures = self.failures.saturating_add(1);
        let failures = self.failures;
        let backoff = Backoff::after(failures, config.restart, &config.launch);
        incident.report(name, "", format_args!("{name} {cause}"));
        if backoff.unasked.is_none() && !matches!(config.launch, Launch::Blocked(_)) {
            let detail = match backoff.on_demand {
                Some(_) => &format!(
                    "gave up after {failures} failures in a row; a request after max_backoff tries again"
                ),
                None => "restart.enabled is false, so it stays down",
            };
            Incident::UpstreamGaveUp.report(name, "", detail);
        }
        self.instance.publish(&[], |lists| {
            lists.has_failed = true;
            lists.is_withdrawn = backoff.unasked.is_none();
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
        tokio::select! {
            () = asked => {}
            () = after(backoff.unasked) => {}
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
        let supervisor = Supervisor::new(config, sink, budget, Arc::default(), accounts);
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
