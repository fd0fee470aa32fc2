//! Following a task that an upstream has made of a tool call, so that the client gets the result as it would any other.
//!
//! A legacy task gives its questions and its outcome in answer to `tasks/result`, which stays open meanwhile. A modern one
//! gives both in answer to `tasks/get`. That is asked in either era, since each answer shows that the work goes on.

use std::{collections::HashSet, future::pending, sync::Arc, time::Duration};

use portico_protocol::{
    Call, CallError, Capabilities, Era, Event, FailureReason, Json, Object, Outcome, RpcError, code, meta,
    printable, translate,
};
use tokio::time::{Instant, sleep_until};

use super::{
    input::InputRequired,
    link::{Exchange, Link, Outgoing},
};
use crate::transport::{TransportError, is_transient};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// How many requests about a task may fail in a row. The task itself outlasts a broken connection.
const MAX_FAILURES: u32 = 5;
/// How many questions a modern task may ask. Their keys are kept, since it may list them again after their answers.
const MAX_QUESTIONS: usize = 1024;

/// What has happened to a task.
pub enum TaskEvent {
    /// It is still there, and says this if that is new.
    Working(Option<String>),
    /// Something for the client, or the outcome.
    Event(Event),
    /// Its link has closed, but it needs no session, so another link to the same URL will do.
    NeedsLink,
}

/// A task in progress. Dropping it cancels the task.
pub struct Task {
    id: String,
    pub link: Arc<Link>,
    call: Call,
    capabilities: Capabilities,
    /// The request that made the task. It stays open, for its progress and so that the call counts as in flight.
    creation: Exchange,
    /// A legacy task's `tasks/result`.
    result: Option<Exchange>,
    /// The `tasks/get` that is on its way.
    poll: Option<Exchange>,
    poll_interval: Duration,
    next_poll: Instant,
    failures: u32,
    status_message: Option<String>,
    input: Option<InputRequired>,
    asked: HashSet<String>,
    is_over: bool,
}

impl Task {
    /// The task that a tool call's result announces, if it does.
    pub fn announced_in(result: &Object, era: Era) -> Option<Object> {
        let task = match era {
            Era::Legacy => result.object("task")?,
            Era::Modern => {
                result.string("resultType").filter(|kind| kind == "task").map(|_| result.clone())?
            }
        };
        task.string("taskId").is_some().then_some(task)
    }

    pub fn follow(task: &Object, mut creation: Exchange, call: &Call, capabilities: Capabilities) -> Self {
        creation.keep_open();
        let mut this = Self {
            id: task.string("taskId").unwrap_or_default().into_owned(),
            link: Arc::clone(&creation.link),
            call: call.detached(),
            capabilities,
            creation,
            result: None,
            poll: None,
            poll_interval: DEFAULT_POLL_INTERVAL,
            next_poll: Instant::now(),
            failures: 0,
            status_message: None,
            input: None,
            asked: HashSet::new(),
            is_over: false,
        };
        // A modern task may be over, or have a question, from the start.
        if task.string("status").is_none_or(|status| status == "working") {
            this.schedule_poll(task);
        }
        this
    }

    /// An error ends the call.
    pub async fn next(&mut self) -> Result<TaskEvent, CallError> {
        loop {
            if let Some(question) = self.next_question().await? {
                return Ok(TaskEvent::Event(question));
            }
            if self.lacks_result_request()
                && self.failures == 0
                && let Some(step) = self.send_poll()?
            {
                return Ok(step);
            }
            let step = tokio::select! {
                biased;
                event = self.creation.next() => Some(TaskEvent::Event(event)),
                event = next_of(&mut self.result) => self.take_result(event)?,
                event = next_of(&mut self.poll) => self.take_poll(event)?,
                () = sleep_until(self.next_poll), if self.poll.is_none() => self.send_poll()?,
            };
            if let Some(step) = step {
                return Ok(step);
            }
        }
    }

    fn lacks_result_request(&self) -> bool {
        self.link.era() == Era::Legacy && self.result.is_none()
    }

    fn request(&self, method: &'static str, params: Object) -> Result<Exchange, CallError> {
        let params = params.with("taskId", self.id.as_str());
        Exchange::start(
            &self.link,
            Outgoing::about_task(self.link.era(), &self.call, self.capabilities, method, params),
        )
    }

    fn send_poll(&mut self) -> Result<Option<TaskEvent>, CallError> {
        if self.link.is_closed() && !self.link.has_session() {
            return Ok(Some(TaskEvent::NeedsLink));
        }
        match self.lacks_result_request() {
            true => self.result = Some(self.request("tasks/result", Object::new())?),
            false => self.poll = Some(self.request("tasks/get", Object::new())?),
        }
        Ok(None)
    }

    fn schedule_poll(&mut self, task: &Object) {
        let asked_for = task.get("pollIntervalMs").or(task.get("pollInterval")).and_then(Json::read::<f64>);
        if let Some(interval) = asked_for.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok()) {
            self.poll_interval = interval.min(MAX_POLL_INTERVAL);
        }
        // A call times out if nothing is heard of it.
        let call_timeout =
            self.call.target.as_ref().map_or(Duration::MAX, |target| target.settings.call_timeout);
        self.next_poll = Instant::now() + self.poll_interval.min(call_timeout / 2).max(MIN_POLL_INTERVAL);
    }

    /// Lets a failure that may pass go by, unless there have been too many.
    fn tolerate(&mut self, error: CallError) -> Result<Option<TaskEvent>, CallError> {
        self.failures += 1;
        self.schedule_poll(&Object::new());
        let may_pass = matches!(&error, CallError::Failed(failure) if is_transient(failure.reason));
        if may_pass && self.failures < MAX_FAILURES { Ok(None) } else { Err(error) }
    }

    fn end(&mut self, outcome: Outcome) -> Result<Option<TaskEvent>, CallError> {
        self.is_over = true;
        Ok(Some(TaskEvent::Event(Event::Done(outcome))))
    }

    fn take_result(&mut self, event: Event) -> Result<Option<TaskEvent>, CallError> {
        let Event::Done(outcome) = event else { return Ok(Some(TaskEvent::Event(event))) };
        self.result = None;
        match outcome {
            Err(error @ CallError::Failed(_)) => self.tolerate(error),
            outcome => self.end(outcome),
        }
    }

    fn take_poll(&mut self, event: Event) -> Result<Option<TaskEvent>, CallError> {
        let Event::Done(outcome) = event else { return Ok(Some(TaskEvent::Event(event))) };
        self.poll = None;
        let task = match outcome {
            Ok(task) => task,
            // The outcome is that of `tasks/result`, which may be on its way while the task is gone already.
            Err(_) if self.result.is_some() => {
                self.schedule_poll(&Object::new());
                return Ok(None);
            }
            Err(error) => return self.tolerate(error),
        };
        self.failures = 0;
        self.schedule_poll(&task);
        let message = task.string("statusMessage").map(String::from);
        match (self.link.era(), task.string("status").as_deref()) {
            (Era::Modern, Some("completed")) => {
                return self.end(
                    task.object("result").ok_or_else(|| self.bad_response("completed a task with no result")),
                );
            }
            (Era::Modern, Some(status @ ("failed" | "cancelled"))) => {
                let why = message.map(|it| format!(": {}", printable(&it, 500))).unwrap_or_default();
                let error = task.object("error").map(RpcError::from_members);
                let error = error.unwrap_or_else(|| {
                    RpcError::new(code::INTERNAL_ERROR, format!("The task is {status}{why}"))
                });
                return self.end(Err(CallError::Upstream(error)));
            }
            (Era::Modern, Some("input_required")) => self.take_questions(&task)?,
            _ => {}
        }
        let is_new = message.is_some() && message != self.status_message;
        self.status_message = message;
        Ok(Some(TaskEvent::Working(self.status_message.clone().filter(|_| is_new))))
    }

    fn take_questions(&mut self, task: &Object) -> Result<(), CallError> {
        let input = InputRequired::parse(task);
        let mut input = input.ok_or_else(|| self.bad_response("asked for input of an unknown kind"))?;
        input.retain(|key| self.asked.insert(key.to_owned()));
        if self.asked.len() > MAX_QUESTIONS {
            return Err(self.bad_response("has a task that asks too many questions"));
        }
        self.input = Some(input);
        Ok(())
    }

    /// The next of a modern task's questions. Once all have their answers, those are sent.
    async fn next_question(&mut self) -> Result<Option<Event>, CallError> {
        let Some(input) = &mut self.input else { return Ok(None) };
        match input.next_question().await {
            Ok(Some(question)) => return Ok(Some(Event::Question(question))),
            Ok(None) => {}
            Err(detail) => return Err(self.bad_response(&detail)),
        }
        let answers = self.input.take().map(|input| input.answers).filter(|answers| !answers.is_empty());
        if let Some(answers) = answers {
            // An answer that may have been lost is not asked for again, so its failure ends the call.
            self.request("tasks/update", Object::new().with("inputResponses", answers))?.outcome().await?;
            self.next_poll = Instant::now();
        }
        Ok(None)
    }

    fn bad_response(&self, detail: &str) -> CallError {
        self.link.error(TransportError::sent(FailureReason::BadResponse, detail))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.creation.finish();
        if !self.is_over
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

/// Takes the task's id out of what a client gets, to which it would mean a task of its own.
pub fn hide_in(event: &mut Event) {
    match event {
        Event::Progress(params) | Event::Log(params) | Event::Other(_, params) | Event::Done(Ok(params)) => {
            translate::remove_meta(params, meta::RELATED_TASK);
        }
        Event::Question(question) => drop(translate::remove_meta(&mut question.params, meta::RELATED_TASK)),
        Event::Relayed(_) | Event::Done(Err(_)) => {}
    }
}
