//! Caps on what all callers together make the gateway hold.
//!
//! ```
//! use portico_protocol::Caller;
//! use portico_runtime::Quota;
//!
//! let (calls, ada, bob) = (Quota::new("max_calls", 4), Caller::new("ada"), Caller::new("bob"));
//! let hers: Vec<_> = std::iter::from_fn(|| calls.take(&ada, 1).ok()).collect();
//! assert_eq!(hers.len(), 3);
//! assert!(calls.take(&bob, 1).is_ok());
//! ```

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use portico_protocol::{Caller, Limit, LimitExceeded};
use portico_telemetry::Incident;
use tokio::time::{Instant, sleep};

/// When there will be room is unknown, so this only keeps retries at a harmless rate.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How long a wait for room goes on while its caller gives nothing back.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Waiters look again this often, so that releasing a charge never has to wake anyone.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A capped amount, such as calls or bytes, that all callers share.
///
/// The first three quarters go to whoever comes first. Beyond that, a caller gets more only if it has no other charge,
/// or would hold no more than is left, so no flood shuts the others out. A charge that is alone may be of any size.
///
/// Within the first quarter nobody keeps track of who holds what, and taking is one atomic operation.
#[derive(Debug)]
pub struct Quota {
    name: &'static str,
    pub(crate) capacity: usize,
    used: AtomicUsize,
    shares: Mutex<HashMap<Caller, Share>>,
}

#[derive(Debug, Default)]
struct Share {
    held: usize,
    /// When its caller began to wait for more. Giving any back clears this.
    stalled_since: Option<Instant>,
}

impl Quota {
    /// A quota with the name that its errors give it.
    pub fn new(name: &'static str, capacity: usize) -> Arc<Self> {
        Arc::new(Self { name, capacity, used: AtomicUsize::new(0), shares: Mutex::default() })
    }

    /// How much is held.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// An empty charge, which can grow.
    pub fn open(self: &Arc<Self>) -> Charge {
        Charge { quota: Arc::clone(self), amount: 0, holder: None }
    }

    /// Takes an amount, if there is room for it.
    pub fn take(self: &Arc<Self>, caller: &Caller, amount: usize) -> Result<Charge, LimitExceeded> {
        let mut charge = self.open();
        if charge.grow(caller, amount) { Ok(charge) } else { Err(self.refuse()) }
    }

    /// Takes an amount once there is room, or gives up if the caller's other charges have stopped ending.
    pub async fn wait_for(self: &Arc<Self>, caller: &Caller, amount: usize) -> Result<Charge, LimitExceeded> {
        let mut charge = self.open();
        let mut began = None;
        while !charge.grow(caller, amount) {
            let stalled_since = match self.shares.lock().get_mut(caller) {
                Some(share) => *share.stalled_since.get_or_insert_with(Instant::now),
                None => *began.get_or_insert_with(Instant::now),
            };
            if stalled_since.elapsed() >= STALL_TIMEOUT {
                return Err(self.refuse());
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(charge)
    }

    /// Whether the caller could take this amount now.
    pub fn has_room(&self, caller: &Caller, amount: usize) -> bool {
        self.allows(&None, 0, caller, amount)
    }

    /// Reports to the operator that something found no room, and returns the error for its caller.
    pub fn refuse(&self) -> LimitExceeded {
        Incident::Overloaded.report("", self.name, "the gateway is at this cap, and refuses what is over it");
        let holder = format!("the gateway ({})", self.name);
        LimitExceeded { limit: Limit::Concurrency, holder, retry_after: RETRY_AFTER }
    }

    /// Whether a charge of `amount`, which is on record under `holder`, may grow by `more`.
    fn allows(&self, holder: &Option<Caller>, amount: usize, caller: &Caller, more: usize) -> bool {
        let used = self.used();
        let after = used.saturating_add(more);
        if used == amount || after <= self.capacity - self.capacity / 4 {
            return true;
        }
        let held = self.shares.lock().get(caller).map_or(0, |share| share.held);
        let elsewhere = held.saturating_sub(holder.as_ref().map_or(0, |_| amount));
        self.capacity
            .checked_sub(after)
            .is_some_and(|left| elsewhere == 0 || elsewhere + amount + more <= left)
    }
}

/// A part of a [`Quota`], which goes back when this is dropped.
#[derive(Debug)]
pub struct Charge {
    quota: Arc<Quota>,
    amount: usize,
    /// Whose share it is counted in, if anyone's.
    holder: Option<Caller>,
}

impl Charge {
    /// How much it is.
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Whether it counts in a caller's share, as it does once the quota is more than a quarter full.
    pub(crate) fn is_in_share(&self) -> bool {
        self.holder.is_some()
    }

    /// Whether [`grow`](Self::grow) would succeed now.
    pub fn could_grow(&self, caller: &Caller, more: usize) -> bool {
        self.quota.allows(&self.holder, self.amount, caller, more)
    }

    /// Takes more, if there is room. Threads that take at the same moment may each get the last of it.
    pub fn grow(&mut self, caller: &Caller, more: usize) -> bool {
        let has_room = self.could_grow(caller, more);
        if has_room {
            self.force(caller, more);
        }
        has_room
    }

    /// Takes more whether there is room or not, for memory that is in use already.
    pub fn force(&mut self, caller: &Caller, more: usize) {
        let used = self.quota.used.fetch_add(more, Relaxed) + more;
        self.amount += more;
        if self.holder.is_some() || used > self.quota.capacity / 4 {
            let unrecorded = if self.holder.is_some() { more } else { self.amount };
            let holder = self.holder.get_or_insert_with(|| caller.clone());
            self.quota.shares.lock().entry(holder.clone()).or_default().held += unrecorded;
        }
    }

    /// Gives back all but `amount`.
    pub fn shrink_to(&mut self, amount: usize) {
        let less = self.amount.saturating_sub(amount);
        self.amount -= less;
        self.quota.used.fetch_sub(less, Relaxed);
        let Some(holder) = self.holder.as_ref().filter(|_| less > 0) else { return };
        let mut shares = self.quota.shares.lock();
        if let Some(share) = shares.get_mut(holder) {
            *share = Share { held: share.held - less, stalled_since: None };
            if share.held == 0 {
                shares.remove(holder);
            }
        }
    }

    /// Attaches the charge to some bytes, so that it lasts as long as any slice of them.
    pub fn attach(self, bytes: Bytes) -> Bytes {
        portico_protocol::with_guard(bytes, self)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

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

    fn all_for(quota: &Arc<Quota>, caller: &str) -> Vec<Charge> {
        std::iter::from_fn(|| quota.take(&Caller::new(caller), 1).ok()).collect()
    }

    #[test]
    fn each_flood_leaves_room_for_the_next_caller_and_everything_goes_back() {
        let quota = Quota::new("cap", 64);
        let floods = ["a", "b", "c", "d", "e", "f", "g"].map(|caller| all_for(&quota, caller));
        assert_eq!(floods.each_ref().map(Vec::len), [48, 8, 4, 2, 1, 1, 0]);
        drop(floods);
        assert_eq!((quota.used(), quota.shares.lock().len()), (0, 0));
    }

    #[test]
    fn one_charge_may_take_all_that_is_left_and_any_amount_if_it_is_alone() {
        let quota = Quota::new("cap", 64);
        let ada = Caller::new("ada");
        let mut alone = quota.open();
        assert!((0..100).all(|_| alone.grow(&ada, 10)) && !quota.has_room(&Caller::new("bob"), 1));
        alone.shrink_to(0);
        let _flood = all_for(&quota, "flood");
        assert_eq!((0..100).take_while(|_| alone.grow(&ada, 1)).count(), 16);
    }

    #[test]
    fn a_charge_lasts_as_long_as_any_slice_of_its_bytes() {
        let quota = Quota::new("cap", 64);
        let slice = quota.take(&Caller::new("ada"), 4).unwrap().attach("text".into()).slice(1..2);
        assert_eq!((quota.used(), &slice[..]), (4, &b"e"[..]));
        drop(slice);
        assert_eq!(quota.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_lasts_while_its_caller_gives_back_and_a_stalled_caller_is_waited_for_only_once() {
        let quota = Quota::new("cap", 64);
        let ada = Caller::new("ada");
        let started = Instant::now();
        let mut held = all_for(&quota, "ada");
        let giving = async {
            for _ in 0..3 {
                sleep(Duration::from_secs(4)).await;
                held.pop();
            }
        };
        let (_charge, ()) = tokio::join!(async { quota.wait_for(&ada, 3).await.unwrap() }, giving);
        assert_eq!(started.elapsed().as_secs(), 12);
        for _ in 0..3 {
            assert!(quota.wait_for(&ada, 1).await.is_err());
        }
        assert_eq!(started.elapsed().as_secs(), 17);
    }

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
