//! Following a task that an upstream has made of a tool call, so that the call ends with its outcome as any other does.
//!
//! A legacy task gives its questions and its outcome in answer to `tasks/result`, which stays open meanwhile. A modern one
//! gives both in answer to `tasks/get`. That is asked in either era, since each answer shows that the work goes on.

use std::{collections::VecDeque, future::pending, sync::Arc, time::Duration};

use portico_protocol::{
    Call, CallError, Capabilities, Era, Event, FailureReason, Json, Method, Object, Outcome, RpcError,
    TaskReport, UpstreamTask, code, printable,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::{
    link::{Exchange, Link, Outgoing},
    task_messages::{STATUS_CHANGED, state_of},
    task_questions::{KeyedAnswer, TaskQuestions},
};
use crate::transport::{TransportError, is_transient};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// How many requests about a task may fail in a row. The task itself outlasts a broken connection.
const MAX_FAILURES: u32 = 5;

/// What has happened to a task.
pub enum TaskEvent {
    /// A report on it, something for the client, or the outcome.
    Event(Event),
    /// Its link has closed, but it needs no session, so another link to the same URL will do.
    NeedsLink,
}

/// A task in progress. Dropping it cancels the task, unless its client has been given a task of its own.
pub struct Task {
    pub upstream_task: UpstreamTask,
    pub link: Arc<Link>,
    call: Call,
    capabilities: Capabilities,
    /// The request that made the task. It stays open, for its progress and so that the call counts as in flight.
    creation: Option<Exchange>,
    /// A legacy task's `tasks/result`.
    result: Option<Exchange>,
    /// The `tasks/get` that is on its way.
    poll: Option<Exchange>,
    poll_interval: Duration,
    next_poll: Instant,
    last_poll: Instant,
    poll_now: Arc<Notify>,
    failures: u32,
    failed_answers: u32,
    /// Whether the id is known to be this task's still. A server that has restarted may have given it to another.
    is_confirmed: bool,
    questions: TaskQuestions,
    ready: VecDeque<Event>,
    is_over: bool,
}

impl Task {
    /// Follows the task that the response to `creation` has announced.
    pub fn follow(task: &Object, mut creation: Exchange, call: &Call, capabilities: Capabilities) -> Self {
        creation.end_delivery();
        let link = &creation.link;
        let upstream_task = UpstreamTask {
            id: task.string("taskId").unwrap_or_default().into_owned(),
            era: link.era(),
            created_at: task.string("createdAt").map(String::from),
            url_position: link.url_position(),
            has_session: link.has_session(),
        };
        let mut this = Self::resume(upstream_task, link, call, capabilities);
        this.creation = Some(creation);
        this.is_confirmed = true;
        this.report(task);
        // A modern task may be over, or have a question, from the start.
        if task.string("status").is_some_and(|status| status != "working") {
            this.next_poll = Instant::now();
        }
        this
    }

    /// Finds a task again that an earlier call has made, to follow or to cancel it as `call` asks.
    pub fn resume(
        upstream_task: UpstreamTask,
        link: &Arc<Link>,
        call: &Call,
        capabilities: Capabilities,
    ) -> Self {
        Self {
            upstream_task,
            link: Arc::clone(link),
            call: call.detached(),
            capabilities,
            creation: None,
            result: None,
            poll: None,
            poll_interval: DEFAULT_POLL_INTERVAL,
            next_poll: Instant::now(),
            last_poll: Instant::now(),
            poll_now: Arc::default(),
            failures: 0,
            failed_answers: 0,
            is_confirmed: false,
            questions: TaskQuestions::default(),
            ready: VecDeque::new(),
            is_over: false,
        }
    }

    /// An error ends the call.
    pub async fn next(&mut self) -> Result<TaskEvent, CallError> {
        loop {
            if self.is_confirmed && self.call.method == Method::CancelTask {
                let outcome = self.request("tasks/cancel", Object::new())?.outcome().await;
                return Ok(TaskEvent::Event(Event::Done(outcome.map(|_| Object::new()))));
            }
            if let Some(event) = self.ready.pop_front() {
                return Ok(TaskEvent::Event(event));
            }
            // A request that has just failed is not sent again before the next poll is due.
            let next_request = if self.lacks_result_request() && self.failures == 0 {
                Instant::now()
            } else {
                self.next_poll
            };
            tokio::select! {
                biased;
                event = next_of(&mut self.creation) => self.take(event, Self::creation_ended)?,
                event = next_of(&mut self.result) => self.take(event, Self::result_ended)?,
                event = next_of(&mut self.poll) => self.take(event, Self::poll_ended)?,
                answer = self.questions.next_answer() => self.send_answer(answer).await?,
                () = self.poll_now.notified() => self.poll_soon(),
                () = sleep_until(next_request), if self.poll.is_none() => {
                    if self.link.is_closed() && !self.link.has_session() {
                        return Ok(TaskEvent::NeedsLink);
                    }
                    self.send_request()?;
                }
            }
        }
    }

    fn lacks_result_request(&self) -> bool {
        self.link.era() == Era::Legacy && self.is_confirmed && self.result.is_none()
    }

    fn request(&self, method: &'static str, params: Object) -> Result<Exchange, CallError> {
        if self.link.era() != self.upstream_task.era {
            return Err(self.unknown());
        }
        let params = params.with("taskId", self.upstream_task.id.as_str());
        Exchange::start(
            &self.link,
            Outgoing::about_task(self.link.era(), &self.call, self.capabilities, method, params),
        )
    }

    fn send_request(&mut self) -> Result<(), CallError> {
        self.last_poll = Instant::now();
        match self.lacks_result_request() {
            true => self.result = Some(self.request("tasks/result", Object::new())?),
            false => self.poll = Some(self.request("tasks/get", Object::new())?),
        }
        Ok(())
    }

    /// An answer that does not get through is asked for again, if the task still lists its question.
    async fn send_answer(&mut self, answer: KeyedAnswer) -> Result<(), CallError> {
        let (key, answer) = answer.map_err(|detail| self.bad_response(&detail))?;
        let mut responses = Object::new();
        responses.push(&key, answer);
        let outcome =
            self.request("tasks/update", Object::new().with("inputResponses", responses))?.outcome().await;
        if let Err(error) = outcome {
            self.failed_answers += 1;
            if self.failed_answers == MAX_FAILURES {
                return Err(self.bad_response(&format!("takes no answer to its task's question: {error}")));
            }
            self.questions.forget(&key);
        }
        self.poll_soon();
        Ok(())
    }

    fn poll_soon(&mut self) {
        self.next_poll = self.next_poll.min(self.last_poll + MIN_POLL_INTERVAL);
    }

    fn schedule_poll(&mut self) {
        // A call times out if nothing is heard of it.
        let call_timeout =
            self.call.target.as_ref().map_or(Duration::MAX, |target| target.settings.call_timeout);
        self.next_poll = Instant::now() + self.poll_interval.min(call_timeout / 2).max(MIN_POLL_INTERVAL);
    }

    fn report(&mut self, task: &Object) {
        let state = state_of(task);
        let asked_for = state.get("pollIntervalMs").and_then(Json::read::<f64>);
        if let Some(interval) = asked_for.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok()) {
            self.poll_interval = interval.min(MAX_POLL_INTERVAL);
        }
        self.schedule_poll();
        let report =
            TaskReport { task: self.upstream_task.clone(), state, poll_now: Arc::clone(&self.poll_now) };
        self.ready.push_back(Event::Task(Box::new(report)));
    }

    /// Lets a failure that may pass go by, unless there have been too many.
    fn tolerate(&mut self, error: CallError) -> Result<(), CallError> {
        self.failures += 1;
        self.schedule_poll();
        let may_pass = matches!(&error, CallError::Failed(failure) if is_transient(failure.reason));
        if may_pass && self.failures < MAX_FAILURES { Ok(()) } else { Err(error) }
    }

    fn end(&mut self, outcome: Outcome) {
        self.is_over = true;
        self.ready.push_back(Event::Done(outcome));
    }

    /// Takes an event of one of the requests. `ended` takes that request's outcome.
    fn take(
        &mut self,
        event: Event,
        ended: fn(&mut Self, Outcome) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        match event {
            Event::Done(outcome) => return ended(self, outcome),
            Event::Other(method, _) if method == STATUS_CHANGED => self.poll_soon(),
            event => self.ready.push_back(event),
        }
        Ok(())
    }

    /// It has had its response, so only the end of its link comes to this.
    fn creation_ended(&mut self, outcome: Outcome) -> Result<(), CallError> {
        self.creation = None;
        outcome.err().filter(|_| self.link.has_session()).map_or(Ok(()), Err)
    }

    fn result_ended(&mut self, outcome: Outcome) -> Result<(), CallError> {
        self.result = None;
        match outcome {
            Err(error @ CallError::Failed(_)) => self.tolerate(error)?,
            outcome => self.end(outcome),
        }
        Ok(())
    }

    fn poll_ended(&mut self, outcome: Outcome) -> Result<(), CallError> {
        self.poll = None;
        let task = match outcome {
            Ok(task) => task,
            // The outcome is that of `tasks/result`, which may be on its way while the task is gone already.
            Err(_) if self.result.is_some() => {
                self.schedule_poll();
                return Ok(());
            }
            Err(CallError::Upstream(error)) if error.code() == code::INVALID_PARAMS => {
                return Err(self.unknown());
            }
            // This is an error of the request. The task's own would be in a result.
            Err(CallError::Upstream(error)) => {
                let detail = format!("cannot say how its task is doing: {error}");
                return self
                    .tolerate(self.link.error(TransportError::sent(FailureReason::Unavailable, detail)));
            }
            Err(error) => return self.tolerate(error),
        };
        let is_another = |created_at: &String| task.string("createdAt").is_none_or(|it| it != *created_at);
        if !self.is_confirmed && self.upstream_task.created_at.as_ref().is_some_and(is_another) {
            return Err(self.unknown());
        }
        self.is_confirmed = true;
        self.failures = 0;
        if self.link.era() == Era::Legacy {
            self.report(&task);
            return Ok(());
        }
        let questions = self.questions.update(&task).map_err(|detail| self.bad_response(detail))?;
        self.ready.extend(questions.into_iter().map(Event::Question));
        self.report(&task);
        if let Some(outcome) = self.outcome_in(&task) {
            self.end(outcome);
        }
        Ok(())
    }

    /// The outcome of a modern task, if that is over.
    fn outcome_in(&self, task: &Object) -> Option<Outcome> {
        Some(match &*task.string("status")? {
            "completed" => {
                task.object("result").ok_or_else(|| self.bad_response("completed a task with no result"))
            }
            status @ ("failed" | "cancelled") => {
                let why = task.string("statusMessage").map(|it| format!(": {}", printable(&it, 500)));
                let plain = || {
                    RpcError::new(
                        code::INTERNAL_ERROR,
                        format!("The task is {status}{}", why.unwrap_or_default()),
                    )
                };
                Err(CallError::Upstream(task.object("error").map_or_else(plain, RpcError::from_members)))
            }
            _ => return None,
        })
    }

    /// The upstream's own error is not passed on, since it would quote an id that the client does not know.
    fn unknown(&self) -> CallError {
        self.link.error(TransportError::sent(FailureReason::TaskUnknown, "no longer has the task"))
    }

    fn bad_response(&self, detail: &str) -> CallError {
        self.link.error(TransportError::sent(FailureReason::BadResponse, detail))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.creation.iter_mut().for_each(Exchange::finish);
        if !self.is_over
            && !self.call.takes_task
            && let Ok(cancellation) = self.request("tasks/cancel", Object::new())
        {
            cancellation.detach();
        }
    }
}

async fn next_of(exchange: &mut Option<Exchange>) -> Event {
    match exchange {
        Some(exchange) => exchange.next().await,
        None => pending().await,
    }
}
