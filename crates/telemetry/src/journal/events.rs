//! Events in the journal. The first occurrence is written at once, and its repeats within a minute
//! become one more line, with their `count`.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::{Journal, Time};

const FOLD_INTERVAL: Duration = Duration::from_secs(60);
/// Unauthenticated clients can vary an event's detail at will. Past this many variants, the rest count as one.
const MAX_VARIANTS: usize = 256;

/// Something that happened. Its text has been redacted and cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Occurrence {
    /// The kind of event.
    pub event: String,
    /// The upstream that it concerns.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub upstream: String,
    /// The tool, method or caller that it concerns.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
    /// What happened.
    pub detail: String,
}

#[derive(Serialize)]
struct Line<'a> {
    time: Time,
    kind: &'static str,
    #[serde(flatten)]
    occurrence: &'a Occurrence,
    count: u64,
}

/// Writes occurrences to a journal, folding repeats into one line.
#[derive(Debug)]
pub struct Events {
    journal: Journal,
    /// When each was written, and how often it has happened since.
    recent: Mutex<HashMap<Occurrence, (Instant, u64)>>,
}

impl Events {
    /// Events that go to this journal.
    pub fn new(journal: Journal) -> Self {
        Self { journal, recent: Mutex::default() }
    }

    /// Records an occurrence, and returns whether it is the first of its minute.
    pub fn record(&self, occurrence: &Occurrence) -> bool {
        let mut recent = self.recent.lock();
        let has_too_many_variants =
            || recent.keys().filter(|other| other.event == occurrence.event).count() >= MAX_VARIANTS;
        let key = match recent.contains_key(occurrence) || !has_too_many_variants() {
            true => occurrence.clone(),
            false => Occurrence {
                event: occurrence.event.clone(),
                detail: "too many variants to list".into(),
                ..Occurrence::default()
            },
        };
        if let Some((_, repeats)) = recent.get_mut(&key) {
            *repeats += 1;
            return false;
        }
        self.write(&key, 1);
        recent.insert(key, (Instant::now(), 0));
        true
    }

    /// Writes the counts as their minutes end, for ever.
    pub async fn keep_folding(&self) {
        loop {
            tokio::time::sleep(FOLD_INTERVAL / 12).await;
            self.flush_older_than(FOLD_INTERVAL);
        }
    }

    /// Writes every count that is still open.
    pub fn flush(&self) {
        self.flush_older_than(Duration::ZERO);
    }

    fn flush_older_than(&self, age: Duration) {
        let mut recent = self.recent.lock();
        for (occurrence, (_, repeats)) in recent.extract_if(|_, (since, _)| since.elapsed() >= age) {
            if repeats > 0 {
                self.write(&occurrence, repeats);
            }
        }
    }

    /// Writes an occurrence without folding it.
    pub fn write(&self, occurrence: &Occurrence, count: u64) {
        self.journal.append(&Line { time: Time(SystemTime::now()), kind: "event", occurrence, count });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(detail: impl ToString) -> Occurrence {
        Occurrence { event: "auth_failed".into(), detail: detail.to_string(), ..Occurrence::default() }
    }

    fn lines(journal: &Journal) -> Vec<serde_json::Value> {
        let pending = journal.0.pending.lock();
        serde_json::Deserializer::from_slice(&pending.lines).into_iter().map(Result::unwrap).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn repeats_fold_until_their_minute_ends_or_the_gateway_does() {
        let journal = Journal::unwritten();
        let events = Events::new(journal.clone());
        assert_eq!(
            ["a", "a", "a", "b"].map(|detail| events.record(&failure(detail))),
            [true, false, false, true]
        );
        drop(tokio::time::timeout(FOLD_INTERVAL * 2, events.keep_folding()).await);
        assert_eq!(["a", "a"].map(|detail| events.record(&failure(detail))), [true, false]);
        events.flush();
        let lines: Vec<_> = lines(&journal)
            .iter()
            .map(|line| format!("{}{}", line["detail"].as_str().unwrap(), line["count"]))
            .collect();
        assert_eq!(lines, ["a1", "b1", "a2", "a1", "a1"]);
    }

    #[tokio::test]
    async fn endless_variants_make_a_bounded_number_of_lines_and_are_all_counted() {
        let journal = Journal::unwritten();
        let events = Events::new(journal.clone());
        (0..2000).for_each(|number| _ = events.record(&failure(number)));
        events.flush();
        let lines = lines(&journal);
        assert_eq!(
            (lines.len(), lines.iter().filter_map(|line| line["count"].as_u64()).sum::<u64>()),
            (MAX_VARIANTS + 2, 2000)
        );
    }
}
