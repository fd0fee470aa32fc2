//! Checking the order of tokens. Only brackets and scalars are visited one by one.

use super::{
    block::{BLOCKS, WIDTH, Window, positions},
    tokens::Tokens,
};
use crate::scan::scalar;

/// The level of the values that a message carries: those in its `params` or `result`.
const PAYLOAD_LEVEL: u32 = 3;

/// The state of the grammar that is carried from one block to the next.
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
    pub errors: u64,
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
            errors: 0,
        }
    }
}

impl Grammar {
    /// Checks the next chunk. `boundary` is told of each bracket in it that begins or ends a value at the [`PAYLOAD_LEVEL`].
    #[inline(always)]
    pub fn read(&mut self, window: &Window, blocks: &[Tokens; BLOCKS], mut boundary: impl FnMut(usize)) {
        for (index, tokens) in blocks.iter().enumerate() {
            for position in positions(tokens.scalar_starts) {
                self.errors |= u64::from(!is_scalar(&window[index * WIDTH + position..]));
            }
        }
        for (index, tokens) in blocks.iter().enumerate() {
            let start = index * WIDTH;
            let in_object =
                self.pair(&window[start..][..WIDTH], tokens, |position| boundary(start + position));
            self.order(tokens, in_object);
        }
    }

    /// Pairs a block's brackets. Returns the bytes that come directly in an object.
    #[inline(always)]
    fn pair(&mut self, bytes: &[u8], tokens: &Tokens, mut boundary: impl FnMut(usize)) -> u64 {
        let mut in_object = (self.stack & 1).wrapping_neg();
        for position in positions(tokens.openings | tokens.closings) {
            let opens = tokens.openings >> position & 1 == 1;
            let curly = u64::from(bytes[position] >> 5 & 1);
            let inner = if opens { self.stack << 1 | curly } else { self.stack };
            let outer = inner >> 1;
            self.stack = if opens { inner } else { outer };
            // The wrong kind of bracket, or a stack that is full.
            self.errors |= (inner ^ curly) & (1 | 1 << (u64::BITS - 1));
            in_object ^= ((inner ^ outer) & 1).wrapping_neg() << 1 << position;
            if inner >> PAYLOAD_LEVEL == 1 {
                boundary(position);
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
        self.errors |= (elements | values) ^ (tokens.string_starts | tokens.scalar_starts | tokens.openings);
        self.errors |= names & !tokens.string_starts;
        self.errors |= next(names, tokens.strings | tokens.blanks, &mut self.after_name) ^ tokens.colons;
    }
}

/// Whether these bytes begin with a scalar, and with nothing that could pass for more of it.
#[inline(always)]
fn is_scalar(bytes: &[u8]) -> bool {
    scalar::length(bytes).is_some_and(|length| matches!(bytes.get(length), Some(b',' | b']' | b'}' | b' ')))
}

/// For each of the `tokens`, the next byte that is not in `skipped`. The carry of an addition runs through the skipped
/// bytes, and on into the next block.
#[inline(always)]
fn next(tokens: u64, skipped: u64, carry: &mut bool) -> u64 {
    let reached;
    (reached, *carry) = tokens.carrying_add(tokens | skipped, *carry);
    reached & !skipped
}
