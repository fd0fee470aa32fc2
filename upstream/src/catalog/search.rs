//! Ranked search over tools: BM25, with a name counting for more than a description.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
    ops::Bound,
    sync::Arc,
};

/// A word in a name counts as this many in a description.
const NAME_WEIGHT: f32 = 4.0;
/// The weight of a word that only begins with the query's word.
const PREFIX_WEIGHT: f32 = 0.5;
const MIN_PREFIX: usize = 3;
const MAX_QUERY_WORDS: usize = 32;
const MAX_QUERY_LENGTH: usize = 1024;
/// These two are BM25's usual values for saturation and length normalisation.
const K1: f32 = 1.2;
const B: f32 = 0.75;

/// The words of one upstream's tools. It has no scores, which depend on all the tools that a caller sees.
pub struct Index {
    /// For each word, the tools that have it and how often.
    postings: BTreeMap<String, Vec<(usize, f32)>>,
    tools: Vec<IndexedTool>,
}

#[derive(Clone)]
struct IndexedTool {
    /// The name as a phrase, by which an exact match is ranked first.
    name: Arc<str>,
    length: f32,
}

impl Index {
    pub fn new<'a>(texts: impl Iterator<Item = (&'a str, String)>) -> Self {
        let mut postings = BTreeMap::<String, Vec<(usize, f32)>>::new();
        let mut tools = Vec::new();
        for (position, (name, text)) in texts.enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            words(name).for_each(|word| *counts.entry(word).or_default() += NAME_WEIGHT);
            words(&text).for_each(|word| *counts.entry(word).or_default() += 1.0);
            tools.push(IndexedTool { name: phrase(name).into(), length: counts.values().sum() });
            for (word, count) in counts {
                postings.entry(word).or_default().push((position, count));
            }
        }
        Self { postings, tools }
    }
}

/// The tools that a caller's searches look through. Those that are left out have no effect on the results.
#[derive(Default)]
pub struct SearchScope<T> {
    /// Each index, with the slot in `tools` of each of its tools that is not left out.
    indexes: Vec<(Arc<Index>, Vec<Option<usize>>)>,
    tools: Vec<(IndexedTool, T)>,
}

impl<T: Copy> SearchScope<T> {
    /// Adds an index. `shown` has, for each of its tools that is not left out, what a search returns for it.
    pub fn add(&mut self, index: &Arc<Index>, shown: impl Iterator<Item = Option<T>>) {
        let slots = index.tools.iter().zip(shown).map(|(indexed, tool)| {
            self.tools.push((indexed.clone(), tool?));
            Some(self.tools.len() - 1)
        });
        self.indexes.push((Arc::clone(index), slots.collect()));
    }

    /// Each word that is or begins with `wanted`, with the slots of the tools that have it and how often.
    fn postings(&self, wanted: &str) -> BTreeMap<&str, Vec<(usize, f32)>> {
        let matches = |word: &str| word == wanted || wanted.len() >= MIN_PREFIX && word.starts_with(wanted);
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (index, slots) in &self.indexes {
            let candidates = index.postings.range::<str, _>((Bound::Included(wanted), Bound::Unbounded));
            for (word, postings) in candidates.take_while(|(word, _)| matches(word)) {
                let shown = postings.iter().filter_map(|&(position, count)| Some((slots[position]?, count)));
                found.entry(word.as_str()).or_default().extend(shown);
            }
        }
        found
    }

    /// The tools that match any word of the query, best first. Only those that are taken are put in order.
    pub fn search(&self, query: &str) -> impl ExactSizeIterator<Item = T> {
        let query = &query[..query.floor_char_boundary(MAX_QUERY_LENGTH)];
        let total = self.tools.len() as f32;
        let average = self.tools.iter().map(|(tool, _)| tool.length).sum::<f32>() / total;
        let mut scores = vec![0.0_f32; self.tools.len()];
        for wanted in words(query).take(MAX_QUERY_WORDS) {
            let mut best = vec![0.0_f32; scores.len()];
            for (word, postings) in self.postings(&wanted) {
                let rarity =
                    (1.0 + (total - postings.len() as f32 + 0.5) / (postings.len() as f32 + 0.5)).ln();
                let weight = if word == wanted { rarity } else { rarity * PREFIX_WEIGHT };
                for (slot, count) in postings {
                    let damping = K1 * (1.0 - B + B * self.tools[slot].0.length / average);
                    best[slot] = best[slot].max(weight * count * (K1 + 1.0) / (count + damping));
                }
            }
            scores.iter_mut().zip(best).for_each(|(score, gain)| *score += gain);
        }
        // A tool whose name ends in the whole query comes first, unless the query is a single word.
        let name = Some(phrase(query)).filter(|asked| asked.matches(' ').count() > 1);
        let is_exact =
            |slot: usize| name.as_ref().is_some_and(|name| self.tools[slot].0.name.ends_with(name));
        let matches = scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0);
        // The bits of positive numbers are in the same order as the numbers.
        let mut ranked: BinaryHeap<_> =
            matches.map(|(slot, score)| (is_exact(slot), score.to_bits(), Reverse(slot))).collect();
        (0..ranked.len()).map(move |_| {
            let (.., Reverse(slot)) = ranked.pop().unwrap_or_default();
            self.tools[slot].1
        })
    }
}

/// The words of a text, each after a space, so that one phrase can end in another only at a word's boundary.
fn phrase(text: &str) -> String {
    words(text).flat_map(|word| [" ".to_owned(), word]).collect()
}

/// Splits text into lower-case singular words, at punctuation and within names like `camelCase` and `HTTPServer`.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphanumeric())
        .flat_map(split_camel_case)
        .map(|word| singular(word.to_lowercase()))
}

fn split_camel_case(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut characters = rest.char_indices().peekable();
        let (_, mut previous) = characters.next()?;
        let mut end = rest.len();
        while let Some((at, character)) = characters.next() {
            // The `s` of `URLs` starts no word.
            let opens_word = characters
                .peek()
                .is_some_and(|&(next_at, next)| next.is_lowercase() && &rest[next_at..] != "s");
            if character.is_uppercase() && (!previous.is_uppercase() || opens_word) {
                end = at;
                break;
            }
            previous = character;
        }
        let word;
        (word, rest) = rest.split_at(end);
        Some(word)
    })
}

fn singular(mut word: String) -> String {
    if word.len() > 4 && word.ends_with("ies") {
        word.replace_range(word.len() - 3.., "y");
    } else if ["ches", "shes", "sses", "xes"].iter().any(|ending| word.ends_with(ending)) {
        word.truncate(word.len() - 2);
    } else if word.len() > 3 && word.ends_with('s') && !word.ends_with("ss") {
        word.pop();
    }
    word
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOLS: [(&str, &str); 5] = [
        ("fs__read_file", "Read a file from disk"),
        ("gh__createPullRequest", "Open a pull request in a repository"),
        ("gh__search_repositories", "Find repositories by keyword"),
        ("notes__append", "Add a line to a file, which you can read later"),
        ("web__fetchHTTPHeaders", "Show response headers"),
    ];

    /// Searches those that are shown of some upstreams' tools.
    fn search_in(
        upstreams: &[&[(&'static str, &str)]],
        is_shown: fn(&str) -> bool,
        query: &str,
    ) -> Vec<&'static str> {
        let indexes: Vec<_> = upstreams
            .iter()
            .map(|tools| Arc::new(Index::new(tools.iter().map(|(name, text)| (*name, text.to_string())))))
            .collect();
        let mut scope = SearchScope::default();
        for (index, tools) in indexes.iter().zip(upstreams) {
            scope.add(index, tools.iter().map(|(name, _)| is_shown(name).then_some(*name)));
        }
        scope.search(query).collect()
    }

    fn search(query: &str) -> Vec<&'static str> {
        search_in(&[&TOOLS[..1], &TOOLS[1..3], &TOOLS[3..]], |_| true, query)
    }

    #[test]
    fn a_word_counts_for_less_the_more_tools_of_any_upstream_have_it_unless_they_are_hidden() {
        let upstreams: [&[_]; 2] = [&[("a", "red"), ("b", "blue")], &[("c", "red"), ("d", "red")]];
        assert_eq!(search_in(&upstreams, |_| true, "red blue"), ["b", "a", "c", "d"]);
        assert_eq!(search_in(&upstreams, |name| name < "c", "red blue"), ["a", "b"]);
    }

    #[test]
    fn snake_case_and_camel_case_find_each_other() {
        assert_eq!(search("create_pull_request")[0], "gh__createPullRequest");
        assert_eq!(search("readFile")[0], "fs__read_file");
        assert_eq!(search("http"), ["web__fetchHTTPHeaders"]);
    }

    #[test]
    fn a_word_in_a_name_beats_the_same_word_in_a_description() {
        assert_eq!(search("files"), ["fs__read_file", "notes__append"]);
        assert_eq!(search("repo"), ["gh__search_repositories", "gh__createPullRequest"]);
    }

    #[test]
    fn nothing_matches_an_unrelated_query() {
        assert_eq!(search("weather ?!"), [""; 0]);
    }
}
