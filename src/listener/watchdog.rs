//! Noticing a client that has stopped halfway, or stopped reading.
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

use hyper::body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const TICK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Headers,
    Reader,
    NextRequest,
    Response,
}

impl Awaited {
    fn limit(self, patience: Duration) -> Option<(Duration, &'static str)> {
        match self {
            Self::Headers => Some((Duration::from_secs(5), "its headers stalled")),
            Self::Reader => Some((Duration::from_secs(20).max(patience), "it stopped reading")),
            // Longer than load balancers keep theirs, so that they are the ones to close.
            Self::NextRequest => Some((Duration::from_secs(620), "it is idle")),
            Self::Response => None,
        }
    }
}

/// What one connection is doing.
#[derive(Default)]
pub struct Watchdog {
    requests_begun: AtomicUsize,
    requests_open: AtomicUsize,
    /// Whether the last request's successor has yet to send its first byte.
    between_requests: AtomicBool,
    /// HTTP/2 sends frames between requests too, and stops a stream without blocking the socket.
    is_multiplexed: AtomicBool,
    /// Response bodies that have handed over a frame and not been asked for the next.
    bodies_held_up: AtomicUsize,
    /// Whether it has been between requests for a whole tick.
    has_rested: AtomicBool,
    writes: AtomicUsize,
    write_blocked: AtomicBool,
    /// A small write is taken even by a full socket, and only the flush after it waits.
    flush_blocked: AtomicBool,
    /// Seconds that a response has granted its reader. They outlast the body, whose end waits in buffers.
    patience: AtomicU64,
}

impl Watchdog {
    pub fn watch<S>(self: &Arc<Self>, socket: S) -> Watched<S> {
        Watched { socket, watchdog: Arc::clone(self) }
    }

    /// Counts a request as open until the guard is dropped.
    pub fn serving(self: &Arc<Self>, is_multiplexed: bool) -> Serving {
        self.is_multiplexed.store(is_multiplexed, Relaxed);
        if !is_multiplexed {
            self.patience.store(0, Relaxed);
        }
        self.requests_begun.fetch_add(1, Relaxed);
        self.has_rested.store(false, Relaxed);
        let others = self.requests_open.fetch_add(1, Relaxed);
        Serving { watchdog: Arc::clone(self), is_beside: is_multiplexed && others > 0 }
    }

    /// Whether it has had no request for so long that none is likely to be on its way.
    pub fn is_idle(&self) -> bool {
        self.has_rested.load(Relaxed) && self.observe().0 == Awaited::NextRequest
    }

    /// What it is waiting for, and a count that changes when that wait ends.
    fn observe(&self) -> (Awaited, usize) {
        if self.write_blocked.load(Relaxed)
            || self.flush_blocked.load(Relaxed)
            || self.bodies_held_up.load(Relaxed) > 0
        {
            return (Awaited::Reader, self.writes.load(Relaxed));
        }
        let waiting = match (self.requests_open.load(Relaxed), self.between_requests.load(Relaxed)) {
            (0, true) => Awaited::NextRequest,
            (0, false) => Awaited::Headers,
            _ => Awaited::Response,
        };
        (waiting, self.requests_begun.load(Relaxed))
    }

    /// Resolves, with the reason, once the connection should be closed.
    pub async fn stall(&self) -> &'static str {
        let (mut last, mut waited) = (None, Duration::ZERO);
        loop {
            tokio::time::sleep(TICK).await;
            let now = self.observe();
            waited = if last.replace(now) == Some(now) { waited + TICK } else { Duration::ZERO };
            self.has_rested.store(now.0 == Awaited::NextRequest && !waited.is_zero(), Relaxed);
            let patience = Duration::from_secs(self.patience.load(Relaxed));
            if let Some((_, reason)) = now.0.limit(patience).filter(|(limit, _)| waited >= *limit) {
                return reason;
            }
        }
    }
}

pub struct Serving {
    watchdog: Arc<Watchdog>,
    /// Whether other requests were open on its connection when it began.
    pub is_beside: bool,
}

impl Serving {
    /// Lets the client go this long without reading, if that is longer than usual.
    pub fn grant(&self, patience: Duration) {
        self.watchdog.patience.fetch_max(patience.as_secs(), Relaxed);
    }

    pub fn until_sent<B>(self, body: B) -> Sending<B> {
        Sending { body, serving: self, is_held_up: false }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.watchdog.between_requests.store(true, Relaxed);
        self.watchdog.requests_open.fetch_sub(1, Relaxed);
    }
}

/// A response body that keeps its request open.
pub struct Sending<B> {
    body: B,
    serving: Serving,
    is_held_up: bool,
}

impl<B> Sending<B> {
    fn note_held_up(&mut self, is_held_up: bool) {
        match (std::mem::replace(&mut self.is_held_up, is_held_up), is_held_up) {
            (false, true) => _ = self.serving.watchdog.bodies_held_up.fetch_add(1, Relaxed),
            (true, false) => _ = self.serving.watchdog.bodies_held_up.fetch_sub(1, Relaxed),
            _ => {}
        }
    }
}

impl<B> Drop for Sending<B> {
    fn drop(&mut self) {
        self.note_held_up(false);
    }
}

impl<B: Body + Unpin> Body for Sending<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        self.note_held_up(frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A socket that reports to a [`Watchdog`].
pub struct Watched<S> {
    socket: S,
    watchdog: Arc<Watchdog>,
}

impl<S> Watched<S> {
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

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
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

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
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

    fn connection() -> (Arc<Watchdog>, Watched<DuplexStream>, DuplexStream) {
        let (watchdog, (server, client)) = (Arc::new(Watchdog::default()), duplex(8));
        (Arc::clone(&watchdog), watchdog.watch(server), client)
    }

    async fn verdict(watchdog: &Watchdog) -> Option<(&'static str, u64)> {
        let started = Instant::now();
        timeout(Duration::from_secs(3600), watchdog.stall())
            .await
            .ok()
            .map(|reason| (reason, started.elapsed().as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn headers_that_trickle_are_cut_off_on_a_reused_connection_too() {
        let (watchdog, mut server, mut client) = connection();
        drop(watchdog.serving(false));
        tokio::spawn(async move {
            while client.write_u8(b'x').await.is_ok() && server.read_u8().await.is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
        });
        assert_eq!(verdict(&watchdog).await, Some(("its headers stalled", 10)));
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_connection_lasts_minutes_and_an_open_stream_for_ever() {
        let (watchdog, ..) = connection();
        let serving = watchdog.serving(false);
        assert_eq!(verdict(&watchdog).await, None);
        drop(serving);
        assert_eq!(verdict(&watchdog).await, Some(("it is idle", 625)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_kept_and_one_that_stops_is_not() {
        let (watchdog, mut server, mut client) = connection();
        let _serving = watchdog.serving(false);
        tokio::spawn(async move { server.write_all(&[0; 1000]).await });
        tokio::spawn(async move {
            for _ in 0..10 {
                sleep(Duration::from_secs(11)).await;
                client.read_u8().await.unwrap();
            }
            std::future::pending::<()>().await;
        });
        let (reason, after) = verdict(&watchdog).await.unwrap();
        assert!(reason == "it stopped reading" && (130..=135).contains(&after), "{reason} {after}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_that_was_taken_but_cannot_leave_counts_as_unread() {
        for is_last in [false, true] {
            let (watchdog, (server, _client)) = (Arc::new(Watchdog::default()), duplex(8));
            let mut server = watchdog.watch(tokio::io::BufWriter::new(server));
            drop(watchdog.serving(false));
            server.write_all(&[0; 1000]).await.unwrap();
            tokio::spawn(async move { if is_last { server.shutdown().await } else { server.flush().await } });
            assert_eq!(verdict(&watchdog).await, Some(("it stopped reading", 25)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn patience_only_lengthens_the_wait_and_lasts_until_the_next_request() {
        let (watchdog, mut server, _client) = connection();
        tokio::spawn(async move { server.write_all(&[0; 1000]).await });
        for (patience, after) in [(300, 305), (2, 25)] {
            watchdog.serving(false).grant(Duration::from_secs(patience));
            assert_eq!(verdict(&watchdog).await, Some(("it stopped reading", after)));
        }
    }
}
