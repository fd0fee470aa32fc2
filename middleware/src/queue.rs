//! Waiting for a limit, with callers taking turns.

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use portico_config::{Config, Limits};
use portico_protocol::{Call, Caller, Limit, Refusal};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

/// The most calls of one caller that wait for one limit.
const MAX_WAITING: usize = 1024;

/// What the two limit layers are built from.
#[derive(Clone, Debug, Default)]
pub struct Limited {
    /// By upstream: the limits that all callers share, and the longest wait for any limit.
    pub upstreams: HashMap<String, (Limits, Duration)>,
    /// By `clients` entry: the limits that each of its callers has to itself.
    pub entries: HashMap<String, Limits>,
    /// The longest wait of a call that has no upstream.
    pub queue_timeout: Duration,
}

impl Limited {
    /// The limits of a configuration.
    pub fn of(config: &Config) -> Self {
        Self {
            upstreams: config
                .upstreams
                .iter()
                .map(|upstream| (upstream.name.clone(), (upstream.limits, upstream.queue_timeout)))
                .collect(),
            entries: config
                .access
                .policies
                .iter()
                .map(|(name, policy)| (name.clone(), policy.limits))
                .collect(),
            queue_timeout: config.queue_timeout,
        }
    }

    /// The callers' limits alone, and the upstreams' alone.
    pub fn split(self) -> [Self; 2] {
        let mut callers = self.clone();
        callers.upstreams.values_mut().for_each(|(limits, _)| *limits = Limits::default());
        [callers, Self { entries: HashMap::new(), ..self }]
    }
}

/// One kind of limit: a gate of type `G` for each upstream and entry that has it.
#[derive(Debug)]
pub struct Gates<G> {
    upstreams: HashMap<String, Arc<G>>,
    entries: HashMap<String, Arc<G>>,
    limited: Limited,
}

/// A gate that a call has to pass.
pub struct Passage<G> {
    pub gate: Arc<G>,
    /// The upstream whose gate it is, or `None` if it is the caller's own.
    pub upstream: Option<Arc<str>>,
}

impl<G> Passage<G> {
    pub fn refusal(&self, limit: Limit, retry_after: Duration) -> Refusal {
        let holder =
            self.upstream.as_ref().map_or("this caller".into(), |upstream| format!("upstream {upstream}"));
        Refusal { limit, holder, retry_after }
    }
}

impl<G> Gates<G> {
    /// Gates whose `setting` is as it was in `previous` are the very same gates, state and all.
    pub fn new<S: PartialEq>(
        limited: &Limited,
        previous: Option<&Self>,
        setting: fn(&Limits) -> Option<S>,
        gate: fn(S) -> Option<G>,
    ) -> Self {
        let carried = |name: &String, limits: &Limits, earlier: Option<(&Limits, &Arc<G>)>| {
            let kept = earlier
                .filter(|(earlier, _)| setting(earlier) == setting(limits))
                .map(|(_, gate)| Arc::clone(gate));
            Some((name.clone(), kept.or_else(|| gate(setting(limits)?).map(Arc::new))?))
        };
        let upstream = |name| {
            previous.and_then(|previous| {
                Some((&previous.limited.upstreams.get(name)?.0, previous.upstreams.get(name)?))
            })
        };
        let entry = |name| {
            previous.and_then(|previous| previous.limited.entries.get(name).zip(previous.entries.get(name)))
        };
        Self {
            upstreams: limited
                .upstreams
                .iter()
                .filter_map(|(name, (limits, _))| carried(name, limits, upstream(name)))
                .collect(),
            entries: limited
                .entries
                .iter()
                .filter_map(|(name, limits)| carried(name, limits, entry(name)))
                .collect(),
            limited: limited.clone(),
        }
    }

    /// The caller's own gate comes first, so that what it refuses costs the other callers nothing.
    pub fn of(&self, call: &Call) -> [Option<Passage<G>>; 2] {
        let own = call
            .caller
            .entry()
            .and_then(|entry| self.entries.get(entry))
            .map(|gate| Passage { gate: Arc::clone(gate), upstream: None });
        let target = call.target.as_ref().ok();
        let shared = target.and_then(|target| {
            Some(Passage {
                gate: Arc::clone(self.upstreams.get(&*target.upstream)?),
                upstream: Some(Arc::clone(&target.upstream)),
            })
        });
        [own, shared]
    }

    /// When a call's patience ends. All its waits, in both layers, come out of one `queue_timeout`.
    pub fn deadline(&self, call: &mut Call) -> Instant {
        let upstream = call.upstream().and_then(|name| self.limited.upstreams.get(&**name));
        *call.queued_since.get_or_insert_with(Instant::now)
            + upstream.map_or(self.limited.queue_timeout, |(_, patience)| *patience)
    }
}

/// A queue in which each caller holds one place however many calls it has, so a flood delays another
/// caller by one call and no more.
#[derive(Debug, Default)]
pub struct Queue {
    waiting: AtomicUsize,
    places: PerCaller<Mutex<()>>,
    front: Mutex<()>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.load(Relaxed) == 0
    }

    /// Runs `pass` when it is this call's turn. Callers wait for each other only if the gate `is_shared`.
    pub async fn wait<T>(
        &self,
        caller: &Caller,
        is_shared: bool,
        deadline: Instant,
        pass: impl Future<Output = T>,
    ) -> Option<T> {
        struct Counted<'a>(&'a AtomicUsize);

        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        let place = self.places.get(caller, Mutex::default);
        if place.holders() > MAX_WAITING {
            return None;
        }
        self.waiting.fetch_add(1, Relaxed);
        let _counted = Counted(&self.waiting);
        let turn = async {
            let _place = place.lock().await;
            let _front = if is_shared { Some(self.front.lock().await) } else { None };
            pass.await
        };
        timeout_at(deadline, turn).await.ok()
    }
}

/// A value for each caller, which exists only while someone holds it.
#[derive(Debug)]
pub struct PerCaller<T>(Arc<DashMap<Caller, Arc<T>>>);

impl<T> Default for PerCaller<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> PerCaller<T> {
    pub fn get(&self, caller: &Caller, new: impl FnOnce() -> T) -> Held<T> {
        let value = Arc::clone(&self.0.entry(caller.clone()).or_insert_with(|| Arc::new(new())));
        Held { value, _release: Release(Arc::clone(&self.0), caller.clone()) }
    }
}

pub struct Held<T> {
    // Dropped in this order, so that the release finds the value unheld.
    value: Arc<T>,
    _release: Release<T>,
}

struct Release<T>(Arc<DashMap<Caller, Arc<T>>>, Caller);

impl<T> Drop for Release<T> {
    fn drop(&mut self) {
        self.0.remove_if(&self.1, |_, value| Arc::strong_count(value) == 1);
    }
}

impl<T> Held<T> {
    fn holders(&self) -> usize {
        Arc::strong_count(&self.value) - 1
    }
}

impl<T> Deref for Held<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_value_goes_with_its_last_holder() {
        let (values, ada) = (PerCaller::default(), Caller::new("ada"));
        let (first, second) = (values.get(&ada, || 1), values.get(&ada, || 2));
        assert_eq!((**second, first.holders()), (1, 2));
        drop((first, second));
        assert!(values.0.is_empty());
    }
}
