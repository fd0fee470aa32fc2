//! How an instance's starts and runs have ended: what is reported of each, and when the next may begin.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use portico_config::Launch;
use portico_protocol::{Caller, FailureReason, Refusal};
use portico_telemetry::Incident;
use tokio::time::Instant;

use super::{
    Instance,
    backoff::{Backoff, RECONNECT_INTERVAL},
    conflict,
    state::{Phase, State},
};
use crate::{mcp::link::Link, transport::StderrTail};

/// After an instance has been up for this long, its earlier failures no longer count.
pub const FAILURE_COUNT_LIFETIME: Duration = Duration::from_secs(60);
/// A list starts a probe again once its lists are this old.
const PROBED_LISTS_LIFETIME: Duration = Duration::from_secs(86_400);
/// The same for a remote server, where a probe costs little, and after a probe that was shown no lists.
const SHORT_PROBE_LIFETIME: Duration = Duration::from_secs(600);

/// How one start, and the run that followed it, ended. Each `String` is a phrase that follows the upstream's name.
pub enum Ended {
    /// It never came up.
    Failed(String),
    /// It did not come up in time.
    TimedOut(String),
    /// It cannot come up until someone signs in.
    NeedsSignIn(String),
    /// The upstream did not accept its caller's credentials.
    Refused(Box<Refusal>),
    /// A probe was shown no lists, by an upstream that may well show them to a caller.
    Unlisted(String),
    /// It was up, and stopped answering.
    Unresponsive(String),
    /// It was up, and one of its links closed.
    Lost,
    /// A probe has the lists, which were read this long ago.
    Probed(Duration),
    /// Nobody is using it, and it starts on demand.
    Asleep,
}

/// What has become of an instance under one set of launch settings.
pub struct History<'a> {
    instance: &'a Instance,
    created: Instant,
    /// How many starts or runs in a row have failed.
    failures: u32,
    /// Whether the latest start failed.
    is_failing_to_start: bool,
    /// Whether it is a probe that has had the lists.
    has_probed: bool,
    /// What the child of the latest start has written, unless it went on to run for long.
    output: Option<Arc<StderrTail>>,
}

impl<'a> History<'a> {
    pub fn new(instance: &'a Instance, created: Instant) -> Self {
        Self { instance, created, failures: 0, is_failing_to_start: false, has_probed: false, output: None }
    }

    /// Notes a new start. If the one before has failed early, what this one repeats of its output is not logged again.
    pub fn record_start(&mut self, output: &Arc<StderrTail>) {
        if let Some(earlier) = self.output.replace(Arc::clone(output))
            && self.failures > 0
        {
            output.follow(&earlier);
        }
    }

    /// Ends a start or a run, together with whatever else `change` does to the state.
    pub fn enter(&self, phase: Phase, change: impl FnOnce(&mut State)) {
        self.instance.state.send_modify(|state| {
            state.phase = phase;
            state.first_start.get_or_insert_with(|| self.created.elapsed());
            change(state);
        });
    }

    pub fn record_uptime(&mut self, uptime: Duration) {
        self.is_failing_to_start = false;
        if uptime >= FAILURE_COUNT_LIFETIME {
            self.failures = 0;
            self.output = None;
        }
    }

    /// `links` are those of the run that has ended, which know why they closed.
    pub fn record_end(&mut self, ended: Ended, links: &[Arc<Link>]) -> Backoff {
        let cause_of_loss = || {
            let cause = links.iter().find_map(|link| link.cause.get()).map(|cause| cause.detail.clone());
            cause.unwrap_or(FailureReason::Disconnected.name().into())
        };
        match ended {
            Ended::Failed(cause) => self.record_failed_start(cause, false),
            Ended::TimedOut(cause) => self.record_failed_start(cause, true),
            Ended::NeedsSignIn(cause) => self.record_missing_sign_in(cause),
            Ended::Refused(refusal) => self.record_refusal(refusal),
            Ended::Unlisted(cause) => self.record_unlisted(cause),
            Ended::Unresponsive(cause) => self.record_failure(Incident::UpstreamUnresponsive, cause, true),
            Ended::Lost if self.instance.role.is_session() => self.record_ended_session(cause_of_loss()),
            Ended::Lost => {
                let mut cause = cause_of_loss();
                conflict::explain_early_exit(self.instance, &mut cause);
                self.record_failure(Incident::UpstreamLost, cause, false)
            }
            Ended::Probed(age) => self.record_probe(age),
            Ended::Asleep => self.record_sleep(),
        }
    }

    fn record_failed_start(&mut self, mut cause: String, is_silent: bool) -> Backoff {
        conflict::explain_failed_start(self.instance, &mut cause);
        if !std::mem::replace(&mut self.is_failing_to_start, true) {
            self.instance.request_probe();
        }
        self.record_failure(Incident::UpstreamStartFailed, cause, is_silent)
    }

    fn record_failure(&mut self, incident: Incident, cause: String, is_silent: bool) -> Backoff {
        let cause = self.redacted(cause);
        let backoff = self.count_failure();
        self.report(incident, &cause);
        if backoff.unasked.is_none() && !matches!(self.instance.config().launch, Launch::Blocked(_)) {
            self.report_giving_up(backoff);
        }
        self.instance.publish(&[], |lists| {
            lists.has_failed = true;
            // These settings have worked, so what stops a later probe may be only a file that one caller left.
            lists.is_withdrawn = backoff.unasked.is_none() && !self.has_probed;
        });
        // A session's next start may be an hour away, and the common instance knows by then if the server is silent.
        let is_silent = is_silent && !self.instance.role.is_session();
        self.enter(Phase::down(backoff.on_demand, cause.clone()), |state| {
            state.last_failure = Some((SystemTime::now(), cause));
            state.failed_starts += u64::from(incident == Incident::UpstreamStartFailed);
            state.unresponsive_since = is_silent.then(Instant::now);
            state.has_failed = true;
            state.needs_sign_in = false;
        });
        backoff
    }

    /// The operator's views know nothing of a caller's own keys, so those are taken out here.
    fn redacted(&self, cause: String) -> String {
        match self.instance.role.identity() {
            Some(_) => self.instance.redactor.text(&cause).to_string(),
            None => cause,
        }
    }

    fn count_failure(&mut self) -> Backoff {
        let config = self.instance.config();
        self.failures = self.failures.saturating_add(1);
        Backoff::after(self.failures, config.restart, &config.launch)
    }

    fn report(&self, incident: Incident, cause: &str) {
        let Instance { name, role, .. } = self.instance;
        let news = self.output.as_ref().map_or(cause.into(), |output| output.without_repeated_lines(cause));
        let Some((caller, common)) = role.caller().zip(role.common()) else {
            return incident.report(name, "", format_args!("{name} {news}"));
        };
        let for_caller = |cause: &str| format!("failed for {caller}: it {cause}");
        incident.report(name, caller.name(), format_args!("{name} {}", for_caller(&news)));
        let cause = for_caller(cause);
        common.state.send_modify(|state| state.last_caller_failure = Some((SystemTime::now(), cause)));
    }

    fn report_giving_up(&self, backoff: Backoff) {
        let detail = match backoff.on_demand {
            Some(_) => &format!(
                "gave up after {} failures in a row; a request after max_backoff tries again",
                self.failures
            ),
            None => "restart.enabled is false, so it stays down",
        };
        let caller = self.instance.role.caller();
        let whose = caller.map(|caller| format!("for {caller} alone: ")).unwrap_or_default();
        let subject = caller.map_or("", Caller::name);
        Incident::UpstreamGaveUp.report(&self.instance.name, subject, format_args!("{whose}{detail}"));
    }

    fn record_probe(&mut self, age: Duration) -> Backoff {
        self.failures = 0;
        self.has_probed = true;
        let lifetime = if self.instance.is_remote { SHORT_PROBE_LIFETIME } else { PROBED_LISTS_LIFETIME };
        let backoff = Backoff { on_demand: Some(lifetime.saturating_sub(age)), unasked: None };
        self.enter(Phase::down(backoff.on_demand, "is idle".into()), |state| state.has_failed = false);
        backoff
    }

    /// Nothing is known to be wrong with the upstream, so it counts as up, and no list waits for it.
    fn record_unlisted(&mut self, cause: String) -> Backoff {
        let cause = format!("lists nothing without a caller's credentials: it {cause}");
        tracing::info!(upstream = %self.instance.name, "it {cause}");
        self.failures = 0;
        self.instance.publish(&[], |lists| {
            lists.listings.take_if(|_| lists.is_outdated);
            lists.is_withdrawn = false;
            lists.wait_has_ended = true;
        });
        let backoff = Backoff { on_demand: Some(SHORT_PROBE_LIFETIME), unasked: None };
        self.enter(Phase::down(backoff.on_demand, cause.clone()), |state| {
            // Only a child's output tells a missing key from a broken server, so the operator is shown it.
            state.last_failure = (!self.instance.is_remote).then(|| (SystemTime::now(), cause));
            state.failed_starts += 1;
            state.unresponsive_since = None;
            state.has_failed = false;
            state.needs_sign_in = false;
        });
        backoff
    }

    /// This is one caller's affair, and says nothing of the upstream. That caller's next request tries again.
    fn record_refusal(&self, refusal: Box<Refusal>) -> Backoff {
        let caller = self.instance.role.caller().map(tracing::field::display);
        tracing::info!(upstream = %self.instance.name, caller, "a caller's credentials were not accepted");
        let backoff = Backoff { on_demand: Some(RECONNECT_INTERVAL), unasked: None };
        self.enter(
            Phase::down(backoff.on_demand, "did not accept the caller's credentials".into()),
            |state| {
                state.failed_starts += 1;
                state.refusal = Some(refusal);
            },
        );
        backoff
    }

    fn record_sleep(&mut self) -> Backoff {
        tracing::info!(upstream = %self.instance.name, "asleep until a call needs it");
        self.failures = 0;
        self.enter(Phase::Asleep, |state| state.has_failed = false);
        Backoff { on_demand: Some(Duration::ZERO), unasked: None }
    }

    /// Servers end the sessions that are idle, so this is no failure. The caller's next call opens another.
    fn record_ended_session(&mut self, cause: String) -> Backoff {
        let cause = self.redacted(cause);
        let caller = self.instance.role.caller().map(tracing::field::display);
        tracing::info!(upstream = %self.instance.name, caller, "a caller's session is over: the upstream {cause}");
        let backoff = self.count_failure();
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
}
