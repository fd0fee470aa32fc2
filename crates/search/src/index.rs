//! The words of one upstream's tools.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use crate::words::{Word, phrase, unsplit_words, words};

/// A word in a name counts as this many in a description.
const NAME_WEIGHT: f32 = 2.0;

/// The tools that have a word: each one's position, and how often it has the word.
pub type Postings = Vec<(usize, f32)>;

/// The words of one upstream's tools. It has no scores, which depend on all the tools that a caller sees.
pub struct Index {
    postings: BTreeMap<String, Postings>,
    /// The words that are written otherwise than their stems, each with its stem. A typo can change where a stem ends.
    spellings: BTreeMap<String, (String, Postings)>,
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
        let mut index = Self { postings: BTreeMap::new(), spellings: BTreeMap::new(), tools: Vec::new() };
        texts.for_each(|(name, text)| index.add(name, &text));
        index
    }

    fn add(&mut self, name: &str, text: &str) {
        let name_words = words(name);
        let name_phrase = phrase(&name_words).into();
        let split = weighted(name_words, words(text));
        // The unsplit words repeat the others, so they make a tool no longer.
        let length = split.iter().map(|(_, weight)| weight).sum();
        let position = self.tools.len();
        self.tools.push(IndexedTool { name: name_phrase, length });
        for (word, weight) in split.into_iter().chain(weighted(unsplit_words(name), unsplit_words(text))) {
            if word.written != word.stem {
                let unseen = || (word.stem.clone(), Postings::new());
                count(&mut self.spellings.entry(word.written).or_insert_with(unseen).1, position, weight);
            }
            count(self.postings.entry(word.stem).or_default(), position, weight);
        }
    }

    pub(crate) fn get(&self, stem: &str) -> Option<(&str, &Postings)> {
        self.postings.get_key_value(stem).map(|(stem, postings)| (stem.as_str(), postings))
    }

    pub(crate) fn starting_with(&self, start: &str) -> impl Iterator<Item = (&str, &Postings)> {
        with_start(&self.postings, start)
    }

    /// Words as they are written, each with its stem and the tools that write it so.
    pub(crate) fn spellings_starting_with(
        &self,
        start: &str,
    ) -> impl Iterator<Item = (&str, &str, &Postings)> {
        with_start(&self.spellings, start)
            .map(|(written, (stem, postings))| (written, stem.as_str(), postings))
    }
}

/// A name keeps its stop words, since `turn_on` and `get_me` would be lost without them.
fn weighted(name: Vec<Word>, text: Vec<Word>) -> Vec<(Word, f32)> {
    let text = text.into_iter().filter(|word| !word.is_stop_word).map(|word| (word, 1.0));
    name.into_iter().map(|word| (word, NAME_WEIGHT)).chain(text).collect()
}

/// Tools are added in order, so only the last posting can be this tool's.
fn count(postings: &mut Postings, position: usize, weight: f32) {
    match postings.last_mut() {
        Some((last, count)) if *last == position => *count += weight,
        _ => postings.push((position, weight)),
    }
}

fn with_start<'a, T>(map: &'a BTreeMap<String, T>, start: &str) -> impl Iterator<Item = (&'a str, &'a T)> {
    let from_start = map.range::<str, _>((Bound::Included(start), Bound::Unbounded));
    from_start.map(|(key, value)| (key.as_str(), value)).take_while(move |(key, _)| key.starts_with(start))
}
