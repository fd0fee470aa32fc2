//! The totals in the store.

use std::time::{Duration, SystemTime};

use portico_store::{Change, Result, Store, Table};
use serde::{Deserialize, Serialize};

use crate::{Day, KEPT_DAYS, Totals};

/// How many processes' last batches a day remembers. Each stdio session is a process of its own.
const MAX_WRITERS: usize = 1000;
/// How long a forgotten caller's name is kept, to take it off the calls that gateways have not saved yet.
const FORGETTING_TIME: Duration = Duration::from_secs(2 * 3600);

/// Calls that are saved together, and exactly once however often that is tried.
#[derive(Debug)]
pub(crate) struct Batch {
    pub day: Day,
    /// It rises with each batch of a writer.
    pub number: u64,
    pub totals: Totals,
}

#[derive(Serialize, Deserialize)]
struct Record {
    totals: Totals,
    /// Each writer with the number of its last batch, the latest writer last. A write can succeed though its reply is
    /// lost, and this tells the next attempt so.
    writers: Vec<(String, u64)>,
}

/// The totals of every gateway that has this store.
#[derive(Clone)]
pub struct History {
    days: Table<Record>,
    /// When each caller was forgotten.
    forgotten: Table<SystemTime>,
}

impl History {
    /// Nothing is read yet.
    pub fn new(store: &Store) -> Self {
        Self { days: store.table("usage"), forgotten: store.table("usage_forgotten") }
    }

    /// The totals of one day, if it had calls.
    pub async fn read(&self, day: Day) -> Result<Option<Totals>> {
        Ok(self.days.get(&day.to_string()).await?.map(|record| record.totals))
    }

    /// Takes a caller's name off their calls, which stay in the sums. Returns on how many days there were any.
    pub async fn forget(&self, caller: &str) -> Result<usize> {
        let now = SystemTime::now();
        self.forgotten.put(caller, &now, Some(now + FORGETTING_TIME)).await?;
        let mut days = 0;
        for day in Day::latest(KEPT_DAYS) {
            let forget = |record: Option<Record>| {
                let changed = record.and_then(|mut record| record.totals.forget(caller).then_some(record));
                changed.map_or((Change::Keep, 0), |record| (Change::Put(record, Some(day.expiry())), 1))
            };
            days += self.days.update(&day.to_string(), forget).await?;
        }
        Ok(days)
    }

    pub(crate) async fn add(&self, writer: &str, Batch { day, number, totals }: &Batch) -> Result<()> {
        let forgotten = self.forgotten.list().await?;
        let forgotten = forgotten.iter().filter(|(_, time)| *time >= totals.began);
        let forgotten: Vec<_> = forgotten.map(|(caller, _)| caller.as_str()).collect();
        let add = |record: Option<Record>| {
            let mut record =
                record.unwrap_or_else(|| Record { totals: Totals::new(totals.began), writers: Vec::new() });
            if record.writers.iter().any(|(known, last)| known == writer && last >= number) {
                return (Change::Keep, ());
            }
            record.totals.add(totals, &forgotten);
            record.writers.retain(|(known, _)| known != writer);
            record.writers.push((writer.to_owned(), *number));
            record.writers.drain(..record.writers.len().saturating_sub(MAX_WRITERS));
            (Change::Put(record, Some(day.expiry())), ())
        };
        self.days.update(&day.to_string(), add).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Labels;

    #[tokio::test]
    async fn a_batch_that_is_saved_again_counts_once() {
        let folder = tempfile::tempdir().unwrap();
        let history = History::new(&Store::local(folder.path(), None));
        let now = SystemTime::now();
        let mut totals = Totals::new(now);
        totals.count(Labels { caller: "ada", upstream: "up", tool: None, is_ok: true }, now, Duration::ZERO);

        for (writer, number, calls) in [("a", 1, 1), ("a", 1, 1), ("b", 1, 2), ("a", 1, 2), ("a", 2, 3)] {
            history.add(writer, &Batch { day: Day::of(now), number, totals: totals.clone() }).await.unwrap();
            assert_eq!(history.read(Day::of(now)).await.unwrap().unwrap().calls(), calls);
        }
    }
}
