//! Comparing each list that a running gateway reads with its baseline, off the path of any request.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, Hasher, RandomState},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use portico_config::{PinMode, Pins};
use portico_protocol::{Caller, redact::Redactor};
use portico_runtime::offload;
use portico_store::Store;
use portico_telemetry::Incident;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Change, PinStore, review::locked_baseline, store::RecordKey};
use crate::catalog::{ByEra, Listing, Settings, Source, pinning::as_pins};

/// The limits for one upstream: how many lists may wait to be compared, and how many are remembered as done.
const MAX_WAITING: usize = 16;
const MAX_REMEMBERED: usize = 64;
/// An upgrade of a large server must not bury the journal, or a chat channel.
const MAX_NAMED_CHANGES: usize = 20;
/// A gateway that is stopping waits for the store, so each use has a limit.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Monitor {
    store: PinStore,
    upstreams: Mutex<HashMap<String, Watched>>,
    hasher: RandomState,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Watched {
    /// The hashes of the lists that have been taken on under `settings`. Most callers are listed the same.
    hashes: VecDeque<u64>,
    settings: Weak<Settings>,
    waiting: VecDeque<Observation>,
    has_task: bool,
    /// What was first seen, if the store would not take it.
    unsaved_baseline: Option<Pins>,
}

struct Observation {
    listings: ByEra<Arc<Listing>>,
    settings: Arc<Settings>,
    redactor: Arc<Redactor>,
    /// The caller whose own instance listed this.
    owner: Option<Caller>,
}

impl Monitor {
    pub fn new(store: &Store, tasks: TaskTracker, stopping: CancellationToken) -> Arc<Self> {
        let store = PinStore::new(store);
        Arc::new(Self { store, upstreams: Mutex::default(), hasher: RandomState::new(), tasks, stopping })
    }

    /// Has an instance's lists compared, unless the same ones have been.
    pub fn observe(
        self: &Arc<Self>,
        listings: &ByEra<Arc<Listing>>,
        settings: &Arc<Settings>,
        redactor: &Arc<Redactor>,
        owner: Option<&Caller>,
    ) {
        if settings.upstream.pins == PinMode::Off {
            return;
        }
        let mut hasher = self.hasher.build_hasher();
        listings.iter().for_each(|listing| listing.hash_pinned(&mut hasher));
        let hash = hasher.finish();

        let mut upstreams = self.upstreams.lock();
        upstreams.retain(|name, watched| {
            watched.has_task
                || watched.settings.strong_count() > 0
                || settings.gateway.upstream(name).is_some()
        });
        let watched = upstreams.entry(settings.upstream.name.clone()).or_default();
        if watched.settings.as_ptr() != Arc::as_ptr(settings) {
            watched.settings = Arc::downgrade(settings);
            watched.hashes.clear();
        }
        if watched.hashes.contains(&hash) {
            return;
        }
        watched.hashes.push_front(hash);
        watched.hashes.truncate(MAX_REMEMBERED);
        if watched.waiting.len() == MAX_WAITING {
            // The latest list is the one that clients have, so it takes the place of the one before it.
            watched.waiting.pop_back();
            watched.hashes.truncate(1);
        }
        watched.waiting.push_back(Observation {
            listings: listings.clone(),
            settings: Arc::clone(settings),
            redactor: Arc::clone(redactor),
            owner: owner.cloned(),
        });
        if !std::mem::replace(&mut watched.has_task, true) {
            self.tasks.spawn(Arc::clone(self).compare_each(settings.upstream.name.clone()));
        }
    }

    fn with_watched<T>(&self, upstream: &str, act: impl FnOnce(&mut Watched) -> Option<T>) -> Option<T> {
        act(self.upstreams.lock().get_mut(upstream)?)
    }

    async fn compare_each(self: Arc<Self>, upstream: String) {
        let next = |watched: &mut Watched| {
            watched.has_task = !watched.waiting.is_empty();
            watched.waiting.pop_front()
        };
        while let Some(observation) = self.with_watched(&upstream, next) {
            self.compare(observation).await;
        }
    }

    async fn compare(&self, Observation { listings, settings, redactor, owner }: Observation) {
        let Settings { gateway, upstream } = &*settings;
        let key = PinStore::key(gateway, &upstream.name);
        let own_settings = Arc::clone(&settings);
        let listed = offload(move || {
            let name = own_settings.upstream.name.as_str().into();
            let source = Source { upstream: &name, settings: &own_settings, redactor: &redactor };
            as_pins(listings.iter().map(Arc::as_ref), &source)
        });
        let listed = listed.await;
        let baseline = match locked_baseline(gateway, upstream) {
            Some(pins) => Some(pins),
            None => self.first_seen(&upstream.name, &key, &listed).await,
        };
        let Some(baseline) = baseline else { return };
        let with_digest = |change: Change| {
            let digest = change.digest();
            (change, digest)
        };
        let changes =
            offload(move || Vec::from_iter(Change::all(&baseline, &listed).into_iter().map(with_digest)));
        let changes = changes.await;
        if changes.is_empty() {
            return;
        }
        // If the store cannot say what has been reported, it is better to say it twice.
        let news =
            timeout(STORE_TIMEOUT, self.store.add_sightings(&key, &changes)).await.ok().and_then(Result::ok);
        let is_news = |index: usize| news.as_ref().is_none_or(|news| news[index]);
        let news = changes.iter().enumerate().filter(|(index, _)| is_news(*index));
        report(&settings, owner.as_ref(), &Vec::from_iter(news.map(|(_, (change, _))| change)));
    }

    /// What was first seen of an upstream. If that is `listed` itself, it is kept, and there is nothing to compare with.
    async fn first_seen(&self, upstream: &str, key: &RecordKey, listed: &Pins) -> Option<Pins> {
        let stored = loop {
            match timeout(STORE_TIMEOUT, self.store.first_seen(key)).await {
                Ok(Ok(stored)) => break stored,
                // A change must not pass unnoticed because the store was away when it came.
                _ => self.stopping.run_until_cancelled(sleep(RETRY_INTERVAL)).await?,
            }
        };
        let baseline =
            stored.or_else(|| self.with_watched(upstream, |watched| watched.unsaved_baseline.clone()));
        if baseline.is_none()
            && !matches!(
                timeout(STORE_TIMEOUT, self.store.set_first_seen(key, listed.clone())).await,
                Ok(Ok(()))
            )
        {
            tracing::debug!(upstream, "its pins cannot be stored, so they last only as long as this process");
            self.with_watched(upstream, |watched| watched.unsaved_baseline.replace(listed.clone()));
        }
        baseline
    }
}

fn report(settings: &Settings, owner: Option<&Caller>, changes: &[&Change]) {
    let upstream = &settings.upstream;
    let whose = owner.map(|caller| format!(" (as listed to {caller})")).unwrap_or_default();
    for change in changes.iter().take(MAX_NAMED_CHANGES) {
        let summary = change.summary(upstream.pins);
        let detail = format_args!("{}{whose}: {summary}; `portico pins` shows the difference", change.key);
        Incident::ToolChanged.report(&upstream.name, change.key.name(), detail);
    }
    if let Some(more @ 1..) = changes.len().checked_sub(MAX_NAMED_CHANGES) {
        let detail = format_args!("{more} more{whose} are new or have changed; `portico pins` shows them");
        Incident::ToolChanged.report(&upstream.name, "", detail);
    }
}
