//! The latest secrets of one owner. Those that have been replaced stay for a while, since a call in flight may have them.

use std::time::Instant;

/// Secrets with when each was last seen to be in use, the latest last.
#[derive(Default)]
pub struct RecentSecrets(Vec<(String, Instant)>);

impl RecentSecrets {
    /// Notes that a secret is in use, and returns whether it is new.
    pub fn note(&mut self, secret: &str) -> bool {
        let is_new = self.0.extract_if(.., |(known, _)| known == secret).count() == 0;
        self.0.push((secret.to_owned(), Instant::now()));
        is_new
    }

    /// Removes all but the latest `count`, and returns what it removed.
    pub fn keep_latest(&mut self, count: usize) -> Vec<String> {
        self.0.drain(..self.0.len().saturating_sub(count)).map(|(secret, _)| secret).collect()
    }

    /// Removes those that were last in use before `time`, and returns them.
    pub fn keep_since(&mut self, time: Instant) -> Vec<String> {
        self.0.extract_if(.., |(_, seen)| *seen < time).map(|(secret, _)| secret).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(secret, _)| secret)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
