//! The tokens that issuers have given to callers. There may be tens of thousands, and some change every second.

use std::{ops::Range, time::Instant};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{
    MAX_LEARNED,
    alphabet::Alphabet,
    index::StringIndex,
    is_distinctive,
    recent::RecentSecrets,
    spelling::{all_spellings, escaped},
};
use crate::Json;

#[derive(Default)]
pub struct IssuedTokens(RwLock<Known>);

#[derive(Default)]
struct Known {
    by_owner: HashMap<String, RecentSecrets>,
    index: StringIndex,
    /// Every character that a token has ever had.
    alphabet: Alphabet,
}

/// The spellings of a token, both in text and in a JSON string that has not been decoded.
fn indexed(token: &str) -> Vec<String> {
    let mut spellings = all_spellings([token]);
    spellings.extend(spellings.iter().map(|spelling| escaped(spelling)).collect::<Vec<_>>());
    spellings.sort_unstable();
    spellings.dedup();
    spellings
}

fn remove_from(index: &mut StringIndex, tokens: &[String]) {
    tokens.iter().flat_map(|token| indexed(token)).for_each(|spelling| index.remove(spelling.as_bytes()));
}

impl IssuedTokens {
    pub fn learn<'a>(&self, owner: &str, tokens: impl IntoIterator<Item = &'a str>) {
        let Known { by_owner, index, alphabet } = &mut *self.0.write();
        let recent = by_owner.entry(owner.to_owned()).or_default();
        for token in tokens {
            if is_distinctive(token) && recent.note(token) {
                let spellings = indexed(token);
                alphabet.extend(&spellings);
                spellings.iter().for_each(|spelling| index.add(spelling.as_bytes()));
            }
        }
        remove_from(index, &recent.keep_latest(MAX_LEARNED));
    }

    pub fn keep_since(&self, time: Instant) {
        let Known { by_owner, index, .. } = &mut *self.0.write();
        by_owner.retain(|_, recent| {
            remove_from(index, &recent.keep_since(time));
            !recent.is_empty()
        });
    }

    pub fn matches(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.0.read().index.matches(text)
    }

    /// Whether JSON text could hold a token, judged without decoding it.
    pub fn could_be_in(&self, json: &Json) -> bool {
        let known = self.0.read();
        !known.index.matches(json.text().as_bytes()).is_empty() || known.alphabet.may_be_escaped_in(json)
    }
}
