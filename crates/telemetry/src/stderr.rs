//! Standard error, written by a thread of its own, so that a reader who stops does not stop the gateway.
//!
//! `tracing-appender` does not fit: it allocates its whole queue at the start, caps lines and not bytes, and
//! complains on standard output, which may carry MCP.

use std::{
    io::{self, Write},
    mem,
    sync::OnceLock,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_QUEUED_BYTES: usize = 1 << 20;
/// Writes are this small so that a reader who is slow can be told from one who has stopped.
const MAX_WRITE_BYTES: usize = 16 << 10;
/// Nobody waits for a write that has taken this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
const DROPPED: &str = "portico_stderr_lines_dropped_total";

static STDERR: OnceLock<QueuedWriter> = OnceLock::new();

/// Queues all that is written from now on. `notice` makes the line that reports a number of dropped ones.
pub fn start(notice: impl Fn(usize) -> String + Send + 'static) -> io::Result<()> {
    metrics::describe_counter!(DROPPED, "Lines that were dropped because standard error was not being read.");
    metrics::counter!(DROPPED).absolute(0);
    std::thread::Builder::new().name("stderr".into()).spawn(move || {
        loop {
            STDERR.wait().write_batch(&mut io::stderr(), &notice);
        }
    })?;
    STDERR.get_or_init(QueuedWriter::default);
    Ok(())
}

/// Whether the queue has been [started](start). A direct write may then come out of order, or wait for ever.
pub fn is_queued() -> bool {
    STDERR.get().is_some()
}

/// Writes whole lines, or drops them if the queue is full.
pub fn write(lines: &[u8]) {
    match STDERR.get() {
        Some(writer) => writer.push(writer.queue.lock(), lines),
        None => drop(io::stderr().write_all(lines)),
    }
}

/// Writes whole lines, and waits for a reader who is slow, though not for one who has stopped.
pub fn write_blocking(lines: &[u8]) {
    match STDERR.get() {
        Some(writer) => writer.push(writer.wait(|queue| queue.has_room(lines)), lines),
        None => write(lines),
    }
}

/// Blocks until all is written, or the reader has stopped.
pub fn flush() {
    if let Some(writer) = STDERR.get() {
        drop(writer.wait(|queue| queue.lines.is_empty() && queue.writing_since.is_none()));
    }
}

#[derive(Default)]
struct QueuedWriter {
    queue: Mutex<Queue>,
    has_lines: Condvar,
    has_progressed: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// How many lines were dropped after those in `lines`.
    dropped: usize,
    writing_since: Option<Instant>,
}

impl Queue {
    /// After one line is dropped, all are until the queue is emptied, so that the notice stands where the gap is.
    fn has_room(&self, lines: &[u8]) -> bool {
        self.lines.is_empty() || self.dropped == 0 && self.lines.len() + lines.len() <= MAX_QUEUED_BYTES
    }
}

impl QueuedWriter {
    fn push(&self, mut queue: MutexGuard<'_, Queue>, lines: &[u8]) {
        if queue.has_room(lines) {
            queue.lines.extend_from_slice(lines);
            self.has_lines.notify_one();
        } else {
            let count = memchr::memchr_iter(b'\n', lines).count();
            queue.dropped += count;
            metrics::counter!(DROPPED).increment(count as u64);
        }
    }

    fn wait(&self, is_ready: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue.lock();
        while !is_ready(&queue) {
            let taken = queue.writing_since.map_or(Duration::ZERO, |since| since.elapsed());
            let Some(left) = WRITE_TIMEOUT.checked_sub(taken) else { break };
            self.has_progressed.wait_for(&mut queue, left);
        }
        queue
    }

    fn write_batch(&self, sink: &mut impl Write, notice: impl Fn(usize) -> String) {
        let mut queue = self.queue.lock();
        self.has_lines.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let mut lines = mem::take(&mut queue.lines);
        let dropped = mem::take(&mut queue.dropped);
        queue.writing_since = Some(Instant::now());
        self.has_progressed.notify_all();
        MutexGuard::unlocked(&mut queue, || {
            if dropped > 0 {
                lines.extend_from_slice(notice(dropped).as_bytes());
            }
            for piece in lines.chunks(MAX_WRITE_BYTES) {
                // If this fails, there is nowhere left to say so.
                drop(sink.write_all(piece));
                self.queue.lock().writing_since = Some(Instant::now());
            }
        });
        queue.writing_since = None;
        self.has_progressed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notice(count: usize) -> String {
        format!("{count} lost\n")
    }

    #[test]
    fn the_notice_of_a_loss_stands_where_the_lines_would_have() {
        let writer = QueuedWriter::default();
        let mut written = Vec::new();
        let long = "x".repeat(MAX_QUEUED_BYTES - 5) + "\n";
        for lines in [&long, "too\nlong\n", "a\n"] {
            writer.push(writer.queue.lock(), lines.as_bytes());
        }
        writer.write_batch(&mut written, notice);
        writer.push(writer.queue.lock(), b"next\n");
        writer.write_batch(&mut written, notice);
        assert_eq!(written.strip_prefix(long.as_bytes()).unwrap(), b"3 lost\nnext\n");
    }

    #[test]
    fn the_timeout_begins_again_with_every_piece_of_a_large_batch() {
        struct Slow<'a>(&'a QueuedWriter, usize);

        impl Write for Slow<'_> {
            fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
                let since = self.0.queue.lock().writing_since.replace(Instant::now() - WRITE_TIMEOUT);
                assert!(since.unwrap().elapsed() < WRITE_TIMEOUT);
                self.1 += 1;
                Ok(piece.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let writer = QueuedWriter::default();
        writer.push(writer.queue.lock(), &[b'\n'; 4 * MAX_WRITE_BYTES]);
        let mut sink = Slow(&writer, 0);
        writer.write_batch(&mut sink, notice);
        assert_eq!(sink.1, 4);
    }

    #[test]
    fn a_blocking_write_loses_nothing_to_a_reader_who_keeps_reading() {
        let writer = QueuedWriter::default();
        let mut written = Vec::new();
        let batch = "x".repeat(MAX_QUEUED_BYTES) + "\n";
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for lines in [batch.as_bytes(); 8] {
                    writer.push(writer.wait(|queue| queue.has_room(lines)), lines);
                }
            });
            while written.len() < 8 * batch.len() {
                writer.write_batch(&mut written, notice);
                assert!(written.ends_with(b"x\n"));
            }
        });
    }
}
