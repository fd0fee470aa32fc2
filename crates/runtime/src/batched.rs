//! A TCP stream whose small writes leave together with those of the other tasks that are ready.
//!
//! Much of what a write costs is waking its reader, and one wake-up serves all the writes that leave together. A
//! thread sends its first write at once, so a call that is alone waits for nothing. It holds later writes in a batch
//! until it has no task ready, or has run a few dozen.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::{coop::unconstrained, yield_now},
};

use crate::Budget;

/// The most bytes that wait in one stream. They are charged to no quota.
const MAX_UNSENT: usize = Budget::SMALL;

thread_local! {
    static OPEN_BATCH: RefCell<Weak<Batch>> = const { RefCell::new(Weak::new()) };
}

/// The streams that have writes waiting on one thread. Dropping the batch sends them.
#[derive(Default)]
struct Batch(Mutex<Vec<Arc<WriteBuffer>>>);

impl Batch {
    /// This thread's open batch. If there is none, one is opened for later writes.
    fn current() -> Option<Arc<Self>> {
        let current = OPEN_BATCH.with_borrow(Weak::upgrade);
        if current.is_none() {
            let batch = Arc::<Self>::default();
            OPEN_BATCH.set(Arc::downgrade(&batch));
            // The task is unconstrained, or tokio would refuse it any write past its 128th.
            tokio::spawn(unconstrained(async move {
                // This resumes once the thread has no other task ready, or has run a few dozen.
                yield_now().await;
                drop(batch);
            }));
        }
        current
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.0.get_mut().drain(..).for_each(|buffer| buffer.send());
    }
}

struct WriteBuffer {
    writer: Mutex<Writer>,
    /// Whether the socket has refused some of the unsent bytes. The stream's own task then has to send them.
    is_blocked: AtomicBool,
}

struct Writer {
    socket: OwnedWriteHalf,
    unsent: Vec<u8>,
    owner: Waker,
}

impl WriteBuffer {
    /// Sends the bytes for the task that owns the stream. That task is woken if some are left, or to meet an error.
    fn send(&self) {
        let Writer { socket, unsent, owner } = &mut *self.writer.lock();
        if !matches!(write_out(socket, unsent, &mut Context::from_waker(owner)), Poll::Ready(Ok(()))) {
            self.is_blocked.store(true, Relaxed);
            owner.wake_by_ref();
        }
    }

    fn poll_empty(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Writer { socket, unsent, .. } = &mut *self.writer.lock();
        let drained = write_out(socket, unsent, cx);
        self.is_blocked.store(!unsent.is_empty(), Relaxed);
        drained
    }

    fn poll_unblocked(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_blocked.load(Relaxed) { self.poll_empty(cx) } else { Poll::Ready(Ok(())) }
    }
}

fn write_out(
    socket: &mut OwnedWriteHalf,
    unsent: &mut Vec<u8>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    while !unsent.is_empty() {
        match ready!(Pin::new(&mut *socket).poll_write(cx, unsent))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            sent => *unsent = unsent.split_off(sent),
        }
    }
    Poll::Ready(Ok(()))
}

/// A stream that batches its writes. A flush does not hurry them, but a shutdown does. If the stream is dropped
/// instead, they still leave, as far as the socket has room.
pub struct BatchedStream {
    reader: OwnedReadHalf,
    buffer: Arc<WriteBuffer>,
}

impl From<TcpStream> for BatchedStream {
    fn from(stream: TcpStream) -> Self {
        let (reader, socket) = stream.into_split();
        let writer = Mutex::new(Writer { socket, unsent: Vec::new(), owner: Waker::noop().clone() });
        Self { reader, buffer: Arc::new(WriteBuffer { writer, is_blocked: AtomicBool::new(false) }) }
    }
}

impl AsyncRead for BatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // After a flush, the owner may do nothing but read. A write error is ignored here, so that what the peer has
        // said can still be read.
        drop(self.buffer.poll_unblocked(cx));
        Pin::new(&mut self.reader).poll_read(cx, into)
    }
}

impl AsyncWrite for BatchedStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let buffer = &self.buffer;
        let size = slices.iter().map(|slice| slice.len()).sum();
        ready!(buffer.poll_unblocked(cx))?;
        let mut writer = buffer.writer.lock();
        let is_in_batch = !writer.unsent.is_empty();
        if writer.unsent.len() + size > MAX_UNSENT {
            drop(writer);
            ready!(buffer.poll_empty(cx))?;
            return Pin::new(&mut buffer.writer.lock().socket).poll_write_vectored(cx, slices);
        }
        writer.unsent.reserve(size);
        slices.iter().for_each(|slice| writer.unsent.extend_from_slice(slice));
        writer.owner.clone_from(cx.waker());
        drop(writer);
        if !is_in_batch {
            match Batch::current() {
                Some(batch) => batch.0.lock().push(Arc::clone(buffer)),
                None => buffer.send(),
            }
        }
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.buffer.poll_unblocked(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.buffer.poll_empty(cx))?;
        Pin::new(&mut self.buffer.writer.lock().socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, time::Duration};

    use futures_util::FutureExt;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpSocket,
        time::timeout,
    };

    use super::*;

    /// A stream that can be written to at once, with small buffers, and its far end.
    async fn pair() -> (BatchedStream, TcpStream) {
        let (near, far) = (TcpSocket::new_v4().unwrap(), TcpSocket::new_v4().unwrap());
        near.set_send_buffer_size(8192).unwrap();
        near.set_nodelay(true).unwrap();
        far.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = far.listen(1).unwrap();
        let near = near.connect(listener.local_addr().unwrap()).await.unwrap();
        (near.into(), listener.accept().await.unwrap().0)
    }

    fn unsent(stream: &BatchedStream) -> usize {
        stream.buffer.writer.lock().unsent.len()
    }

    async fn in_time<T>(work: impl Future<Output = T>) -> T {
        timeout(Duration::from_secs(60), work).await.unwrap()
    }

    #[tokio::test]
    async fn the_first_write_leaves_at_once_and_later_ones_when_the_turn_ends_even_from_a_dropped_stream() {
        let ((mut first, far), (mut second, mut other)) = (pair().await, pair().await);
        for stream in [&mut first, &mut second] {
            stream.write_all(b"hi").now_or_never().unwrap().unwrap();
            stream.flush().now_or_never().unwrap().unwrap();
        }
        assert_eq!([unsent(&first), unsent(&second)], [0, 2]);
        let mut far = far.into_std().unwrap();
        far.set_nonblocking(false).unwrap();
        far.read_exact(&mut [0; 2]).unwrap();

        drop(second);
        let mut received = Vec::new();
        in_time(other.read_to_end(&mut received)).await.unwrap();
        assert_eq!(received, b"hi");
    }

    #[tokio::test]
    async fn a_batch_of_any_size_is_sent_whole() {
        let mut pairs = Vec::new();
        for _ in 0..200 {
            pairs.push(pair().await);
        }
        let write = |(mut near, far): (BatchedStream, _)| {
            unconstrained(near.write_u8(7)).now_or_never().unwrap().unwrap();
            far
        };
        for mut far in pairs.into_iter().map(write).collect::<Vec<TcpStream>>() {
            assert_eq!(in_time(far.read_u8()).await.unwrap(), 7);
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn writes_of_any_size_arrive_in_order_and_few_bytes_wait() {
        let streams = (0..8).map(|seed| {
            tokio::spawn(async move {
                let ((mut near, mut far), mut random) = (pair().await, fastrand::Rng::with_seed(seed));
                let sent: Vec<_> = (0..1 << 19).map(|_| random.u8(..)).collect();
                let reading = tokio::spawn(async move {
                    let mut received = Vec::new();
                    far.read_to_end(&mut received).await.map(|_| received)
                });
                let mut rest = &sent[..];
                while !rest.is_empty() {
                    let most = if random.u8(..10) == 0 { 3 * MAX_UNSENT } else { 900 };
                    near.write_all(rest.split_off(..random.usize(1..most).min(rest.len())).unwrap())
                        .await
                        .unwrap();
                    assert!(unsent(&near) <= MAX_UNSENT);
                    if random.bool() {
                        yield_now().await;
                    }
                }
                near.shutdown().await.unwrap();
                assert!(reading.await.unwrap().unwrap() == sent);
            })
        });
        in_time(futures_util::future::try_join_all(streams)).await.unwrap();
    }

    #[tokio::test]
    async fn what_a_full_socket_refused_is_sent_while_its_owner_only_reads() {
        let ((mut near, mut far), mut written) = (pair().await, 0);
        while !near.buffer.is_blocked.load(Relaxed) {
            written += near.write(&[0; MAX_UNSENT]).await.unwrap();
            yield_now().await;
        }
        tokio::spawn(async move {
            far.read_exact(&mut vec![0; written]).await.unwrap();
            far.write_u8(7).await.unwrap();
        });
        assert_eq!(in_time(near.read_u8()).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn an_owner_hears_that_a_batch_could_not_send_its_bytes() {
        let (mut near, _far) = pair().await;
        near.shutdown().await.unwrap();
        Batch::current();
        near.write_all(b"late").await.unwrap();
        let failure = std::future::poll_fn(|cx| match Pin::new(&mut near).poll_flush(cx) {
            Poll::Ready(Err(error)) => Poll::Ready(error),
            _ => Poll::Pending,
        });
        assert_eq!(in_time(failure).await.kind(), io::ErrorKind::BrokenPipe);
    }
}
