//! What the rate and concurrency layers share: finding the limiter that applies to a call, and waiting for it.

use std::{
    fmt::Debug,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use foldhash::HashMap;
use portico_config::Config;
use portico_protocol::{Call, CallError, Caller, Limit, LimitExceeded, Limits, entries};
use portico_store::Replicas;
use tokio::time::Instant;

use super::{layer::CallLayer, queue::Queue};

/// Unused limiters are forgotten whenever there are this many more than after the last sweep.
const SWEEP_STEP: usize = 1024;

/// Whose limits a layer enforces.
#[derive(Clone, Debug)]
pub enum LimitScope {
    /// The limits on the call's target, which all callers of that upstream share.
    Upstream,
    /// The limits of the caller's `clients` entry, which each caller has to itself.
    Caller {
        /// The limits of each entry.
        by_entry: HashMap<Arc<str>, Limits>,
        /// Each upstream's `queue_timeout`, for a call that has no target because its upstream is down.
        queue_timeouts: HashMap<Arc<str>, Duration>,
        /// The longest wait of any other call that has no target.
        queue_timeout: Duration,
    },
}

impl LimitScope {
    /// The callers' limits in a configuration.
    pub fn callers(config: &Config) -> Self {
        let entries =
            config.access.policies.iter().map(|(name, policy)| (name.as_str().into(), policy.limits));
        let timeouts = config.upstreams.iter().map(|it| (it.name.as_str().into(), it.calls.queue_timeout));
        let queue_timeouts = timeouts.collect();
        Self::Caller { by_entry: entries.collect(), queue_timeouts, queue_timeout: config.queue_timeout }
    }
}

/// What one kind of limit counts: tokens or slots.
pub trait Capacity {
    /// The kind, as refusals and the log name it.
    const KIND: Limit;
    /// How much the limit allows. A greater one allows more.
    type Setting: Copy + Ord + Hash + Debug;

    /// This kind's setting among `limits`, if it is on.
    fn setting(limits: &Limits) -> Option<Self::Setting>;
    /// A capacity of which nothing is used.
    fn new(setting: Self::Setting) -> Self;
    /// Whether a new one would behave the same. Asking may use an unused one up, so it must then be dropped.
    fn is_unused(&self) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Holder {
    Upstream(Arc<str>),
    Caller { caller: Caller, entry: Arc<str> },
}

/// The limiters of one kind, each made by the first call that it applies to. They outlive a reload.
#[derive(Debug)]
pub struct Limiters<C: Capacity> {
    /// The setting is part of the key, so calls from before and after a reload never reset each other's limiter.
    by_holder: DashMap<(Holder, C::Setting), Arc<Limiter<C>>>,
    sweep_at: AtomicUsize,
    replicas: Option<Replicas>,
}

impl<C: Capacity> Limiters<C> {
    /// Limiters that count together with these replicas, if there are any.
    pub fn new(replicas: Option<Replicas>) -> Arc<Self> {
        Arc::new(Self { by_holder: DashMap::new(), sweep_at: SWEEP_STEP.into(), replicas })
    }

    /// A layer that enforces this kind of limit in one scope.
    pub fn layer(self: &Arc<Self>, scope: LimitScope) -> CallLayer<ScopedLimiters<C>> {
        ScopedLimiters { limiters: Arc::clone(self), scope }.into()
    }

    /// Forgets the limiters whose setting a reload has changed. A removed upstream keeps its own for its last calls.
    pub fn forget_changed(&self, config: &Config) {
        self.by_holder.retain(|(holder, setting), _| {
            let is_same = |limits| C::setting(limits) == Some(*setting);
            match holder {
                Holder::Upstream(name) => {
                    config.upstreams.iter().all(|other| *other.name != **name || is_same(&other.calls.limits))
                }
                Holder::Caller { entry, .. } => {
                    config.access.policies.get(&**entry).is_some_and(|policy| is_same(&policy.limits))
                }
            }
        });
    }

    fn get(&self, holder: Holder, setting: C::Setting) -> Arc<Limiter<C>> {
        let key = (holder, setting);
        if let Some(limiter) = self.by_holder.get(&key) {
            return Arc::clone(&limiter);
        }
        if self.by_holder.len() >= self.sweep_at.load(Relaxed) {
            // A limiter that a call holds stays, since that call may be about to use it.
            self.by_holder.retain(|_, held| Arc::strong_count(held) > 1 || !held.capacity.is_unused());
            self.sweep_at.store(self.by_holder.len() + SWEEP_STEP, Relaxed);
        }
        let (holder, name_in_store) = match &key.0 {
            Holder::Upstream(name) => (format!("upstream {name}"), format!("upstream:{name}")),
            Holder::Caller { caller, entry } => ("this caller".into(), format!("caller:{entry}:{caller}")),
        };
        let shared = self.replicas.clone().map(|replicas| (replicas, name_in_store));
        let limiter = Limiter { capacity: C::new(setting), queue: Queue::default(), shared, holder };
        Arc::clone(&self.by_holder.entry(key).or_insert(Arc::new(limiter)))
    }
}

/// The state of a limit layer.
#[derive(Debug)]
pub struct ScopedLimiters<C: Capacity> {
    limiters: Arc<Limiters<C>>,
    scope: LimitScope,
}

impl<C: Capacity> ScopedLimiters<C> {
    /// The limiter that a call has to pass, if there is one.
    pub(crate) fn find(&self, call: &Call) -> Option<Arc<Limiter<C>>> {
        // A call that has already ended has nothing to wait for, and must keep the reason that it was given.
        if matches!(call.target, Err(CallError::Limited(_) | CallError::Cancelled)) || call.method.ends_work()
        {
            return None;
        }
        let LimitScope::Caller { by_entry, .. } = &self.scope else {
            let target = call.target.as_ref().ok()?;
            let setting = C::setting(&target.settings.limits)?;
            return Some(self.limiters.get(Holder::Upstream(Arc::clone(&target.upstream)), setting));
        };
        let name = call.caller.entry()?;
        let (entry, limits) = by_entry.get_key_value(name).or_else(|| most_generous::<C>(by_entry, name))?;
        let setting = C::setting(limits)?;
        let holder = Holder::Caller { caller: call.caller.clone(), entry: Arc::clone(entry) };
        Some(self.limiters.get(holder, setting))
    }

    /// When a call must stop waiting. All its waits, in every layer, come out of one `queue_timeout`.
    pub(crate) fn deadline(&self, call: &mut Call) -> Instant {
        let timeout = match (&call.target, &self.scope) {
            (Ok(target), _) => target.settings.queue_timeout,
            (Err(_), LimitScope::Caller { queue_timeouts, queue_timeout, .. }) => {
                *call.upstream().and_then(|name| queue_timeouts.get(name)).unwrap_or(queue_timeout)
            }
            (Err(_), LimitScope::Upstream) => Duration::ZERO,
        };
        *call.queued_since.get_or_insert_with(Instant::now) + timeout
    }
}

/// Of a caller's several entries, the one that sets the highest limit of this kind. One that sets none lifts none.
fn most_generous<'a, C: Capacity>(
    by_entry: &'a HashMap<Arc<str>, Limits>,
    names: &str,
) -> Option<(&'a Arc<str>, &'a Limits)> {
    let granting = entries::granting(names).filter_map(|name| by_entry.get_key_value(name));
    granting.max_by_key(|(_, limits)| C::setting(limits))
}

/// One limit of one upstream or caller, with the calls that wait for it.
#[derive(Debug)]
pub struct Limiter<C> {
    pub capacity: C,
    pub queue: Queue,
    /// The replicas that share the limit, and its name in their store.
    pub shared: Option<(Replicas, String)>,
    /// Whose limit it is, as a refusal words that.
    holder: String,
}

impl<C: Capacity> Limiter<C> {
    /// Runs `acquire` when it is this call's turn. Returns `None` if the queue is full or the deadline passes.
    pub async fn wait<T>(
        &self,
        call: &Call,
        deadline: Instant,
        acquire: impl Future<Output = T>,
    ) -> Option<T> {
        let limit = C::KIND.name();
        tracing::debug!(request_id = %call.request_id, limit, holder = self.holder, "waiting for a limit");
        let acquired = self.queue.wait(&call.caller, deadline, acquire).await;
        let waited = || call.queued_since.unwrap_or(call.received).elapsed();
        tracing::debug!(request_id = %call.request_id, limit, waited = ?waited(), "the wait has ended");
        acquired
    }

    pub fn refuse(&self, call: &Call, retry_after: Duration) -> LimitExceeded {
        let holder = self.holder.clone();
        tracing::debug!(request_id = %call.request_id, limit = C::KIND.name(), holder, "a limit refused the call");
        LimitExceeded { limit: C::KIND, holder, retry_after }
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::Rate;
    use tower::{Layer, ServiceExt};

    use super::*;
    use crate::{common::stub, concurrency::Slots, rate::Bucket};

    const LIMITS: Limits =
        Limits { rate: Some(Rate { interval: Duration::from_secs(60), burst: 2 }), max_concurrent: Some(1) };

    #[tokio::test(start_paused = true)]
    async fn a_sweep_forgets_the_buckets_that_have_refilled_and_no_other() {
        let buckets = Limiters::<Bucket>::new(None);
        let service = stub::limited(&buckets, LIMITS, Limits::default(), Duration::ZERO, stub::succeeding());
        let passes = async |caller: &str| service.clone().oneshot(stub::call_by(caller)).await.is_ok();
        for number in 1..SWEEP_STEP {
            assert!(passes(&number.to_string()).await);
        }
        tokio::time::advance(Duration::from_secs(60)).await;
        assert!(passes("ada").await && passes("bob").await);
        assert_eq!(buckets.by_holder.len(), 2);
        assert_eq!([passes("ada").await, passes("ada").await], [true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_keeps_the_slots_that_are_taken() {
        let slots = Limiters::<Slots>::new(None);
        let service = stub::limited(&slots, LIMITS, Limits::default(), Duration::ZERO, stub::streaming(1));
        let call = async |caller: &str| service.clone().oneshot(stub::call_by(caller)).await;
        let _unfinished = call("ada").await.unwrap();
        for number in 0..SWEEP_STEP {
            drop(call(&number.to_string()).await.unwrap());
        }
        assert_eq!(slots.by_holder.len(), 2);
        assert!(call("ada").await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_under_an_earlier_setting_does_not_reset_the_current_limiter() {
        let layer = Limiters::<Slots>::new(None).layer(LimitScope::Upstream);
        let call = async |slots| {
            let limits = Limits { max_concurrent: Some(slots), rate: None };
            let settings = portico_protocol::CallSettings { limits, ..Default::default() };
            layer.layer(stub::streaming(60)).oneshot(Call::example_with("up", "tool", settings)).await
        };
        let _unfinished = [call(1).await.unwrap(), call(2).await.unwrap()];
        assert!(call(1).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_to_an_upstream_that_is_down_waits_by_that_upstreams_queue_timeout() {
        use portico_protocol::{FailureReason, UpstreamFailure};

        let own = Duration::from_secs(7);
        let queue_timeouts = [("up".into(), own)].into_iter().collect();
        let scope = LimitScope::Caller {
            by_entry: HashMap::default(),
            queue_timeouts,
            queue_timeout: Duration::ZERO,
        };
        let scoped = ScopedLimiters { limiters: crate::rate::RateLimiters::new(None), scope };
        let down = UpstreamFailure::new(&"up".into(), FailureReason::Unavailable, "is down", false);
        let mut call = Call { target: Err(down.into()), ..Call::example("up", "tool") };
        assert_eq!(scoped.deadline(&mut call), Instant::now() + own);
    }
}
