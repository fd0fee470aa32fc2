//! Checking escapes, to tell the quotes that begin or end a string from escaped ones.

use fearless_simd::prelude::*;

use super::block::{Block, WIDTH};
use crate::scan::Escaped;

/// The state of escapes that is carried from one block to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Escapes {
    /// Whether the last byte began an escape.
    is_open: bool,
    /// The first bytes of the next block that have to come before a digit of a `\u`.
    digits_due: u64,
    /// Not zero once there has been a `\u`.
    units: u64,
    /// Not zero once an optional escape has stood for an ASCII character.
    optional_ascii: u64,
    pub errors: u64,
}

impl Escapes {
    /// Checks the next block, and returns the quotes in it that are not escaped.
    #[inline(always)]
    pub fn read<S: Simd>(&mut self, block: Block<'_, S>) -> u64 {
        let backslashes = block.any_of(b"\\");
        let quotes = block.any_of(b"\"");
        let escaped = escaped(backslashes, &mut self.is_open);
        let rare = escaped & !(quotes | backslashes | block.any_of(b"nrt"));
        if rare | self.digits_due != 0 {
            self.read_rare(block, rare);
        }
        quotes & !escaped
    }

    #[inline(always)]
    fn read_rare<S: Simd>(&mut self, block: Block<'_, S>, rare: u64) {
        let units = rare & block.any_of(b"u");
        if rare != units {
            self.optional_ascii |= rare & block.any_of(b"/");
            self.errors |= rare & !block.any_of(b"u/bf");
        }
        let (first, second, third) = (block.ahead(1), block.ahead(2), block.ahead(3));
        let before_digit = ((first - b'0').simd_le(9) | ((first | 0x20) - b'a').simd_le(5)).to_bitmask();
        self.errors |= (units | units << 1 | units << 2 | units << 3 | self.digits_due) & !before_digit;
        self.digits_due = units >> (WIDTH - 1) | units >> (WIDTH - 2) | units >> (WIDTH - 3);
        self.units |= units;
        // No digit is below `0`, so this is `00` and then at most `7`.
        self.optional_ascii |= units & first.max(second).max(third - 7).simd_eq(b'0').to_bitmask();
    }

    pub fn found(&self) -> Escaped {
        match (self.units, self.optional_ascii) {
            (0, 0) => Escaped::Nothing,
            (_, 0) => Escaped::NonAscii,
            _ => Escaped::Anything,
        }
    }
}

/// The bytes that a backslash escapes. `is_open` says that of the first, and then of the one after the last.
///
/// Every second byte from the start of a run is one. Adding its first bit to a run clears it, which sets the runs
/// that start at even positions apart from the others.
#[inline(always)]
fn escaped(backslashes: u64, is_open: &mut bool) -> u64 {
    const EVEN: u64 = u64::MAX / 3;

    let runs = backslashes & !u64::from(*is_open);
    let even_runs = runs & !runs.wrapping_add(runs & !(runs << 1) & EVEN);
    let opening = runs & (even_runs ^ !EVEN);
    opening << 1 | u64::from(std::mem::replace(is_open, opening >> (WIDTH - 1) == 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

        #[test]
        fn escaped_bytes_are_those_that_a_walk_finds(some: u64, more: u64, was_open: bool) {
            let backslashes = some | more;
            let mut is_open = was_open;
            let mut expected = 0;
            for bit in 0..WIDTH {
                expected |= u64::from(is_open) << bit;
                is_open = !is_open && backslashes >> bit & 1 == 1;
            }
            let mut after = was_open;
            prop_assert_eq!((escaped(backslashes, &mut after), after), (expected, is_open));
        }
    }
}
