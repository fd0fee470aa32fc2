//! Ranked search over tools: BM25, with a name counting for more than a description.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
    ops::Bound,
    sync::Arc,
};

/// A word in a name counts as this many in a description.
const NAME_WEIGHT: f32 = 4.0;
/// What a word earns for only beginning with the query's word.
const PREFIX_WEIGHT: f32 = 0.5;
const MIN_PREFIX: usize = 3;
const MAX_QUERY_WORDS: usize = 32;
const MAX_QUERY_LENGTH: usize = 1024;
/// BM25's usual saturation and length normalisation.
const K1: f32 = 1.2;
const B: f32 = 0.75;

/// The words of one upstream's tools. It has no scores, which depend on all the tools that a caller sees.
pub struct Index {
    /// For each word, the tools that have it and how often.
    postings: BTreeMap<String, Vec<(usize, f32)>>,
    tools: Vec<Indexed>,
}

#[derive(Clone)]
struct Indexed {
    /// As a run of words, to put an exact match first.
    name: Arc<str>,
    length: f32,
}

impl Index {
    pub fn new<'a>(texts: impl Iterator<Item = (&'a str, String)>) -> Self {
        let (mut postings, mut tools) = (BTreeMap::<String, Vec<(usize, f32)>>::new(), Vec::new());
        for (position, (name, text)) in texts.enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            for (word, weight) in
                words(name).map(|word| (word, NAME_WEIGHT)).chain(words(&text).map(|word| (word, 1.0)))
            {
                *counts.entry(word).or_default() += weight;
            }
            tools.push(Indexed { name: phrase(name).into(), length: counts.values().sum() });
            counts
                .into_iter()
                .for_each(|(word, count)| postings.entry(word).or_default().push((position, count)));
        }
        Self { postings, tools }
    }
}

/// The tools that a caller's searches look through. Those that are left out have no effect on the results.
pub struct Field<T> {
    /// Each index, with the place in `tools` of each of its own.
    indexes: Vec<(Arc<Index>, Vec<Option<usize>>)>,
    tools: Vec<(Indexed, T)>,
}

impl<T: Copy> Field<T> {
    pub fn new() -> Self {
        Self { indexes: Vec::new(), tools: Vec::new() }
    }

    /// Adds an index. `shown` has, for each of its tools that is not left out, what a search returns for it.
    pub fn add(&mut self, index: &Arc<Index>, shown: impl Iterator<Item = Option<T>>) {
        let places = index.tools.iter().zip(shown).map(|(indexed, tool)| {
            self.tools.push((indexed.clone(), tool?));
            Some(self.tools.len() - 1)
        });
        self.indexes.push((Arc::clone(index), places.collect()));
    }

    /// Each word that answers to this one, with the places of the tools that have it and how often.
    fn holders(&self, wanted: &str) -> BTreeMap<&str, Vec<(usize, f32)>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (index, places) in &self.indexes {
            let candidates = index.postings.range::<str, _>((Bound::Included(wanted), Bound::Unbounded));
            for (word, holders) in candidates.take_while(|(word, _)| {
                *word == wanted || wanted.len() >= MIN_PREFIX && word.starts_with(wanted)
            }) {
                let shown = holders.iter().filter_map(|&(position, count)| Some((places[position]?, count)));
                found.entry(word.as_str()).or_default().extend(shown);
            }
        }
        found
    }

    /// The tools that match any word of the query, best first. Only those that are taken are put in order.
    pub fn search(&self, query: &str) -> impl ExactSizeIterator<Item = T> {
        let (query, total) = (&query[..query.floor_char_boundary(MAX_QUERY_LENGTH)], self.tools.len() as f32);
        let average = self.tools.iter().map(|(tool, _)| tool.length).sum::<f32>() / total;
        let mut scores = vec![0.0_f32; self.tools.len()];
        for wanted in words(query).take(MAX_QUERY_WORDS) {
            let mut best = vec![0.0_f32; scores.len()];
            for (word, holders) in self.holders(&wanted) {
                let rarity = (1.0 + (total - holders.len() as f32 + 0.5) / (holders.len() as f32 + 0.5)).ln();
                let weight = if word == wanted { rarity } else { rarity * PREFIX_WEIGHT };
                for (place, count) in holders {
                    let damping = K1 * (1.0 - B + B * self.tools[place].0.length / average);
                    best[place] = best[place].max(weight * count * (K1 + 1.0) / (count + damping));
                }
            }
            scores.iter_mut().zip(best).for_each(|(score, gain)| *score += gain);
        }
        // A single word at the end of a name is no more than a word.
        let name = Some(phrase(query)).filter(|asked| asked.matches(' ').count() > 1);
        let is_exact =
            |place: usize| name.as_ref().is_some_and(|name| self.tools[place].0.name.ends_with(name));
        let matches = scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0);
        // The bits of positive numbers are in the same order as the numbers.
        let mut ranked: BinaryHeap<_> =
            matches.map(|(place, score)| (is_exact(place), score.to_bits(), Reverse(place))).collect();
        (0..ranked.len()).map(move |_| {
            let (.., Reverse(place)) = ranked.pop().unwrap_or_default();
            self.tools[place].1
        })
    }
}

fn phrase(text: &str) -> String {
    words(text).flat_map(|word| [" ".to_owned(), word]).collect()
}

/// Lower-case singular words, split at punctuation and at the humps of `camelCase` and `HTTPServer`.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|character: char| !character.is_alphanumeric())
        .flat_map(humps)
        .map(|word| singular(word.to_lowercase()))
}

fn humps(mut run: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut letters = run.char_indices().peekable();
        let (_, mut previous) = letters.next()?;
        let mut end = run.len();
        while let Some((at, letter)) = letters.next() {
            // The `s` of `URLs` starts no word.
            let opens_word =
                letters.peek().is_some_and(|&(next_at, next)| next.is_lowercase() && &run[next_at..] != "s");
            if letter.is_uppercase() && (!previous.is_uppercase() || opens_word) {
                end = at;
                break;
            }
            previous = letter;
        }
        let word;
        (word, run) = run.split_at(end);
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
        let mut field = Field::new();
        for (index, tools) in indexes.iter().zip(upstreams) {
            field.add(index, tools.iter().map(|(name, _)| is_shown(name).then_some(*name)));
        }
        field.search(query).collect()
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
