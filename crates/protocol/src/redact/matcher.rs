//! Finding secrets in text.

use std::{ops::Range, sync::Arc};

use regex::Regex;

use super::{
    RuleError,
    alphabet::Alphabet,
    finder::Finder,
    is_distinctive,
    issued::IssuedTokens,
    spelling::{all_spellings, escaped},
};
use crate::Json;

/// A shorter secret counts only as a word of its own, or it would be found in every other line.
const MIN_ANYWHERE: usize = 6;

pub struct Matcher {
    /// Finds the spellings of the secrets, and each as it stands in JSON within text.
    literals: Finder,
    /// Finds those spellings in a JSON string that has not been decoded, unless an optional escape hides one.
    undecoded: Finder,
    pub alphabet: Alphabet,
    patterns: Vec<Regex>,
    /// These change without the matcher being built again.
    issued: Option<Arc<IssuedTokens>>,
    replacement: &'static str,
    /// The names of the secrets that are not distinctive. If there are none, every match counts.
    pub names: Vec<String>,
}

impl Matcher {
    /// `None` if there is nothing to find.
    pub fn new<'a>(
        secrets: impl Iterator<Item = &'a String>,
        patterns: &[String],
        issued: Option<Arc<IssuedTokens>>,
        replacement: &'static str,
    ) -> Result<Option<Self>, RuleError> {
        let spellings = all_spellings(secrets.map(String::as_str));
        if spellings.is_empty() && patterns.is_empty() && issued.is_none() {
            return Ok(None);
        }
        let literals = Finder::new(&spellings)?;
        let in_json: Vec<_> = spellings.iter().map(|spelling| escaped(spelling)).collect();
        let undecoded = Finder::new(&in_json)?;
        let patterns = patterns.iter().map(|pattern| Regex::new(pattern).map_err(|_| RuleError));
        let patterns = patterns.collect::<Result<_, _>>()?;
        let alphabet = Alphabet::of(&spellings);
        Ok(Some(Self { literals, undecoded, alphabet, patterns, issued, replacement, names: Vec::new() }))
    }

    /// Whether a match counts: a secret that could be ordinary text needs its name, or a URL, around it.
    fn is_secret_in_context(&self, text: &str, range: &Range<usize>) -> bool {
        if self.names.is_empty() || is_distinctive(&text[range.clone()]) {
            return true;
        }
        let before = &text[..range.start];
        let after = &text[range.end..];
        let name = before.trim_end_matches(['"', '\'', '\\', ' ', '=', ':']);
        let is_assigned =
            before[name.len()..].contains(['=', ':']) && !after.starts_with(char::is_alphanumeric);
        is_assigned && self.names.iter().any(|known| name.ends_with(known))
            || before.ends_with(':') && after.starts_with('@')
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether JSON text could hold a match, judged without decoding it.
    pub fn could_match(&self, json: &Json, with_patterns: bool) -> bool {
        with_patterns && self.has_patterns()
            || self.is_literally_in(json)
            || self.alphabet.may_be_escaped_in(json)
            || self.issued.as_ref().is_some_and(|issued| issued.could_be_in(json))
    }

    /// Whether a secret stands anywhere in JSON text, with only the escapes that it needs.
    pub fn is_literally_in(&self, json: &Json) -> bool {
        self.undecoded.find(json.text().as_bytes(), 0).is_some()
    }

    /// The text with every match replaced, or `None` if there is none.
    pub fn replace(&self, text: &str, with_patterns: bool) -> Option<String> {
        let mut found: Vec<Range<usize>> = self.literal_matches(text).collect();
        found.extend(self.token_matches(text.as_bytes()));
        let matches =
            self.patterns.iter().filter(|_| with_patterns).flat_map(|pattern| pattern.find_iter(text));
        found.extend(matches.map(|found| found.range()).filter(|range| !range.is_empty()));
        found.sort_unstable_by_key(|range| range.start);
        let mut redacted = None::<String>;
        let mut done = 0;
        for range in found {
            if redacted.is_none() || range.start >= done {
                redacted.get_or_insert_default().extend([&text[done..range.start], self.replacement]);
            }
            done = done.max(range.end);
        }
        redacted.map(|redacted| redacted + &text[done..])
    }

    /// The bytes with every known secret replaced, or `None` if they hold none. They need not be text.
    pub fn replace_in_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.literals.find(bytes, 0).or_else(|| self.token_matches(bytes).pop())?;
        let mut redacted = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            let replaced = self.replace(chunk.valid(), false);
            redacted.extend(replaced.as_deref().unwrap_or(chunk.valid()).as_bytes());
            redacted.extend(chunk.invalid());
        }
        (redacted != bytes).then_some(redacted)
    }

    fn token_matches(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.issued.as_ref().map(|issued| issued.matches(text)).unwrap_or_default()
    }

    /// Each search starts just inside the last match, because one secret may begin within another.
    fn literal_matches(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let next = move |from: usize| self.literals.find(text.as_bytes(), from);
        let is_word = move |range: &Range<usize>| {
            !text[..range.start].ends_with(char::is_alphanumeric)
                && !text[range.end..].starts_with(char::is_alphanumeric)
        };
        std::iter::successors(next(0), move |last| next(last.start + 1))
            .filter(move |range| range.len() >= MIN_ANYWHERE || is_word(range))
            .filter(move |range| self.is_secret_in_context(text, range))
    }
}
