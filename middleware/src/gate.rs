//! Which gate a call has to pass in a limit layer: its caller's or its upstream's, and one at most.

use std::{collections::HashMap, sync::Arc, time::Duration};

use portico_config::{Config, Limits};
use portico_protocol::{Call, CallError, Limit, LimitExceeded};
use portico_store::Replicas;
use tokio::time::Instant;

/// Whose limits a layer enforces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Holders {
    /// Each caller has the limits of its `clients` entry to itself.
    Callers,
    /// An upstream's limits are common to all callers.
    #[default]
    Upstreams,
}

/// What a limit layer is built from.
#[derive(Clone, Debug, Default)]
pub struct Limited {
    /// Whose limits they are.
    pub holders: Holders,
    /// By `clients` entry, or by upstream.
    pub limits: HashMap<String, Limits>,
    /// By upstream: the longest wait for any limit.
    pub queue_timeouts: HashMap<String, Duration>,
    /// The longest wait of any other call.
    pub queue_timeout: Duration,
    /// With whom each limit is one budget.
    pub replicas: Option<Replicas>,
}

impl Limited {
    /// The callers' limits in a configuration, and the upstreams'.
    pub fn of(config: &Config, replicas: Option<&Replicas>) -> [Self; 2] {
        let (entries, upstreams) = (config.access.policies.iter(), || config.upstreams.iter());
        let callers = Self {
            holders: Holders::Callers,
            limits: entries.map(|(name, policy)| (name.clone(), policy.limits)).collect(),
            queue_timeouts: upstreams()
                .map(|upstream| (upstream.name.clone(), upstream.calls.queue_timeout))
                .collect(),
            queue_timeout: config.queue_timeout,
            replicas: replicas.cloned(),
        };
        let limits = upstreams().map(|upstream| (upstream.name.clone(), upstream.calls.limits)).collect();
        let upstreams = Self { holders: Holders::Upstreams, limits, ..callers.clone() };
        [callers, upstreams]
    }
}

/// One kind of limit: a gate of type `G` for each holder that has it.
#[derive(Debug)]
pub struct Gates<G> {
    gates: HashMap<String, Arc<G>>,
    limited: Limited,
}

/// The gate that a call has to pass.
pub struct Passage<G> {
    pub gate: Arc<G>,
    /// The upstream whose gate it is, or `None` if it is the caller's own.
    pub upstream: Option<Arc<str>>,
    /// The replicas that share it, and its name among them.
    pub budget: Option<(Replicas, String)>,
}

impl<G> Passage<G> {
    /// Whether all callers pass through it together.
    pub fn is_common(&self) -> bool {
        self.upstream.is_some()
    }

    pub fn refusal(&self, limit: Limit, retry_after: Duration) -> LimitExceeded {
        let holder =
            self.upstream.as_ref().map_or("this caller".into(), |upstream| format!("upstream {upstream}"));
        LimitExceeded { limit, holder, retry_after }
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
        let carried = |(name, limits): (&String, &Limits)| {
            let kept = previous
                .filter(|previous| previous.limited.limits.get(name).and_then(setting) == setting(limits))
                .and_then(|previous| previous.gates.get(name).cloned());
            Some((name.clone(), kept.or_else(|| gate(setting(limits)?).map(Arc::new))?))
        };
        Self { gates: limited.limits.iter().filter_map(carried).collect(), limited: limited.clone() }
    }

    pub fn of(&self, call: &Call) -> Option<Passage<G>> {
        // A call that is over already has nothing to wait for, and must keep the reason that it was given.
        if matches!(call.target, Err(CallError::Limited(_) | CallError::Cancelled)) {
            return None;
        }
        let upstream = match self.limited.holders {
            Holders::Callers => None,
            Holders::Upstreams => Some(&call.target.as_ref().ok()?.upstream),
        };
        let name = upstream.map(|name| &**name).or(call.caller.entry())?;
        let gate = Arc::clone(self.gates.get(name)?);
        let budget = self.limited.replicas.clone().map(|replicas| match upstream {
            Some(_) => (replicas, format!("upstream:{name}")),
            None => (replicas, format!("caller:{name}:{}", call.caller)),
        });
        Some(Passage { gate, upstream: upstream.cloned(), budget })
    }

    /// When a call's patience ends. All its waits, in every layer, come out of one `queue_timeout`.
    pub fn deadline(&self, call: &mut Call) -> Instant {
        let own = call.upstream().and_then(|name| self.limited.queue_timeouts.get(&**name)).copied();
        *call.queued_since.get_or_insert_with(Instant::now) + own.unwrap_or(self.limited.queue_timeout)
    }
}

/// The limits of the stub's callers and of its upstream.
#[cfg(test)]
pub fn stub(caller: Limits, upstream: Limits, queue_timeout: Duration) -> [Limited; 2] {
    [(Holders::Callers, "team", caller), (Holders::Upstreams, "up", upstream)].map(
        |(holders, name, limits)| Limited {
            holders,
            limits: [(name.into(), limits)].into(),
            queue_timeout,
            ..Limited::default()
        },
    )
}
