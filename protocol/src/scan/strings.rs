//! Finding where a JSON string ends.
//!
//! Most of a large message is strings, so they are taken a block at a time, and a word at a time only where a
//! block has something unusual in it.

use multiversion::multiversion;

/// The bytes that are judged at once.
pub const BLOCK: usize = 32;
/// The bytes that a survey has one verdict on.
const STRETCH: usize = 32 * BLOCK;

/// Which stretches of some text hold nothing that could end or spoil a string. That does not depend on where
/// strings begin, so it can be found out before the text is whole.
#[derive(Debug, Default)]
pub struct Survey(Vec<bool>);

impl Survey {
    pub const NONE: &Self = &Self(Vec::new());

    /// Goes on through the same text, which has grown.
    pub fn extend(&mut self, text: &[u8]) {
        let starts = (self.0.len()..text.len() / STRETCH).map(|stretch| stretch * STRETCH);
        self.0.extend(
            starts.map(|start| start > 0 && text[start - 1..].first_chunk().is_some_and(is_usual_stretch)),
        );
    }

    /// The first position from here on that it does not vouch for.
    pub fn past_usual(&self, mut at: usize) -> usize {
        while self.0.get(at / STRETCH) == Some(&true) {
            at += STRETCH - at % STRETCH;
        }
        at
    }
}

pub struct End {
    /// Just past the closing quote.
    pub at: usize,
    /// Whether the string has a `\u` or a `\/`.
    pub has_free_escape: bool,
}

/// The end of the string whose quote is at `start`, if it is a valid one.
pub fn end(bytes: &[u8], start: usize, survey: &Survey) -> Option<End> {
    let (mut at, mut has_free_escape) = (start + 1, false);
    let mut unusual_until = at + BLOCK / 2;
    loop {
        // A block must not begin after an escaped backslash, which it would take for an open escape.
        while at < unusual_until || bytes[at - 1] == b'\\' {
            has_free_escape |= matches!(bytes[at..], [b'\\', b'u' | b'/', ..]);
            at += match bytes[at..] {
                [b'"', ..] => return Some(End { at: at + 1, has_free_escape }),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [] | [..b' ' | b'\\', ..] => return None,
                _ => bytes[at..].first_chunk().map_or(1, plain_prefix_of_word),
            };
        }
        while bytes[at - 1..].first_chunk().is_some_and(is_usual::<{ BLOCK + 1 }>) {
            // It may have gone on into blanks that were then trimmed off.
            at = survey.past_usual(at + BLOCK).min(bytes.len());
        }
        unusual_until = at + BLOCK;
        at -= usize::from(bytes[at - 1] == b'\\');
    }
}

/// How many bytes come before the first quote, backslash or control character.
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

/// The same for eight bytes at once. A subtraction borrows only from the bytes after the first such one.
fn plain_prefix_of_word(bytes: &[u8; 8]) -> usize {
    let (word, all) = (u64::from_le_bytes(*bytes), |byte| u64::from_le_bytes([byte; 8]));
    let below = |word: u64, limit| word.wrapping_sub(all(limit)) & !word & all(0x80);
    let special = below(word, b' ') | below(word ^ all(b'"'), 1) | below(word ^ all(b'\\'), 1);
    special.trailing_zeros() as usize / 8
}

/// Whether all but the first of these bytes are ordinary text or the commonest escapes. It has no branches,
/// so that the compiler can use vector instructions.
#[inline(always)]
fn is_usual<const LENGTH: usize>(bytes: &[u8; LENGTH]) -> bool {
    let mut unusual = 0;
    for index in 0..LENGTH - 1 {
        let (is_escaped, byte) = (bytes[index] == b'\\', bytes[index + 1]);
        let is_escape = (byte == b'"') | (byte == b'n') | (byte == b'r') | (byte == b't');
        let is_text = (byte >= b' ') & (byte != b'"');
        unusual |= u8::from(is_escaped & !is_escape | !is_escaped & !is_text);
    }
    unusual == 0
}

/// The same, twice as fast where the processor has wider vectors than a build may assume.
#[multiversion(targets("x86_64+avx2"))]
fn is_usual_stretch(bytes: &[u8; STRETCH + 1]) -> bool {
    is_usual(bytes)
}
