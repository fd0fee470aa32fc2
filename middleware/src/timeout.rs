//! Ends calls whose upstream has gone quiet.
//!
//! Progress restarts the clock, up to ten times the limit in all, and the clock stands still while a
//! question is open. Ending a call drops its reply, which cancels it upstream.
//!
//! ```
//! use std::time::Duration;
//!
//! use portico_middleware::timeout::TimeoutLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(TimeoutLayer::new([("github".to_owned(), Duration::from_secs(120))]));
//! ```

use std::{sync::Arc, time::Duration};

use async_stream::stream;
use foldhash::HashMap;
use futures_util::{
    Stream, StreamExt,
    stream::{BoxStream, FuturesUnordered},
};
use portico_protocol::{Call, CallError, CallRecord, Event, FailureReason, Reply, Target, UpstreamFailure};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{CallFuture, CallLayer, Concern, Inner};

/// How many times its limit a call may take in all, however much progress it reports.
const MAX_EXTENSION: u32 = 10;

/// Applies [`Timeout`].
pub type TimeoutLayer = CallLayer<Timeout>;

/// Each upstream's `call_timeout`.
#[derive(Debug)]
pub struct Timeout(HashMap<String, Duration>);

impl TimeoutLayer {
    /// A layer with a limit for each upstream, by name.
    pub fn new(limits: impl IntoIterator<Item = (String, Duration)>) -> Self {
        Timeout(limits.into_iter().collect()).into()
    }
}

impl Concern for Timeout {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let clock = call.target.as_ref().ok().and_then(|target| {
            Some(Clock::start(Arc::clone(target), *self.0.get(&*target.upstream)?, call.record.clone()))
        });
        let reply = inner.call(call);
        let Some(clock) = clock else { return reply };
        Box::pin(async move {
            match timeout_at(clock.deadline(), reply).await {
                Ok(Ok(Reply::Stream(events))) => Ok(Reply::Stream(clock.watch(events).boxed())),
                Ok(reply) => reply,
                Err(_) => Err(clock.expiry()),
            }
        })
    }
}

struct Clock {
    target: Arc<Target>,
    limit: Duration,
    sent: CallRecord,
    last_heard: Instant,
    latest_end: Instant,
}

impl Clock {
    fn start(target: Arc<Target>, limit: Duration, sent: CallRecord) -> Self {
        let now = Instant::now();
        Self { target, limit, sent, last_heard: now, latest_end: now + limit * MAX_EXTENSION }
    }

    fn deadline(&self) -> Instant {
        self.latest_end.min(self.last_heard + self.limit)
    }

    fn expiry(&self) -> CallError {
        let sent = self.sent.was_sent();
        let detail = match self.deadline() == self.latest_end {
            _ if !sent => format!("was not ready for the call within call_timeout ({:?})", self.limit),
            true => format!("was still working after {MAX_EXTENSION} times call_timeout ({:?})", self.limit),
            false => format!("did not answer within call_timeout ({:?})", self.limit),
        };
        UpstreamFailure::new(&self.target.upstream, FailureReason::Timeout, detail, sent).into()
    }

    fn watch(mut self, mut events: BoxStream<'static, Event>) -> impl Stream<Item = Event> {
        stream! {
            let (mut questions, mut paused_at) = (FuturesUnordered::new(), Instant::now());
            loop {
                let event = tokio::select! {
                    biased;
                    Some(()) = questions.next() => {
                        let pause = std::mem::replace(&mut paused_at, Instant::now()).elapsed();
                        (self.last_heard, self.latest_end) = ((self.last_heard + pause).min(paused_at), self.latest_end + pause);
                        continue;
                    }
                    // A result that is already here counts even if the client was slow to come for it.
                    event = events.next() => event,
                    () = sleep_until(self.deadline()), if questions.is_empty() => break,
                };
                match &event {
                    Some(Event::Progress(_)) => self.last_heard = Instant::now(),
                    Some(Event::Question(question)) => {
                        paused_at = if questions.is_empty() { Instant::now() } else { paused_at };
                        questions.push(question.settled());
                    }
                    _ => {}
                }
                match event {
                    Some(done @ Event::Done(_)) => return yield done,
                    // An upstream that never stops talking would otherwise never meet the timer.
                    Some(_) if questions.is_empty() && Instant::now() > self.latest_end => break,
                    Some(event) => yield event,
                    None => return,
                }
            }
            drop(events);
            yield Event::Done(Err(self.expiry()));
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::{CallService, Object, Question, QuestionKind};
    use tokio::time::sleep;
    use tower::{Layer, ServiceExt, service_fn};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(10);

    /// Runs a stub's events through the layer, taking an hour over each question. Returns how long the
    /// call took, and whether it timed out.
    async fn run(events: impl Stream<Item = Event> + Send + 'static) -> (Duration, bool) {
        let (started, events) = (Instant::now(), Arc::new(parking_lot::Mutex::new(Some(events.boxed()))));
        let stub = service_fn(move |_: Call| {
            let mut events = events.lock().take().unwrap();
            async move { Reply::starting_with(events.next().await.unwrap(), || events) }
        });
        let outcome = match TimeoutLayer::new([("up".to_owned(), LIMIT)])
            .layer(CallService::new(stub))
            .oneshot(Call::example("up", "tool"))
            .await
        {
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
