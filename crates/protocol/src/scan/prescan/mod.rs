//! Checking a large message 64 bytes at a time as it arrives, so that the scanner can pass over most of it.
//!
//! A prescan rejects nothing: it lists the large values that are valid, and the scanner skips each when it gets there.
//! After any error it lists none. It also gives up at a line break or a tab between tokens, at nesting over 62 levels
//! deep, and sometimes at a number over 64 bytes long.

mod block;
mod escapes;
mod grammar;
#[cfg(test)]
mod tests;
mod tokens;

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

use self::{
    block::{BLOCKS, Block, CHUNK, Window},
    escapes::Escapes,
    grammar::Grammar,
    tokens::{Lexer, Tokens, parity},
};
use super::Findings;

/// A shorter value is left to the scanner, so that the list of values is small beside their text.
const MIN_LISTED_BYTES: usize = 512;

/// The large arrays and objects in the `params` or `result` of a message, which are known to be valid.
#[derive(Debug, PartialEq, Eq)]
pub struct ValidValues {
    values: Vec<Range<usize>>,
    /// What was noticed in the whole message, which has to be assumed of each value.
    findings: Findings,
}

impl ValidValues {
    pub const NONE: Self = Self { values: Vec::new(), findings: Findings::NONE };

    /// The end of the value that starts here, and what it may hold.
    #[inline]
    pub fn value_at(&self, start: usize) -> Option<(usize, Findings)> {
        let index = self.values.binary_search_by_key(&start, |value| value.start).ok()?;
        Some((self.values[index].end, self.findings))
    }
}

/// A check of some text that may still grow.
#[derive(Debug, Default)]
pub struct Prescan {
    /// How many bytes have been read.
    done: usize,
    escapes: Escapes,
    lexer: Lexer,
    grammar: Grammar,
    has_failed: bool,
    /// Where the value that is under way began.
    start: Option<usize>,
    values: Vec<Range<usize>>,
}

impl Prescan {
    /// The scanner is done with a shorter message sooner.
    pub const MIN_BYTES: usize = 4096;

    /// Goes on through the same text, which has grown.
    pub fn extend(&mut self, text: &[u8]) {
        self.read(Level::new(), &text[self.done..]);
    }

    /// Goes on to the end of the text, whose trailing whitespace may have been trimmed since.
    pub fn finish(self, text: &[u8]) -> ValidValues {
        self.finish_at(Level::new(), text)
    }

    fn finish_at(mut self, level: Level, text: &[u8]) -> ValidValues {
        self.read(level, text.get(self.done..).unwrap_or_default());
        while !self.has_failed && self.done < text.len() {
            let rest = &text[self.done..];
            let mut padded = [b' '; size_of::<Window>()];
            padded[..rest.len()].copy_from_slice(rest);
            self.read(level, &padded);
        }
        let findings = Findings { escaped: self.escapes.found(), has_uri: self.lexer.uris != 0 };
        if self.has_failed { ValidValues::NONE } else { ValidValues { values: self.values, findings } }
    }

    fn read(&mut self, level: Level, unread: &[u8]) {
        self.has_failed = self.has_failed || !dispatch!(level, simd => self.read_chunks(simd, unread));
    }

    /// Reads each chunk that has a whole window, and returns whether all of them are valid.
    #[inline(always)]
    fn read_chunks<S: Simd>(&mut self, simd: S, mut unread: &[u8]) -> bool {
        while let Some(window) = unread.first_chunk() {
            // The checks work on copies, which can stay in registers.
            let mut escapes = self.escapes;
            let mut quotes = [0; BLOCKS];
            let mut least = u8x64::splat(simd, b' ');
            for (index, quotes) in quotes.iter_mut().enumerate() {
                let block = Block::of(simd, window, index);
                *quotes = escapes.read(block);
                least = least.min(block.ahead(0));
            }
            self.escapes = escapes;
            if quotes.iter().fold(0, |all, some| all | some) != 0 || !self.lexer.is_in_string() {
                self.read_tokens(simd, window, quotes);
            }
            if escapes.errors | self.grammar.errors | least.simd_lt(b' ').to_bitmask() != 0 {
                return false;
            }
            unread = &unread[CHUNK..];
            self.done += CHUNK;
        }
        true
    }

    #[inline(always)]
    fn read_tokens<S: Simd>(&mut self, simd: S, window: &Window, quotes: [u64; BLOCKS]) {
        let Self { mut lexer, mut grammar, .. } = *self;
        let mut blocks = [Tokens::default(); BLOCKS];
        let mut parities = quotes;
        parities.iter_mut().for_each(|bits| *bits = parity(*bits));
        for (index, tokens) in blocks.iter_mut().enumerate() {
            *tokens = lexer.read(Block::of(simd, window, index), quotes[index], parities[index]);
        }
        grammar.read(window, &blocks, |position| self.note_boundary(self.done + position));
        (self.lexer, self.grammar) = (lexer, grammar);
    }

    #[cold]
    fn note_boundary(&mut self, at: usize) {
        match self.start.take() {
            None => self.start = Some(at),
            Some(start) if at - start < MIN_LISTED_BYTES => {}
            Some(start) => self.values.push(start..at + 1),
        }
    }
}
