//! Timeouts for a connection whose client stalls in its headers, stops reading, or stays idle.
//!
//! hyper's header timeout also runs while a kept-alive connection is idle, so it is either too short for
//! a proxy's pool or too long for a stalled header, and it costs a timer on every request. Here the
//! socket only sets flags, and one slow timer for each connection looks at them.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// This is longer than load balancers keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);

#[derive(Clone, Copy, PartialEq, Eq)]
enum WaitingFor {
    Headers,
    Reader,
    NextRequest,
    Response,
}

/// Tracks what one connection is waiting for, and for how long.
#[derive(Default)]
pub struct Watchdog {
    requests_begun: AtomicUsize,
    requests_open: AtomicUsize,
    /// Whether a request has ended, and no byte of the next one has arrived.
    between_requests: AtomicBool,
    /// HTTP/2 sends frames between requests too, and stops a stream without blocking the socket.
    is_multiplexed: AtomicBool,
    /// Response bodies that have handed over a frame and not been asked for the next.
    blocked_bodies: AtomicUsize,
    /// Whether the connection was between requests for the whole of the last check interval.
    has_been_idle: AtomicBool,
    writes: AtomicUsize,
    write_blocked: AtomicBool,
    /// A small write is taken even by a full socket, and only the flush after it waits.
    flush_blocked: AtomicBool,
    /// A longer read timeout that a response has asked for. It outlasts the body, whose end waits in buffers.
    read_timeout_secs: AtomicU64,
}

impl Watchdog {
    pub fn watch<S>(self: &Arc<Self>, socket: S) -> WatchedSocket<S> {
        WatchedSocket { socket, watchdog: Arc::clone(self) }
    }

    pub fn open_request(self: &Arc<Self>, is_multiplexed: bool) -> OpenRequest {
        self.is_multiplexed.store(is_multiplexed, Relaxed);
        if !is_multiplexed {
            self.read_timeout_secs.store(0, Relaxed);
        }
        self.requests_begun.fetch_add(1, Relaxed);
        self.has_been_idle.store(false, Relaxed);
        let others = self.requests_open.fetch_add(1, Relaxed);
        let is_concurrent = is_multiplexed && others > 0;
        OpenRequest { watchdog: Arc::clone(self), is_concurrent, is_body_blocked: false }
    }

    /// Whether the connection has been idle for so long that no request is likely to be on its way.
    pub fn is_idle(&self) -> bool {
        self.has_been_idle.load(Relaxed) && self.observe().0 == WaitingFor::NextRequest
    }

    /// What the connection is waiting for, and a count that changes when that wait ends.
    fn observe(&self) -> (WaitingFor, usize) {
        if self.write_blocked.load(Relaxed)
            || self.flush_blocked.load(Relaxed)
            || self.blocked_bodies.load(Relaxed) > 0
        {
            return (WaitingFor::Reader, self.writes.load(Relaxed));
        }
        let waiting = match (self.requests_open.load(Relaxed), self.between_requests.load(Relaxed)) {
            (0, true) => WaitingFor::NextRequest,
            (0, false) => WaitingFor::Headers,
            _ => WaitingFor::Response,
        };
        (waiting, self.requests_begun.load(Relaxed))
    }

    /// Resolves, with the reason, once the connection should be closed.
    pub async fn timed_out(&self) -> &'static str {
        let mut last = None;
        let mut waited = Duration::ZERO;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let now @ (waiting_for, _) = self.observe();
            waited = if last.replace(now) == Some(now) { waited + CHECK_INTERVAL } else { Duration::ZERO };
            self.has_been_idle.store(waiting_for == WaitingFor::NextRequest && !waited.is_zero(), Relaxed);
            let read_timeout = READ_TIMEOUT.max(Duration::from_secs(self.read_timeout_secs.load(Relaxed)));
            match waiting_for {
                WaitingFor::Headers if waited >= HEADER_TIMEOUT => return "its headers stalled",
                WaitingFor::Reader if waited >= read_timeout => return "it stopped reading",
                WaitingFor::NextRequest if waited >= IDLE_TIMEOUT => return "it is idle",
                _ => {}
            }
        }
    }
}

/// Counts a request as open until it is dropped.
pub struct OpenRequest {
    watchdog: Arc<Watchdog>,
    /// Whether other requests were open on its connection when it began.
    pub is_concurrent: bool,
    is_body_blocked: bool,
}

impl OpenRequest {
    /// Lets the client go this long without reading, if that is longer than usual.
    pub fn extend_read_timeout(&self, timeout: Duration) {
        self.watchdog.read_timeout_secs.fetch_max(timeout.as_secs(), Relaxed);
    }

    /// Notes whether the response's body is waiting to be asked for its next frame.
    pub fn set_body_blocked(&mut self, is_blocked: bool) {
        match (std::mem::replace(&mut self.is_body_blocked, is_blocked), is_blocked) {
            (false, true) => _ = self.watchdog.blocked_bodies.fetch_add(1, Relaxed),
            (true, false) => _ = self.watchdog.blocked_bodies.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.set_body_blocked(false);
        self.watchdog.between_requests.store(true, Relaxed);
        self.watchdog.requests_open.fetch_sub(1, Relaxed);
    }
}

/// A socket that reports to a [`Watchdog`].
pub struct WatchedSocket<S> {
    socket: S,
    watchdog: Arc<Watchdog>,
}

impl<S> WatchedSocket<S> {
    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.watchdog.write_blocked.store(written.is_pending(), Relaxed);
        self.watchdog.writes.fetch_add(usize::from(written.is_ready()), Relaxed);
        written
    }

    fn note_flush(&self, flushed: Poll<io::Result<()>>) -> Poll<io::Result<()>> {
        self.watchdog.flush_blocked.store(flushed.is_pending(), Relaxed);
        flushed
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(cx, buffer);
        if read.is_ready() && !self.watchdog.is_multiplexed.load(Relaxed) {
            self.watchdog.between_requests.store(false, Relaxed);
        }
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(cx, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.socket).poll_flush(cx);
        self.note_flush(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.socket).poll_shutdown(cx);
        self.note_flush(flushed)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
        time::{Instant, sleep, timeout},
    };

    use super::*;

    fn connection() -> (Arc<Watchdog>, WatchedSocket<DuplexStream>, DuplexStream) {
        let (watchdog, (server, client)) = (Arc::new(Watchdog::default()), duplex(8));
        (Arc::clone(&watchdog), watchdog.watch(server), client)
    }

    async fn timeout_of(watchdog: &Watchdog) -> Option<(&'static str, u64)> {
        let started = Instant::now();
        timeout(Duration::from_secs(3600), watchdog.timed_out())
            .await
            .ok()
            .map(|reason| (reason, started.elapsed().as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn headers_that_trickle_are_cut_off_on_a_reused_connection_too() {
        let (watchdog, mut server, mut client) = connection();
        drop(watchdog.open_request(false));
        tokio::spawn(async move {
            while client.write_u8(b'x').await.is_ok() && server.read_u8().await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        });
        assert_eq!(timeout_of(&watchdog).await, Some(("its headers stalled", 10)));
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_lasts_minutes_and_an_open_stream_for_ever() {
        let (watchdog, ..) = connection();
        let open_request = watchdog.open_request(false);
        assert_eq!(timeout_of(&watchdog).await, None);
        drop(open_request);
        assert_eq!(timeout_of(&watchdog).await, Some(("it is idle", 625)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_kept_and_one_that_stops_is_not() {
        let (watchdog, mut server, mut client) = connection();
        let _serving = watchdog.open_request(false);
        tokio::spawn(async move { server.write_all(&[0; 1000]).await });
        tokio::spawn(async move {
            for _ in 0..10 {
                sleep(Duration::from_secs(11)).await;
                client.read_u8().await.unwrap();
            }
            std::future::pending::<()>().await;
        });
        let (reason, after) = timeout_of(&watchdog).await.unwrap();
        assert!(reason == "it stopped reading" && (130..=135).contains(&after), "{reason} {after}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_that_was_taken_but_cannot_leave_counts_as_unread() {
        for is_last in [false, true] {
            let (watchdog, (server, _client)) = (Arc::new(Watchdog::default()), duplex(8));
            let mut server = watchdog.watch(tokio::io::BufWriter::new(server));
            drop(watchdog.open_request(false));
            server.write_all(&[0; 1000]).await.unwrap();
            tokio::spawn(async move { if is_last { server.shutdown().await } else { server.flush().await } });
            assert_eq!(timeout_of(&watchdog).await, Some(("it stopped reading", 25)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_can_only_lengthen_the_read_timeout_and_only_until_the_next_request() {
        let (watchdog, mut server, _client) = connection();
        tokio::spawn(async move { server.write_all(&[0; 1000]).await });
        for (seconds, after) in [(300, 305), (2, 25)] {
            watchdog.open_request(false).extend_read_timeout(Duration::from_secs(seconds));
            assert_eq!(timeout_of(&watchdog).await, Some(("it stopped reading", after)));
        }
    }
}
