//! The limits on the number of connections.
//!
//! A connection is *anonymous* until a caller has made a request on it. It is then *identified*, and is charged to
//! that caller against `max_connections`. Anonymous connections have their own limit, at which the oldest is evicted
//! for the newest. So they never displace a caller, and a health probe gets in however full the gateway is.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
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

const MAX_ANONYMOUS: usize = 2048;
/// How long a new connection is safe from eviction. Later ones wait in the kernel's queue meanwhile.
const EVICTION_DELAY: Duration = Duration::from_millis(250);

/// Decides which connections one listener keeps.
pub struct ConnectionLimiter {
    identified_quota: Arc<Quota>,
    replies: Arc<Quota>,
    max_anonymous: usize,
    /// The HTTP/2 streams that anonymous connections may open besides their first.
    anonymous_streams: Arc<Semaphore>,
    last_number: AtomicU64,
    open: Mutex<OpenConnections>,
}

/// Both maps are keyed by the connection's number, so the oldest comes first.
#[derive(Default)]
struct OpenConnections {
    anonymous: BTreeMap<u64, Arc<Connection>>,
    identified: BTreeMap<u64, (Arc<Connection>, Charge)>,
}

pub struct Connection {
    pub watchdog: Arc<Watchdog>,
    /// Asks the connection to close once it has no request open.
    pub closing: CancellationToken,
    /// Counts up in order of arrival, and names the connection in the debug log.
    pub number: u64,
    limiter: Arc<ConnectionLimiter>,
    arrived: Instant,
    is_identified: AtomicBool,
    eviction: Notify,
}

/// Counts a connection against the limits until it is dropped.
pub struct ConnectionGuard(pub Arc<Connection>);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        let mut open = self.0.limiter.open.lock();
        open.anonymous.remove(&self.0.number);
        open.identified.remove(&self.0.number);
    }
}

impl ConnectionLimiter {
    /// A fifth of the process's `descriptors` are left for upstreams, the journal and the state.
    pub fn new(max_connections: usize, descriptors: usize, budget: &Budget) -> Arc<Self> {
        let max_anonymous = (descriptors / 10).clamp(1, MAX_ANONYMOUS);
        let max_identified = max_connections.min(descriptors / 10 * 7);
        let name =
            if max_identified < max_connections { "the limit on open files" } else { "max_connections" };
        Arc::new(Self {
            identified_quota: Quota::new(name, max_identified),
            replies: Arc::clone(&budget.replies),
            max_anonymous,
            anonymous_streams: Arc::new(Semaphore::new(max_anonymous)),
            last_number: AtomicU64::new(0),
            open: Mutex::default(),
        })
    }

    /// A limiter with room for 128 anonymous connections, for a listener that identifies no callers.
    pub fn anonymous_only() -> Arc<Self> {
        Self::new(0, 1280, &Budget::new(0, 0))
    }

    /// Admits a new connection, once there is room for it.
    pub async fn admit(self: &Arc<Self>, closing: CancellationToken) -> ConnectionGuard {
        while let Some(until) = self.make_room() {
            sleep_until(until).await;
        }
        let connection = Arc::new(Connection {
            watchdog: Arc::default(),
            closing,
            limiter: Arc::clone(self),
            number: self.last_number.fetch_add(1, Relaxed),
            arrived: Instant::now(),
            is_identified: AtomicBool::new(false),
            eviction: Notify::new(),
        });
        self.open.lock().anonymous.insert(connection.number, Arc::clone(&connection));
        ConnectionGuard(connection)
    }

    /// Evicts the oldest anonymous connection if there are too many, or returns when to retry if it is too new.
    fn make_room(&self) -> Option<Instant> {
        let anonymous = &mut self.open.lock().anonymous;
        let is_full = anonymous.len() >= self.max_anonymous;
        let oldest = anonymous.first_entry().filter(|_| is_full)?;
        if oldest.get().arrived.elapsed() < EVICTION_DELAY {
            return Some(Instant::now() + EVICTION_DELAY / 25);
        }
        oldest.remove().eviction.notify_one();
        None
    }

    /// Charges one connection to `caller`, closing connections that have long been idle if the room is needed.
    fn charge(&self, open: &mut OpenConnections, caller: &Caller) -> Result<Charge, LimitExceeded> {
        let mut idle = open.identified.extract_if(.., |_, (connection, _)| connection.watchdog.is_idle());
        while !self.identified_quota.has_room(caller, 1)
            && let Some((_, (connection, _))) = idle.next()
        {
            tracing::debug!(connection = connection.number, "closing an idle connection to make room");
            connection.closing.cancel();
        }
        self.identified_quota.take(caller, 1)
    }
}

impl Connection {
    /// Resolves when the connection must be closed at once.
    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }

    /// Begins a request, which `is_concurrent` if it is an HTTP/2 stream and others are open on this connection.
    pub fn begin_request(self: Arc<Self>, is_concurrent: bool) -> Arc<RequestPermit> {
        let mut state = RequestState::default();
        if is_concurrent && !self.is_identified.load(Relaxed) {
            state.anonymous_stream = Arc::clone(&self.limiter.anonymous_streams).try_acquire_owned().ok();
            if state.anonymous_stream.is_none() {
                self.eviction.notify_one();
            }
        }
        Arc::new(RequestPermit { connection: self, is_concurrent, state: Mutex::new(state) })
    }
}

/// What one request holds of the limits, until its response has been sent.
pub struct RequestPermit {
    connection: Arc<Connection>,
    is_concurrent: bool,
    state: Mutex<RequestState>,
}

#[derive(Default)]
struct RequestState {
    caller: Option<Caller>,
    anonymous_stream: Option<OwnedSemaphorePermit>,
    /// A concurrent HTTP/2 stream is charged as a connection of its own.
    _stream_charge: Option<Charge>,
}

impl ConnectionPermit for RequestPermit {
    fn take(&self, caller: &Caller) -> Result<(), LimitExceeded> {
        let connection = &self.connection;
        let limiter = &connection.limiter;
        let log_refusal = |_: &LimitExceeded| {
            tracing::debug!(
                connection = connection.number,
                "refusing a request: there are too many connections"
            );
        };
        if !connection.is_identified.load(Relaxed) {
            let mut open = limiter.open.lock();
            // It is missing if it has just been evicted, or identified by another of its streams.
            if open.anonymous.contains_key(&connection.number) {
                let charge = limiter.charge(&mut open, caller).inspect_err(log_refusal)?;
                open.anonymous.remove(&connection.number);
                open.identified.insert(connection.number, (Arc::clone(connection), charge));
                connection.is_identified.store(true, Relaxed);
            }
        }
        let charge = self.is_concurrent.then(|| limiter.charge(&mut limiter.open.lock(), caller));
        let charge = charge.transpose().inspect_err(log_refusal)?;
        *self.state.lock() =
            RequestState { caller: Some(caller.clone()), anonymous_stream: None, _stream_charge: charge };
        Ok(())
    }
}

impl RequestPermit {
    /// Counts a large piece of the response against `buffer_limit` until it has been written.
    pub fn charge_response(&self, bytes: Bytes) -> Bytes {
        if bytes.len() > Budget::SMALL
            && let Some(caller) = &self.state.lock().caller
        {
            let mut charge = self.connection.limiter.replies.open();
            charge.force(caller, bytes.len());
            return charge.attach(bytes);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::timeout;

    use super::*;

    /// It allows any one caller three connections, and two anonymous ones.
    fn limiter() -> Arc<ConnectionLimiter> {
        ConnectionLimiter::new(4, 20, &Budget::new(1, 1))
    }

    async fn admit(limiter: &Arc<ConnectionLimiter>) -> ConnectionGuard {
        limiter.admit(CancellationToken::new()).await
    }

    fn request(guard: &ConnectionGuard, caller: &str, is_concurrent: bool) -> Option<Arc<RequestPermit>> {
        Some(Arc::clone(&guard.0).begin_request(is_concurrent))
            .filter(|permit| permit.take(&Caller::new(caller)).is_ok())
    }

    fn is_evicted(guard: &ConnectionGuard) -> bool {
        guard.0.evicted().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_anonymous_connection_is_evicted_after_a_delay_and_a_callers_never() {
        let limiter = limiter();
        let started = Instant::now();
        let known = admit(&limiter).await;
        request(&known, "ada", false).unwrap();
        let guards = [known, admit(&limiter).await, admit(&limiter).await, admit(&limiter).await];
        assert_eq!(started.elapsed(), EVICTION_DELAY);
        assert_eq!(guards.each_ref().map(is_evicted), [false, true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn streams_count_as_connections_and_an_anonymous_connection_may_not_open_many() {
        let limiter = limiter();
        let (known, unknown) = (admit(&limiter).await, admit(&limiter).await);
        let streams: Vec<_> = (0..9).map_while(|index| request(&known, "ada", index > 0)).collect();
        assert_eq!(streams.len(), 3);
        let _allowed = [(); 2].map(|()| Arc::clone(&unknown.0).begin_request(true));
        assert!(!is_evicted(&unknown));
        Arc::clone(&unknown.0).begin_request(true);
        assert!(is_evicted(&unknown));
        drop((streams, known));
        assert_eq!(limiter.identified_quota.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_has_long_been_idle_is_closed_to_make_room() {
        let limiter = limiter();
        let mut guards = Vec::new();
        for _ in 0..4 {
            guards.push(admit(&limiter).await);
            request(&guards[guards.len() - 1], "ada", false);
        }
        drop(guards[1].0.watchdog.open_request(false));
        assert!(request(&guards[3], "ada", false).is_none());
        drop(timeout(Duration::from_secs(11), guards[1].0.watchdog.timed_out()).await);
        assert!(request(&guards[3], "ada", false).is_some());
        let closing: Vec<_> = guards.iter().map(|guard| guard.0.closing.is_cancelled()).collect();
        assert_eq!(closing, [false, true, false, false]);
    }
}
