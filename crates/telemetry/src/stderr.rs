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

const MAX_QUEUED: usize = 1 << 20;
/// The most in one write, so that a reader who is slow can be told from one who has stopped.
const PIECE: usize = 16 << 10;
/// Nobody waits for a write that has taken this long.
const PATIENCE: Duration = Duration::from_secs(5);
const DROPPED: &str = "portico_stderr_lines_dropped_total";

static STDERR: OnceLock<Outlet> = OnceLock::new();

/// Queues all that is written from now on. `notice` words the line that stands for so many dropped ones.
pub fn start(notice: impl Fn(usize) -> String + Send + 'static) -> io::Result<()> {
    metrics::describe_counter!(DROPPED, "Lines that were dropped because standard error was not being read.");
    metrics::counter!(DROPPED).absolute(0);
    let writer = std::thread::Builder::new().name("stderr".into());
    writer.spawn(move || {
        loop {
            STDERR.wait().write_batch(&mut io::stderr(), &notice);
        }
    })?;
    STDERR.get_or_init(Outlet::default);
    Ok(())
}

/// Whether it has been [started](start). A direct write may then come out of order, or wait for ever.
pub fn is_queued() -> bool {
    STDERR.get().is_some()
}

/// Writes whole lines, or drops them if the queue is full.
pub fn write(lines: &[u8]) {
    match STDERR.get() {
        Some(outlet) => outlet.push(outlet.queue.lock(), lines),
        None => drop(io::stderr().write_all(lines)),
    }
}

/// The same for a thread that may block. It waits for a reader who is slow, though not for one who has stopped.
pub fn write_patiently(lines: &[u8]) {
    match STDERR.get() {
        Some(outlet) => outlet.push(outlet.wait(|queue| queue.has_room(lines)), lines),
        None => write(lines),
    }
}

/// Blocks until all is written, or the reader has stopped.
pub fn flush() {
    if let Some(outlet) = STDERR.get() {
        drop(outlet.wait(|queue| queue.lines.is_empty() && queue.writing_since.is_none()));
    }
}

#[derive(Default)]
struct Outlet {
    queue: Mutex<Queue>,
    filled: Condvar,
    moved: Condvar,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    /// How many were dropped after those.
    dropped: usize,
    writing_since: Option<Instant>,
}

impl Queue {
    /// After one drop all is dropped until the queue moves, so that the notice stands where the gap is.
    fn has_room(&self, lines: &[u8]) -> bool {
        self.lines.is_empty() || self.dropped == 0 && self.lines.len() + lines.len() <= MAX_QUEUED
    }
}

impl Outlet {
    fn push(&self, mut queue: MutexGuard<'_, Queue>, lines: &[u8]) {
        if queue.has_room(lines) {
            queue.lines.extend_from_slice(lines);
            self.filled.notify_one();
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
            let Some(left) = PATIENCE.checked_sub(taken) else { break };
            self.moved.wait_for(&mut queue, left);
        }
        queue
    }

    fn write_batch(&self, sink: &mut impl Write, notice: impl Fn(usize) -> String) {
        let mut queue = self.queue.lock();
        self.filled.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let (mut lines, dropped) = (mem::take(&mut queue.lines), mem::take(&mut queue.dropped));
        queue.writing_since = Some(Instant::now());
        self.moved.notify_all();
        MutexGuard::unlocked(&mut queue, || {
            if dropped > 0 {
                lines.extend_from_slice(notice(dropped).as_bytes());
            }
            for piece in lines.chunks(PIECE) {
                // If this fails, there is nowhere left to say so.
                drop(sink.write_all(piece));
                self.queue.lock().writing_since = Some(Instant::now());
            }
        });
        queue.writing_since = None;
        self.moved.notify_all();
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
        let (outlet, mut written) = (Outlet::default(), Vec::new());
        let long = "x".repeat(MAX_QUEUED - 5) + "\n";
        for lines in [&long, "too\nlong\n", "a\n"] {
            outlet.push(outlet.queue.lock(), lines.as_bytes());
        }
        outlet.write_batch(&mut written, notice);
        outlet.push(outlet.queue.lock(), b"next\n");
        outlet.write_batch(&mut written, notice);
        assert_eq!(written.strip_prefix(long.as_bytes()).unwrap(), b"3 lost\nnext\n");
    }

    #[test]
    fn patience_begins_again_with_every_piece_of_a_large_batch() {
        struct Slow<'a>(&'a Outlet, usize);

        impl Write for Slow<'_> {
            fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
                let since = self.0.queue.lock().writing_since.replace(Instant::now() - PATIENCE);
                assert!(since.unwrap().elapsed() < PATIENCE);
                self.1 += 1;
                Ok(piece.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let outlet = Outlet::default();
        outlet.push(outlet.queue.lock(), &[b'\n'; 4 * PIECE]);
        let mut sink = Slow(&outlet, 0);
        outlet.write_batch(&mut sink, notice);
        assert_eq!(sink.1, 4);
    }

    #[test]
    fn a_patient_writer_loses_nothing_to_a_reader_who_keeps_reading() {
        let (outlet, mut written) = (Outlet::default(), Vec::new());
        let batch = "x".repeat(MAX_QUEUED) + "\n";
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for lines in [batch.as_bytes(); 8] {
                    outlet.push(outlet.wait(|queue| queue.has_room(lines)), lines);
                }
            });
            while written.len() < 8 * batch.len() {
                outlet.write_batch(&mut written, notice);
                assert!(written.ends_with(b"x\n"));
            }
        });
    }
}
