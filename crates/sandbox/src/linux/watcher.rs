//! Noticing that one of the gateway's files has been replaced, since the kernel then drops every mount over it.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::{io::unix::AsyncFd, sync::Notify};

use super::links::entries_on;
use crate::policy::Protected;

/// How often the files are looked at if the user has no inotify instance left.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Counts the changes to the protected files, and to the folders and links on the way to them.
pub struct Watcher {
    inotify: Option<AsyncFd<OwnedFd>>,
    state: Mutex<State>,
    /// This is set while events have left the kernel's queue and are not yet counted.
    is_reading: AtomicBool,
    changes: AtomicU64,
    changed: Notify,
}

struct State {
    protected: Arc<Protected>,
    /// The names that matter, each with the watch on its folder.
    names: HashSet<(i32, OsString)>,
}

impl Watcher {
    pub fn new(protected: Arc<Protected>) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(io::Error::from);
        #[expect(
            deprecated,
            reason = "its successor is unsafe, and an `OwnedFd` cannot be closed behind its back"
        )]
        let inotify = inotify.and_then(AsyncFd::new).inspect_err(|error| {
            tracing::warn!("a replaced file may take {POLL_INTERVAL:?} to be hidden from children: {error}");
        });
        let watcher = Self {
            inotify: inotify.ok(),
            state: Mutex::new(State { protected, names: HashSet::new() }),
            is_reading: AtomicBool::new(false),
            changes: AtomicU64::new(0),
            changed: Notify::new(),
        };
        watcher.count_change(&mut watcher.state.lock());
        watcher
    }

    pub fn protected(&self) -> Arc<Protected> {
        Arc::clone(&self.state.lock().protected)
    }

    pub fn reconfigure(&self, protected: Arc<Protected>) {
        let mut state = self.state.lock();
        state.protected = protected;
        self.count_change(&mut state);
    }

    /// The number of changes up to this very moment. It takes one system call and no lock if no event is waiting.
    pub fn changes(&self) -> u64 {
        if let Some(inotify) = &self.inotify
            && (rustix::io::ioctl_fionread(inotify) != Ok(0) || self.is_reading.load(SeqCst))
        {
            self.read_events(inotify.get_ref());
        }
        self.changes.load(SeqCst)
    }

    /// Waits until the number of changes differs from `seen`.
    pub async fn changed_since(&self, seen: u64) {
        let changed = self.changed.notified();
        if self.changes.load(SeqCst) == seen {
            changed.await;
        }
    }

    /// Counts changes as they happen.
    pub async fn run(self: Arc<Self>) {
        while let Some(inotify) = &self.inotify
            && let Ok(mut ready) = inotify.readable().await
        {
            ready.clear_ready();
            self.read_events(inotify.get_ref());
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            self.count_change(&mut self.state.lock());
        }
    }

    fn read_events(&self, inotify: &OwnedFd) {
        let mut state = self.state.lock();
        self.is_reading.store(true, SeqCst);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let mut matters = false;
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
            matters |= event.events().contains(ReadFlags::QUEUE_OVERFLOW)
                || name.is_some_and(|name| state.names.contains(&(event.wd(), name)));
        }
        if matters {
            self.count_change(&mut state);
        }
        self.is_reading.store(false, SeqCst);
    }

    /// Counts a change, after which the paths may lead through other folders.
    fn count_change(&self, state: &mut State) {
        if let Some(inotify) = &self.inotify {
            let names = watch_all(inotify.get_ref(), &state.protected);
            let is_unused = |watch: &i32| names.iter().all(|(used, _)| used != watch);
            for watch in state.names.iter().map(|(watch, _)| *watch).filter(is_unused) {
                _ = inotify::remove_watch(inotify, watch);
            }
            state.names = names;
        }
        self.changes.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}

/// Watches for each entry on the way to a protected path to be made anew.
fn watch_all(inotify: &OwnedFd, protected: &Protected) -> HashSet<(i32, OsString)> {
    let paths = protected.all_hidden().chain(&protected.read_only);
    let entries: HashSet<_> = paths.flat_map(|path| entries_on(path)).collect();
    let watch = |entry: &std::path::PathBuf| {
        let watch = inotify::add_watch(inotify, entry.parent()?, WatchFlags::CREATE | WatchFlags::MOVED_TO)
            .inspect_err(|error| tracing::debug!("cannot watch for a new {}: {error}", entry.display()));
        Some((watch.ok()?, entry.file_name()?.to_owned()))
    };
    entries.iter().filter_map(watch).collect()
}
