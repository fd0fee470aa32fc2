//! One call as its upstream sees it, which may be several requests. This is the upstream edge, where a call is given
//! the form that its link's era needs.

use std::{sync::Arc, time::Duration};

use async_stream::stream;
use futures_util::Stream;
use portico_protocol::{
    Call, CallError, Capabilities, Era, Event, FailureReason, Json, ListKind, Method, Object, Outcome,
    Question, TaskSupport, UpstreamFailure, UpstreamTask, code, printable, translate,
};
use portico_telemetry::Incident;

use super::{
    errors,
    input::{HeldQuestions, InputRequired, undeclared_capability},
    link::{Exchange, Link, Outgoing},
    progress::RisingProgress,
    task::{Task, TaskEvent},
    task_messages::{announced_task, hide_id_in},
    url_mark,
};
use crate::transport::is_transient;

/// How often a modern upstream may come back for more input during one legacy call.
const MAX_ROUNDS: usize = 32;
/// The wait after a round that asks nothing, in which the upstream only wants to be called again.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

const CLIENT_LACKS_CAPABILITY: &str = "refused: the client lacks this capability; with `instance: per_caller` an upstream is offered only what its client has";

/// Writes a line of the debug log that names a conversation's request and its upstream.
macro_rules! debug_call {
    ($this:ident, $($rest:tt)*) => {
        tracing::debug!(request_id = %$this.call.request_id, upstream = %$this.instance.name(), $($rest)*)
    };
}

/// What a conversation needs of the running upstream that it is held with.
pub trait LinkSource: Send + Sync {
    fn name(&self) -> &Arc<str>;
    /// What the configuration lets the upstream ask of clients.
    fn permitted(&self) -> Capabilities;
    /// How many addresses it has, which for a child is one.
    fn url_count(&self) -> usize;
    /// The link for a call, after one attempt to start the upstream if that is what it takes.
    fn link(&self, call: &Call) -> impl Future<Output = Result<Arc<Link>, CallError>> + Send;
    fn call_ended(&self, call: &Call, outcome: &mut Outcome);
}

/// The events of a call, ending in [`Event::Done`]. Dropping the stream cancels the call.
pub fn converse(instance: impl LinkSource, call: Call) -> impl Stream<Item = Event> + Send {
    let mut conversation = Conversation {
        capabilities: instance.permitted().intersection(call.client.capabilities),
        instance,
        call,
        stage: Stage::NeedsLink,
        progress: RisingProgress::default(),
        rounds: 0,
        resends: 0,
        asks_for_task: false,
        status_message: None,
        missing_capability: None,
    };
    stream! {
        while !matches!(conversation.stage, Stage::Ended) {
            let event = conversation.advance().await.unwrap_or_else(|error| conversation.end(Err(error)));
            if let Some(event) = event {
                yield event;
            }
        }
    }
}

struct Conversation<S: LinkSource> {
    /// This is dropped first, so that a request is cancelled while its instance is still leased.
    stage: Stage,
    instance: S,
    call: Call,
    /// What the upstream may ask of this call's client.
    capabilities: Capabilities,
    progress: RisingProgress,
    /// How many times a modern upstream has asked for more input.
    rounds: usize,
    /// How many times a request that never left has gone on another link.
    resends: usize,
    /// Whether the upstream may run this call as a task.
    asks_for_task: bool,
    /// What the task last said of itself, if the client was told of that as progress.
    status_message: Option<Json>,
    /// Set if a legacy upstream's question was refused during this request, to the capability that the client lacked.
    missing_capability: Option<Capabilities>,
}

enum Stage {
    NeedsLink,
    /// The client is being asked the questions that the upstream sent before any call could carry them.
    AskingHeld(Box<HeldQuestions>),
    InFlight(Exchange),
    /// The gateway is asking the client for the input that a modern upstream needs, and will then repeat the request.
    GatheringInput(Box<InputRequired>),
    FollowingTask(Box<Task>),
    Ended,
}

/// The event for the client that a step gives, if any. An error ends the call.
type Step = Result<Option<Event>, CallError>;

impl<S: LinkSource> Conversation<S> {
    async fn advance(&mut self) -> Step {
        let link = match &mut self.stage {
            Stage::NeedsLink if self.call.method.is_about_task() => {
                return Box::pin(self.resume_task()).await;
            }
            Stage::NeedsLink => {
                let link = self.instance.link(&self.call).await?;
                if let Some(held) = HeldQuestions::take(&link, &self.call, self.capabilities) {
                    self.stage = Stage::AskingHeld(held);
                    return Ok(None);
                }
                link
            }
            Stage::AskingHeld(held) => match Box::pin(held.next_question()).await {
                Some(question) => return Ok(Some(self.ask(question))),
                None => Arc::clone(&held.link),
            },
            Stage::InFlight(exchange) => {
                let event = exchange.next().await;
                return self.receive(event);
            }
            Stage::GatheringInput(_) => return Box::pin(self.gather_input()).await,
            Stage::FollowingTask(_) => return Box::pin(self.follow_task()).await,
            Stage::Ended => return Ok(None),
        };
        if let Some(level) = self.call.client.log_level {
            Box::pin(link.lower_log_level(level)).await;
        }
        self.send(&link)
    }

    fn send(&mut self, link: &Arc<Link>) -> Step {
        if link.era() == Era::Legacy {
            InputRequired::clear(&mut self.call.params);
        }
        self.decide_on_task(link);
        self.missing_capability = None;
        let outgoing = Outgoing::for_call(link.era(), &self.call, self.capabilities);
        match Exchange::start(link, if self.asks_for_task { outgoing.with_task() } else { outgoing }) {
            Ok(exchange) => self.stage = Stage::InFlight(exchange),
            Err(error) => return self.handle_error(error, link),
        }
        Ok(None)
    }

    /// A task is asked for only if the client has a use for it or the upstream insists, since a plain result comes sooner.
    fn decide_on_task(&mut self, link: &Link) {
        let is_wanted = match (link.era(), self.call.target.as_ref().map(|target| target.task_support)) {
            (Era::Modern, _) => self.call.takes_task,
            (Era::Legacy, Ok(TaskSupport::Required)) => true,
            (Era::Legacy, Ok(TaskSupport::Optional)) => self.call.params.get("task").is_some(),
            (Era::Legacy, _) => false,
        };
        self.asks_for_task |= is_wanted && link.server().runs_tools_as_tasks();
        if self.call.takes_task && !(self.asks_for_task && link.era() == Era::Legacy) {
            self.call.params.take("task");
        }
    }

    fn receive(&mut self, event: Event) -> Step {
        Ok(match event {
            Event::Done(outcome) => return self.handle_response(outcome),
            Event::Progress(params) => {
                self.call.wants_progress.then(|| Event::Progress(self.progress.adjust(params)))
            }
            Event::Log(params) if !self.call.client.wants_log(&params) => None,
            Event::Question(question) if self.capabilities.contains(question.needs()) => {
                Some(self.ask(question))
            }
            Event::Question(question) => {
                self.report_refused(question.kind.method(), CLIENT_LACKS_CAPABILITY);
                let undeclared = undeclared_capability(question.kind, &question.params, &self.call);
                self.missing_capability = undeclared.or(self.missing_capability);
                None
            }
            event => Some(event),
        })
    }

    fn handle_response(&mut self, outcome: Outcome) -> Step {
        let Stage::InFlight(exchange) = std::mem::replace(&mut self.stage, Stage::NeedsLink) else {
            return Ok(None);
        };
        let error = outcome.as_ref().err();
        debug_call!(self, rpc_id = exchange.id, error = error.map(errors::label), "the request has ended");
        let result = outcome.as_ref().ok().filter(|_| self.asks_for_task);
        if let Some(task) = result.and_then(announced_task) {
            debug_call!(self, "the upstream has made a task of the call");
            self.stage =
                Stage::FollowingTask(Box::new(Task::follow(&task, exchange, &self.call, self.capabilities)));
            return Ok(None);
        }
        let link = &exchange.link;
        match outcome {
            Ok(result) if link.era() == Era::Modern => self.handle_modern_result(result, link),
            Ok(mut result) => {
                // To a legacy server this member means nothing, but a modern client would obey it.
                result.take("resultType");
                Ok(self.end(Ok(result)))
            }
            Err(error) => self.handle_error(error, link),
        }
    }

    fn handle_error(&mut self, error: CallError, link: &Link) -> Step {
        match error {
            CallError::Failed(failure)
                if !failure.sent && link.is_closed() && self.resends < self.instance.url_count() =>
            {
                debug_call!(self, "the link closed before the request left, so it goes on the next link");
                self.resends += 1;
                self.stage = Stage::NeedsLink;
                Ok(None)
            }
            // Such a server has not begun the call.
            CallError::Upstream(error)
                if !self.asks_for_task
                    && self.call.method.has_tool_result()
                    && link.era() == Era::Modern
                    && errors::wants_tasks(&error) =>
            {
                debug_call!(self, "the upstream runs this call only as a task");
                self.asks_for_task = true;
                self.stage = Stage::NeedsLink;
                Ok(None)
            }
            CallError::Upstream(error) => {
                if error.code() == code::HEADER_MISMATCH && link.era() == Era::Modern {
                    link.observe(|observer| observer.list_changed(ListKind::Tools, None));
                }
                match (self.missing_capability, error.code()) {
                    // A server that cannot do without an answer fails in general terms, or repeats the refusal.
                    (Some(needed), code::INTERNAL_ERROR | code::METHOD_NOT_FOUND) => {
                        Err(CallError::Upstream(needed.missing()))
                    }
                    // The gateway declares completions whether or not its upstreams have any.
                    (_, code::METHOD_NOT_FOUND) if self.call.method == Method::Complete => {
                        Ok(self.end(Ok(Object::new().with("completion", Json::literal(r#"{"values":[]}"#)))))
                    }
                    _ => Err(errors::translate(error, link.server(), &self.call)),
                }
            }
            error => Err(error),
        }
    }

    fn handle_modern_result(&mut self, mut result: Object, link: &Link) -> Step {
        let is_modern_client = self.call.client.revision.era() == Era::Modern;
        let Some(kind) = result.string("resultType").filter(|kind| kind != "complete") else {
            if !is_modern_client {
                translate::from_modern(&mut result);
            }
            return Ok(self.end(Ok(result)));
        };
        if kind != "input_required" || !self.call.method.takes_input() {
            return Err(self.bad_response(format!("answered with the resultType {}", printable(&kind, 50))));
        }
        if let Some(position) = link.url_position() {
            url_mark::add(&mut result, position);
        }
        let input = InputRequired::parse(&result);
        let input = input.ok_or_else(|| self.bad_response("asked for input of an unknown kind".into()))?;
        // A modern client repeats the request itself, so long as it is asked nothing that it should not be.
        if is_modern_client && !self.call.is_single_use && input.is_within(self.capabilities) {
            return Ok(self.end(Ok(result)));
        }
        if let Some(needed) = input.undeclared_capabilities(&self.call) {
            self.report_refused("", "refused: the client lacks this capability");
            return Err(CallError::Upstream(needed.missing()));
        }
        if self.rounds == MAX_ROUNDS {
            return Err(self.bad_response(format!("still asks for input after {MAX_ROUNDS} rounds")));
        }
        self.rounds += 1;
        debug_call!(self, round = self.rounds, "the upstream needs more input");
        self.progress.offset = None;
        self.stage = Stage::GatheringInput(Box::new(input));
        Ok(None)
    }

    async fn gather_input(&mut self) -> Step {
        let Stage::GatheringInput(input) = &mut self.stage else { return Ok(None) };
        match input.next_question().await {
            Ok(Some(question)) if self.capabilities.contains(question.needs()) => {
                return Ok(Some(self.ask(question)));
            }
            Ok(Some(question)) => {
                self.report_refused(question.kind.method(), "refused: it was not offered this capability")
            }
            Ok(None) => {
                if input.answers.is_empty() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                input.move_into(&mut self.call.params);
                self.stage = Stage::NeedsLink;
            }
            // A repeated request has no way to carry an error.
            Err(detail) => return Err(self.bad_response(detail)),
        }
        Ok(None)
    }

    async fn resume_task(&mut self) -> Step {
        let task = UpstreamTask::from_params(&self.call.params)
            .ok_or_else(|| CallError::invalid_params("No task is named"))?;
        let link = link_to_task(&self.instance, &mut self.call, &task).await?;
        self.asks_for_task = true;
        self.stage = Stage::FollowingTask(Box::new(Task::resume(task, &link, &self.call, self.capabilities)));
        Ok(None)
    }

    async fn follow_task(&mut self) -> Step {
        let Stage::FollowingTask(task) = &mut self.stage else { return Ok(None) };
        let TaskEvent::Event(mut event) = task.next().await? else {
            task.link = link_to_task(&self.instance, &mut self.call, &task.upstream_task).await?;
            return Ok(None);
        };
        hide_id_in(&mut event);
        match event {
            // Whatever the task's outcome holds, it ends the call, since another round would make another task.
            Event::Done(Ok(mut result)) => {
                translate::from_modern(&mut result);
                Ok(self.end(Ok(result)))
            }
            Event::Done(Err(CallError::Upstream(error))) => {
                Err(errors::translate(error, task.link.server(), &self.call))
            }
            Event::Done(Err(error)) => Err(error),
            Event::Task(report) if !self.call.takes_task => Ok(Some(self.as_progress(&report.state))),
            event => self.receive(event),
        }
    }

    /// The progress that stands for a task's status. It is empty, and only keeps the call from timing out, if there is
    /// nothing new to tell or the upstream reports progress itself.
    fn as_progress(&mut self, state: &Object) -> Event {
        let earlier = std::mem::replace(&mut self.status_message, state.get("statusMessage").cloned());
        let is_news =
            earlier != self.status_message && self.call.wants_progress && self.progress.offset.is_none();
        let message = state.string("statusMessage").filter(|_| is_news);
        Event::Progress(message.map(|message| self.progress.step(&message)).unwrap_or_default())
    }

    fn ask(&self, question: Question) -> Event {
        debug_call!(self, method = question.kind.method(), "passing a question to the client");
        Event::Question(question)
    }

    fn report_refused(&self, method: &str, detail: &str) {
        debug_call!(self, method, "refusing a question that the client cannot be asked");
        Incident::ServerRequestDropped.report(self.instance.name(), method, detail);
    }

    fn bad_response(&self, detail: String) -> CallError {
        UpstreamFailure::new(self.instance.name(), FailureReason::BadResponse, detail, true).into()
    }

    fn end(&mut self, mut outcome: Outcome) -> Option<Event> {
        let has_task = matches!(std::mem::replace(&mut self.stage, Stage::Ended), Stage::FollowingTask(_));
        if let Err(CallError::Failed(failure)) = &mut outcome {
            // Whatever became of the last request, an earlier round of the call has run.
            failure.sent |= self.rounds > 0 || has_task;
            // For any other reason the call might be retried, which would make a second task.
            if self.asks_for_task && failure.sent && is_transient(failure.reason) {
                failure.reason = FailureReason::TaskLost;
            }
        }
        self.instance.call_ended(&self.call, &mut outcome);
        Some(Event::Done(outcome))
    }
}

impl<S: LinkSource> Drop for Conversation<S> {
    fn drop(&mut self) {
        if let Stage::InFlight(exchange) = &self.stage {
            debug_call!(self, rpc_id = exchange.id, "cancelling the request, since nobody waits for it");
        }
    }
}

/// A link to the URL that has a task. The call is not sent again, so its mark only leads there.
async fn link_to_task(
    instance: &impl LinkSource,
    call: &mut Call,
    task: &UpstreamTask,
) -> Result<Arc<Link>, CallError> {
    if let Some(position) = task.url_position {
        url_mark::add(&mut call.params, position);
    }
    instance.link(call).await
}
