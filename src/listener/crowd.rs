//! The cap on connections.
//!
//! A connection is a *stranger* until a caller has made a request on it, and then takes one of the *seats*,
//! of which there are `max_connections`. Strangers are counted apart, and the oldest gives way to the newest.
//! So those who cannot say who they are never take a caller's seat, and a probe gets in however full it is.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use portico_protocol::{Caller, LimitExceeded};
use portico_routes::ConnectionPermit;
use portico_runtime::{Budget, Charge, Quota};
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::watchdog::Watchdog;

const MAX_STRANGERS: usize = 2048;
/// How long a new connection keeps its place whoever else comes. Those wait in the kernel's queue meanwhile.
const GRACE: Duration = Duration::from_millis(250);

/// The connections of one listener.
pub struct Crowd {
    seats: Arc<Quota>,
    replies: Arc<Quota>,
    max_strangers: usize,
    /// The HTTP/2 streams of strangers, past the first of each.
    strangers_streams: Arc<Semaphore>,
    last_number: AtomicU64,
    roll: Mutex<Roll>,
}

/// By order of arrival.
#[derive(Default)]
struct Roll {
    strangers: BTreeMap<u64, Arc<Guest>>,
    seated: BTreeMap<u64, (Arc<Guest>, Charge)>,
}

/// One connection.
pub struct Guest {
    pub watchdog: Arc<Watchdog>,
    /// Asks it to close once it has no request open.
    pub closing: CancellationToken,
    crowd: Arc<Crowd>,
    number: u64,
    arrived: Instant,
    is_seated: AtomicBool,
    dismissal: Notify,
}

/// A connection's place, which is free again when this is dropped.
pub struct Stay(pub Arc<Guest>);

impl Drop for Stay {
    fn drop(&mut self) {
        let mut roll = self.0.crowd.roll.lock();
        roll.strangers.remove(&self.0.number);
        roll.seated.remove(&self.0.number);
    }
}

impl Crowd {
    /// A fifth of the process's `descriptors` are left for upstreams, the journal and the state.
    pub fn new(max_connections: usize, descriptors: usize, budget: &Budget) -> Arc<Self> {
        let (max_strangers, seats) = (MAX_STRANGERS.min(descriptors / 10).max(1), descriptors / 10 * 7);
        let name = if seats < max_connections { "the limit on open files" } else { "max_connections" };
        Arc::new(Self {
            seats: Quota::new(name, seats.min(max_connections)),
            replies: Arc::clone(&budget.replies),
            max_strangers,
            strangers_streams: Arc::new(Semaphore::new(max_strangers)),
            last_number: AtomicU64::new(0),
            roll: Mutex::default(),
        })
    }

    /// For a listener that has no callers, and room for 128 connections.
    pub fn of_strangers() -> Arc<Self> {
        Self::new(0, 1280, &Budget::new(0, 0))
    }

    /// Lets a new connection in, once there is a place for it.
    pub async fn enter(self: &Arc<Self>, closing: CancellationToken) -> Stay {
        while let Some(until) = self.make_room() {
            sleep_until(until).await;
        }
        let guest = Arc::new(Guest {
            watchdog: Arc::default(),
            closing,
            crowd: Arc::clone(self),
            number: self.last_number.fetch_add(1, Relaxed),
            arrived: Instant::now(),
            is_seated: AtomicBool::new(false),
            dismissal: Notify::new(),
        });
        self.roll.lock().strangers.insert(guest.number, Arc::clone(&guest));
        Stay(guest)
    }

    /// Returns when to try again, if every stranger has only just come.
    fn make_room(&self) -> Option<Instant> {
        let strangers = &mut self.roll.lock().strangers;
        let is_full = strangers.len() >= self.max_strangers;
        let oldest = strangers.first_entry().filter(|_| is_full)?;
        if oldest.get().arrived.elapsed() < GRACE {
            return Some(Instant::now() + GRACE / 25);
        }
        oldest.remove().dismissal.notify_one();
        None
    }

    /// Takes a seat, if need be from a connection that has long been idle.
    fn seat(&self, roll: &mut Roll, caller: &Caller) -> Result<Charge, LimitExceeded> {
        let mut idle = roll.seated.extract_if(.., |_, (guest, _)| guest.watchdog.is_idle());
        while !self.seats.has_room(caller, 1)
            && let Some((_, (guest, _))) = idle.next()
        {
            guest.closing.cancel();
        }
        self.seats.take(caller, 1)
    }
}

impl Guest {
    /// Resolves when it has to go at once.
    pub async fn dismissed(&self) {
        self.dismissal.notified().await;
    }

    /// Begins a request. It `is_beside` others if they are open on this connection too.
    pub fn visit(self: Arc<Self>, is_beside: bool) -> Arc<Visit> {
        let mut state = State::default();
        if is_beside && !self.is_seated.load(Relaxed) {
            state.as_stranger = Arc::clone(&self.crowd.strangers_streams).try_acquire_owned().ok();
            if state.as_stranger.is_none() {
                self.dismissal.notify_one();
            }
        }
        Arc::new(Visit { guest: self, is_beside, state: Mutex::new(state) })
    }
}

/// One request, until its response has been sent.
pub struct Visit {
    guest: Arc<Guest>,
    is_beside: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    caller: Option<Caller>,
    as_stranger: Option<OwnedSemaphorePermit>,
    /// An HTTP/2 stream beside others counts as a connection of its own.
    seat: Option<Charge>,
}

impl ConnectionPermit for Visit {
    fn take(&self, caller: &Caller) -> Result<(), LimitExceeded> {
        let (guest, crowd, mut seat) = (&self.guest, &self.guest.crowd, None);
        if !guest.is_seated.load(Relaxed) {
            let mut roll = crowd.roll.lock();
            // One that has just been dismissed, or seated by another of its streams, is not there.
            if roll.strangers.contains_key(&guest.number) {
                let seat = crowd.seat(&mut roll, caller)?;
                roll.strangers.remove(&guest.number);
                roll.seated.insert(guest.number, (Arc::clone(guest), seat));
                guest.is_seated.store(true, Relaxed);
            }
        }
        if self.is_beside {
            seat = Some(crowd.seat(&mut crowd.roll.lock(), caller)?);
        }
        let mut state = self.state.lock();
        (state.caller, state.as_stranger, state.seat) = (Some(caller.clone()), None, seat);
        Ok(())
    }
}

/// A response body whose large frames count against `buffer_limit` until they have been written.
pub struct Charged<B> {
    pub body: B,
    pub visit: Arc<Visit>,
    /// Whether they do so already.
    pub is_prepaid: bool,
}

impl Visit {
    fn charge(&self, bytes: Bytes) -> Bytes {
        if bytes.len() > Budget::SMALL
            && let Some(caller) = &self.state.lock().caller
        {
            let mut charge = self.guest.crowd.replies.open();
            charge.force(caller, bytes.len());
            return charge.attach(bytes);
        }
        bytes
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Charged<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        if self.is_prepaid {
            frame
        } else {
            frame.map_ok(|frame| frame.map_data(|bytes| self.visit.charge(bytes)))
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;

    /// With three seats for any one caller, and places for two strangers.
    fn crowd() -> Arc<Crowd> {
        Crowd::new(4, 20, &Budget::new(1, 1))
    }

    async fn enter(crowd: &Arc<Crowd>) -> Stay {
        crowd.enter(CancellationToken::new()).await
    }

    fn request(stay: &Stay, caller: &str, is_beside: bool) -> Option<Arc<Visit>> {
        Some(Arc::clone(&stay.0).visit(is_beside)).filter(|visit| visit.take(&Caller::new(caller)).is_ok())
    }

    fn is_dismissed(stay: &Stay) -> bool {
        stay.0.dismissed().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_stranger_gives_way_after_its_grace_and_a_caller_never_does() {
        let (crowd, started) = (crowd(), Instant::now());
        let known = enter(&crowd).await;
        request(&known, "ada", false).unwrap();
        let stays = [known, enter(&crowd).await, enter(&crowd).await, enter(&crowd).await];
        assert_eq!(started.elapsed(), GRACE);
        assert_eq!(stays.each_ref().map(is_dismissed), [false, true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn streams_take_seats_and_a_stranger_may_not_open_many() {
        let crowd = crowd();
        let (known, stranger) = (enter(&crowd).await, enter(&crowd).await);
        let streams: Vec<_> = (0..9).map_while(|index| request(&known, "ada", index > 0)).collect();
        assert_eq!(streams.len(), 3);
        let _allowed = [(); 2].map(|()| Arc::clone(&stranger.0).visit(true));
        assert!(!is_dismissed(&stranger));
        Arc::clone(&stranger.0).visit(true);
        assert!(is_dismissed(&stranger));
        drop((streams, known));
        assert_eq!(crowd.seats.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_has_long_been_idle_gives_up_its_seat() {
        let (crowd, mut stays) = (crowd(), Vec::new());
        for _ in 0..4 {
            stays.push(enter(&crowd).await);
            request(&stays[stays.len() - 1], "ada", false);
        }
        drop(stays[1].0.watchdog.serving(false));
        assert!(request(&stays[3], "ada", false).is_none());
        drop(timeout(Duration::from_secs(11), stays[1].0.watchdog.stall()).await);
        assert!(request(&stays[3], "ada", false).is_some());
        let closing: Vec<_> = stays.iter().map(|stay| stay.0.closing.is_cancelled()).collect();
        assert_eq!(closing, [false, true, false, false]);
    }
}
