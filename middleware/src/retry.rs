//! Repeats a call whose upstream went away, if repeating it can do no harm: it provably never ran, it
//! only reads, or its tool says that it is idempotent. Any other call runs at most once.
//!
//! ```
//! use portico_config::Retry;
//! use portico_middleware::retry::RetryLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(RetryLayer::new([("github".to_owned(), Retry::default())]));
//! ```

use std::{sync::Arc, time::Duration};

use async_stream::stream;
use foldhash::HashMap;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use portico_config::Retry;
use portico_protocol::{Call, CallError, Event, FailureReason, Json, Method, Reply};
use tower::ServiceExt;

use crate::{CallFuture, CallLayer, Concern, Inner};

const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// Applies [`Retries`].
pub type RetryLayer = CallLayer<Retries>;

/// Each upstream's `retry` setting.
#[derive(Debug)]
pub struct Retries(HashMap<String, Retry>);

impl RetryLayer {
    /// A layer with a setting for each upstream, by name.
    pub fn new(settings: impl IntoIterator<Item = (String, Retry)>) -> Self {
        Retries(settings.into_iter().filter(|(_, retry)| retry.max_retries > 0).collect()).into()
    }
}

impl Concern for Retries {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some((target, &setting)) =
            call.target.as_ref().ok().and_then(|target| Some((target, self.0.get(&*target.upstream)?)))
        else {
            return inner.call(call);
        };
        let is_repeatable = call.method != Method::CallTool || target.hints.is_idempotent;
        let first = inner.call(call.clone());
        let mut attempts =
            Attempts { inner: inner.clone(), call, setting, is_repeatable, retries: 0, may_have_run: false };
        Box::pin(async move {
            let reply = match first.await {
                Err(error) => Box::pin(attempts.after(error)).await?,
                Ok(reply) => reply,
            };
            Ok(match reply {
                Reply::Stream(events) => Reply::Stream(attempts.follow(events).boxed()),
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
    async fn after(&mut self, mut error: CallError) -> Result<Reply, CallError> {
        loop {
            let CallError::Failed(failure) = &mut error else { return Err(error) };
            // The client must hear of an earlier attempt that ran, even if the last one did not.
            self.may_have_run |= failure.sent;
            failure.sent = self.may_have_run;
            let is_passing =
                matches!(failure.reason, FailureReason::Unavailable | FailureReason::Disconnected);
            if !is_passing
                || self.retries == self.setting.max_retries
                || self.may_have_run && !self.is_repeatable
            {
                return Err(error);
            }
            let delay = self.setting.base_delay.saturating_mul(1 << self.retries.min(20)).min(LONGEST_DELAY);
            // Calls that failed together would otherwise all come back together.
            tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64())).await;
            self.retries += 1;
            match self.inner.clone().oneshot(self.call.clone()).await {
                Err(next) => error = next,
                reply => return reply,
            }
        }
    }

    fn follow(mut self, mut events: BoxStream<'static, Event>) -> impl Stream<Item = Event> {
        stream! {
            let (mut furthest, mut floor) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
            while let Some(event) = events.next().await {
                match event {
                    Event::Done(Err(error)) => match self.after(error).await {
                        Ok(Reply::Stream(again)) => (events, floor) = (again, furthest),
                        Ok(Reply::Result(result)) => return yield Event::Done(Ok(result)),
                        Err(error) => return yield Event::Done(Err(error)),
                    },
                    // Progress must only rise, and a new attempt starts from the beginning.
                    Event::Progress(params) => match params.get("progress").and_then(Json::read::<f64>) {
                        Some(progress) if progress <= floor => {}
                        progress => {
                            furthest = progress.unwrap_or(furthest).max(furthest);
                            yield Event::Progress(params);
                        }
                    },
                    event => {
                        // Nobody should be asked the same thing twice.
                        self.is_repeatable &= !matches!(event, Event::Question(_));
                        yield event;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use portico_protocol::{CallService, Object, Outcome, UpstreamFailure};
    use tokio::time::Instant;
    use tower::{Layer, service_fn};

    use super::*;
    use crate::stub;

    fn failure(reason: FailureReason, sent: bool) -> Outcome {
        Err(UpstreamFailure::new(&"up".into(), reason, "failed", sent).into())
    }

    fn layer() -> RetryLayer {
        RetryLayer::new([("up".to_owned(), Retry { max_retries: 2, base_delay: Duration::from_secs(1) })])
    }

    fn idempotent() -> Call {
        let mut call = Call::example("up", "tool");
        Arc::make_mut(call.target.as_mut().unwrap()).hints.is_idempotent = true;
        call
    }

    /// How many attempts were made, and whether the last outcome says that the call may have run.
    async fn run(call: Call, outcomes: Vec<Outcome>) -> (usize, Option<bool>) {
        let attempts = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&attempts);
        let service = layer().layer(stub::answering(move |_| {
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
        let (plain, crashed) =
            (|| Call::example("up", "tool"), || vec![failure(FailureReason::Disconnected, true)]);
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
        let (started, down) = (Instant::now(), failure(FailureReason::Unavailable, false));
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
        let Ok(Reply::Stream(events)) = layer().layer(stub).oneshot(idempotent()).await else {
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
