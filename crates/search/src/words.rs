//! From text to the words that are indexed and looked up.

use std::borrow::Cow;

use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

use crate::stop_words::is_stop_word;

/// A word of a text, in lower case.
pub struct Word {
    pub written: String,
    /// What it has in common with its other forms, such as `creat` for `creating`.
    pub stem: String,
    pub is_stop_word: bool,
}

impl Word {
    pub fn new(text: &str) -> Self {
        let written = text.to_lowercase();
        let is_english = written.bytes().all(|byte| byte.is_ascii_lowercase());
        let stem = if is_english { english_stem(&written) } else { written.clone() };
        Self { is_stop_word: is_stop_word(&written), written, stem }
    }
}

fn english_stem(word: &str) -> String {
    let stem = Stemmer::create(Algorithm::English).stem(word);
    // The stemmer keeps an `s` unless a vowel comes earlier, so it misses the plurals of `pdf` and `pr`.
    let has_vowel = stem.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    stem.strip_suffix('s').filter(|rest| rest.len() > 1 && !has_vowel).unwrap_or(&stem).to_owned()
}

/// Splits text at punctuation, and within names like `camelCase` and `HTTPServer`.
pub fn words(text: &str) -> Vec<Word> {
    let mut words = Vec::new();
    for piece in pieces(&normalize(text)) {
        if piece.starts_with(is_cjk) {
            words.extend(cjk_words(piece).map(Word::new));
        } else {
            words.push(Word::new(piece));
        }
    }
    words
}

/// What [`words`] splits at a capital, put together again, since people write `github` for `GitHub`. A longer name
/// also gives each pair of neighbours, which finds the same word in `listGitHubIssues`.
pub fn unsplit_words(text: &str) -> Vec<Word> {
    let mut words = Vec::new();
    for run in normalize(text).split(|character: char| !character.is_alphanumeric() || is_cjk(character)) {
        let parts: Vec<_> = split_at_case_and_script(run).collect();
        words.extend(parts.windows(2).map(|pair| Word::new(&pair.concat())));
        if parts.len() > 2 {
            words.push(Word::new(run));
        }
    }
    words
}

/// A name as ordinary text: `list pull requests` for `listPullRequests`.
pub fn spaced(name: &str) -> String {
    pieces(name).collect::<Vec<_>>().join(" ").to_lowercase()
}

/// The stems, each after a space, so that one phrase can end in another only at a word's boundary.
pub fn phrase(words: &[Word]) -> String {
    words.iter().flat_map(|word| [" ", &word.stem]).collect()
}

/// Drops accents, and gives full-width and half-width characters their usual forms.
fn normalize(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    text.nfkd().filter(|character| !matches!(character, '\u{300}'..='\u{36f}')).nfc().collect()
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric()).flat_map(split_at_case_and_script)
}

fn split_at_case_and_script(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut characters = rest.char_indices().peekable();
        let (_, mut previous) = characters.next()?;
        let mut end = rest.len();
        while let Some((at, character)) = characters.next() {
            // The `s` of `URLs` starts no word.
            let opens_word = characters
                .peek()
                .is_some_and(|&(next_at, next)| next.is_lowercase() && &rest[next_at..] != "s");
            let changes_case = character.is_uppercase() && (!previous.is_uppercase() || opens_word);
            if changes_case || is_cjk(character) != is_cjk(previous) {
                end = at;
                break;
            }
            previous = character;
        }
        let piece;
        (piece, rest) = rest.split_at(end);
        Some(piece)
    })
}

/// Chinese and Japanese have no spaces, and Korean joins particles to its words. So each pair of neighbouring
/// characters counts as a word, which needs no dictionary. A Chinese character has a meaning alone too.
fn cjk_words(run: &str) -> impl Iterator<Item = &str> {
    run.char_indices().flat_map(move |(at, first)| {
        let middle = at + first.len_utf8();
        let single = Some(&run[at..middle]).filter(|single| is_han(first) || *single == run);
        let pair = run[middle..].chars().next().map(|second| &run[at..middle + second.len_utf8()]);
        single.into_iter().chain(pair)
    })
}

fn is_cjk(character: char) -> bool {
    let is_kana = matches!(character, '\u{3040}'..='\u{30ff}');
    let is_hangul = matches!(character, '\u{ac00}'..='\u{d7af}');
    is_han(character) || is_kana || is_hangul
}

fn is_han(character: char) -> bool {
    matches!(character, '々' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3ffff}')
}
