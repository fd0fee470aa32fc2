//! Ends calls whose upstream has gone quiet for its `call_timeout`.
//!
//! Progress restarts the clock, up to ten times the limit in all, and the clock stands still while a
//! question is open. Ending a call drops its reply, which cancels it upstream.
//!
//! ```
//! use portico_middleware::timeout::TimeoutLayer;
//! use portico_protocol::{Call, CallError, CallService, FailureReason};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let silent = CallService::new(service_fn(|_| std::future::pending()));
//! let reply = TimeoutLayer::default().layer(silent).oneshot(Call::example("github", "search")).await;
//!
//! assert!(matches!(reply, Err(CallError::Failed(failure)) if failure.reason == FailureReason::Timeout));
//! # }
//! ```

use std::{mem, sync::Arc, time::Duration};

use async_stream::stream;
use futures_util::{
    StreamExt,
    stream::{BoxStream, FuturesUnordered, empty},
};
use portico_protocol::{Call, CallError, CallRecord, Event, FailureReason, Reply, Target, UpstreamFailure};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::WaitForCancellationFutureOwned;

use crate::{CallFuture, CallLayer, Concern, Inner, common::layer::LoggedId};

/// How many times its limit a call may take in all, however much progress it reports.
const MAX_EXTENSION: u32 = 10;

/// Applies [`Timeout`].
pub type TimeoutLayer = CallLayer<Timeout>;

/// Times each call by its target's settings.
#[derive(Debug, Default)]
pub struct Timeout;

impl Concern for Timeout {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        // The gateway's own tools wait only for what has a deadline of its own.
        let Some(target) = call.target.as_ref().ok().filter(|target| !target.is_gateways()) else {
            return inner.call(call);
        };
        let now = Instant::now();
        let clock = Clock {
            target: Arc::clone(target),
            record: call.record.clone(),
            request_id: LoggedId::of(&call),
            last_progress: now,
            latest_end: now + target.settings.call_timeout * MAX_EXTENSION,
        };
        let reply = inner.call(call);
        Box::pin(async move {
            match timeout_at(clock.deadline(), reply).await {
                Ok(Ok(Reply::Stream(events))) => Ok(TimedStream::reply(events, clock)),
                Ok(reply) => reply,
                Err(_) => Err(clock.timed_out()),
            }
        })
    }
}

struct Clock {
    target: Arc<Target>,
    record: CallRecord,
    request_id: LoggedId,
    last_progress: Instant,
    latest_end: Instant,
}

impl Clock {
    fn deadline(&self) -> Instant {
        self.latest_end.min(self.last_progress + self.target.settings.call_timeout)
    }

    fn restart(&mut self) {
        self.last_progress = Instant::now();
        self.latest_end = self.last_progress + self.target.settings.call_timeout * MAX_EXTENSION;
    }

    /// Gives back the time for which a question was open.
    fn extend(&mut self, pause: Duration) {
        self.last_progress = (self.last_progress + pause).min(Instant::now());
        self.latest_end += pause;
    }

    fn timed_out(&self) -> CallError {
        let upstream = &self.target.upstream;
        let limit = self.target.settings.call_timeout;
        let sent = self.record.was_sent();
        tracing::debug!(request_id = %self.request_id, %upstream, ?limit, sent, "the call timed out");
        let detail = match self.deadline() == self.latest_end {
            _ if !sent => format!("was not ready for the call within call_timeout ({limit:?})"),
            true => format!("was still working after {MAX_EXTENSION} times call_timeout ({limit:?})"),
            false => format!("did not answer within call_timeout ({limit:?})"),
        };
        UpstreamFailure::new(upstream, FailureReason::Timeout, detail, sent).into()
    }
}

/// A streamed reply under a clock.
struct TimedStream {
    events: BoxStream<'static, Event>,
    clock: Clock,
    open_questions: FuturesUnordered<WaitForCancellationFutureOwned>,
    paused_at: Instant,
}

impl TimedStream {
    fn reply(events: BoxStream<'static, Event>, clock: Clock) -> Reply {
        let mut timed =
            Self { events, clock, open_questions: FuturesUnordered::new(), paused_at: Instant::now() };
        Reply::Stream(Box::pin(stream! {
            while let Some(event) = timed.next().await {
                yield event;
            }
        }))
    }

    async fn next(&mut self) -> Option<Event> {
        let event = loop {
            let is_running = self.open_questions.is_empty();
            tokio::select! {
                biased;
                Some(()) = self.open_questions.next() => {
                    self.clock.extend(mem::replace(&mut self.paused_at, Instant::now()).elapsed());
                }
                // A result that is already here counts even if the client was slow to come for it.
                event = self.events.next() => break event?,
                () = sleep_until(self.clock.deadline()), if is_running => return Some(self.expire()),
            }
        };
        match &event {
            Event::Done(_) => {
                self.events = empty().boxed();
                return Some(event);
            }
            Event::Question(question) => {
                if self.open_questions.is_empty() {
                    self.paused_at = Instant::now();
                }
                self.open_questions.push(question.settled());
            }
            Event::Progress(_) => self.clock.last_progress = Instant::now(),
            // The client is not waiting for a task, which may go on for as long as the upstream reports on it.
            Event::Task(_) => self.clock.restart(),
            _ => {}
        }
        // An upstream that never stops talking would otherwise never meet the timer.
        let is_overdue = self.open_questions.is_empty() && Instant::now() > self.clock.latest_end;
        Some(if is_overdue { self.expire() } else { event })
    }

    fn expire(&mut self) -> Event {
        // Dropping the upstream's events cancels the call there.
        self.events = empty().boxed();
        Event::Done(Err(self.clock.timed_out()))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::Stream;
    use portico_protocol::{CallService, CallSettings, Object, Question, QuestionKind};
    use tokio::time::sleep;
    use tower::{Layer, ServiceExt, service_fn};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);

    /// Runs a stub's events through the layer, taking an hour over each question. Returns how long the
    /// call took, and whether it timed out.
    async fn run(events: impl Stream<Item = Event> + Send + 'static) -> (Duration, bool) {
        let started = Instant::now();
        let events = Arc::new(parking_lot::Mutex::new(Some(events.boxed())));
        let stub = service_fn(move |_: Call| {
            let mut events = events.lock().take().unwrap();
            async move { Reply::starting_with(events.next().await.unwrap(), || events) }
        });
        let call =
            Call::example_with("up", "tool", CallSettings { call_timeout: LIMIT, ..Default::default() });
        let outcome = match TimeoutLayer::default().layer(CallService::new(stub)).oneshot(call).await {
            Ok(Reply::Stream(mut events)) => loop {
                match events.next().await.unwrap() {
                    Event::Done(outcome) => break outcome.map(drop),
                    Event::Question(question) => drop(tokio::spawn(async {
                        sleep(Duration::from_secs(3600)).await;
                        question.answer(Ok(Object::new()));
                    })),
                    _ => {}
                }
            },
            reply => reply.map(drop),
        };
        (
            started.elapsed(),
            matches!(outcome, Err(CallError::Failed(UpstreamFailure { reason: FailureReason::Timeout, .. }))),
        )
    }

    fn every(seconds: u64, count: usize, event: fn() -> Event) -> impl Stream<Item = Event> {
        stream! {
            for _ in 0..count {
                sleep(Duration::from_secs(seconds)).await;
                yield event();
            }
            yield Event::Done(Ok(Object::new()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_call_ends_at_the_limit() {
        assert_eq!(run(futures_util::stream::pending()).await, (LIMIT, true));
    }

    #[tokio::test(start_paused = true)]
    async fn progress_restarts_the_clock_up_to_ten_times_the_limit() {
        assert_eq!(
            run(every(9, 5, || Event::Progress(Object::new()))).await,
            (Duration::from_secs(45), false)
        );
        assert_eq!(run(every(9, 50, || Event::Progress(Object::new()))).await, (LIMIT * 10, true));
    }

    #[tokio::test(start_paused = true)]
    async fn log_messages_do_not_restart_the_clock() {
        assert_eq!(run(every(3, 5, || Event::Log(Object::new()))).await, (LIMIT, true));
    }

    #[tokio::test(start_paused = true)]
    async fn the_clock_stands_still_while_a_question_is_open() {
        let events = stream! {
            sleep(Duration::from_secs(4)).await;
            let (question, answered) = Question::new(QuestionKind::Elicitation, Object::new());
            yield Event::Question(question);
            answered.await.unwrap();
            std::future::pending::<()>().await;
        };
        assert_eq!(run(events).await, (Duration::from_secs(3600) + LIMIT, true));
    }
}
