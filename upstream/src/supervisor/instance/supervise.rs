//! Starting an instance, and starting it again.

use std::{
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures_util::future::OptionFuture;
use portico_config::{Instancing, Launch};
use portico_protocol::{CallError, Era, FailureReason, Incident, ListKind};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    ByEra, Instance, Phase, Role,
    plan::{Plan, REMOTE_GAP},
};
use crate::{
    credentials::Account,
    mcp::link::{Context, Link, connect, start_limit},
    transport::StderrTail,
};

/// After this long up, earlier failures are forgiven.
const STABLE: Duration = Duration::from_secs(60);
/// How long a start waits on lists while the upstream waits on a question that nobody can be asked yet.
const STALEMATE: Duration = Duration::from_secs(1);

/// How long a start under new settings waits for the process from before to finish its calls.
const HANDOVER: Duration = Duration::from_secs(3);
const DRAIN_POLL: Duration = Duration::from_millis(20);

enum Ended {
    /// It never came up.
    Failed(String),
    /// It did not come up in time.
    TimedOut(String),
    /// It was up from this moment on, and stopped answering.
    Unresponsive(Instant, String),
    /// It cannot come up until someone signs in.
    Locked(String),
    /// It was up from this moment on.
    Lost(Instant, ByEra<Arc<Link>>),
    /// A probe has read the lists.
    Probed,
}

/// Closes links once their calls are done, or at once if the instance is stopping.
async fn wind_down(context: Arc<Context>, links: Vec<Arc<Link>>, stopping: CancellationToken) {
    while links.iter().any(|link| link.has_calls())
        && stopping.run_until_cancelled(sleep(DRAIN_POLL)).await.is_some()
    {}
    context.closing.cancel();
    context.tasks.close();
    context.tasks.wait().await;
}

impl Instance {
    pub(super) async fn supervise(self: Arc<Self>) {
        // Held from one start to the next, so that what it has in memory lasts.
        let mut account;
        while !self.stopping.is_cancelled() {
            let (mut status, mut current) = (self.status.subscribe(), None);
            let launches = status.borrow().launches;
            account = self.accounts.of(&self.name, &self.config().launch);
            tokio::select! {
                biased;
                () = self.stopping.cancelled() => {}
                _ = status.wait_for(|status| status.launches != launches) => {}
                // Whoever is signed in now may be shown other tools, and must not inherit a session.
                Some(()) = OptionFuture::from(account.clone().map(Account::turn)) => {}
                () = Box::pin(self.keep_running(&mut current)) => {}
            }
            self.status.send_modify(|status| (status.phase, status.wanted) = (Phase::Starting, false));
            if let (Some((context, links)), Some(fleet)) = (current, self.fleet.upgrade()) {
                // The old process may hold a port or a lock, so the new one gives it a moment to go.
                drop(
                    timeout(HANDOVER, fleet.tasks.spawn(wind_down(context, links, self.stopping.clone())))
                        .await,
                );
            }
        }
        self.status.send_modify(|status| {
            status.phase = Phase::Down { cause: "has been stopped".into(), available: None }
        });
    }

    /// Starts it again and again under one set of launch settings. `current` is what would have to be
    /// wound down if this were dropped.
    async fn keep_running(self: &Arc<Self>, current: &mut Option<(Arc<Context>, Vec<Arc<Link>>)>) {
        let mut failures = 0;
        loop {
            let (context, links) = current.insert((self.context(), Vec::new()));
            let ended = self.run(context, links).await;
            context.closing.cancel();
            context.tasks.close();
            // Callers hear of any other end at once, while the child may take seconds to go.
            if matches!(ended, Ended::Lost(..) | Ended::Probed) {
                context.tasks.wait().await;
            }
            let (since, plan) = (Instant::now(), self.go_down(ended, &mut failures));
            context.tasks.wait().await;
            self.rest(since, &plan).await;
            self.status.send_modify(|status| {
                (status.phase, status.wanted) = (Phase::Starting, false);
                status.unresponsive_since = status.unresponsive_since.map(|_| Instant::now());
                status.restarts += u64::from(status.has_failed && !status.needs_sign_in);
            });
        }
    }

    fn context(self: &Arc<Self>) -> Arc<Context> {
        let (owner, offer) = match &self.role {
            Role::Dedicated(caller, client) => {
                (Some((caller.clone(), client.revision.era())), self.permitted().and(client.capabilities))
            }
            Role::Shared | Role::Probe => (None, self.permitted()),
        };
        Arc::new(Context {
            upstream: Arc::clone(&self.name),
            owner,
            offer,
            message_limit: self.settings().gateway.message_limit,
            budget: self.budget.clone(),
            observer: Arc::downgrade(self) as Weak<_>,
            accounts: Arc::clone(&self.accounts),
            stderr: Arc::new(StderrTail::new(Arc::clone(&self.stderr))),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    async fn run(self: &Arc<Self>, context: &Arc<Context>, in_use: &mut Vec<Arc<Link>>) -> Ended {
        let links = match timeout(start_limit(&self.config()), self.come_up(context)).await {
            Ok(Ok(links)) => links,
            Ok(Err(CallError::Failed(failure))) if failure.reason == FailureReason::NeedsSignIn => {
                return Ended::Locked(failure.detail);
            }
            Ok(Err(CallError::Failed(failure))) => return Ended::Failed(failure.detail),
            Ok(Err(refusal)) => {
                return Ended::Failed(format!("refused to start: {refusal}{}", context.stderr.postscript()));
            }
            Err(_) => {
                let limit = self.config().startup_timeout;
                return Ended::TimedOut(format!(
                    "did not start within startup_timeout ({limit:?}){}",
                    context.stderr.postscript()
                ));
            }
        };
        if matches!(self.role, Role::Probe) {
            return Ended::Probed;
        }
        let since = Instant::now();
        in_use.extend(links.clone());
        self.status.send_modify(|status| status.phase = Phase::Up(links.clone()));
        tokio::select! {
            () = links[0].closed() => {}
            () = links[1].closed() => {}
            cause = self.until_unresponsive(&links) => {
                links.iter().for_each(|link| link.close_as_unresponsive(&cause));
                return Ended::Unresponsive(since, cause);
            }
            _ = async { tokio::join!(self.keep_fresh(&links), self.topics.restore(self)) } => {}
        }
        Ended::Lost(since, links)
    }

    async fn come_up(&self, context: &Arc<Context>) -> Result<ByEra<Arc<Link>>, CallError> {
        let links = connect(&self.config(), context).await?;
        let mut listing = std::pin::pin!(self.list_first(&links));
        let listings = loop {
            tokio::select! {
                listings = &mut listing => break listings?,
                () = sleep(STALEMATE) => drop(links[Era::Legacy as usize].take_held()),
            }
        };
        let [legacy, modern] = links.each_ref().map(|link| link.server().revision);
        let revisions = if legacy == modern { legacy.to_string() } else { format!("{legacy} and {modern}") };
        let tools = listings[0].entries(ListKind::Tools).len();
        tracing::info!(upstream = %self.name, caller = self.owner().map(tracing::field::display), tools, "up, speaking {revisions}");
        let spoken = if legacy == modern { vec![legacy] } else { vec![legacy, modern] };
        self.status.send_modify(|status| {
            (status.has_failed, status.needs_sign_in) = (false, false);
            status.unresponsive_since = None;
            status.spoke = Some((links[0].transport(), spoken));
        });
        self.publish(&[], |published| (published.listings, published.withdrawn) = (Some(listings), false));
        Ok(links.clone())
    }

    fn go_down(&self, ended: Ended, failures: &mut u32) -> Plan {
        let failed_to_start = matches!(ended, Ended::Failed(_) | Ended::TimedOut(_));
        let is_silent = matches!(ended, Ended::TimedOut(_) | Ended::Unresponsive(..));
        if matches!(ended, Ended::Lost(since, _) | Ended::Unresponsive(since, _) if since.elapsed() >= STABLE)
        {
            *failures = 0;
        }
        let (incident, cause) = match ended {
            Ended::Failed(cause) | Ended::TimedOut(cause) => (Incident::UpstreamStartFailed, cause),
            Ended::Unresponsive(_, cause) => (Incident::UpstreamUnresponsive, cause),
            Ended::Locked(cause) => return self.await_sign_in(cause),
            Ended::Lost(_, links) => {
                let cause = links.iter().find_map(|link| link.cause());
                (
                    Incident::UpstreamLost,
                    cause.map_or(FailureReason::Disconnected.name().into(), |cause| cause.detail.clone()),
                )
            }
            Ended::Probed => {
                *failures = 0;
                let Instancing::PerCaller { idle_timeout, .. } = self.config().instance else {
                    unreachable!("only they have probes")
                };
                let available = Some(Instant::now() + idle_timeout);
                self.status
                    .send_modify(|status| status.phase = Phase::Down { cause: "is idle".into(), available });
                return Plan { on_demand: Some(idle_timeout), unasked: None };
            }
        };
        *failures = failures.saturating_add(1);
        let plan = Plan::after(*failures, self.config().restart, &self.config().launch);
        incident.report(&self.name, "", format_args!("{} {cause}", self.name));
        if plan.unasked.is_none() {
            if plan.on_demand.is_some() {
                let detail = format_args!(
                    "gave up after {failures} failures in a row; a request after max_backoff tries again"
                );
                Incident::UpstreamGaveUp.report(&self.name, "", detail);
            } else if !matches!(self.config().launch, Launch::Blocked(_)) {
                Incident::UpstreamGaveUp.report(&self.name, "", "restart.enabled is false, so it stays down");
            }
        }
        self.publish(&[], |published| {
            (published.has_failed, published.withdrawn) = (true, plan.unasked.is_none())
        });
        self.status.send_modify(|status| {
            status.last_failure = Some((SystemTime::now(), cause.clone()));
            status.phase = Phase::Down { cause, available: plan.on_demand.map(|wait| Instant::now() + wait) };
            status.failed_starts += u64::from(failed_to_start);
            status.unresponsive_since = is_silent.then(Instant::now);
            (status.has_failed, status.needs_sign_in) = (true, false);
        });
        plan
    }

    /// Its tools stay listed, so that a call to one is told what to do. A sign-in starts it again.
    fn await_sign_in(&self, cause: String) -> Plan {
        if !self.status.borrow().needs_sign_in {
            Incident::UpstreamNeedsSignIn.report(&self.name, "", format_args!("{} {cause}", self.name));
        }
        self.publish(&[], |published| published.has_failed = true);
        self.status.send_modify(|status| {
            status.phase = Phase::Down { cause, available: Some(Instant::now() + REMOTE_GAP) };
            status.failed_starts += 1;
            status.unresponsive_since = None;
            (status.has_failed, status.needs_sign_in) = (true, true);
        });
        Plan { on_demand: Some(REMOTE_GAP), unasked: None }
    }

    async fn rest(&self, since: Instant, plan: &Plan) {
        let after = |wait: Option<Duration>| async move {
            match wait {
                Some(wait) => sleep_until(since + wait).await,
                None => std::future::pending().await,
            }
        };
        let asked = async {
            after(plan.on_demand).await;
            drop(self.status.subscribe().wait_for(|status| status.wanted).await);
        };
        tokio::select! {
            () = asked => {}
            () = after(plan.unasked) => {}
        }
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use portico_config::{Process, Restart, Sources, load_single};

    use super::*;

    #[tokio::test]
    async fn a_stable_minute_forgives_earlier_failures() {
        // Shakes hands, lists no tools, then exits on the next request.
        let script = r#"read _; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}}'
            read _; read _; echo '{"jsonrpc":"2.0","id":2,"result":{"tools":[]}}'; read _"#;
        let sources = Sources::new(Process { state_dir: Some("/unused".into()), ..Process::default() });
        let loaded = load_single(&sources, "up", "/bin/sh".into(), vec!["-c".into(), script.into()]).unwrap();
        let mut config = loaded.config;
        Arc::get_mut(&mut config.upstreams[0]).unwrap().restart = Restart {
            enabled: true,
            initial_backoff: Duration::ZERO,
            max_backoff: Duration::from_secs(5),
            max_attempts: 1,
        };
        let store = portico_store::Store::of(&config);
        let fleet = crate::Fleet::new(Arc::new(config), Arc::default(), store);
        let settings = crate::supervisor::instance::Settings {
            gateway: fleet.config(),
            upstream: Arc::clone(&fleet.config().upstreams[0]),
        };
        let instance = Instance::start(&fleet, Arc::new(settings), Role::Shared);

        for uptime in [Duration::ZERO, STABLE, Duration::ZERO] {
            let link = instance.link(Era::Legacy).await.expect("it is restarted");
            // Time runs while the child works, or every timeout would fire at once.
            tokio::time::pause();
            tokio::time::advance(uptime).await;
            tokio::time::resume();
            link.ask("ping", Default::default()).await.unwrap_err();
        }
        assert!(instance.link(Era::Legacy).await.is_err());
        assert!(instance.published().withdrawn);
        fleet.stop().await;
    }
}
