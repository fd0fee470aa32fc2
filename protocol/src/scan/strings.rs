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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// Ordinary text and the commonest escapes.
    Usual,
    /// The same with `\u` escapes, which some servers make of every accent.
    Encoded,
    Unusual,
}

/// Which stretches of some text hold nothing that could end or spoil a string. That does not depend on where
/// strings begin, so it can be found out before the text is whole.
#[derive(Debug, Default)]
pub struct Survey(Vec<Verdict>);

impl Survey {
    pub const NONE: &Self = &Self(Vec::new());

    /// Goes on through the same text, which has grown.
    pub fn extend(&mut self, text: &[u8]) {
        let starts = (self.0.len()..text.len() / STRETCH).map(|stretch| stretch * STRETCH);
        self.0
            .extend(starts.map(|start| if start > 0 { judge(&text[start - 1..]) } else { Verdict::Unusual }));
    }

    /// The first position from here on that it does not vouch for, and whether there may be a `\u` before that.
    pub fn past_usual(&self, mut at: usize) -> (usize, bool) {
        let mut is_encoded = false;
        while let Some(&verdict @ (Verdict::Usual | Verdict::Encoded)) = self.0.get(at / STRETCH) {
            is_encoded |= verdict == Verdict::Encoded;
            at += STRETCH - at % STRETCH;
        }
        (at, is_encoded)
    }
}

pub struct End {
    /// Just past the closing quote.
    pub at: usize,
    /// Whether the string may have a `\u` or a `\/`.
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
        loop {
            let (past, is_encoded) = survey.past_usual(at);
            // It may have gone on into blanks that were then trimmed off.
            (at, has_free_escape) = (past.min(bytes.len()), has_free_escape | is_encoded);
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

/// Whether each `\u` of a stretch has its digits, which may lie past its end.
#[inline(always)]
fn has_digits(bytes: &[u8; 1 + STRETCH + DIGITS]) -> bool {
    let is_digit = bytes.map(|byte| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6));
    let mut short = 0;
    for index in 0..STRETCH {
        let is_whole = is_digit[index + 2] & is_digit[index + 3] & is_digit[index + 4] & is_digit[index + 5];
        short |= u8::from((bytes[index] == b'\\') & (bytes[index + 1] == b'u') & !is_whole);
    }
    short == 0
}

/// The verdict on the stretch after the first byte. It is twice as fast where the processor has wider vectors
/// than a build may assume.
#[multiversion(targets("x86_64+avx2"))]
fn judge(bytes: &[u8]) -> Verdict {
    match (bytes.first_chunk::<{ STRETCH + 1 }>(), bytes.first_chunk()) {
        (Some(stretch), _) if is_usual(stretch, false) => Verdict::Usual,
        (Some(stretch), Some(longer)) if is_usual(stretch, true) && has_digits(longer) => Verdict::Encoded,
        _ => Verdict::Unusual,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survey_changes_no_verdict_wherever_an_escape_falls_in_a_stretch() {
        let pieces = [
            r"\u00e9", r"\uABcd", r"\ug0e9", r"\u0Ge9", r"\u00:9", r"\u00e/", r"\u00e\n", r"\\", r"\/", "\"",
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
                    .map(|survey| end(text.as_bytes(), 0, survey).map(|end| (end.at, end.has_free_escape)));
                assert_eq!(surveyed, alone, "{piece} at {at} among {filler}");
            }
        }
    }
}
