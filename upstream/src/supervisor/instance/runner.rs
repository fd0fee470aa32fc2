//! The task that starts an instance, and starts it again.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{FutureExt, OptionFuture, join3};
use portico_config::Launch;
use portico_protocol::{CallError, Era, FailureReason};
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Instance, Role,
    backoff::Backoff,
    health::{self, ServerLoad},
    history::{Ended, History},
    identity::has_own_accounts,
    lists::ListReader,
    probe,
    processes::{HANDOVER_TIMEOUT, ProcessPermit, Purpose},
    saving::ListSaver,
    session,
    sleep::{fall_asleep, may_sleep, until_asleep},
    start::{close_when_drained, new_context, start, wait_for_turn},
    state::{Phase, State},
    url_links,
};
use crate::{
    mcp::link::{Link, LinkContext, start_timeout},
    transport::Connections,
};

/// Every call that finds a remote server out of order asks for its probe, which runs no more often than this.
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Runs an instance until it is stopped.
pub async fn run(instance: Arc<Instance>) {
    let created = Instant::now();
    // The account is held from one start to the next, so that what it has in memory lasts.
    let mut account;
    while !instance.stopping.is_cancelled() {
        let mut changes = instance.state.subscribe();
        let relaunches = changes.borrow().relaunches;
        if instance.role.common().is_none() {
            instance.pool_state.api.store(None);
        }
        let saver = ListSaver::of(&instance);
        let mut runner = Runner::new(&instance, saver.as_deref(), created);
        // The operator's sign-in is nothing to an instance that has its caller's own.
        let has_own_account = instance.role.identity().is_some() && has_own_accounts(&instance.config());
        account = (!has_own_account)
            .then(|| instance.shared.accounts.of(&instance.name, &instance.config().launch))
            .flatten();
        // The common instance watches the store on behalf of all the callers' sessions.
        let session_change =
            account.clone().map(|account| Box::pin(account.session_change(!instance.role.is_session())));
        let restoring = saver.as_ref().map(|saver| Box::pin(saver.run(account.as_deref())));
        let other_urls = url_links::keep_open(&instance);
        tokio::select! {
            biased;
            () = instance.stopping.cancelled() => {}
            _ = changes.wait_for(|state| state.relaunches != relaunches) => {}
            // Whoever is signed in now may be shown other tools, and must not inherit a session.
            Some(()) = OptionFuture::from(session_change) => {}
            _ = join3(OptionFuture::from(restoring), Box::pin(runner.keep_running()), other_urls) => {}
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

/// Starts an instance again and again under one set of launch settings.
struct Runner<'a> {
    instance: &'a Arc<Instance>,
    saver: Option<&'a ListSaver<'a>>,
    history: History<'a>,
    /// A probe's place among the processes, if it has taken that before its start begins.
    permit: Option<ProcessPermit>,
    connections: Arc<Connections>,
    /// This and `links` belong to the latest start, and have to be closed when the runner is interrupted.
    context: Option<Arc<LinkContext>>,
    links: Vec<Arc<Link>>,
}

impl<'a> Runner<'a> {
    fn new(instance: &'a Arc<Instance>, saver: Option<&'a ListSaver<'a>>, created: Instant) -> Self {
        Self {
            instance,
            saver,
            history: History::new(instance, created),
            permit: None,
            connections: Arc::default(),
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
            let permit = match self.permit.take() {
                Some(permit) => Some(permit),
                None => Box::pin(wait_for_turn(self.instance)).await,
            };
            // All the instances of a remote upstream lead to the same server, while each child is its own.
            let is_remote = matches!(self.instance.config().launch, Launch::Remote(_));
            let load = if is_remote { Arc::clone(&self.instance.remote_load) } else { Arc::default() };
            let context = new_context(self.instance, &load, &self.connections);
            self.history.record_start(&context.stderr);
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
            self.begin_restart();
        }
    }

    fn begin_restart(&self) {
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

    async fn run_once(&mut self, context: &Arc<LinkContext>, load: &ServerLoad) -> Ended {
        let instance = self.instance;
        instance.is_used.store(false, Relaxed);
        let starting = Box::pin(start(instance, context, self.saver));
        let links = match timeout(start_timeout(&instance.config()), starting).await {
            Ok(Ok(links)) => links,
            Ok(Err(error)) => return failed_start(instance, context, error),
            Err(_) => return late_start(instance, context),
        };
        self.saver.inspect(|saver| saver.save_first_lists());
        let lists = ListReader { instance, links: &links, saver: self.saver };
        if matches!(instance.role, Role::Probe) {
            // Its start is over. It stays for the lists that were late, but only until a caller needs its place.
            self.history.record_end(Ended::Probed(Duration::ZERO), &[]);
            tokio::select! {
                () = Box::pin(lists.reread_stale()) => {}
                () = instance.usage.next_use() => {}
            }
            return Ended::Probed(Duration::ZERO);
        }
        let since = Instant::now();
        self.links.extend(links.clone());
        self.history.enter(Phase::Up(links.clone()), |_| {});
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
        self.history.record_uptime(since.elapsed());
        ended
    }

    fn record_end(&mut self, ended: Ended) -> Backoff {
        match ended {
            Ended::Asleep => _ = self.saver.inspect(|saver| saver.show_saved()),
            // Callers' sessions go on using the same connections.
            Ended::Lost => {}
            // All callers share the connections, which one caller's bad key says nothing of.
            Ended::TimedOut(_) | Ended::Unresponsive(_) if self.instance.varies => {
                self.instance.pool_state.connections.store(Arc::default());
            }
            // The connections may be what failed.
            _ => self.connections = Arc::default(),
        }
        self.history.record_end(ended, &self.links)
    }

    async fn wait_for_next_start(&mut self, ended_at: Instant, backoff: Backoff) {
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
        let checked = async {
            after(Some(if self.instance.is_remote { MIN_CHECK_INTERVAL } else { Duration::ZERO })).await;
            drop(self.instance.state.subscribe().wait_for(|state| state.needs_check).await);
        };
        tokio::select! {
            () = asked => {}
            () = after(backoff.unasked) => {}
            () = checked => {}
        }
        // Once there are lists to show, a probe is not worth getting in the way of a caller's child.
        // Nor is one that is likely to be shown none again.
        let can_wait = self.instance.listing(Era::Legacy).is_some() || self.instance.varies;
        if matches!(self.instance.role, Role::Probe) && can_wait {
            self.permit = Some(self.instance.processes.add_when_alone(Purpose::Probe).await);
        }
    }
}

fn failed_start(instance: &Instance, context: &LinkContext, error: CallError) -> Ended {
    if let Some(refusal) = instance.refusal_for(&error) {
        return Ended::Refused(Box::new(refusal));
    }
    let is_unlisted = is_anonymous(instance) && probe::may_lack_a_caller(&instance.config(), &error);
    let needs_sign_in =
        matches!(&error, CallError::Failed(failure) if failure.reason == FailureReason::NeedsSignIn);
    let cause = match error {
        // The advice that comes with this is for an upstream that has one set of credentials.
        CallError::Failed(failure) if is_unlisted && failure.reason == FailureReason::Unauthorized => {
            "asked for credentials".into()
        }
        CallError::Failed(failure) => failure.detail,
        error => format!("refused to start: {error}{}", context.stderr.stderr_suffix()),
    };
    match (is_unlisted, needs_sign_in) {
        (true, _) => Ended::Unlisted(cause),
        (_, true) => Ended::NeedsSignIn(cause),
        _ => Ended::Failed(cause),
    }
}

fn late_start(instance: &Instance, context: &LinkContext) -> Ended {
    let limit = instance.config().startup_timeout;
    let cause = format!("did not start within startup_timeout ({limit:?}){}", context.stderr.stderr_suffix());
    // A child may go on trying its key.
    if is_anonymous(instance) && !instance.is_remote {
        Ended::Unlisted(cause)
    } else {
        Ended::TimedOut(cause)
    }
}

/// Whether it is the probe of an upstream that expects to be told who calls.
fn is_anonymous(instance: &Instance) -> bool {
    instance.varies && matches!(instance.role, Role::Probe)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use portico_config::{Process, Restart, Sources, load_single};
    use portico_protocol::{Call, Client, Revision};
    use portico_runtime::Budget;

    use super::{super::history::FAILURE_COUNT_LIFETIME, *};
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
