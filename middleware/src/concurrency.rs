//! Caps on calls in flight, one for each upstream and one for each caller. A slot is held until the
//! reply's last message, or until the call is cancelled.
//!
//! ```
//! use portico_middleware::{Limited, concurrency::ConcurrencyLayer};
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(ConcurrencyLayer::new(&Limited::default()));
//! ```

use std::{sync::Arc, time::Duration};

use portico_protocol::{Call, Caller, Limit, Refusal, Reply};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tower::ServiceExt;

use crate::{
    CallFuture, CallLayer, Concern, Inner, Limited,
    queue::{Gates, Held, Passage, PerCaller, Queue},
};

/// Nobody knows when a slot will free up, so this is only a pace that does no harm.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Applies [`Concurrency`].
pub type ConcurrencyLayer = CallLayer<Concurrency>;

/// The slots.
#[derive(Debug)]
pub struct Concurrency(Gates<Slots>);

impl ConcurrencyLayer {
    /// A layer with these limits.
    pub fn new(limited: &Limited) -> Self {
        Self::after(None, limited)
    }

    /// A layer with these limits, in which those that are unchanged still count the calls in flight.
    pub fn reconfigured(&self, limited: &Limited) -> Self {
        Self::after(Some(&self.0.0), limited)
    }

    fn after(previous: Option<&Gates<Slots>>, limited: &Limited) -> Self {
        Concurrency(Gates::new(
            limited,
            previous,
            |limits| limits.max_concurrent,
            |count| Some(Slots::new(count)),
        ))
        .into()
    }
}

impl Concern for Concurrency {
    fn call(self: &Arc<Self>, mut call: Call, inner: &mut impl Inner) -> CallFuture {
        let passages = self.0.of(&call);
        if passages.iter().all(Option::is_none) {
            return inner.call(call);
        }
        let (deadline, inner) = (self.0.deadline(&mut call), inner.clone());
        Box::pin(async move {
            let mut slots = [None, None];
            for (slot, passage) in slots.iter_mut().zip(passages.into_iter().flatten()) {
                *slot = Some(acquire(&passage, &call.caller, deadline).await?);
            }
            Reply::finally(inner.oneshot(call).await, move |outcome| {
                drop(slots);
                outcome
            })
        })
    }
}

#[derive(Debug)]
struct Slots {
    count: usize,
    shared: Arc<Semaphore>,
    own: PerCaller<Semaphore>,
    queue: Queue,
}

impl Slots {
    fn new(count: usize) -> Self {
        let count = count.min(Semaphore::MAX_PERMITS);
        Self {
            count,
            shared: Arc::new(Semaphore::new(count)),
            own: PerCaller::default(),
            queue: Queue::default(),
        }
    }
}

struct Slot {
    _permit: OwnedSemaphorePermit,
    _own: Option<Held<Semaphore>>,
}

async fn acquire(passage: &Passage<Slots>, caller: &Caller, deadline: Instant) -> Result<Slot, Refusal> {
    let (slots, is_shared) = (&passage.gate, passage.upstream.is_some());
    let own = (!is_shared).then(|| slots.own.get(caller, || Semaphore::new(slots.count)));
    let semaphore = || Arc::clone(own.as_deref().unwrap_or(&slots.shared));
    let permit = match slots.queue.is_empty().then(|| semaphore().try_acquire_owned()) {
        Some(Ok(permit)) => Some(permit),
        _ => Box::pin(slots.queue.wait(caller, is_shared, deadline, semaphore().acquire_owned()))
            .await
            .and_then(Result::ok),
    };
    Ok(Slot { _permit: permit.ok_or_else(|| passage.refusal(Limit::Concurrency, RETRY_AFTER))?, _own: own })
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use portico_config::Limits;
    use portico_protocol::{CallError, CallService};
    use tower::Layer;

    use super::*;
    use crate::stub::{self, call_by};

    /// Each call streams for ten seconds.
    fn service(upstream: Option<usize>, caller: Option<usize>, patience: u64) -> CallService {
        let at_most = |max_concurrent| Limits { max_concurrent, ..Limits::default() };
        let upstreams = [("up".into(), (at_most(upstream), Duration::from_secs(patience)))].into();
        let limited =
            Limited { upstreams, entries: [("team".into(), at_most(caller))].into(), ..Limited::default() };
        CallService::new(ConcurrencyLayer::new(&limited).layer(stub::streaming(10)))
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
