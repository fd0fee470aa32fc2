//! Follows the call behind a client's task, and keeps the task's record in step with it.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt};
use portico_config::Access;
use portico_protocol::{
    Answer, CallError, CallRecord, Era, Event, FailureReason, Message, Outcome, TaskReport, TaskSupport, Via,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::debug;

use super::{handle::TaskHandle, questions::OpenQuestions, upstream_calls, wire};
use crate::{
    mcp::client_call::ClientCall,
    running::RunningCall,
    task_store::{
        MAX_REFRESHES, Refresh, RunnerWatch,
        record::{Status, TaskRecord, shortened, to_stored},
    },
};

/// How long a task is left alone after its upstream could not be asked about it. This doubles each time in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// How long a cancelled call stays open in case the upstream is about to announce a task, which must be cancelled too.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// An outcome exists only in this process until it is stored, so that is tried for ten minutes.
const STORE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_STORE_ATTEMPTS: usize = 600;

pub struct Runner {
    /// This is dropped first, so that the upstream hears of no question's refusal.
    running: RunningCall,
    call: ClientCall,
    task: TaskHandle,
    watch: RunnerWatch,
    /// The last settings that admitted the caller.
    access: Arc<Access>,
    /// The task as this runner knows it. Only answers and a cancellation come from the stored one.
    record: TaskRecord,
    questions: OpenQuestions,
    /// This is `None` until the upstream has reported on its task.
    poll_now: Option<Arc<Notify>>,
    /// The requests that wait for the upstream's next report.
    refreshes: Vec<Refresh>,
}

/// Why a runner stops.
enum End {
    Done(Outcome),
    Cancelled,
    /// The task goes on without this runner, as another has taken it over or the gateway is stopping.
    Left,
}

impl Runner {
    pub fn new(
        task: TaskHandle,
        watch: RunnerWatch,
        record: TaskRecord,
        call: ClientCall,
        running: RunningCall,
    ) -> Self {
        Self {
            access: Arc::clone(&task.context.gateway.config().access),
            running,
            call,
            task,
            watch,
            record,
            questions: OpenQuestions::default(),
            poll_now: None,
            refreshes: Vec::new(),
        }
    }

    pub fn spawn(self) {
        let exit = self.task.context.gateway.drain.delay_exit();
        tokio::spawn(self.run().map(move |()| drop(exit)));
    }

    async fn run(mut self) {
        let mut end = self.follow().await;
        if let End::Done(Err(error)) = &end
            && self.may_pass(error)
        {
            end = self.pause(error.to_string()).await;
        }
        match end {
            End::Done(outcome) => self.finish(outcome).await,
            End::Cancelled => self.cancel().await,
            End::Left => {
                debug!(request_id = %self.task.context.request_id, "leaving the task to its next runner");
                let journal = self.call.record.iter().filter(|_| self.record.upstream_task.is_some());
                journal.for_each(CallRecord::leave_running);
            }
        }
    }

    async fn follow(&mut self) -> End {
        let closing = self.task.context.gateway.drain.closing.clone();
        loop {
            // A stopping gateway waits only for a call that would be lost, and whose client can still come for it.
            if self.is_resumable() || self.task.context.via == Via::Stdio {
                self.running.stop_counting();
            }
            let mut refreshed = Vec::new();
            tokio::select! {
                biased;
                () = self.watch.watch.changed() => {}
                Some(refresh) = self.watch.refreshes.recv(), if self.refreshes.len() < MAX_REFRESHES => {
                    self.refreshes.push(refresh);
                    self.poll_now.iter().for_each(|poll| poll.notify_one());
                    continue;
                }
                event = self.running.next() => match event.unwrap_or(Event::Done(Err(CallError::Cancelled))) {
                    Event::Done(outcome) => return End::Done(outcome),
                    Event::Task(report) => refreshed = self.take_report(*report),
                    Event::Question(question) => self.questions.add(question, &mut self.record.questions),
                    event => {
                        self.pass_on(event);
                        continue;
                    }
                },
                Some(key) = self.questions.next_settled() => self.record.questions.retain(|it| it.key != key),
                () = closing.cancelled() => return End::Left,
            }
            if let Some(end) = self.sync().await {
                return end;
            }
            drop(refreshed);
        }
    }

    fn is_resumable(&self) -> bool {
        self.record.upstream_task.as_ref().is_some_and(|task| !task.has_session)
    }

    /// Whether the upstream may well be running the task still, although the call has failed.
    fn may_pass(&self, error: &CallError) -> bool {
        match error {
            CallError::Failed(failure) => {
                self.is_resumable()
                    && !matches!(
                        failure.reason,
                        FailureReason::TaskUnknown
                            | FailureReason::BadResponse
                            | FailureReason::MessageTooLarge
                    )
            }
            CallError::Limited(_) | CallError::Refused(_) => self.record.upstream_task.is_some(),
            _ => false,
        }
    }

    /// Returns the requests that need wait no longer, once the record has been written.
    fn take_report(&mut self, report: TaskReport) -> Vec<Refresh> {
        self.record.take_report(&report);
        // The upstream has asked all its open questions by now, so any other is left from an earlier runner.
        self.record.questions.retain(|question| self.questions.has(&question.key));
        self.poll_now = Some(report.poll_now);
        match report.state.string("status").as_deref() {
            // The outcome comes next.
            Some("completed" | "failed") => return Vec::new(),
            Some("cancelled") => {
                self.record.end(Status::Cancelled, self.record.message.clone());
                // There is nothing left to cancel.
                self.record.upstream_task = None;
            }
            _ => {}
        }
        std::mem::take(&mut self.refreshes)
    }

    /// Progress and log messages go to a legacy client's own stream. A modern task has none.
    fn pass_on(&self, event: Event) {
        if let Some(Message::Notification { method, mut params }) = self.call.notification(event) {
            wire::relate(&mut params, &self.task.id);
            self.notify(Message::Notification { method, params });
        }
    }

    fn notify(&self, message: Message) {
        if let (Era::Legacy, Some(session)) = (self.record.era, &self.task.context.session) {
            session.listener.notify(message);
        }
    }

    /// Writes what this runner knows, and acts on what requests have written. If the store is down, the call goes on.
    async fn sync(&mut self) -> Option<End> {
        if self.is_out_of_reach() {
            self.record.end(Status::Cancelled, Some("The caller may no longer use the tool".into()));
        }
        let stored = self.write().await.ok()?;
        let Some(stored) = stored.filter(TaskRecord::is_running) else { return Some(End::Cancelled) };
        if stored.runner != self.record.runner {
            return Some(End::Left);
        }
        self.questions.pass_on_answers(&stored.questions);
        None
    }

    /// Whether a reload has left nobody who could ask for the outcome.
    fn is_out_of_reach(&mut self) -> bool {
        let context = &self.task.context;
        let earlier = std::mem::replace(&mut self.access, Arc::clone(&context.gateway.config().access));
        let is_dropped =
            !Arc::ptr_eq(&earlier, &self.access) && self.access.dropped_since(&earlier)(context.caller());
        is_dropped || !self.task.can_reach(&self.record)
    }

    async fn write(&mut self) -> portico_store::Result<Option<TaskRecord>> {
        let own = &self.record;
        let edit = |stored: &mut TaskRecord| {
            if stored.runner != own.runner {
                return;
            }
            let earlier = std::mem::replace(stored, TaskRecord { updated: stored.updated, ..own.clone() });
            for question in &mut stored.questions {
                let same = earlier.questions.iter().find(|earlier| earlier.key == question.key);
                question.answer = same.and_then(|earlier| earlier.answer.clone());
            }
        };
        let stored = self.task.store().change(&self.task.key, edit).await?;
        if let Some(stored) = stored.as_ref().filter(|stored| stored.updated != self.record.updated) {
            self.record.updated = stored.updated;
            self.notify(Message::notification(
                "notifications/tasks/status",
                wire::summary(&self.task.id, stored),
            ));
        }
        Ok(stored)
    }

    /// Leaves the task running for a while, with the reason as its message. The client's next request then resumes it.
    async fn pause(&mut self, reason: String) -> End {
        let until =
            Instant::now() + FIRST_PAUSE.saturating_mul(1 << self.record.pauses.min(16)).min(MAX_PAUSE);
        self.running = RunningCall::ended(Err(CallError::Cancelled));
        self.record.message = Some(shortened(&reason));
        self.record.pauses += 1;
        self.watch.refreshes.close();
        self.refreshes.clear();
        let closing = self.task.context.gateway.drain.closing.clone();
        loop {
            if let Some(end) = self.sync().await {
                return end;
            }
            tokio::select! {
                () = self.watch.watch.changed() => {}
                () = sleep_until(until) => return End::Left,
                () = closing.cancelled() => return End::Left,
            }
        }
    }

    async fn finish(&mut self, outcome: Outcome) {
        self.running = RunningCall::ended(Err(CallError::Cancelled));
        // The gateway has given up, and the upstream may not have.
        let is_abandoned = matches!(&outcome, Err(CallError::Failed(failure)) if failure.reason != FailureReason::TaskUnknown);
        let answer = self.call.answer(outcome);
        for _ in 0..MAX_STORE_ATTEMPTS {
            match self.store_outcome(&answer).await {
                Ok(()) => break,
                Err(error) => tracing::warn!("cannot store the outcome of a task yet: {error}"),
            }
            sleep(STORE_RETRY_INTERVAL).await;
        }
        if is_abandoned {
            upstream_calls::cancel(&self.task, &self.record, self.call.target.clone()).await;
        }
    }

    /// The call stays open meanwhile, which keeps an upstream running that a reload has removed.
    async fn cancel(&mut self) {
        let may_make_task =
            self.call.target.as_ref().is_some_and(|it| it.task_support != TaskSupport::Forbidden);
        if may_make_task && self.poll_now.is_none() {
            let announcement = async {
                while let Some(event) = self.running.next().await {
                    if let Event::Task(report) = event {
                        return self.record.take_report(&report);
                    }
                }
            };
            drop(timeout(ANNOUNCEMENT_TIMEOUT, announcement).await);
        }
        upstream_calls::cancel(&self.task, &self.record, self.call.target.clone()).await;
        drop(self.task.store().note_end(self.task.context.caller(), &self.task.key, 0).await);
    }

    async fn store_outcome(&mut self, answer: &Answer) -> portico_store::Result<()> {
        match answer {
            Ok(result) if result.flag("isError") => self.record.end(Status::ToolFailed, None),
            Ok(_) => self.record.end(Status::Succeeded, None),
            Err(error) => self.record.end(Status::Failed, Some(shortened(&error.message()))),
        }
        let outcome = to_stored(answer);
        let (Ok(text) | Err(text)) = &outcome;
        let store = self.task.store();
        store.put_outcome(&self.task.key, &outcome, self.record.expiry()).await?;
        store.note_end(self.task.context.caller(), &self.task.key, text.len()).await?;
        self.write().await.map(drop)
    }
}
