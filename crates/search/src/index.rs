//! The words of one upstream's tools.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use crate::words::{phrase, words};

/// A word in a name counts as this many in a description.
const NAME_WEIGHT: f32 = 2.0;

/// The tools that have a word: each one's position, and how often it has the word.
pub type Postings = Vec<(usize, f32)>;

/// The words of one upstream's tools. It has no scores, which depend on all the tools that a caller sees.
pub struct Index {
    postings: BTreeMap<String, Postings>,
    pub(crate) tools: Vec<IndexedTool>,
}

#[derive(Clone)]
pub struct IndexedTool {
    /// The name as a phrase, by which an exact match is ranked first.
    pub name: Arc<str>,
    pub length: f32,
}

impl Index {
    /// Takes each tool's name, and the rest of its text.
    pub fn new<'a>(texts: impl Iterator<Item = (&'a str, String)>) -> Self {
        let mut postings = BTreeMap::<String, Postings>::new();
        let mut tools = Vec::new();
        for (position, (name, text)) in texts.enumerate() {
            // A name keeps its stop words, since `turn_on` and `get_me` would be lost without them.
            let name = words(name);
            let name_phrase = phrase(&name).into();
            let text = words(&text).into_iter().filter(|word| !word.is_stop_word);
            let weighted =
                name.into_iter().map(|word| (word, NAME_WEIGHT)).chain(text.map(|word| (word, 1.0)));
            let mut counts = foldhash::HashMap::<String, f32>::default();
            weighted.for_each(|(word, weight)| *counts.entry(word.stem).or_default() += weight);
            tools.push(IndexedTool { name: name_phrase, length: counts.values().sum() });
            for (stem, count) in counts {
                postings.entry(stem).or_default().push((position, count));
            }
        }
        Self { postings, tools }
    }

    pub(crate) fn get(&self, stem: &str) -> Option<(&str, &Postings)> {
        self.postings.get_key_value(stem).map(|(stem, postings)| (stem.as_str(), postings))
    }

    pub(crate) fn starting_with(&self, start: &str) -> impl Iterator<Item = (&str, &Postings)> {
        let from_start = self.postings.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        from_start
            .map(|(stem, postings)| (stem.as_str(), postings))
            .take_while(move |(stem, _)| stem.starts_with(start))
    }
}
