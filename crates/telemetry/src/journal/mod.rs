//! An append-only file of JSON lines, written in batches by a thread of its own, and reading it back.

mod backwards;
mod entry;
mod events;
mod file;
mod filter;
mod reader;
mod recent;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
    time::{Duration, SystemTime},
};

use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use tokio::sync::Notify;

pub use self::{
    entry::Entry,
    events::{Events, Occurrence},
    file::generations,
    filter::{Filter, Name},
    reader::Reader,
};
use self::{file::RotatingFile, recent::Recent};

/// How long lines gather before they are written.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);
/// With this much unwritten, new calls wait, rather than run and lose their lines.
pub const MAX_BACKLOG: usize = 16 << 20;
/// Refused and cancelled calls add lines even while new calls wait. Past this much, lines go to standard error.
const MAX_PENDING: usize = 2 * MAX_BACKLOG;
const WRITE_ERRORS: &str = "portico_journal_write_errors_total";

/// A handle for adding lines.
#[derive(Clone, Debug)]
pub struct Journal(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    pending: Mutex<Pending>,
    wake: Condvar,
    is_behind: AtomicBool,
    caught_up: Notify,
    /// The journal's file, if that can be read back. Otherwise the last lines are kept in `recent`.
    file: Option<PathBuf>,
    recent: Mutex<Recent>,
}

#[derive(Debug, Default)]
struct Pending {
    lines: Vec<u8>,
    is_closing: bool,
}

/// The writing thread. Dropping it writes all that is left.
#[derive(Debug)]
pub struct Writer {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Journal {
    /// A journal in a file that is rotated at `max_bytes`, or on standard error.
    pub fn open(path: Option<PathBuf>, max_bytes: u64) -> std::io::Result<(Self, Writer)> {
        metrics::describe_counter!(
            WRITE_ERRORS,
            "Batches of journal lines that went to standard error instead."
        );
        metrics::counter!(WRITE_ERRORS).absolute(0);
        let readable = path.clone().filter(|path| path.is_file() || !path.exists());
        let shared = Arc::new(Shared { file: readable, ..Shared::default() });
        let file = path.map(|path| RotatingFile { path, max_bytes });
        let for_thread = Arc::clone(&shared);
        let thread = std::thread::Builder::new()
            .name("journal".into())
            .spawn(move || write_batches(&for_thread, file))?;
        Ok((Self(Arc::clone(&shared)), Writer { shared, thread: Some(thread) }))
    }

    /// A journal that nothing writes out, for a process that makes a few calls at most.
    pub fn unwritten() -> Self {
        Self(Arc::default())
    }

    /// The file from which it can be read back, if there is one.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// Adds a line. Whatever text the record holds, it is one line.
    pub fn append(&self, record: &impl Serialize) {
        let mut line = Vec::with_capacity(384);
        if serde_json::to_writer(&mut line, record).is_ok() {
            line.push(b'\n');
            self.append_line(&line);
        }
    }

    /// Adds a line that is already encoded, with its newline.
    pub fn append_line(&self, line: &[u8]) {
        let mut pending = self.0.pending.lock();
        if pending.lines.len() >= MAX_PENDING {
            drop(pending);
            return crate::stderr::write(line);
        }
        if pending.lines.is_empty() {
            self.0.wake.notify_one();
        }
        pending.lines.extend_from_slice(line);
        if pending.lines.len() > MAX_BACKLOG {
            self.0.is_behind.store(true, Relaxed);
        }
    }

    /// Whether more than [`MAX_BACKLOG`] is waiting to be written.
    pub fn is_behind(&self) -> bool {
        self.0.is_behind.load(Relaxed)
    }

    /// Waits until the journal is no longer behind.
    pub async fn caught_up(&self) {
        loop {
            let written = self.0.caught_up.notified();
            if !self.is_behind() {
                return;
            }
            written.await;
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.pending.lock().is_closing = true;
        self.shared.wake.notify_one();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

/// The work of the writing thread.
fn write_batches(shared: &Shared, mut file: Option<RotatingFile>) {
    let mut batch = Vec::new();
    let mut is_failing = false;
    let mut is_last = false;
    while !is_last {
        let mut pending = shared.pending.lock();
        shared.wake.wait_while(&mut pending, |pending| pending.lines.is_empty() && !pending.is_closing);
        shared.wake.wait_while_for(&mut pending, |pending| !pending.is_closing, BATCH_INTERVAL);
        std::mem::swap(&mut pending.lines, &mut batch);
        is_last = pending.is_closing;
        shared.is_behind.store(false, Relaxed);
        drop(pending);
        shared.caught_up.notify_waiters();

        if shared.file.is_none() {
            shared.recent.lock().push(&batch);
        }
        let mut unwritten = &batch[..];
        if let Some(file) = file.as_mut().filter(|_| !batch.is_empty()) {
            let failure = file.append(&mut unwritten).err();
            if let Some(error) = &failure {
                metrics::counter!(WRITE_ERRORS).increment(1);
                if !is_failing {
                    let path = file.path.display();
                    tracing::error!("cannot write {path}, so its lines go to standard error: {error}");
                }
            }
            is_failing = failure.is_some();
        }
        if !unwritten.is_empty() {
            crate::stderr::write_blocking(unwritten);
        }
        batch.clear();
        batch.shrink_to(1 << 20);
    }
}

/// A moment as the journal writes it.
pub struct Time(pub SystemTime);

impl Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_millis(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_that_is_not_being_written_stops_growing() {
        let journal = Journal::unwritten();
        journal.append_line(&vec![b'\n'; MAX_PENDING]);
        journal.append_line(b"\n");
        assert_eq!(journal.0.pending.lock().lines.len(), MAX_PENDING);
    }
}
