//! Caps on calls in flight, one for each upstream and one for each caller. A slot is held until the
//! reply's last message, or until the call is cancelled. A replica takes a local slot and one in the store,
//! so its calls are still counted while the store is unreachable.
//!
//! ```
//! use futures_util::{StreamExt, stream};
//! use portico_middleware::{LimitScope, concurrency::ConcurrencyLimiters};
//! use portico_protocol::{Call, CallError, CallService, CallSettings, Reply};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! let endless = CallService::new(service_fn(async |_| Ok(Reply::Stream(stream::pending().boxed()))));
//! let service = ConcurrencyLimiters::new(None).layer(LimitScope::Upstream).layer(endless);
//! let mut settings = CallSettings::default();
//! settings.limits.max_concurrent = Some(1);
//! let call = Call::example_with("github", "search", settings);
//!
//! let unfinished = service.clone().oneshot(call.clone()).await;
//! assert!(matches!(service.clone().oneshot(call.clone()).await, Err(CallError::Limited(_))));
//! drop(unfinished);
//! assert!(service.oneshot(call).await.is_ok());
//! # }
//! ```

use std::{ops::Range, sync::Arc, time::Duration};

use portico_protocol::{Call, CallError, Limit, Limits, Reply};
use portico_store::Slot as SharedSlot;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep},
};
use tower::ServiceExt;

use crate::common::{
    layer::{CallFuture, Concern, Inner, finish_stream},
    limiter::{Capacity, Limiter, Limiters, ScopedLimiters},
};

/// How often the first call in the queue asks the store for a slot.
const POLL_INTERVAL_MILLIS: Range<u64> = 10..40;
/// What a refused client is told. Nobody knows when a slot will free up, so this is only a pace that does no harm.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The slots of all upstreams and callers, from which the layer is made.
pub type ConcurrencyLimiters = Limiters<Slots>;

impl Concern for ScopedLimiters<Slots> {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        let Some(limiter) = self.find(&call) else { return inner.call(call) };
        let deadline = self.deadline(&mut call);
        let inner = inner.clone();
        if limiter.shared.is_some() {
            return Box::pin(async move {
                let slots = acquire_with_replicas(&limiter, &call, deadline).await;
                let (local, shared) = slots.ok_or_else(|| limiter.refuse(&call, RETRY_DELAY))?;
                release_before_outcome(inner.oneshot(call).await, local, shared).await
            });
        }
        Box::pin(async move {
            let slot = acquire(&limiter, &call, deadline).await;
            let slot = slot.ok_or_else(|| limiter.refuse(&call, RETRY_DELAY))?;
            Reply::finally(inner.oneshot(call).await, move |outcome| {
                drop(slot);
                outcome
            })
        })
    }
}

/// The slots of one upstream or caller in this process.
#[derive(Debug)]
pub struct Slots {
    count: usize,
    free: Arc<Semaphore>,
}

impl Slots {
    async fn take(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.free).acquire_owned().await.ok()
    }
}

impl Capacity for Slots {
    const KIND: Limit = Limit::Concurrency;
    type Setting = usize;

    fn setting(limits: &Limits) -> Option<usize> {
        limits.max_concurrent
    }

    fn new(count: usize) -> Self {
        let count = count.min(Semaphore::MAX_PERMITS);
        Self { count, free: Arc::new(Semaphore::new(count)) }
    }

    fn is_unused(&self) -> bool {
        self.free.available_permits() == self.count
    }
}

/// A local slot, if one is free and no call is waiting for it.
fn acquire_now(limiter: &Limiter<Slots>) -> Option<OwnedSemaphorePermit> {
    limiter.queue.is_empty().then(|| Arc::clone(&limiter.capacity.free).try_acquire_owned().ok())?
}

async fn acquire(limiter: &Limiter<Slots>, call: &Call, deadline: Instant) -> Option<OwnedSemaphorePermit> {
    match acquire_now(limiter) {
        Some(slot) => Some(slot),
        // Boxed, so that a call which need not wait does not carry the room for it.
        None => Box::pin(limiter.wait(call, deadline, limiter.capacity.take())).await?,
    }
}

async fn acquire_with_replicas(
    limiter: &Limiter<Slots>,
    call: &Call,
    deadline: Instant,
) -> Option<(OwnedSemaphorePermit, SharedSlot)> {
    let (replicas, name) = limiter.shared.as_ref()?;
    // The first request to the store is not time in the queue, so the deadline does not cut it short.
    if let Some(local) = acquire_now(limiter)
        && let Some(shared) = replicas.take_slot(name, limiter.capacity.count).await
    {
        return Some((local, shared));
    }
    if Instant::now() >= deadline {
        return None;
    }
    let acquire = async {
        let local = limiter.capacity.take().await?;
        loop {
            match replicas.take_slot(name, limiter.capacity.count).await {
                Some(shared) => return Some((local, shared)),
                None => sleep(Duration::from_millis(fastrand::u64(POLL_INTERVAL_MILLIS))).await,
            }
        }
    };
    limiter.wait(call, deadline, acquire).await?
}

/// The client's next call may reach another replica at once, and must find the slot free.
async fn release_before_outcome(
    reply: Result<Reply, CallError>,
    local: OwnedSemaphorePermit,
    shared: SharedSlot,
) -> Result<Reply, CallError> {
    let release = async move {
        shared.release().await;
        drop(local);
    };
    let Ok(Reply::Stream(events)) = reply else {
        release.await;
        return reply;
    };
    Ok(finish_stream(events, |outcome| async {
        release.await;
        outcome
    }))
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use portico_protocol::CallService;

    use super::*;
    use crate::common::stub::{self, call_by};

    /// Each call streams for ten seconds.
    fn service(upstream: Option<usize>, caller: Option<usize>, queue_seconds: u64) -> CallService {
        let at_most = |max_concurrent| Limits { max_concurrent, ..Limits::default() };
        stub::limited(
            &ConcurrencyLimiters::new(None),
            at_most(caller),
            at_most(upstream),
            Duration::from_secs(queue_seconds),
            stub::streaming(10),
        )
    }

    /// After how many seconds the call finished, or was refused.
    async fn attempt(service: &CallService, caller: &str) -> Result<u64, u64> {
        let started = Instant::now();
        match stub::outcome(service.clone().oneshot(call_by(caller)).await).await {
            Ok(_) => Ok(started.elapsed().as_secs()),
            Err(CallError::Limited(_)) => Err(started.elapsed().as_secs()),
            Err(error) => panic!("{error}"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slot_is_held_until_the_last_message() {
        let service = service(Some(1), None, 15);
        assert_eq!(join_all((0..3).map(|_| attempt(&service, "ada"))).await, [Ok(10), Ok(20), Err(15)]);
    }

    #[tokio::test(start_paused = true)]
    async fn cancelling_frees_the_slot() {
        let service = service(Some(1), Some(1), 0);
        let unfinished = service.clone().oneshot(call_by("ada")).await.unwrap();
        assert_eq!(attempt(&service, "ada").await, Err(0));
        drop(unfinished);
        assert_eq!(attempt(&service, "ada").await, Ok(10));
    }

    #[tokio::test(start_paused = true)]
    async fn callers_under_one_entry_have_a_cap_each() {
        let service = service(None, Some(1), 0);
        assert_eq!(
            join_all(["ada", "ada", "bob"].map(|caller| attempt(&service, caller))).await,
            [Ok(10), Err(0), Ok(10)]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_delays_another_caller_by_one_turn() {
        let service = service(Some(1), None, 25);
        let callers = std::iter::repeat_n("flood", 500).chain(["ada"]);
        assert_eq!(join_all(callers.map(|caller| attempt(&service, caller))).await.pop(), Some(Ok(30)));
    }
}
