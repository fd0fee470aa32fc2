//! A list of things that have happened, on which a test can wait.

use tokio::sync::watch;

use super::within;

/// A growing list of entries. Clones share the list.
#[derive(Clone)]
pub struct Record<T>(watch::Sender<Vec<T>>);

impl<T> Default for Record<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T: Clone> Record<T> {
    pub fn push(&self, entry: T) {
        self.0.send_modify(|entries| entries.push(entry));
    }

    pub fn all(&self) -> Vec<T> {
        self.matching(|_| true)
    }

    /// Removes every entry, and returns them.
    pub fn drain(&self) -> Vec<T> {
        self.0.send_replace(Vec::new())
    }

    pub fn matching(&self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        self.0.borrow().iter().filter(|entry| wanted(entry)).cloned().collect()
    }

    /// Waits for the matching entry with this index.
    pub async fn nth(&self, index: usize, what: &str, wanted: impl Fn(&T) -> bool) -> T {
        let find = |entries: &Vec<T>| entries.iter().filter(|entry| wanted(entry)).nth(index).cloned();
        let mut changes = self.0.subscribe();
        find(&within(what, changes.wait_for(|entries| find(entries).is_some())).await.unwrap()).unwrap()
    }

    /// Waits for a matching entry, and removes it.
    pub async fn take(&self, what: &str, wanted: impl Fn(&T) -> bool) -> T {
        let entry = self.nth(0, what, &wanted).await;
        self.0.send_modify(|entries| drop(entries.extract_if(.., |entry| wanted(entry)).next()));
        entry
    }
}
