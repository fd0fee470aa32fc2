//! What a gateway may hold at once, and which calls it admits under `max_calls` and `buffer_limit`.
//!
//! A caller's share of a [`Quota`] keeps it from shutting out other callers. Calls that pile up at one upstream can use
//! all of that share, so its calls to other upstreams may go a little beyond it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use portico_protocol::{Caller, LimitExceeded};

use crate::{Charge, Quota};

/// The quotas of one gateway. They outlive a reload.
#[derive(Clone, Debug)]
pub struct Budget {
    /// Calls in flight.
    pub calls: Arc<Quota>,
    /// Bytes of requests, from when they arrive until their calls end.
    pub requests: Arc<Quota>,
    /// Bytes of replies that their clients have yet to read.
    pub replies: Arc<Quota>,
    /// Bytes of notifications that wait in queues.
    pub notifications: Arc<Quota>,
    /// Only the calls that began while the gateway was busy are counted.
    call_counts: Arc<UsageByUpstream>,
    request_bytes: Arc<UsageByUpstream>,
}

impl Budget {
    /// A message up to this size is not charged, since the caps on calls and connections bound their number.
    pub const SMALL: usize = portico_protocol::Message::SMALL;

    /// The quotas that these two settings stand for.
    pub fn new(max_calls: usize, buffer_limit: usize) -> Self {
        Self {
            calls: Quota::new("max_calls", max_calls),
            requests: Quota::new("buffer_limit, for requests", buffer_limit),
            replies: Quota::new("buffer_limit, for replies", buffer_limit),
            notifications: Quota::new("buffer_limit, for notifications", buffer_limit / 4),
            call_counts: Arc::default(),
            request_bytes: Arc::default(),
        }
    }

    /// Refuses a caller whose replies have nowhere to wait. That is better than to run a call and lose its result.
    pub fn admit_reply(&self, caller: &Caller) -> Result<(), LimitExceeded> {
        if self.replies.has_room(caller, 1) { Ok(()) } else { Err(self.replies.refuse()) }
    }

    /// Admits one more call, within its caller's share.
    pub fn admit(&self, caller: &Caller) -> Result<CallPermit, LimitExceeded> {
        self.admit_reply(caller)?;
        Ok(CallPermit { charge: self.calls.take(caller, 1)?, _call: None, _bytes: None })
    }

    /// Reconsiders the outcome of [`admit`](Self::admit), now that the call's upstream and size are known.
    pub fn admit_to(
        &self,
        upstream: &Arc<str>,
        caller: &Caller,
        admission: Result<CallPermit, LimitExceeded>,
        bytes: usize,
        has_other_upstreams: impl FnOnce() -> bool,
    ) -> Result<CallPermit, LimitExceeded> {
        let permit = self.count_call(upstream, caller, admission)?;
        // One upstream's large requests are limited so as to leave memory for the others, if there are any.
        if bytes > Self::SMALL && has_other_upstreams() {
            return self.admit_large_request(upstream, caller, bytes, permit);
        }
        Ok(permit)
    }

    /// Counts a call among its caller's at one upstream. That may admit one which is beyond the caller's share.
    fn count_call(
        &self,
        upstream: &Arc<str>,
        caller: &Caller,
        admission: Result<CallPermit, LimitExceeded>,
    ) -> Result<CallPermit, LimitExceeded> {
        if admission.as_ref().is_ok_and(|permit| !permit.charge.is_in_share()) {
            return admission;
        }
        let decide =
            |held| admission.or_else(|exceeded| self.admit_beyond_share(caller, held).ok_or(exceeded));
        let (permit, guard) = self.call_counts.add((caller.clone(), Arc::clone(upstream)), 1, decide)?;
        Ok(CallPermit { _call: Some(guard), ..permit })
    }

    /// Keeps a caller's large requests to one upstream within half of `buffer_limit`, unless there is just one.
    fn admit_large_request(
        &self,
        upstream: &Arc<str>,
        caller: &Caller,
        bytes: usize,
        permit: CallPermit,
    ) -> Result<CallPermit, LimitExceeded> {
        let decide = |held| {
            let fits = held == 0 || held + bytes <= self.requests.capacity / 2;
            if fits { Ok(()) } else { Err(self.requests.refuse()) }
        };
        let ((), guard) = self.request_bytes.add((caller.clone(), Arc::clone(upstream)), bytes, decide)?;
        Ok(CallPermit { _bytes: Some(guard), ..permit })
    }

    /// Admits a call to an upstream at which its caller has few calls. The last eighth stays for other callers.
    fn admit_beyond_share(&self, caller: &Caller, held_at_upstream: usize) -> Option<CallPermit> {
        let capacity = self.calls.capacity;
        let left = (capacity - capacity / 8).checked_sub(self.calls.used() + 1)?;
        let is_modest = held_at_upstream == 0 || held_at_upstream < left;
        (is_modest && self.replies.has_room(caller, 1)).then(|| {
            let mut charge = self.calls.open();
            charge.force(caller, 1);
            CallPermit { charge, _call: None, _bytes: None }
        })
    }
}

/// One call's share of the [`Budget`], which is given back when this is dropped.
#[derive(Debug)]
pub struct CallPermit {
    charge: Charge,
    _call: Option<Box<UsageGuard>>,
    _bytes: Option<Box<UsageGuard>>,
}

type Key = (Caller, Arc<str>);

/// How many calls or bytes each caller holds at each upstream.
#[derive(Debug, Default)]
struct UsageByUpstream(Mutex<HashMap<Key, usize>>);

/// An amount in a [`UsageByUpstream`], which is taken off when this is dropped.
#[derive(Debug)]
struct UsageGuard {
    usage: Arc<UsageByUpstream>,
    key: Key,
    amount: usize,
}

impl UsageByUpstream {
    /// Adds an amount, unless `decide` refuses it on seeing what is held already.
    fn add<T>(
        self: &Arc<Self>,
        key: Key,
        amount: usize,
        decide: impl FnOnce(usize) -> Result<T, LimitExceeded>,
    ) -> Result<(T, Box<UsageGuard>), LimitExceeded> {
        let mut amounts = self.0.lock();
        let held = amounts.get(&key).copied().unwrap_or(0);
        let decision = decide(held)?;
        amounts.insert(key.clone(), held + amount);
        Ok((decision, Box::new(UsageGuard { usage: Arc::clone(self), key, amount })))
    }
}

impl Drop for UsageGuard {
    fn drop(&mut self) {
        let mut amounts = self.usage.0.lock();
        match amounts.get_mut(&self.key) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(amounts.remove(&self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pile_at_one_upstream_leaves_room_for_other_upstreams_and_they_for_other_callers() {
        let budget = Budget::new(4096, 1 << 20);
        let flood = |caller: &str, upstream: &str| {
            let caller = Caller::new(caller);
            let upstream = upstream.into();
            let admit = || budget.admit_to(&upstream, &caller, budget.admit(&caller), 0, || true).ok();
            std::iter::from_fn(admit).collect::<Vec<_>>()
        };
        let (stuck, healthy) = (flood("ada", "stuck"), flood("ada", "healthy"));
        assert_eq!((stuck.len(), healthy.len()), (3072, 256));
        let rest: Vec<_> = (0..1000).map(|upstream| flood("ada", &upstream.to_string())).collect();
        assert_eq!(flood("bob", "healthy").len(), 256);
        drop((stuck, healthy, rest));
        assert!(budget.calls.used() == 0 && budget.call_counts.0.lock().is_empty());
    }
}
