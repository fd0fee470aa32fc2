//! The calls that one process has counted and not yet saved.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use portico_protocol::random_id;
use portico_store::Result;

use crate::{Day, History, Labels, Totals, history::Batch};

/// While the store is away, the calls of this many days wait for it.
const MAX_WAITING_DAYS: usize = 31;
const SAVE_ERRORS: &str = "portico_usage_save_errors_total";

/// Adds calls up in memory. Its clones share their counts.
#[derive(Clone, Debug, Default)]
pub struct Counter {
    open: Arc<Mutex<BTreeMap<Day, Totals>>>,
    outbox: Arc<tokio::sync::Mutex<Outbox>>,
}

/// The batches that the store may or may not have. None changes until that is known, so each can be sent again.
#[derive(Debug)]
struct Outbox {
    writer: String,
    last_number: u64,
    batches: BTreeMap<Day, Batch>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { writer: random_id(), last_number: 0, batches: BTreeMap::new() }
    }
}

impl Counter {
    /// Counts a call. Unless it is the first of its kind since the last save, this allocates nothing.
    pub fn count(&self, labels: Labels<&str>, ended: SystemTime, duration: Duration) {
        let mut open = self.open.lock();
        open.entry(Day::of(ended)).or_insert_with(|| Totals::new(ended)).count(labels, ended, duration);
        make_room(&mut open);
    }

    /// Saves all that has been counted. If this fails or is dropped, the next attempt goes on where it stopped.
    pub async fn save(&self, history: &History) -> Result<()> {
        let mut outbox = self.outbox.lock().await;
        // A day whose earlier batch fails again has no room for a new one, but that must not hold up the other days.
        let earlier = outbox.send(history).await;
        outbox.fill(&mut self.open.lock());
        outbox.send(history).await.and(earlier)
    }

    /// Saves at every `interval`. With no new calls, that asks the store nothing.
    pub async fn keep_saving(self, history: History, interval: Duration) {
        metrics::describe_counter!(
            SAVE_ERRORS,
            "Attempts to save the daily totals that have to be repeated."
        );
        metrics::counter!(SAVE_ERRORS).absolute(0);
        let mut was_failing = false;
        loop {
            tokio::time::sleep(interval).await;
            let failure = self.save(&history).await.err();
            metrics::counter!(SAVE_ERRORS).increment(failure.is_some().into());
            if !was_failing && let Some(error) = &failure {
                tracing::warn!("the daily totals wait in memory until they can be saved: {error}");
            }
            was_failing = failure.is_some();
        }
    }

    /// Whether all that has been counted is in the store.
    pub fn is_saved(&self) -> bool {
        self.open.lock().is_empty() && self.outbox.try_lock().is_ok_and(|outbox| outbox.batches.is_empty())
    }
}

impl Outbox {
    /// Makes a batch of each open day that has none yet.
    fn fill(&mut self, open: &mut BTreeMap<Day, Totals>) {
        let ready: Vec<_> = open.extract_if(.., |day, _| !self.batches.contains_key(day)).collect();
        for (day, totals) in ready {
            self.last_number += 1;
            self.batches.insert(day, Batch { day, number: self.last_number, totals });
        }
        make_room(&mut self.batches);
    }

    /// The latest day goes first, so that a damaged record of an earlier one is not in its way.
    async fn send(&mut self, history: &History) -> Result<()> {
        while let Some(entry) = self.batches.last_entry() {
            history.add(&self.writer, entry.get()).await?;
            entry.remove();
        }
        Ok(())
    }
}

fn make_room<T>(days: &mut BTreeMap<Day, T>) {
    while days.len() > MAX_WAITING_DAYS
        && let Some((day, _)) = days.pop_first()
    {
        tracing::warn!(
            "calls of {day} could not be saved for too long, and are left out of the daily totals"
        );
    }
}

#[cfg(test)]
mod tests {
    use portico_store::Store;

    use super::*;

    #[tokio::test]
    async fn calls_wait_for_a_store_that_fails_and_each_goes_to_its_own_day() {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path().join("state");
        std::fs::write(&state, "a file is in the folder's way").unwrap();
        let history = History::new(&Store::local(&state, None));
        let counter = Counter::default();
        let days: Vec<_> = Day::latest(2).collect();
        let labels = Labels { caller: "ada", upstream: "up", tool: None, is_ok: true };
        for day in [days[0], days[0], days[1], days[1], days[1]] {
            counter.count(labels, day.start(), Duration::ZERO);
            assert!(counter.save(&history).await.is_err() && !counter.is_saved());
        }

        std::fs::remove_file(&state).unwrap();
        counter.save(&history).await.unwrap();
        assert!(counter.is_saved());
        for (day, calls) in days.into_iter().zip([2, 3]) {
            assert_eq!(history.read(day).await.unwrap().unwrap().calls(), calls);
        }
    }
}
