//! Finding where a JSON string ends.
//!
//! A long one is taken a block at a time, and a word at a time only where a block has something unusual in it.

use super::Escaped;

/// The bytes that are checked at once.
pub const BLOCK: usize = 32;

pub struct End {
    /// Just past the closing quote.
    pub at: usize,
    pub escaped: Escaped,
}

/// The end of the string whose quote is at `start`, if it is a valid one.
pub fn end(bytes: &[u8], start: usize) -> Option<End> {
    let mut at = start + 1;
    let mut escaped = Escaped::Nothing;
    let mut unusual_until = at + BLOCK / 2;
    loop {
        // A block must not begin after an escaped backslash, which it would take for an open escape.
        while at < unusual_until || bytes[at - 1] == b'\\' {
            escaped = escaped.max(Escaped::first_in(&bytes[at..]));
            at += match bytes[at..] {
                [b'"', ..] => return Some(End { at: at + 1, escaped }),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [] | [..b' ' | b'\\', ..] => return None,
                _ => bytes[at..].first_chunk().map_or(1, plain_prefix_of_word),
            };
        }
        while bytes[at - 1..].first_chunk().is_some_and(is_usual) {
            at += BLOCK;
        }
        unusual_until = at + BLOCK;
        at -= usize::from(bytes[at - 1] == b'\\');
    }
}

/// How many bytes come before a closing quote, if they are few and have no escape.
#[inline(always)]
pub fn short_and_plain(bytes: &[u8]) -> Option<usize> {
    let block: &[u8; 2 * BLOCK] = bytes.first_chunk()?;
    let length = plain_prefix(block);
    (block.get(length) == Some(&b'"')).then_some(length)
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub fn plain_prefix(bytes: &[u8]) -> usize {
    let mut length = 0;
    while let Some(word) = bytes[length..].first_chunk() {
        match plain_prefix_of_word(word) {
            8 => length += 8,
            rest => return length + rest,
        }
    }
    length + bytes[length..].iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\')).count()
}

/// A word with this byte in each of its positions.
pub const fn repeated(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// [`plain_prefix`] for eight bytes at once. A subtraction's borrow disturbs only the bytes after the first match.
fn plain_prefix_of_word(bytes: &[u8; 8]) -> usize {
    let word = u64::from_le_bytes(*bytes);
    let below = |word: u64, limit| word.wrapping_sub(repeated(limit)) & !word & repeated(0x80);
    let special = below(word, b' ') | below(word ^ repeated(b'"'), 1) | below(word ^ repeated(b'\\'), 1);
    special.trailing_zeros() as usize / 8
}

/// Whether all but the first of these bytes are ordinary text or the commonest escapes. It has no branches, so
/// that the compiler can use vector instructions.
fn is_usual(bytes: &[u8; 1 + BLOCK]) -> bool {
    let mut unusual = 0;
    for index in 0..BLOCK {
        let is_escaped = bytes[index] == b'\\';
        let byte = bytes[index + 1];
        let is_escape = (byte == b'"') | (byte == b'n') | (byte == b'r') | (byte == b't');
        let is_text = (byte >= b' ') & (byte != b'"');
        unusual |= u8::from(is_escaped & !is_escape | !is_escaped & !is_text);
    }
    unusual == 0
}
