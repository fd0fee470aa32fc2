//! Which calls get a place under `max_calls` and `buffer_limit`.
//!
//! A caller's share of the [`Quota`](crate::Quota) keeps it from shutting out other callers. Calls that pile up at one
//! upstream can use all of that share, so its calls to other upstreams may go a little beyond it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use portico_protocol::{Caller, LimitExceeded};

use crate::{Budget, Charge};

type Key = (Caller, Arc<str>);

/// How much of something each caller holds at each upstream.
#[derive(Debug, Default)]
pub(crate) struct Tally(Mutex<HashMap<Key, usize>>);

/// An amount in a [`Tally`], which is taken off when this is dropped.
#[derive(Debug)]
struct Counted {
    tally: Arc<Tally>,
    key: Key,
    amount: usize,
}

impl Tally {
    /// Adds an amount, unless `decide` refuses it on seeing what is held already.
    fn add<T>(
        self: &Arc<Self>,
        key: Key,
        amount: usize,
        decide: impl FnOnce(usize) -> Result<T, LimitExceeded>,
    ) -> Result<(T, Box<Counted>), LimitExceeded> {
        let mut amounts = self.0.lock();
        let held = amounts.get(&key).copied().unwrap_or(0);
        let decision = decide(held)?;
        amounts.insert(key.clone(), held + amount);
        Ok((decision, Box::new(Counted { tally: Arc::clone(self), key, amount })))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut amounts = self.tally.0.lock();
        match amounts.get_mut(&self.key) {
            Some(held) if *held > self.amount => *held -= self.amount,
            _ => drop(amounts.remove(&self.key)),
        }
    }
}

/// One call's place, which is given back when this is dropped.
#[derive(Debug)]
pub struct CallPermit {
    charge: Charge,
    _call: Option<Box<Counted>>,
    _bytes: Option<Box<Counted>>,
}

impl CallPermit {
    fn new(charge: Charge) -> Self {
        Self { charge, _call: None, _bytes: None }
    }
}

impl Budget {
    /// A place for one more call, within its caller's share.
    pub fn admit(&self, caller: &Caller) -> Result<CallPermit, LimitExceeded> {
        self.admit_reply(caller)?;
        Ok(CallPermit::new(self.calls.take(caller, 1)?))
    }

    /// Looks at the verdict of [`admit`](Self::admit) again, now that the call's upstream is known.
    pub fn admit_to(
        &self,
        upstream: &Arc<str>,
        caller: &Caller,
        verdict: Result<CallPermit, LimitExceeded>,
    ) -> Result<CallPermit, LimitExceeded> {
        if verdict.as_ref().is_ok_and(|permit| !permit.charge.has_holder()) {
            return verdict;
        }
        let decide = |held| verdict.or_else(|refusal| self.admit_beyond_share(caller, held).ok_or(refusal));
        let (permit, counted) = self.call_counts.add((caller.clone(), Arc::clone(upstream)), 1, decide)?;
        Ok(CallPermit { _call: Some(counted), ..permit })
    }

    /// Keeps a caller's large requests to one upstream within half of `buffer_limit`, unless there is just one.
    pub fn admit_large_request(
        &self,
        upstream: &Arc<str>,
        caller: &Caller,
        bytes: usize,
        permit: CallPermit,
    ) -> Result<CallPermit, LimitExceeded> {
        let decide = |held| {
            let fits = held == 0 || held + bytes <= self.requests.capacity() / 2;
            if fits { Ok(()) } else { Err(self.requests.refuse()) }
        };
        let ((), counted) = self.request_bytes.add((caller.clone(), Arc::clone(upstream)), bytes, decide)?;
        Ok(CallPermit { _bytes: Some(counted), ..permit })
    }

    /// Admits a call to an upstream at which its caller holds few places. The last eighth stays for other callers.
    fn admit_beyond_share(&self, caller: &Caller, held_at_upstream: usize) -> Option<CallPermit> {
        let capacity = self.calls.capacity();
        let left = (capacity - capacity / 8).checked_sub(self.calls.used() + 1)?;
        let is_modest = held_at_upstream == 0 || held_at_upstream < left;
        (is_modest && self.replies.has_room(caller, 1)).then(|| {
            let mut charge = self.calls.open();
            charge.force(caller, 1);
            CallPermit::new(charge)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pile_at_one_upstream_leaves_room_for_other_upstreams_and_they_for_other_callers() {
        let budget = Budget::new(4096, 1 << 20);
        let flood = |caller: &str, upstream: &str| {
            let (caller, upstream) = (Caller::new(caller), upstream.into());
            let admit = || budget.admit_to(&upstream, &caller, budget.admit(&caller)).ok();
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
