//! Keeping a child that fails in the same way at each attempt from filling the log.
//!
//! An attempt's lines are held back for as long as they are those of the attempt before. At the first that differs they
//! are all logged, so a new traceback is whole even if it begins like the old one.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use tokio::time::Instant;

const MAX_LINES: usize = 200;
/// A child that writes for longer than this is at work, and its lines are news even if they look the same.
const HOLD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RepeatFilter {
    /// The fingerprints of this attempt's first lines.
    written: Vec<u64>,
    /// This is `None` at a first attempt, and once a line has differed.
    comparison: Option<Comparison>,
}

struct Comparison {
    expected: Vec<u64>,
    held: Vec<String>,
    deadline: Instant,
}

impl RepeatFilter {
    /// The filter for the attempt after this one.
    pub fn for_retry(&self) -> Self {
        let deadline = Instant::now() + HOLD_TIMEOUT;
        let comparison = Comparison { expected: self.written.clone(), held: Vec::new(), deadline };
        Self { written: Vec::new(), comparison: Some(comparison) }
    }

    /// Takes the child's next line, and returns those that are to be logged now.
    pub fn pass(&mut self, line: String) -> Vec<String> {
        let position = self.written.len();
        if position < MAX_LINES {
            self.written.push(fingerprint(&line));
        }
        let Some(Comparison { expected, held, deadline }) = &mut self.comparison else { return vec![line] };
        held.push(line);
        let is_same = position < expected.len() && expected.get(position) == self.written.get(position);
        if is_same && Instant::now() < *deadline {
            return Vec::new();
        }
        self.comparison.take().map(|comparison| comparison.held).unwrap_or_default()
    }

    /// Whether the child has written all that it did at the attempt before, and nothing else.
    pub fn is_repeat(&self) -> bool {
        self.comparison.as_ref().is_some_and(|comparison| comparison.expected == self.written)
    }
}

/// Words with a digit are left out, since times, process ids and addresses differ at each attempt.
fn fingerprint(line: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    let words = line.split(|character: char| !character.is_alphanumeric());
    let is_stable = |word: &&str| !word.is_empty() && !word.contains(|it: char| it.is_ascii_digit());
    words.filter(is_stable).for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(filter: &mut RepeatFilter, lines: &[&str]) -> Vec<String> {
        lines.iter().flat_map(|line| filter.pass((*line).into())).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_attempt_that_differs_or_lasts_is_logged_and_then_in_full() {
        let mut first = RepeatFilter::default();
        assert_eq!(logged(&mut first, &["09:00:01 Traceback", "KeyError"]).len(), 2);

        let mut same = first.for_retry();
        assert!(logged(&mut same, &["09:00:02 Traceback", "KeyError"]).is_empty());
        assert!(same.is_repeat());

        let mut other = same.for_retry();
        let lines = ["09:00:04 Traceback", "OSError", "KeyError"];
        assert_eq!(logged(&mut other, &lines), lines);
        assert!(!other.is_repeat());

        let mut lasting = other.for_retry();
        tokio::time::advance(HOLD_TIMEOUT).await;
        assert_eq!(logged(&mut lasting, &lines), lines);
    }
}
