//! Checking the order of tokens. Only brackets and scalars are visited one by one.

use super::{
    block::{BLOCKS, WIDTH, Window, places},
    tokens::Tokens,
};
use crate::scan::scalar;

/// The level of the values that a message carries: those in its `params` or `result`.
const CARRIED_LEVEL: u32 = 3;

/// What the tokens so far leave to the next.
#[derive(Clone, Copy, Debug)]
pub struct Grammar {
    /// A one, and below it a bit for each open bracket, which is set for an object's.
    stack: u64,
    /// Whether the last token was of each kind.
    after_opening: bool,
    after_comma: bool,
    after_colon: bool,
    after_name: bool,
    /// Not zero once a token has been wrong.
    pub flaws: u64,
}

impl Default for Grammar {
    /// A text begins with a value, as does what follows a colon.
    fn default() -> Self {
        Self {
            stack: 1,
            after_opening: false,
            after_comma: false,
            after_colon: true,
            after_name: false,
            flaws: 0,
        }
    }
}

impl Grammar {
    /// Checks the next stretch. `edge` is told of each bracket in it that begins or ends a carried value.
    #[inline(always)]
    pub fn read(&mut self, window: &Window, blocks: &[Tokens; BLOCKS], mut edge: impl FnMut(usize)) {
        for (index, tokens) in blocks.iter().enumerate() {
            for place in places(tokens.scalar_starts) {
                self.flaws |= u64::from(!is_scalar(&window[index * WIDTH + place..]));
            }
        }
        for (index, tokens) in blocks.iter().enumerate() {
            let start = index * WIDTH;
            let in_object = self.pair(&window[start..][..WIDTH], tokens, |place| edge(start + place));
            self.order(tokens, in_object);
        }
    }

    /// Pairs a block's brackets. Returns the bytes that come directly in an object.
    #[inline(always)]
    fn pair(&mut self, bytes: &[u8], tokens: &Tokens, mut edge: impl FnMut(usize)) -> u64 {
        let mut in_object = (self.stack & 1).wrapping_neg();
        for place in places(tokens.openings | tokens.closings) {
            let (opens, curly) = (tokens.openings >> place & 1 == 1, u64::from(bytes[place] >> 5 & 1));
            let inner = if opens { self.stack << 1 | curly } else { self.stack };
            let outer = inner >> 1;
            self.stack = if opens { inner } else { outer };
            // The wrong kind of bracket, or a stack that is full.
            self.flaws |= (inner ^ curly) & (1 | 1 << (u64::BITS - 1));
            in_object ^= ((inner ^ outer) & 1).wrapping_neg() << 1 << place;
            if inner >> CARRIED_LEVEL == 1 {
                edge(place);
            }
        }
        in_object
    }

    /// A value has to begin just where one is due, a name to be a string, and a colon to come just after a name.
    #[inline(always)]
    fn order(&mut self, tokens: &Tokens, in_object: u64) {
        let firsts = next(tokens.openings, tokens.blanks, &mut self.after_opening) & !tokens.closings;
        let elements = firsts | next(tokens.commas, tokens.blanks, &mut self.after_comma);
        let values = next(tokens.colons, tokens.blanks, &mut self.after_colon);
        let names = elements & in_object;
        self.flaws |= (elements | values) ^ (tokens.string_starts | tokens.scalar_starts | tokens.openings);
        self.flaws |= names & !tokens.string_starts;
        self.flaws |= next(names, tokens.strings | tokens.blanks, &mut self.after_name) ^ tokens.colons;
    }
}

/// Whether these bytes begin with a scalar, and with nothing that could pass for more of it.
#[inline(always)]
fn is_scalar(bytes: &[u8]) -> bool {
    scalar::length(bytes).is_some_and(|length| matches!(bytes.get(length), Some(b',' | b']' | b'}' | b' ')))
}

/// The first byte after each of some tokens that is not to be passed over. A carry runs there through those that
/// are, and on into the next block.
#[inline(always)]
fn next(tokens: u64, passed: u64, carry: &mut bool) -> u64 {
    let reached;
    (reached, *carry) = tokens.carrying_add(tokens | passed, *carry);
    reached & !passed
}
