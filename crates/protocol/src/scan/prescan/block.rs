//! Bytes that are checked at once. Bit `n` of a mask is about the byte at index `n` of its block.

use fearless_simd::{prelude::*, u8x64};

/// The bytes in a block: one for each bit of a mask.
pub const WIDTH: usize = u64::BITS as usize;
/// The blocks in a chunk. Each check goes through all of them before the next begins, which keeps loops small.
pub const BLOCKS: usize = 16;
pub const CHUNK: usize = BLOCKS * WIDTH;

/// A chunk, and what follows it: enough for the end of an escape, a name or any likely number.
pub type Window = [u8; CHUNK + WIDTH];

#[derive(Clone, Copy)]
pub struct Block<'a, S> {
    simd: S,
    /// The block's bytes, and those of the next block.
    bytes: &'a [u8],
}

impl<'a, S: Simd> Block<'a, S> {
    #[inline(always)]
    pub fn of(simd: S, window: &'a Window, index: usize) -> Self {
        Self { simd, bytes: &window[index * WIDTH..][..2 * WIDTH] }
    }

    /// The bytes that lie `offset` after each byte of the block.
    #[inline(always)]
    pub fn ahead(self, offset: usize) -> u8x64<S> {
        u8x64::from_slice(self.simd, &self.bytes[offset..][..WIDTH])
    }

    /// The bytes that are one of these.
    #[inline(always)]
    pub fn any_of<const N: usize>(self, wanted: &[u8; N]) -> u64 {
        let mut found = self.ahead(0).simd_eq(wanted[0]);
        for &other in &wanted[1..] {
            found |= self.ahead(0).simd_eq(other);
        }
        found.to_bitmask()
    }

    /// The bytes that this word follows.
    #[inline(always)]
    pub fn before<const N: usize>(self, word: &[u8; N]) -> u64 {
        let mut found = self.ahead(1).simd_eq(word[0]);
        for (position, &letter) in word.iter().enumerate().skip(1) {
            found &= self.ahead(1 + position).simd_eq(letter);
        }
        found.to_bitmask()
    }
}

/// The positions of a mask's bits.
#[inline(always)]
pub fn positions(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        position
    })
}
