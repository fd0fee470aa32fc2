//! Finding the tokens of a block.

use fearless_simd::prelude::*;

use super::block::{Block, WIDTH};

/// What each byte of a block is. No mask but the first has a byte of a string.
#[derive(Clone, Copy, Default)]
pub struct Tokens {
    /// The bytes of strings, with their quotes.
    pub strings: u64,
    pub string_starts: u64,
    /// The first of each run of bytes that are none of the others.
    pub scalar_starts: u64,
    pub openings: u64,
    pub closings: u64,
    pub commas: u64,
    pub colons: u64,
    pub blanks: u64,
}

/// The state of the lexer that is carried from one block to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lexer {
    /// All ones inside a string, and otherwise zero.
    in_string: u64,
    in_scalar: bool,
    /// Not zero once there has been the string `"uri"`.
    pub uris: u64,
}

impl Lexer {
    pub fn is_in_string(&self) -> bool {
        self.in_string != 0
    }

    /// Reads the next block, whose unescaped quotes and their [`parity`] are known.
    #[inline(always)]
    pub fn read<S: Simd>(&mut self, block: Block<'_, S>, quotes: u64, parity: u64) -> Tokens {
        let inside = parity ^ self.in_string;
        self.in_string = (inside >> (WIDTH - 1)).wrapping_neg();
        let strings = inside | quotes;
        let string_starts = inside & quotes;

        // The two kinds of bracket differ in one bit.
        let curled = block.ahead(0) | 0x20;
        let openings = curled.simd_eq(b'{').to_bitmask() & !strings;
        let closings = curled.simd_eq(b'}').to_bitmask() & !strings;
        let commas = block.any_of(b",") & !strings;
        let colons = block.any_of(b":") & !strings;
        let blanks = block.any_of(b" ") & !strings;

        let scalars = !(strings | openings | closings | commas | colons | blanks);
        let scalar_starts = scalars & !(scalars << 1 | u64::from(self.in_scalar));
        self.in_scalar = scalars >> (WIDTH - 1) == 1;

        self.uris |= string_starts & block.before(b"uri\"");
        Tokens { strings, string_starts, scalar_starts, openings, closings, commas, colons, blanks }
    }
}

/// The bits that have an odd number of these at or below them.
#[inline(always)]
pub fn parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, reach| bits ^ bits << reach)
}
