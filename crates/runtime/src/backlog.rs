//! Charging the bytes that wait in a queue.

use std::sync::Arc;

use portico_protocol::Caller;

use crate::{Charge, Quota};

/// The bytes in one queue. A short queue is charged nothing.
#[derive(Debug, Default)]
pub struct Backlog {
    bytes: usize,
    charge: Option<Box<Charge>>,
}

impl Backlog {
    const UNCHARGED_BYTES: usize = 4096;

    /// How many bytes the queue holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts bytes that join the queue, if the quota has room for them.
    pub fn add(&mut self, quota: &Arc<Quota>, caller: &Caller, bytes: usize) -> bool {
        let to_charge = (self.bytes + bytes).saturating_sub(Self::UNCHARGED_BYTES);
        let fits = to_charge == 0 || {
            let charge = self.charge.get_or_insert_with(|| Box::new(quota.open()));
            charge.grow(caller, to_charge - charge.amount())
        };
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    /// Counts bytes that leave the queue.
    pub fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if let Some(charge) = &mut self.charge {
            charge.shrink_to(self.bytes.saturating_sub(Self::UNCHARGED_BYTES));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_queues_share_the_quota_and_a_short_one_needs_none() {
        let quota = Quota::new("cap", 40_000);
        let ada = Caller::new("ada");
        let [mut long, mut longer, mut short] = <[Backlog; 3]>::default();
        assert!(long.add(&quota, &ada, 34_096));
        assert!(!longer.add(&quota, &ada, 20_000) && short.add(&quota, &ada, 4096));
        long.remove(30_000);
        assert!(longer.add(&quota, &ada, 20_000));
        assert_eq!((longer.bytes(), quota.used()), (20_000, 15_904));
    }
}
