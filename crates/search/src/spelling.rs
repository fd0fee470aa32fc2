//! Telling a mistyped word or name from a different one.

use strsim::{hamming, osa_distance};

use crate::words::Word;

/// No tool's name should be longer, and the time to compare two names grows with the square of their length.
const MAX_NAME_LENGTH: usize = 128;

/// Whether a word may be a misspelling of one with this stem.
pub fn is_typo_of_stem(word: &Word, stem: &str) -> bool {
    is_near(word, &word.stem, stem) || is_near(word, &word.written, stem)
}

/// Whether a word may be a misspelling of this one. Descriptions say `updates` where a query says `update`.
pub fn is_typo_of_written(word: &Word, written: &str) -> bool {
    [written].into_iter().chain(written.strip_suffix('s')).any(|other| is_near(word, &word.written, other))
}

/// Compares one form of a word with another word. The shorter a word, the more real ones are an edit away.
fn is_near(word: &Word, form: &str, other: &str) -> bool {
    let is_within = |edits| edits_between(form, other, edits).is_some();
    match word.written.chars().count() {
        0..=3 => false,
        // One edit that changes two letters is a swap.
        4 => is_within(1) && hamming(form, other) == Ok(2),
        5..=8 => is_within(1),
        _ => is_within(2),
    }
}

/// The candidates with a name that is a few edits from `asked`, nearest first. Case and punctuation do not count.
pub fn spelled_like<'a, T, const N: usize>(
    asked: &str,
    candidates: impl Iterator<Item = (T, [&'a str; N])>,
) -> Vec<T> {
    let asked = letters(asked);
    let limit = (asked.len() / 4).min(3);
    let mut near: Vec<_> = candidates
        .filter_map(|(candidate, names)| {
            let edits = names.iter().filter_map(|name| edits_between(&asked, &letters(name), limit)).min()?;
            Some((edits, candidate))
        })
        .collect();
    near.sort_by_key(|(edits, _)| *edits);
    near.into_iter().map(|(_, candidate)| candidate).collect()
}

fn letters(name: &str) -> String {
    let kept = name.chars().take(MAX_NAME_LENGTH).filter(|character| character.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}

/// How many insertions, deletions, replacements and swaps turn one text into the other, unless that is over `limit`.
fn edits_between(one: &str, other: &str, limit: usize) -> Option<usize> {
    // An edit takes away one letter and brings in one at most. That rules out most pairs at a fraction of the cost.
    let may_be_near = one.chars().count().abs_diff(other.chars().count()) <= limit
        && (letter_set(one) ^ letter_set(other)).count_ones() as usize <= 2 * limit;
    may_be_near.then(|| osa_distance(one, other)).filter(|edits| *edits <= limit)
}

/// One bit for each letter of the alphabet. Other characters share those bits.
fn letter_set(text: &str) -> u32 {
    text.chars().fold(0, |set, character| set | 1 << (u32::from(character) % u32::BITS))
}
