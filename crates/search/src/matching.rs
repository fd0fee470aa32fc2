//! Which words of an index a word of the query stands for.

use crate::{
    index::{Index, Postings},
    spelling::{is_typo_of_stem, is_typo_of_written},
    synonyms::synonyms,
    words::Word,
};

/// A word of this many letters finds those that begin with it, as `repo` finds `repository`.
const MIN_ABBREVIATION: usize = 3;
/// A word finds one of this many letters that it begins with, as `timestamp` finds `time`.
const MIN_COMPOUND_PART: usize = 4;
/// Anything longer is no word of a language, and would only make the search slow.
const MAX_WORD_LENGTH: usize = 32;

/// Stems of an index, each with the tools that have it.
pub type Matches<'a> = Vec<(&'a str, &'a Postings)>;

/// A word of the query, with what is needed to look it up in many indexes.
pub struct Term<'a> {
    pub word: &'a Word,
    /// Its synonyms, and the shorter words that it begins with.
    alternatives: Vec<&'a str>,
}

impl<'a> Term<'a> {
    pub fn new(word: &'a Word) -> Self {
        let mut alternatives = Vec::new();
        if is_ordinary(word) {
            let starts = word.stem.char_indices().skip(MIN_COMPOUND_PART).map(|(end, _)| &word.stem[..end]);
            alternatives.extend(starts.chain(synonyms(&word.stem).map(|synonym| synonym as &str)));
            alternatives.sort_unstable();
            alternatives.dedup();
            // Those that begin with the word are found in any case, and must not be found twice.
            alternatives.retain(|other| !(is_abbreviation(word) && other.starts_with(&word.stem)));
        }
        Self { word, alternatives }
    }

    /// The word itself, and those that are related to it.
    pub fn related<'i>(&self, index: &'i Index) -> Matches<'i> {
        let mut found: Vec<_> = self.alternatives.iter().filter_map(|stem| index.get(stem)).collect();
        if is_abbreviation(self.word) {
            found.extend(index.starting_with(&self.word.stem));
        } else {
            found.extend(index.get(&self.word.stem));
        }
        found
    }

    /// The stems of the words that it may be a misspelling of, each with the tools that have such a word. Few typos are
    /// in the first letter, so only one letter's are compared.
    pub fn corrections<'i>(&self, index: &'i Index) -> Matches<'i> {
        if !is_ordinary(self.word) {
            return Vec::new();
        }
        let first_letter = &self.word.stem[..self.word.stem.ceil_char_boundary(1)];
        let stems = index.starting_with(first_letter).filter(|(stem, _)| is_typo_of_stem(self.word, stem));
        let spellings = index.spellings_starting_with(first_letter);
        let spellings = spellings.filter(|(written, ..)| is_typo_of_written(self.word, written));
        stems.chain(spellings.map(|(_, stem, postings)| (stem, postings))).collect()
    }
}

/// A word with a digit is an identifier, and one that is nearly the same identifies something else.
fn is_ordinary(word: &Word) -> bool {
    !word.is_stop_word && word.stem.len() <= MAX_WORD_LENGTH && word.stem.chars().all(char::is_alphabetic)
}

fn is_abbreviation(word: &Word) -> bool {
    !word.is_stop_word && word.stem.chars().count() >= MIN_ABBREVIATION
}
