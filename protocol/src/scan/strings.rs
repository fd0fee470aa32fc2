//! Finding where a JSON string ends.
//!
//! Most of a large message is strings, so they are taken a block at a time, and a word at a time only where a
//! block has something unusual in it.

use multiversion::multiversion;

/// The bytes that are judged at once.
pub const BLOCK: usize = 32;
/// The bytes that a survey has one verdict on.
const STRETCH: usize = 32 * BLOCK;
/// The digits of a `\u`.
const DIGITS: usize = 4;

/// What some JSON may spell with `\u` or `\/`: the escapes that a writer is free to use or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Escaped {
    Nothing,
    NonAscii,
    Anything,
}

impl Escaped {
    /// What is at the start of these bytes.
    fn first_in(bytes: &[u8]) -> Self {
        match bytes {
            [b'\\', b'/', ..] | [b'\\', b'u', b'0', b'0', ..b'8', ..] => Self::Anything,
            [b'\\', b'u', ..] => Self::NonAscii,
            _ => Self::Nothing,
        }
    }
}

/// Which stretches of some text hold nothing that could end or spoil a string. That does not depend on where
/// strings begin, so it can be found out before the text is whole.
#[derive(Debug, Default)]
pub struct Survey(Vec<Option<Escaped>>);

impl Survey {
    pub const NONE: &Self = &Self(Vec::new());

    /// Goes on through the same text, which has grown.
    pub fn extend(&mut self, text: &[u8]) {
        let starts = (self.0.len()..text.len() / STRETCH).map(|stretch| stretch * STRETCH);
        self.0.extend(starts.map(|start| judge(&text[start.checked_sub(1)?..])));
    }

    /// The first position from here on that it does not vouch for, and what may be escaped before that.
    pub fn past_usual(&self, mut at: usize) -> (usize, Escaped) {
        let mut escaped = Escaped::Nothing;
        while let Some(&Some(here)) = self.0.get(at / STRETCH) {
            escaped = escaped.max(here);
            at += STRETCH - at % STRETCH;
        }
        (at, escaped)
    }
}

pub struct End {
    /// Just past the closing quote.
    pub at: usize,
    pub escaped: Escaped,
}

/// The end of the string whose quote is at `start`, if it is a valid one.
pub fn end(bytes: &[u8], start: usize, survey: &Survey) -> Option<End> {
    let (mut at, mut escaped) = (start + 1, Escaped::Nothing);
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
        loop {
            let (past, passed) = survey.past_usual(at);
            // It may have gone on into blanks that were then trimmed off.
            (at, escaped) = (past.min(bytes.len()), escaped.max(passed));
            if !bytes[at - 1..].first_chunk::<{ BLOCK + 1 }>().is_some_and(|block| is_usual(block, false)) {
                break;
            }
            at += BLOCK;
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

/// Whether all but the first of these bytes are ordinary text or the commonest escapes, among which `\u` may count.
/// It has no branches, so that the compiler can use vector instructions.
#[inline(always)]
fn is_usual<const LENGTH: usize>(bytes: &[u8; LENGTH], with_u: bool) -> bool {
    let mut unusual = 0;
    for index in 0..LENGTH - 1 {
        let (is_escaped, byte) = (bytes[index] == b'\\', bytes[index + 1]);
        let is_escape =
            (byte == b'"') | (byte == b'n') | (byte == b'r') | (byte == b't') | with_u & (byte == b'u');
        let is_text = (byte >= b' ') & (byte != b'"');
        unusual |= u8::from(is_escaped & !is_escape | !is_escaped & !is_text);
    }
    unusual == 0
}

/// What the `\u` escapes of a stretch spell, if each has its digits, which may lie past its end.
#[inline(always)]
fn code_units(bytes: &[u8; 1 + STRETCH + DIGITS]) -> Option<Escaped> {
    let is_digit = bytes.map(|byte| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6));
    let (mut short, mut ascii) = (0, 0);
    for index in 0..STRETCH {
        let is_unit = (bytes[index] == b'\\') & (bytes[index + 1] == b'u');
        let is_whole = is_digit[index + 2] & is_digit[index + 3] & is_digit[index + 4] & is_digit[index + 5];
        let is_ascii = (bytes[index + 2] == b'0') & (bytes[index + 3] == b'0') & (bytes[index + 4] < b'8');
        short |= u8::from(is_unit & !is_whole);
        ascii |= u8::from(is_unit & is_ascii);
    }
    (short == 0).then_some(if ascii == 0 { Escaped::NonAscii } else { Escaped::Anything })
}

/// What the stretch after the first byte escapes, if nothing else in it is unusual. It is twice as fast where the
/// processor has wider vectors than a build may assume.
#[multiversion(targets("x86_64+avx2"))]
fn judge(bytes: &[u8]) -> Option<Escaped> {
    let stretch = bytes.first_chunk::<{ STRETCH + 1 }>()?;
    if is_usual(stretch, false) {
        Some(Escaped::Nothing)
    } else if is_usual(stretch, true) {
        code_units(bytes.first_chunk()?)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survey_changes_no_verdict_wherever_an_escape_falls_in_a_stretch() {
        let pieces = [
            r"\u0080", r"\u007f", r"\u0141", r"\u1041", r"\uABcd", r"\ug0e9", r"\u0Ge9", r"\u00:9",
            r"\u00e/", r"\u00e\n", r"\\", r"\/", "\"",
        ];
        for (filler, piece) in
            ["n", r"\u4e2d"].into_iter().flat_map(|filler| pieces.map(|piece| (filler, piece)))
        {
            for at in 3 * STRETCH - 8..3 * STRETCH + 8 {
                let fill = |length: usize| format!("{:n>length$}", filler.repeat(length / filler.len()));
                let text = format!("\"{}{piece}{}\"", fill(at), fill(2 * STRETCH));
                let mut survey = Survey::default();
                survey.extend(text.as_bytes());
                assert!(survey.past_usual(STRETCH).0 >= 2 * STRETCH);
                let [surveyed, alone] = [&survey, Survey::NONE]
                    .map(|survey| end(text.as_bytes(), 0, survey).map(|end| (end.at, end.escaped)));
                assert_eq!(surveyed, alone, "{piece} at {at} among {filler}");
            }
        }
    }
}
