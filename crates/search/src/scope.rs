//! A search of the tools that one caller may use.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    sync::Arc,
};

use crate::{
    blend::{Embeddings, blend},
    index::{Index, IndexedTool, Postings},
    matching::{Matches, Term},
    words::{Word, phrase, unsplit_words, words},
};

/// The weight of a match that is not the query's own word: a longer or shorter one, a synonym, or a correction.
const INEXACT_WEIGHT: f32 = 0.5;
/// A stop word only decides between tools that are otherwise about equal.
const STOP_WORD_WEIGHT: f32 = 0.05;
const MAX_QUERY_WORDS: usize = 64;
const MAX_QUERY_LENGTH: usize = 1024;
/// These two are BM25's usual values for saturation and length normalisation.
const K1: f32 = 1.2;
const B: f32 = 0.75;

/// The part of a query that is read.
pub fn bounded_query(query: &str) -> &str {
    &query[..query.floor_char_boundary(MAX_QUERY_LENGTH)]
}

/// What a search has found.
pub struct Results<T> {
    /// The best tools, in order.
    pub best: Vec<T>,
    /// How many tools match a word of the query, exactly or not.
    pub matches: usize,
    /// Whether any tool has a word of the query itself. If none has, `best` is a guess.
    pub has_exact_match: bool,
}

/// The tools that a caller's searches look through. Those that are left out have no effect on the results.
#[derive(Default)]
pub struct Scope<T> {
    /// Each index, with the slot in `tools` of each of its tools that is not left out.
    indexes: Vec<(Arc<Index>, Vec<Option<usize>>)>,
    tools: Vec<(IndexedTool, T)>,
    total_length: f32,
}

impl<T: Copy> Scope<T> {
    /// Adds an index. `shown` has, for each of its tools that is not left out, what a search returns for it.
    pub fn add(&mut self, index: &Arc<Index>, shown: impl IntoIterator<Item = Option<T>>) {
        let mut shown = shown.into_iter();
        let slots = index.tools.iter().map(|indexed| {
            self.tools.push((indexed.clone(), shown.next()??));
            self.total_length += indexed.length;
            Some(self.tools.len() - 1)
        });
        self.indexes.push((Arc::clone(index), slots.collect()));
    }

    /// Finds at most `limit` tools, by their words and by any embeddings.
    pub fn search(&self, query: &str, embeddings: Option<&Embeddings>, limit: usize) -> Results<T> {
        let query = bounded_query(query);
        let (query, unsplit) = (words(query), unsplit_words(query));
        let (mut scores, has_exact_match) = self.word_scores(query.iter().chain(&unsplit));
        let matches = scores.iter().filter(|score| **score > 0.0).count();
        if let Some(embeddings) = embeddings {
            blend(&mut scores, &self.similarities(embeddings));
        }
        // A tool whose name ends in the whole query comes first, unless the query is a single word.
        let name = (query.len() > 1).then(|| phrase(&query));
        let is_named =
            |slot: usize| name.as_ref().is_some_and(|name| self.tools[slot].0.name.ends_with(name));
        let scored = scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0);
        // The bits of positive numbers are in the same order as the numbers.
        let mut ranked: BinaryHeap<_> =
            scored.map(|(slot, score)| (is_named(slot), score.to_bits(), Reverse(slot))).collect();
        let best =
            std::iter::from_fn(|| ranked.pop()).take(limit).map(|(.., Reverse(slot))| self.tools[slot].1);
        Results { best: best.collect(), matches, has_exact_match }
    }

    /// Each tool's score, and whether any tool has a word of the query itself.
    fn word_scores<'a>(&self, query: impl Iterator<Item = &'a Word>) -> (Vec<f32>, bool) {
        let mut seen = foldhash::HashSet::default();
        let distinct = query.filter(|word| seen.insert(&word.stem));
        let (mut stop_words, mut keywords): (Vec<_>, Vec<_>) = distinct.partition(|word| word.is_stop_word);
        if keywords.is_empty() {
            // A tool may well be called `help` or `who_am_i`.
            keywords = std::mem::take(&mut stop_words);
        }
        let mut scores = vec![0.0; self.tools.len()];
        let mut has_exact_match = false;
        for word in keywords.iter().take(MAX_QUERY_WORDS) {
            let found = self.look_up(&Term::new(word));
            // One Chinese character is part of many unrelated words.
            let is_telling = keywords.len() == 1 || word.stem.chars().count() > 1;
            has_exact_match |= is_telling && found.contains_key(&*word.stem);
            scores.iter_mut().zip(self.bm25(word, &found)).for_each(|(score, gain)| *score += gain);
        }
        for word in stop_words.into_iter().take(MAX_QUERY_WORDS) {
            let gains = self.bm25(word, &self.look_up(&Term::new(word)));
            let matched = scores.iter_mut().zip(gains).filter(|(score, _)| **score > 0.0);
            matched.for_each(|(score, gain)| *score += gain * STOP_WORD_WEIGHT);
        }
        (scores, has_exact_match)
    }

    /// The stems that a term stands for, each with the slots of the tools that have it.
    fn look_up(&self, term: &Term<'_>) -> BTreeMap<&str, Postings> {
        let mut found = self.gather(|index| term.related(index));
        // A word that some tool has is taken to be spelled right. One that only begins a word may not be, like `fiel`.
        if !found.contains_key(&*term.word.stem) {
            let meant = self.gather(|index| term.corrections(index));
            found.extend(self.gather(|index| meant.keys().filter_map(|stem| index.get(stem)).collect()));
        }
        found
    }

    fn gather<'a>(&'a self, find: impl Fn(&'a Index) -> Matches<'a>) -> BTreeMap<&'a str, Postings> {
        let mut found = BTreeMap::<_, Postings>::new();
        for (index, slots) in &self.indexes {
            for (stem, postings) in find(index) {
                let shown = postings.iter().filter_map(|&(position, count)| Some((slots[position]?, count)));
                found.entry(stem).or_default().extend(shown);
            }
        }
        found.retain(|_, postings| !postings.is_empty());
        found
    }

    /// What one word of the query adds to each tool's score. Only the tool's best match for it counts.
    fn bm25(&self, word: &Word, found: &BTreeMap<&str, Postings>) -> Vec<f32> {
        let total = self.tools.len() as f32;
        let average_length = self.total_length / total;
        let exact_count = found.get(&*word.stem).map_or(0, Vec::len);
        let mut best = vec![0.0_f32; self.tools.len()];
        for (stem, postings) in found {
            // A match counts as no rarer than the word itself, or a rare synonym would outrank that.
            let count = postings.len().max(exact_count) as f32;
            let rarity = (1.0 + (total - count + 0.5) / (count + 0.5)).ln();
            let weight = if *stem == word.stem { rarity } else { rarity * INEXACT_WEIGHT };
            for &(slot, frequency) in postings {
                let damping = K1 * (1.0 - B + B * self.tools[slot].0.length / average_length);
                best[slot] = best[slot].max(weight * frequency * (K1 + 1.0) / (frequency + damping));
            }
        }
        best
    }

    /// How near each tool is to the query in meaning, if it has a vector.
    fn similarities(&self, embeddings: &Embeddings) -> Vec<Option<f32>> {
        let mut similarities = vec![None; self.tools.len()];
        for ((_, slots), vectors) in self.indexes.iter().zip(&embeddings.tools) {
            for (slot, vector) in slots.iter().zip(vectors.as_deref().unwrap_or_default()) {
                if let Some(slot) = *slot {
                    similarities[slot] = vector.as_ref().and_then(|it| it.cosine(&embeddings.query));
                }
            }
        }
        similarities
    }
}
