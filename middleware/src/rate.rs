//! Token buckets, one for each upstream and one for each caller. A call waits for its token up to
//! `queue_timeout`, and is refused at once if that would not be long enough. Replicas keep their buckets in
//! the store, and use their own while it is unreachable.
//!
//! ```
//! use std::time::Duration;
//!
//! use portico_middleware::{LimitScope, rate::RateLimiters};
//! use portico_protocol::{Call, CallError, CallService, CallSettings, Object, Rate, Reply};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let upstream = CallService::new(service_fn(async |_| Ok(Reply::Result(Object::new()))));
//! let service = RateLimiters::new(None).layer(LimitScope::Upstream).layer(upstream);
//! let mut settings = CallSettings::default();
//! settings.limits.rate = Some(Rate { interval: Duration::from_secs(60), burst: 1 });
//! let call = Call::example_with("github", "search", settings);
//!
//! assert!(service.clone().oneshot(call.clone()).await.is_ok());
//! assert!(matches!(service.oneshot(call).await, Err(CallError::Limited(_))));
//! # }
//! ```

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use portico_protocol::{Call, Limit, Limits, Rate};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::common::{
    layer::{CallFuture, Concern, Inner},
    limiter::{Capacity, Limiter, Limiters, ScopedLimiters},
};

/// The buckets of all upstreams and callers, from which the layer is made.
pub type RateLimiters = Limiters<Bucket>;

impl Concern for ScopedLimiters<Bucket> {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some(limiter) = self.find(&call) else { return inner.call(call) };
        if limiter.shared.is_none() && limiter.queue.is_empty() && limiter.capacity.take().is_ok() {
            return inner.call(call);
        }
        let deadline = self.deadline(&mut call);
        let inner = inner.clone();
        Box::pin(async move {
            wait_for_token(&limiter, &call, deadline).await.map_err(|delay| limiter.refuse(&call, delay))?;
            inner.oneshot(call).await
        })
    }
}

/// Takes a token, or says how long until there is one.
async fn take_token(limiter: &Limiter<Bucket>) -> Result<(), Duration> {
    if let Some((replicas, name)) = &limiter.shared
        && let Ok(taken) = Box::pin(replicas.take_token(name, limiter.capacity.rate)).await
    {
        return taken;
    }
    limiter.capacity.take()
}

async fn wait_for_token(limiter: &Limiter<Bucket>, call: &Call, deadline: Instant) -> Result<(), Duration> {
    let comes_in_time = |delay| Instant::now() + delay <= deadline;
    // The first request to the store is not time in the queue, so the deadline does not cut it short.
    if limiter.shared.is_some() && limiter.queue.is_empty() {
        match take_token(limiter).await {
            Err(delay) if comes_in_time(delay) => {}
            taken => return taken,
        }
    }
    let acquire = async {
        loop {
            match take_token(limiter).await {
                Err(delay) if comes_in_time(delay) => sleep(delay).await,
                taken => return taken,
            }
        }
    };
    limiter.wait(call, deadline, acquire).await.unwrap_or(Err(limiter.capacity.rate.interval))
}

/// The tokens of one upstream or caller in this process.
#[derive(Debug)]
pub struct Bucket {
    tokens: RateLimiter<NotKeyed, InMemoryState, RuntimeClock, NoOpMiddleware<std::time::Instant>>,
    rate: Rate,
    burst: NonZeroU32,
}

impl Bucket {
    fn take(&self) -> Result<(), Duration> {
        self.tokens.check().map_err(|until| until.wait_time_from(RuntimeClock.now()))
    }
}

impl Capacity for Bucket {
    const KIND: Limit = Limit::Rate;
    type Setting = Rate;

    fn setting(limits: &Limits) -> Option<Rate> {
        limits.rate
    }

    fn new(rate: Rate) -> Self {
        // The configuration allows no zero in either, so the fallbacks are never taken.
        let burst = NonZeroU32::new(rate.burst).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(rate.interval).unwrap_or(Quota::per_second(burst)).allow_burst(burst);
        Self { tokens: RateLimiter::direct_with_clock(quota, RuntimeClock), rate, burst }
    }

    /// governor tells whether a bucket is full only by emptying it. One that is not full loses nothing.
    fn is_unused(&self) -> bool {
        matches!(self.tokens.check_n(self.burst), Ok(Ok(())))
    }
}

/// The clock that `sleep` goes by, so that a wait and its bucket agree.
#[derive(Clone, Debug)]
struct RuntimeClock;

impl Clock for RuntimeClock {
    type Instant = std::time::Instant;

    fn now(&self) -> Self::Instant {
        Instant::now().into_std()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use portico_protocol::{CallError, CallService};

    use super::*;
    use crate::common::stub::{self, call_by};

    fn every(millis: u64, burst: u32) -> Limits {
        Limits { rate: Some(Rate { interval: Duration::from_millis(millis), burst }), ..Limits::default() }
    }

    fn service(upstream: Limits, caller: Limits, queue_millis: u64) -> CallService {
        stub::limited(
            &RateLimiters::new(None),
            caller,
            upstream,
            Duration::from_millis(queue_millis),
            stub::succeeding(),
        )
    }

    /// After how many milliseconds the call passed, or how many it was told to wait.
    async fn attempt(service: &CallService, caller: &str) -> Result<u128, u128> {
        let started = Instant::now();
        match service.clone().oneshot(call_by(caller)).await {
            Err(CallError::Limited(refusal)) => Err(refusal.retry_after.as_millis()),
            reply => reply.map(|_| started.elapsed().as_millis()).map_err(|error| panic!("{error}")),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_then_calls_wait_and_then_they_are_refused() {
        let service = service(every(400, 2), Limits::default(), 1000);
        assert_eq!(
            join_all((0..5).map(|_| attempt(&service, "ada"))).await,
            [Ok(0), Ok(0), Ok(400), Ok(800), Err(400)]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn callers_under_one_entry_have_a_bucket_each() {
        let service = service(Limits::default(), every(10_000, 1), 0);
        let attempts = ["ada", "ada", "bob"].map(|caller| attempt(&service, caller));
        assert_eq!(join_all(attempts).await, [Ok(0), Err(10_000), Ok(0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_delays_another_caller_by_one_turn() {
        let service = service(every(100, 1), Limits::default(), 1000);
        let callers = std::iter::repeat_n("flood", 500).chain(["ada"]);
        assert_eq!(join_all(callers.map(|caller| attempt(&service, caller))).await.pop(), Some(Ok(200)));
    }

    #[tokio::test(start_paused = true)]
    async fn what_a_callers_own_limit_refuses_takes_nothing_from_the_upstream() {
        let service = service(every(10_000, 2), every(10_000, 1), 0);
        let attempts =
            join_all(["flood", "flood", "flood", "ada"].map(|caller| attempt(&service, caller))).await;
        assert_eq!(attempts.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, false, true]);
    }
}
