//! Ranked search over tools: BM25, with a name counting for more than a description.

use std::collections::{BTreeMap, HashMap};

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

pub struct Index {
    /// For each word, the tools that have it and the score that it earns them.
    postings: BTreeMap<String, Vec<(usize, f32)>>,
    /// Each tool's name as a run of words, to put an exact match first.
    names: Vec<String>,
}

impl Index {
    pub fn new<'a>(tools: impl Iterator<Item = (&'a str, String)>) -> Self {
        let (mut postings, mut names, mut lengths) =
            (BTreeMap::<String, Vec<(usize, f32)>>::new(), Vec::new(), Vec::new());
        for (position, (name, text)) in tools.enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            for (word, weight) in
                words(name).map(|word| (word, NAME_WEIGHT)).chain(words(&text).map(|word| (word, 1.0)))
            {
                *counts.entry(word).or_default() += weight;
            }
            names.push(phrase(name));
            lengths.push(counts.values().sum::<f32>());
            counts
                .into_iter()
                .for_each(|(word, count)| postings.entry(word).or_default().push((position, count)));
        }
        let total = lengths.len() as f32;
        let average = lengths.iter().sum::<f32>() / total;
        for holders in postings.values_mut() {
            let rarity = (1.0 + (total - holders.len() as f32 + 0.5) / (holders.len() as f32 + 0.5)).ln();
            for (position, count) in holders {
                *count = rarity * *count * (K1 + 1.0)
                    / (*count + K1 * (1.0 - B + B * lengths[*position] / average));
            }
        }
        Self { postings, names }
    }

    /// The positions of the tools that match any word of the query, best first.
    pub fn search(&self, query: &str) -> Vec<usize> {
        let query = &query[..query.floor_char_boundary(MAX_QUERY_LENGTH)];
        let mut scores = vec![0.0_f32; self.names.len()];
        for wanted in words(query).take(MAX_QUERY_WORDS) {
            let mut best = vec![0.0_f32; scores.len()];
            let candidates = self.postings.range(wanted.clone()..);
            for (word, holders) in candidates.take_while(|(word, _)| {
                **word == wanted || wanted.len() >= MIN_PREFIX && word.starts_with(&wanted)
            }) {
                let weight = if *word == wanted { 1.0 } else { PREFIX_WEIGHT };
                holders
                    .iter()
                    .for_each(|&(position, score)| best[position] = best[position].max(score * weight));
            }
            scores.iter_mut().zip(best).for_each(|(score, gain)| *score += gain);
        }
        let asked = phrase(query);
        let mut ranked: Vec<_> = (0..scores.len())
            .filter(|&position| scores[position] > 0.0)
            .map(|position| (self.names[position].ends_with(&asked), position))
            .collect();
        // A single word at the end of a name is no more than a word.
        let is_name = asked.matches(' ').count() > 1;
        ranked.sort_by(|a, b| {
            (is_name && b.0).cmp(&(is_name && a.0)).then(scores[b.1].total_cmp(&scores[a.1]))
        });
        ranked.into_iter().map(|(_, position)| position).collect()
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

    fn search(query: &str) -> Vec<&'static str> {
        let index = Index::new(TOOLS.iter().map(|(name, text)| (*name, text.to_string())));
        index.search(query).into_iter().map(|position| TOOLS[position].0).collect()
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
