//! Searching for many strings at once.

use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, MatchKind, packed};

use super::RuleError;

/// Left to itself, `AhoCorasick` may skip ahead to a byte that it guesses is rare, which is several times slower on
/// text in which that byte is common. So the SIMD search is used wherever there are few enough strings for it.
pub enum Finder {
    Simd(packed::Searcher),
    Automaton(AhoCorasick),
}

impl Finder {
    pub fn new(strings: &[String]) -> Result<Self, RuleError> {
        let mut simd = packed::Config::new().match_kind(packed::MatchKind::LeftmostLongest).builder();
        if let Some(searcher) = simd.extend(strings).build() {
            return Ok(Self::Simd(searcher));
        }
        let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(strings);
        automaton.map(Self::Automaton).map_err(|_| RuleError)
    }

    /// The first match that begins at or after `from`. Of two that begin together, it is the longer.
    pub fn find(&self, bytes: &[u8], from: usize) -> Option<Range<usize>> {
        let found = match self {
            Self::Simd(searcher) => searcher.find_in(bytes, (from..bytes.len()).into()),
            Self::Automaton(automaton) => automaton.find(Input::new(bytes).range(from..)),
        };
        found.map(|found| found.range())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_strings_and_many_give_the_same_matches() {
        for fillers in [0, 500] {
            let wanted = ["secret", "secret-key", "key-ring"].map(String::from);
            let strings: Vec<_> = (0..fillers).map(|n| format!("filler-{n}")).chain(wanted).collect();
            let finder = Finder::new(&strings).unwrap();
            let text = format!("{} secret-key-ring", "x".repeat(99));
            assert_eq!(finder.find(text.as_bytes(), 0), Some(100..110));
            assert_eq!(finder.find(text.as_bytes(), 101), Some(107..115));
            assert_eq!(finder.find(text.as_bytes(), text.len()), None);
        }
    }
}
