//! The list of one caller's tasks, which bounds what the store keeps for that caller.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::record::MAX_TTL;

pub const MAX_TASKS: usize = 1000;
const MAX_OUTCOME_BYTES: usize = 128 << 20;

/// The oldest task comes first.
#[derive(Default, Serialize, Deserialize)]
pub struct Index(Vec<Entry>);

#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    created: SystemTime,
    /// The size of its outcome, once it has ended.
    bytes: Option<usize>,
}

impl Entry {
    /// A task that was left running has nobody to report its expiry.
    fn is_over(&self) -> bool {
        self.bytes.is_some() || self.created + MAX_TTL < SystemTime::now()
    }
}

impl Index {
    pub fn keys(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|entry| entry.key)
    }

    /// Adds a task and returns those that had to go for it, unless all the others are running.
    pub fn add(&mut self, key: &str) -> Option<Vec<String>> {
        let evicted = if self.0.len() < MAX_TASKS { Vec::new() } else { vec![self.evict_oldest(key)?] };
        self.0.push(Entry { key: key.into(), created: SystemTime::now(), bytes: None });
        Some(evicted)
    }

    /// Notes that a task has ended, and returns those that had to go for its outcome.
    pub fn end(&mut self, key: &str, bytes: usize) -> Vec<String> {
        self.0.iter_mut().filter(|entry| entry.key == key).for_each(|entry| entry.bytes = Some(bytes));
        let mut evicted = Vec::new();
        while self.0.iter().filter_map(|entry| entry.bytes).sum::<usize>() > MAX_OUTCOME_BYTES
            && let Some(oldest) = self.evict_oldest(key)
        {
            evicted.push(oldest);
        }
        evicted
    }

    fn evict_oldest(&mut self, spared: &str) -> Option<String> {
        let position = self.0.iter().position(|entry| entry.is_over() && entry.key != spared)?;
        Some(self.0.remove(position).key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_that_has_ended_makes_room_for_another() {
        let mut index = Index::default();
        (0..MAX_TASKS).for_each(|number| assert_eq!(index.add(&number.to_string()), Some(Vec::new())));
        assert_eq!(index.add("new"), None);
        assert!(index.end("7", 0).is_empty() && index.end("5", 0).is_empty());
        assert_eq!(index.add("new"), Some(vec!["5".into()]));
    }

    #[test]
    fn large_outcomes_push_out_the_oldest_but_never_themselves() {
        let mut index = Index::default();
        ["running", "a", "b", "c"].into_iter().for_each(|key| drop(index.add(key)));
        assert!(index.end("b", MAX_OUTCOME_BYTES - 1).is_empty() && index.end("c", 1).is_empty());
        assert_eq!(index.end("a", MAX_OUTCOME_BYTES + 1), ["b", "c"]);
        assert!(index.keys().eq(["running", "a"]));
    }
}
