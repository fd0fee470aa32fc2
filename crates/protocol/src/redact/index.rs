//! Searching for tens of thousands of long strings, which come and go one at a time.
//!
//! An automaton would have to be built again at each change. Here a string is found by its last eight bytes instead,
//! since tokens often begin alike and end at random. Text is looked up once in every eight bytes, so each string is
//! also filed under the eight windows nearest to its end, of which one is sure to be looked up.

use std::{collections::hash_map::Entry, ops::Range};

use foldhash::HashMap;

const WINDOW: usize = 8;
/// A string of this length has a window at every alignment.
const TAIL: usize = 2 * WINDOW - 1;

type Window = [u8; WINDOW];

/// A string that is added twice has to be removed twice. One that is shorter than a window is ignored.
#[derive(Default)]
pub struct StringIndex {
    by_end: HashMap<Window, Vec<Box<[u8]>>>,
    /// How many strings have each window in their tail.
    tail_windows: HashMap<Window, usize>,
    /// How many strings are shorter than a tail. While there are any, text is looked up at every byte.
    short_count: usize,
}

fn tail_windows(string: &[u8]) -> impl Iterator<Item = &Window> {
    string.last_chunk::<TAIL>().into_iter().flat_map(|tail| tail.array_windows())
}

impl StringIndex {
    pub fn add(&mut self, string: &[u8]) {
        let Some(end) = string.last_chunk() else { return };
        self.by_end.entry(*end).or_insert_with(|| Vec::with_capacity(1)).push(string.into());
        tail_windows(string).for_each(|window| *self.tail_windows.entry(*window).or_default() += 1);
        self.short_count += usize::from(string.len() < TAIL);
    }

    pub fn remove(&mut self, string: &[u8]) {
        let Some(end) = string.last_chunk() else { return };
        let Entry::Occupied(mut alike) = self.by_end.entry(*end) else { return };
        let Some(position) = alike.get().iter().position(|known| **known == *string) else { return };
        alike.get_mut().swap_remove(position);
        if alike.get().is_empty() {
            alike.remove();
        }
        for window in tail_windows(string) {
            if let Entry::Occupied(mut count) = self.tail_windows.entry(*window) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
        self.short_count -= usize::from(string.len() < TAIL);
    }

    /// Where the strings stand in `text`. Matches may overlap.
    pub fn matches(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for (number, window) in text.as_chunks::<WINDOW>().0.iter().enumerate() {
            if self.short_count == 0 && !self.tail_windows.contains_key(window) {
                continue;
            }
            let first_end = (number + 1) * WINDOW;
            for before in (first_end..first_end + WINDOW).map_while(|end| text.get(..end)) {
                let alike = before.last_chunk().and_then(|end: &Window| self.by_end.get(end));
                let matching = alike.into_iter().flatten().filter(|string| before.ends_with(string));
                found.extend(matching.map(|string| before.len() - string.len()..before.len()));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_finds_what_a_plain_search_does(
            kept in prop::collection::vec("[ab]{8,24}", 1..4),
            removed in prop::collection::vec("[ab]{8,24}", 1..4),
            gaps in prop::collection::vec("[ab]{0,9}", 8),
        ) {
            let all = || removed.iter().chain(&kept);
            let mut index = StringIndex::default();
            all().for_each(|string| index.add(string.as_bytes()));
            removed.iter().for_each(|string| index.remove(string.as_bytes()));
            let text: String = gaps.iter().zip(all()).flat_map(|(gap, string)| [gap.as_str(), string]).collect();
            let mut expected = Vec::new();
            for string in &kept {
                let starts = (0..text.len()).filter(|start| text[*start..].starts_with(string));
                expected.extend(starts.map(|start| (start, start + string.len())));
            }
            let mut found: Vec<_> = index.matches(text.as_bytes()).iter().map(|at| (at.start, at.end)).collect();
            expected.sort_unstable();
            found.sort_unstable();
            prop_assert_eq!(found, expected);

            kept.iter().for_each(|string| index.remove(string.as_bytes()));
            prop_assert!(index.by_end.is_empty() && index.tail_windows.is_empty() && index.short_count == 0);
        }
    }
}
