//! Repeats a call whose upstream went away, if repeating it can do no harm: it provably never ran, it
//! only reads, or its tool says that it is idempotent. Any other call runs at most once.
//!
//! ```
//! use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
//!
//! use portico_middleware::retry::RetryLayer;
//! use portico_protocol::{Call, CallService, FailureReason, Object, Reply, UpstreamFailure};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! static ATTEMPTS: AtomicUsize = AtomicUsize::new(0);
//! let down_at_first = CallService::new(service_fn(async |_| {
//!     if ATTEMPTS.fetch_add(1, Relaxed) > 0 {
//!         return Ok(Reply::Result(Object::new()));
//!     }
//!     Err(UpstreamFailure::new(&"github".into(), FailureReason::Unavailable, "is down", false).into())
//! }));
//! let reply = RetryLayer::default().layer(down_at_first).oneshot(Call::example("github", "search")).await;
//!
//! assert!(reply.is_ok());
//! assert_eq!(ATTEMPTS.load(Relaxed), 2);
//! # }
//! ```

use std::{sync::Arc, time::Duration};

use async_stream::stream;
use futures_util::{
    StreamExt,
    stream::{BoxStream, empty},
};
use portico_protocol::{Call, CallError, Event, FailureReason, Json, Reply, Retry};
use tower::ServiceExt;

use crate::{CallFuture, CallLayer, Concern, Inner};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// Applies [`Retries`].
pub type RetryLayer = CallLayer<Retries>;

/// Repeats each call by its target's settings and hints.
#[derive(Debug, Default)]
pub struct Retries;

impl Concern for Retries {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let (setting, is_repeatable) = match &call.target {
            Ok(target) if target.settings.retry.max_retries > 0 && !target.is_gateways() => {
                // A person's yes is for one call, whatever the upstream says of its tool.
                let is_idempotent = target.hints.is_idempotent && !call.is_single_use;
                (target.settings.retry, call.method.is_repeatable() || is_idempotent)
            }
            _ => return inner.call(call),
        };
        let first = inner.call(call.clone());
        let mut attempts =
            Attempts { inner: inner.clone(), call, setting, is_repeatable, retries: 0, may_have_run: false };
        Box::pin(async move {
            let reply = match first.await {
                // Boxed, so that a call which succeeds does not carry the room for it.
                Err(error) => Box::pin(attempts.retry(error)).await?,
                Ok(reply) => reply,
            };
            Ok(match reply {
                Reply::Stream(events) => RetriedStream::reply(events, attempts),
                result => result,
            })
        })
    }
}

struct Attempts<S> {
    inner: S,
    call: Call,
    setting: Retry,
    is_repeatable: bool,
    retries: u32,
    may_have_run: bool,
}

impl<S: Inner> Attempts<S> {
    /// Tries again for as long as that is allowed, and returns the first reply or the last error.
    async fn retry(&mut self, mut error: CallError) -> Result<Reply, CallError> {
        loop {
            let CallError::Failed(failure) = &mut error else { return Err(error) };
            // The client must hear of an earlier attempt that ran, even if the last one did not.
            self.may_have_run |= failure.sent;
            failure.sent = self.may_have_run;
            let request_id = &self.call.request_id;
            if let Some(why) = self.reason_to_stop(failure.reason) {
                tracing::debug!(%request_id, reason = failure.reason.name(), "the call is not retried: {why}");
                return Err(error);
            }
            let delay =
                self.setting.base_delay.saturating_mul(1 << self.retries.min(20)).min(MAX_RETRY_DELAY);
            // Calls that failed together would otherwise all come back together.
            let delay = delay.mul_f64(0.5 + fastrand::f64());
            self.retries += 1;
            tracing::debug!(%request_id, reason = failure.reason.name(), retry = self.retries, ?delay, "retrying");
            tokio::time::sleep(delay).await;
            match self.inner.clone().oneshot(self.call.clone()).await {
                Err(next) => error = next,
                reply => return reply,
            }
        }
    }

    fn reason_to_stop(&self, failure: FailureReason) -> Option<&'static str> {
        if !matches!(failure, FailureReason::Unavailable | FailureReason::Disconnected) {
            Some("another attempt would fail in the same way")
        } else if self.may_have_run && !self.is_repeatable {
            Some("it may have run, and is not safe to repeat")
        } else {
            (self.retries == self.setting.max_retries).then_some("max_retries is reached")
        }
    }
}

/// A streamed reply that goes on with the next attempt's events if it ends in a failure.
struct RetriedStream<S> {
    events: BoxStream<'static, Event>,
    attempts: Attempts<S>,
    highest_progress: f64,
    /// The highest progress of the attempts before this one.
    earlier_progress: f64,
}

impl<S: Inner> RetriedStream<S> {
    fn reply(events: BoxStream<'static, Event>, attempts: Attempts<S>) -> Reply {
        let none = f64::NEG_INFINITY;
        let mut retried = Self { events, attempts, highest_progress: none, earlier_progress: none };
        Reply::Stream(Box::pin(stream! {
            while let Some(event) = retried.next().await {
                yield event;
            }
        }))
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            match self.events.next().await? {
                Event::Done(Err(error)) => {
                    self.events = empty().boxed();
                    self.earlier_progress = self.highest_progress;
                    match self.attempts.retry(error).await {
                        Ok(Reply::Stream(events)) => self.events = events,
                        Ok(Reply::Result(result)) => return Some(Event::Done(Ok(result))),
                        Err(error) => return Some(Event::Done(Err(error))),
                    }
                }
                // Progress must only rise, and a new attempt starts from the beginning.
                Event::Progress(params) => match params.get("progress").and_then(Json::read::<f64>) {
                    Some(progress) if progress <= self.earlier_progress => {}
                    progress => {
                        self.highest_progress =
                            self.highest_progress.max(progress.unwrap_or(f64::NEG_INFINITY));
                        return Some(Event::Progress(params));
                    }
                },
                event => {
                    // Nobody should be asked the same thing twice.
                    self.attempts.is_repeatable &= !matches!(event, Event::Question(_));
                    return Some(event);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use portico_protocol::{CallService, CallSettings, Method, Object, Outcome, UpstreamFailure};
    use tokio::time::Instant;
    use tower::{Layer, service_fn};

    use super::*;
    use crate::common::stub;

    fn failure(reason: FailureReason, sent: bool) -> Outcome {
        Err(UpstreamFailure::new(&"up".into(), reason, "failed", sent).into())
    }

    fn plain() -> Call {
        let retry = Retry { max_retries: 2, base_delay: Duration::from_secs(1) };
        Call::example_with("up", "tool", CallSettings { retry, ..CallSettings::default() })
    }

    fn idempotent() -> Call {
        let mut call = plain();
        Arc::make_mut(call.target.as_mut().unwrap()).hints.is_idempotent = true;
        call
    }

    /// How many attempts were made, and whether the last outcome says that the call may have run.
    async fn run(call: Call, outcomes: Vec<Outcome>) -> (usize, Option<bool>) {
        let attempts = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&attempts);
        let service = RetryLayer::default().layer(stub::answering(move |_| {
            outcomes.get(counted.fetch_add(1, Relaxed)).cloned().unwrap_or(Ok(Object::new()))
        }));
        let sent = service
            .oneshot(call)
            .await
            .err()
            .map(|error| matches!(error, CallError::Failed(UpstreamFailure { sent: true, .. })));
        (attempts.load(Relaxed), sent)
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_is_safe_to_repeat_is_repeated() {
        let crashed = || vec![failure(FailureReason::Disconnected, true)];
        assert_eq!(run(plain(), crashed()).await, (1, Some(true)));
        assert_eq!(run(plain(), vec![failure(FailureReason::Unavailable, false)]).await, (2, None));
        assert_eq!(run(idempotent(), crashed()).await, (2, None));
        assert_eq!(run(Call { method: Method::ReadResource, ..plain() }, crashed()).await, (2, None));
        assert_eq!(
            run(idempotent(), vec![failure(FailureReason::MessageTooLarge, true)]).await,
            (1, Some(true))
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_waits_double_and_the_error_remembers_an_attempt_that_ran() {
        let started = Instant::now();
        let down = failure(FailureReason::Unavailable, false);
        assert_eq!(
            run(idempotent(), vec![failure(FailureReason::Disconnected, true), down.clone(), down]).await,
            (3, Some(true))
        );
        assert!((1500..=4502).contains(&started.elapsed().as_millis()));
    }

    #[tokio::test(start_paused = true)]
    async fn progress_never_goes_back_when_a_stream_starts_again() {
        let attempts = Arc::new(AtomicUsize::new(0));
        let stub = CallService::new(service_fn(move |_| {
            let (steps, end) = if attempts.fetch_add(1, Relaxed) == 0 {
                (2, failure(FailureReason::Disconnected, true))
            } else {
                (3, Ok(Object::new()))
            };
            let progress = (1..=steps).map(|step: u64| Event::Progress(Object::new().with("progress", step)));
            std::future::ready(Ok(Reply::Stream(
                futures_util::stream::iter(progress.chain([Event::Done(end)])).boxed(),
            )))
        }));
        let Ok(Reply::Stream(events)) = RetryLayer::default().layer(stub).oneshot(idempotent()).await else {
            panic!("no stream")
        };
        let events: Vec<_> = events.map(|event| format!("{event:?}")).collect().await;
        assert_eq!(
            events,
            [
                r#"Progress({"progress":1})"#,
                r#"Progress({"progress":2})"#,
                r#"Progress({"progress":3})"#,
                "Done(Ok({}))"
            ]
        );
    }
}
