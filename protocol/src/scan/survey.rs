//! Checking the inside of long strings before it is known where they begin.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

use super::Escaped;

/// The bytes that a survey has one verdict on.
const STRETCH: usize = 1024;
/// The bytes that are judged at once: one for each bit of a mask.
const WIDTH: usize = u64::BITS as usize;
/// The digits of a `\u`.
const DIGITS: usize = 4;
/// The bytes before a stretch that tell whether it begins inside an escape.
const LEAD: usize = 2;

/// A stretch with the bytes around it that its verdict depends on.
type Window = [u8; LEAD + STRETCH + DIGITS];

/// Which stretches of some text hold nothing that could end or spoil a string. That does not depend on where
/// strings begin, so it can be found out before the text is whole.
#[derive(Debug, Default)]
pub struct Survey(Vec<Option<Escaped>>);

impl Survey {
    pub const NONE: &Self = &Self(Vec::new());

    /// Goes on through the same text, which has grown.
    pub fn extend(&mut self, text: &[u8]) {
        self.extend_at(Level::new(), text);
    }

    fn extend_at(&mut self, level: Level, text: &[u8]) {
        for stretch in self.0.len()..text.len().saturating_sub(DIGITS) / STRETCH {
            let window = (stretch * STRETCH).checked_sub(LEAD).and_then(|start| text[start..].first_chunk());
            self.0.push(window.and_then(|window| dispatch!(level, simd => judge(simd, window))));
        }
    }

    /// The first position from here on that it does not vouch for, and what may be escaped before that. If it
    /// has moved and the byte before that position is a backslash, that one begins an escape.
    pub fn past_usual(&self, mut at: usize) -> (usize, Escaped) {
        let mut escaped = Escaped::Nothing;
        while let Some(&Some(here)) = self.0.get(at / STRETCH) {
            escaped = escaped.max(here);
            at += STRETCH - at % STRETCH;
        }
        (at, escaped)
    }
}

/// What a stretch escapes, if all of it is text or one of `\"`, `\\`, `\n`, `\r`, `\t` and `\u`. In each mask,
/// bit `n` is about the byte `n` places after `at`.
#[inline(always)]
fn judge<S: Simd>(simd: S, window: &Window) -> Option<Escaped> {
    // Whether the second of two backslashes begins an escape depends on how many came before.
    if [0, STRETCH].iter().any(|&edge| window[edge..].starts_with(br"\\")) {
        return None;
    }
    let mut is_open = window[LEAD - 1] == b'\\';
    let (mut least, mut digits_owed, mut all_units, mut ascii_units) = (u8x64::splat(simd, b' '), 0, 0, 0);
    for at in (0..STRETCH / WIDTH).map(|block| LEAD + block * WIDTH) {
        let load = |offset: usize| u8x64::from_slice(simd, &window[at + offset..][..WIDTH]);
        let bytes = load(0);
        least = least.min(bytes);
        let (backslashes, quotes) = (bytes.simd_eq(b'\\').to_bitmask(), bytes.simd_eq(b'"').to_bitmask());
        let letters = (bytes.simd_eq(b'n') | bytes.simd_eq(b'r') | bytes.simd_eq(b't')).to_bitmask();
        // This leaves the quotes that are not escaped and the escapes that are none of those. Each must be a `u`.
        let units = (escaped(backslashes, &mut is_open) ^ quotes) & !(letters | backslashes);
        if units | digits_owed == 0 {
            continue;
        }
        let (first, second, third) = (load(1), load(2), load(3));
        let before_digit = ((first - b'0').simd_le(9) | ((first | 0x20) - b'a').simd_le(5)).to_bitmask();
        let due = units | units << 1 | units << 2 | units << 3 | digits_owed;
        if units & !bytes.simd_eq(b'u').to_bitmask() | due & !before_digit != 0 {
            return None;
        }
        digits_owed = units >> (WIDTH - 1) | units >> (WIDTH - 2) | units >> (WIDTH - 3);
        all_units |= units;
        // No digit is below `0`, so this is `00` and then at most `7`.
        ascii_units |= units & first.max(second).max(third - 7).simd_eq(b'0').to_bitmask();
    }
    let last_digits = &window[LEAD + STRETCH + 1..][..digits_owed.count_ones() as usize];
    let is_sound = least.reduce_min() == b' ' && last_digits.iter().all(u8::is_ascii_hexdigit);
    is_sound.then_some(match (all_units, ascii_units) {
        (0, _) => Escaped::Nothing,
        (_, 0) => Escaped::NonAscii,
        _ => Escaped::Anything,
    })
}

/// The bytes that a backslash escapes. `is_open` says that of the first, and then of the one after the last.
///
/// Every second byte from the start of a run is one. Adding its first bit to a run clears it, which sets the runs
/// that start at even places apart from the others.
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
    use crate::scan::strings;

    /// Checks that a survey changes nothing about the string that some text begins with, and returns it.
    fn survey_of(text: &str) -> Survey {
        let end = |survey| strings::end(text.as_bytes(), 0, survey).map(|end| (end.at, end.escaped));
        let [survey, plainest] = [Level::new(), Level::baseline()].map(|level| {
            let mut survey = Survey::default();
            survey.extend_at(level, text.as_bytes());
            survey
        });
        assert_eq!(survey.0, plainest.0, "{text}");
        assert_eq!(end(&survey), end(Survey::NONE), "{text}");
        survey
    }

    #[test]
    fn a_survey_changes_no_verdict_wherever_an_escape_falls_in_a_stretch() {
        let pieces = [
            r"\u0080",
            r"\u007f",
            r"\u0141",
            r"\u1041",
            r"\uABcd",
            r"\ug0e9",
            r"\u0Ge9",
            r"\u00:9",
            r"\u00e/",
            r"\u00e@",
            r"\u00e`",
            r"\u00e\n",
            r"\u\u0041",
            r"\\",
            r"\\u",
            r"\\u0041",
            r"\\\u0041",
            r#"\\""#,
            r#"\\\""#,
            r#"\\\\""#,
            r"\/",
            r"\x",
            "\"",
            "\u{1f}",
        ];
        let places = [3 * STRETCH, 3 * STRETCH + WIDTH].into_iter().flat_map(|edge| edge - 10..edge + 4);
        for (filler, at) in places.flat_map(|at| [("n", at), (r"\u4e2d", at)]) {
            let fill = |length: usize| format!("{:n>length$}", filler.repeat(length / filler.len()));
            for piece in pieces {
                let survey = survey_of(&format!("\"{}{piece}{}\"", fill(at), fill(2 * STRETCH)));
                assert!(survey.past_usual(STRETCH).0 >= 2 * STRETCH);
            }
        }
    }

    #[test]
    fn it_vouches_for_every_common_escape() {
        let text = format!("\"{}\"", format!(r#"{:n^128}"#, r#"\n\r\t\\\"\\n\\\\\u00e9é"#).repeat(40));
        assert_eq!(survey_of(&text).past_usual(STRETCH), (5 * STRETCH, Escaped::NonAscii));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

        #[test]
        fn escaped_bytes_are_those_that_a_walk_finds(some: u64, more: u64, was_open: bool) {
            let (backslashes, mut is_open, mut expected) = (some | more, was_open, 0);
            for bit in 0..WIDTH {
                expected |= u64::from(is_open) << bit;
                is_open = !is_open && backslashes >> bit & 1 == 1;
            }
            let mut after = was_open;
            prop_assert_eq!((escaped(backslashes, &mut after), after), (expected, is_open));
        }

        #[test]
        fn a_survey_changes_no_verdict_among_runs_of_backslashes(
            before in 0..3 * WIDTH,
            dense in r#"(\\\\|\\\\\\\\|\\"|\\n|\\u00[7-8]f|u|0){0,40}[\\"u]?(\\\\|\\"|u00e9){0,8}"#,
        ) {
            survey_of(&format!("\"{}{dense}{}\"", "n".repeat(2 * STRETCH - before), "n".repeat(2 * STRETCH)));
        }
    }
}
