//! Keeps the whole text of truncated results, so that their callers can read the rest.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use portico_protocol::Caller;
use portico_store::Replicas;
use tokio::time::Instant;

use super::origin::{Origin, ReaderView};

/// How long a result is kept after it was last read.
const RESULT_LIFETIME: Duration = Duration::from_secs(15 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_BYTES: usize = 256 << 20;
const MAX_RESULTS: usize = 4096;

#[derive(Debug)]
struct StoredResult {
    caller: Caller,
    origin: Origin,
    /// An `Arc<str>` would be a second copy of a text that may be very large.
    text: Arc<String>,
    /// The size that its pages are held to.
    limit: usize,
    last_read: Instant,
}

impl StoredResult {
    /// Small results are counted as larger, so that one bound covers their number too.
    fn weight(&self) -> usize {
        self.text.len().max(MAX_BYTES / MAX_RESULTS)
    }
}

#[derive(Debug, Default)]
pub struct ResultStore {
    results: Mutex<HashMap<String, StoredResult>>,
    /// Set once the task that removes expired results has been started.
    sweeper: OnceLock<()>,
    pub replicas: Option<Replicas>,
}

impl ResultStore {
    pub fn new(replicas: Option<Replicas>) -> Self {
        Self { replicas, ..Self::default() }
    }

    /// A handle is no secret: it works only for its caller. It is short because a model has to copy it.
    pub fn new_handle(&self) -> String {
        let handle = format!("{:016x}", fastrand::u64(..));
        self.replicas.as_ref().map(|replicas| replicas.label(&handle)).unwrap_or(handle)
    }

    pub fn put(self: &Arc<Self>, handle: String, caller: Caller, origin: Origin, text: String, limit: usize) {
        self.sweeper.get_or_init(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
        let stored = StoredResult { caller, origin, text: text.into(), limit, last_read: Instant::now() };
        let mut results = self.results.lock();
        let mut total = stored.weight() + results.values().map(StoredResult::weight).sum::<usize>();
        while total > MAX_BYTES
            && let Some(evicted) = next_to_evict(&results).and_then(|handle| results.remove(&handle))
        {
            total -= evicted.weight();
        }
        results.insert(handle, stored);
    }

    pub fn forget(&self, is_dropped: impl Fn(&Caller) -> bool) {
        self.results.lock().retain(|_, stored| !is_dropped(&stored.caller));
    }

    /// The text, and the limit that its pages are held to.
    pub fn get(&self, handle: &str, caller: &Caller, view: &ReaderView) -> Option<(Arc<String>, usize)> {
        let mut results = self.results.lock();
        let stored = results
            .get_mut(handle)
            .filter(|stored| stored.caller == *caller && view.covers(&stored.origin))
            .filter(|stored| stored.last_read.elapsed() < RESULT_LIFETIME)?;
        stored.last_read = Instant::now();
        Some((Arc::clone(&stored.text), stored.limit))
    }
}

/// The least recently read result of the caller who has stored the most, so nobody can push out another's.
fn next_to_evict(results: &HashMap<String, StoredResult>) -> Option<String> {
    let mut weights = HashMap::<&Caller, usize>::new();
    results.values().for_each(|stored| *weights.entry(&stored.caller).or_default() += stored.weight());
    let (heaviest, _) = weights.into_iter().max_by_key(|(_, weight)| *weight)?;
    let theirs = results.iter().filter(|(_, stored)| stored.caller == *heaviest);
    theirs.min_by_key(|(_, stored)| stored.last_read).map(|(handle, _)| handle.clone())
}

async fn sweep(store: Weak<ResultStore>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(store) = store.upgrade() else { return };
        store.results.lock().retain(|_, stored| stored.last_read.elapsed() < RESULT_LIFETIME);
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::Call;

    use super::*;

    fn origin() -> Origin {
        Origin { target: Call::example("up", "tool").target.unwrap(), profile: None }
    }

    fn has(store: &ResultStore, handle: &str, caller: &Caller) -> bool {
        store.get(handle, caller, &ReaderView::default()).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_result_lasts_while_it_is_read_and_then_frees_its_memory() {
        let store = Arc::<ResultStore>::default();
        let ada = Caller::new("ada");
        store.put("h".into(), ada.clone(), origin(), "text".into(), 512);
        for _ in 0..3 {
            tokio::time::sleep(RESULT_LIFETIME - SWEEP_INTERVAL).await;
            assert!(has(&store, "h", &ada));
        }
        tokio::time::sleep(RESULT_LIFETIME + SWEEP_INTERVAL * 2).await;
        assert!(store.results.lock().is_empty());
    }

    #[tokio::test]
    async fn a_caller_that_fills_the_store_loses_its_own_results() {
        let store = Arc::<ResultStore>::default();
        let ada = Caller::new("ada");
        let flood = Caller::new("flood");
        store.put("hers".into(), ada.clone(), origin(), "text".into(), 512);
        (0..6).for_each(|number| {
            store.put(number.to_string(), flood.clone(), origin(), "x".repeat(MAX_BYTES / 4), 512)
        });
        assert!(has(&store, "hers", &ada) && has(&store, "5", &flood));
        assert_eq!(store.results.lock().len(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn past_4096_results_the_heaviest_callers_oldest_goes() {
        let store = Arc::<ResultStore>::default();
        let ada = Caller::new("ada");
        let flood = Caller::new("flood");
        let put = |handle: &str, caller: &Caller| {
            store.put(handle.into(), caller.clone(), origin(), "x".into(), 512)
        };
        for (handle, caller) in [("hers", &ada), ("oldest", &flood)] {
            put(handle, caller);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        (2..4096).for_each(|number| put(&number.to_string(), &flood));
        assert_eq!(store.results.lock().len(), 4096);
        put("newest", &ada);
        assert_eq!(store.results.lock().len(), 4096);
        assert!(!has(&store, "oldest", &flood));
    }
}
