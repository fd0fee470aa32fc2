//! What a gateway may hold at once.

use std::sync::Arc;

use portico_protocol::{Caller, LimitExceeded};

use crate::{Charge, Quota, admission::Tally};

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
    pub(crate) call_counts: Arc<Tally>,
    pub(crate) request_bytes: Arc<Tally>,
}

impl Budget {
    /// The bytes of a message that is no larger go uncounted: there are only so many calls and connections.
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
}

/// The bytes in one queue. A short queue is charged nothing.
#[derive(Debug, Default)]
pub struct Backlog {
    bytes: usize,
    charge: Option<Box<Charge>>,
}

impl Backlog {
    const FREE: usize = 4096;

    /// How many there are.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts more, if the quota has room for them.
    pub fn add(&mut self, quota: &Arc<Quota>, caller: &Caller, bytes: usize) -> bool {
        let owed = (self.bytes + bytes).saturating_sub(Self::FREE);
        let fits = owed == 0 || {
            let charge = self.charge.get_or_insert_with(|| Box::new(quota.open()));
            charge.grow(caller, owed - charge.amount())
        };
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    /// Counts fewer.
    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if let Some(charge) = &mut self.charge {
            charge.shrink_to(self.bytes.saturating_sub(Self::FREE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_queues_share_the_quota_and_a_short_one_needs_none() {
        let (quota, ada) = (Quota::new("cap", 40_000), Caller::new("ada"));
        let [mut long, mut longer, mut short] = <[Backlog; 3]>::default();
        assert!(long.add(&quota, &ada, 34_096));
        assert!(!longer.add(&quota, &ada, 20_000) && short.add(&quota, &ada, 4096));
        long.remove(30_000);
        assert!(longer.add(&quota, &ada, 20_000));
        assert_eq!((longer.bytes(), quota.used()), (20_000, 15_904));
    }
}
