//! The stdio transport.

use std::{
    io, iter,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use portico_protocol::{
    FailureReason, Message,
    framing::{Frame, Framing, LineDecoder},
};
use portico_sandbox::{Covers, LaunchError};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufWriter},
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};

use super::TransportError;

/// The most that may wait for a child which is not reading.
const MAX_BACKLOG_BYTES: usize = 128 << 20;
/// A pipe holds this many bytes on Linux.
const PIPE_CAPACITY: usize = 64 << 10;

/// The queue of lines to a child.
pub struct Pipe {
    lines: mpsc::UnboundedSender<Bytes>,
    backlog: Arc<AtomicUsize>,
}

impl Pipe {
    /// Returns the queue, and the writer that empties it. The writer ends when the child closes its input, or when one
    /// of the gateway's files can no longer be hidden from the child.
    pub fn new(stdin: ChildStdin, covers: Covers) -> (Self, impl Future<Output = io::Result<()>>) {
        let (lines, queue) = mpsc::unbounded_channel();
        let backlog = Arc::<AtomicUsize>::default();
        let pipe = Self { lines, backlog: Arc::clone(&backlog) };
        let writer = async move {
            tokio::select! {
                biased;
                written = write_lines(queue, stdin, &backlog, &covers) => written,
                failure = covers.keep_renewing() => Err(uncovered(failure)),
            }
        };
        (pipe, writer)
    }

    pub fn send(&self, message: &Message) -> Result<(), TransportError> {
        if self.backlog.load(Relaxed) > MAX_BACKLOG_BYTES {
            return Err(TransportError::unsent(FailureReason::Overloaded, "is not reading its input"));
        }
        let line = Framing::Lines.one(message);
        self.backlog.fetch_add(line.len(), Relaxed);
        // The writer is gone only if the child is, and the reader is about to say how.
        drop(self.lines.send(line));
        Ok(())
    }

    /// Hands over each line of a child's output until that ends.
    pub async fn read<F: Future<Output = ()>>(
        mut stdout: ChildStdout,
        limit: usize,
        receive: impl Fn(Frame) -> F,
    ) {
        let mut decoder = LineDecoder::new(limit);
        let mut chunk = Vec::with_capacity(PIPE_CAPACITY);
        while stdout.read_buf(&mut chunk).await.is_ok_and(|read| read > 0) {
            let mut input = &chunk[..];
            while let Some(frame) = decoder.next(&mut input) {
                receive(frame).await;
                // One chunk may hold hundreds of messages, which other callers must not all wait for.
                tokio::task::coop::consume_budget().await;
            }
            if chunk.len() == PIPE_CAPACITY {
                #[cfg(target_os = "linux")]
                widen(&stdout);
                // A child that floods must not outrun the calls that its lines are queued for.
                tokio::task::yield_now().await;
            }
            chunk.clear();
        }
        if let Some(frame) = decoder.finish() {
            receive(frame).await;
        }
    }
}

async fn write_lines(
    mut queue: mpsc::UnboundedReceiver<Bytes>,
    stdin: ChildStdin,
    backlog: &AtomicUsize,
    covers: &Covers,
) -> io::Result<()> {
    let mut stdin = BufWriter::with_capacity(PIPE_CAPACITY, stdin);
    while let Some(first) = queue.recv().await {
        // Calls that are ready to run get to queue their lines, which then share one write.
        tokio::task::yield_now().await;
        let waiting = queue.len();
        // A call that comes after one of the gateway's files has been replaced must find the new one hidden.
        covers.renew().await.map_err(uncovered)?;
        for line in iter::once(first).chain(iter::from_fn(|| queue.try_recv().ok()).take(waiting)) {
            stdin.write_all(&line).await?;
            backlog.fetch_sub(line.len(), Relaxed);
        }
        stdin.flush().await?;
    }
    Ok(())
}

fn uncovered(error: LaunchError) -> io::Error {
    tracing::warn!("stopping a child that could read one of the gateway's files: {error}");
    io::Error::other(error)
}

/// Doubles a pipe's capacity, so that the child can write one chunk while another is read. All of a user's pipes
/// share a quota, so this is done only for a pipe that has filled up, and the kernel may refuse.
#[cfg(target_os = "linux")]
fn widen(pipe: &ChildStdout) {
    use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};

    if fcntl_getpipe_size(pipe) == Ok(PIPE_CAPACITY) {
        _ = fcntl_setpipe_size(pipe, 2 * PIPE_CAPACITY);
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::process::Stdio;

    use portico_protocol::Object;
    use tokio::process::Command;

    use super::*;

    #[tokio::test]
    async fn input_past_the_cap_is_refused_unsent_and_what_is_written_makes_room() {
        let mut child = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (pipe, writer) = Pipe::new(child.stdin.take().unwrap(), Covers::default());
        let message = Message::notification("large", Object::new().with("data", "x".repeat(1 << 20)));
        // Until the writer runs, all of it waits.
        assert_eq!((0..200).take_while(|_| pipe.send(&message).is_ok()).count(), 128);
        let error = pipe.send(&message).unwrap_err();
        assert_eq!((error.reason, error.sent), (FailureReason::Overloaded, false));

        let backlog = Arc::clone(&pipe.backlog);
        drop(pipe);
        writer.await.unwrap();
        assert_eq!(backlog.load(Relaxed), 0);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn only_a_pipe_that_has_filled_up_is_widened() {
        use std::{io::Write, os::fd::OwnedFd};

        for (written, expected) in [(PIPE_CAPACITY - 1, PIPE_CAPACITY), (PIPE_CAPACITY, 2 * PIPE_CAPACITY)] {
            let (reader, mut writer) = std::io::pipe().unwrap();
            // The default depends on the size of a page.
            rustix::pipe::fcntl_setpipe_size(&reader, PIPE_CAPACITY).unwrap();
            writer.write_all(&vec![b'x'; written]).unwrap();
            drop(writer);
            let stdout = ChildStdout::from_std(OwnedFd::from(reader.try_clone().unwrap()).into()).unwrap();
            let received = &AtomicUsize::new(0);
            Pipe::read(stdout, PIPE_CAPACITY, |frame| async move {
                let Frame::Whole(line) = frame else { panic!("it is within the limit") };
                received.fetch_add(line.len(), Relaxed);
            })
            .await;
            assert_eq!(received.load(Relaxed), written);
            assert_eq!(rustix::pipe::fcntl_getpipe_size(&reader), Ok(expected));
        }
    }
}
