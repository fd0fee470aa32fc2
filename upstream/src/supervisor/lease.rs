//! A call's, or a subscription's, hold on an instance.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use portico_protocol::{Call, CallError, Capabilities, Era, FailureReason, Outcome};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::instance::{Instance, conflict};
use crate::mcp::{conversation::LinkSource, input::InputRequired, link::Link};

/// An instance that is neither stopped for idleness nor evicted while this is held.
pub struct Lease {
    pub(super) instance: Arc<Instance>,
    /// While a lease has this, an upstream that is being removed waits for it.
    pub(super) call: Option<TaskTrackerToken>,
    /// Whether the caller may share this instance only because its link has no session.
    pub(super) refuses_session: bool,
}

impl Lease {
    pub(super) fn new(instance: &Arc<Instance>, call: Option<TaskTrackerToken>) -> Self {
        instance.usage.begin();
        Self { instance: Arc::clone(instance), call, refuses_session: false }
    }

    /// A modern client answers a question in a second call, which may need what the first left in the process.
    fn count_questions(&self, call: &Call, outcome: &Outcome) {
        if InputRequired::is_answered_in(&call.params) {
            self.instance.usage.note_answer();
        }
        if outcome
            .as_ref()
            .is_ok_and(|result| result.string("resultType").is_some_and(|kind| kind == "input_required"))
        {
            self.instance.usage.expect_answer();
        }
    }

    /// The same error, or a refusal if it is the caller's own account that is at fault.
    pub(super) fn explain(&self, error: CallError) -> CallError {
        self.instance.refusal_for(&error).map_or(error, CallError::from)
    }

    /// Resolves once the instance takes no more calls. It does not keep the instance in use.
    pub fn instance_ended(&self) -> impl Future<Output = ()> + Send + use<> {
        self.instance.retired()
    }

    /// Whether a call would be sent at once, rather than wait for a start.
    pub fn is_up(&self) -> bool {
        self.instance.is_up()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.instance.usage.end();
    }
}

impl LinkSource for Lease {
    fn name(&self) -> &Arc<str> {
        &self.instance.name
    }

    fn permitted(&self) -> Capabilities {
        self.instance.permitted()
    }

    fn url_count(&self) -> usize {
        self.instance.config().remote().map_or(1, |remote| remote.urls().count())
    }

    async fn link(&self, call: &Call) -> Result<Arc<Link>, CallError> {
        let link = self.instance.link(call).await;
        let link = link.map_err(|error| self.explain(error))?;
        if self.refuses_session && link.has_session() {
            let detail = "began to keep sessions while the call was on its way".into();
            return Err(self.instance.failure(FailureReason::Unavailable, detail));
        }
        Ok(link)
    }

    fn call_ended(&self, call: &Call, outcome: &mut Outcome) {
        if call.method.runs_tool() {
            self.instance.tool_calls.fetch_add(1, Relaxed);
        }
        if call.client.revision.era() == Era::Modern {
            self.count_questions(call, outcome);
        }
        if let Some(refusal) = outcome.as_ref().err().and_then(|error| self.instance.refusal_for(error)) {
            *outcome = Err(refusal.into());
        }
        match outcome {
            // The URI of a skill's file may have been an alias, and another upstream's file may have the same own URI.
            Ok(_) if call.target.as_ref().is_ok_and(|target| target.is_skill_file) => {}
            Ok(result) => {
                self.instance.shared.resource_owners.note(&call.caller, &self.instance.name, result)
            }
            Err(CallError::Failed(failure)) if failure.reason == FailureReason::Disconnected => {
                conflict::explain_early_exit(&self.instance, &mut failure.detail);
            }
            // No common link checks such a server's health.
            Err(CallError::Failed(failure))
                if self.instance.is_remote && failure.reason == FailureReason::Unavailable =>
            {
                self.instance.request_probe();
            }
            Err(_) => {}
        }
    }
}
