//! What a command writes to one of its streams.

use tokio::io::{self, AsyncRead, AsyncReadExt};

use crate::access::Access;

const LIMIT: usize = 1 << 20;
/// How much is kept beyond the limit, to recognise a token that the limit would split.
const MARGIN: usize = 64 << 10;
/// How much a stream may report when the budget is spent, so that the step which fails can still say why.
const MIN_PER_STREAM: usize = 16 << 10;
/// Servers look for this exact text.
const TRUNCATION_NOTICE: &str = "\n[sortie tronquée à 1048576 octets]";

#[derive(Default)]
pub struct Output(Vec<u8>);

impl Output {
    /// Keeps the start and reads on to the end, so that the command never waits on a full pipe.
    pub async fn gather(&mut self, mut stream: impl AsyncRead + Unpin) {
        drop((&mut stream).take((LIMIT + MARGIN) as u64).read_to_end(&mut self.0).await);
        drop(io::copy(&mut stream, &mut io::sink()).await);
    }

    pub fn text(&self, access: &Access, budget: &mut OutputBudget) -> String {
        let mut text = self.redacted(access);
        let affordable = budget.spend(&text);
        if self.0.len() > LIMIT || affordable < text.len() {
            text.replace_range(affordable.., TRUNCATION_NOTICE);
        }
        text
    }

    /// The redacted output within the limit, which applies to the bytes before redaction.
    fn redacted(&self, access: &Access) -> String {
        let redact = |bytes| access.redact(&String::from_utf8_lossy(bytes)).into_owned();
        let whole = redact(&self.0);
        if self.0.len() <= LIMIT {
            return whole;
        }
        let starts_character = |at: &usize| self.0[*at] & 0xC0 != 0x80;
        let mut start = redact(&self.0[..(LIMIT - 3..=LIMIT).rfind(starts_character).unwrap_or(LIMIT)]);
        // The two texts differ only if the cut split a token.
        if let Some(split) = start.bytes().zip(whole.bytes()).position(|(cut, uncut)| cut != uncut) {
            start.replace_range(start.floor_char_boundary(split).., "***");
        }
        start
    }
}

/// The output that a round may still report, in bytes of JSON.
pub struct OutputBudget(usize);

impl OutputBudget {
    /// A continuation with this much output and the largest file still fits the default `body_limit`.
    pub const PER_ROUND: Self = Self(16 << 20);

    /// Charges as much of a text as fits, and returns the length of that part.
    fn spend(&mut self, text: &str) -> usize {
        self.0 = self.0.max(MIN_PER_STREAM);
        for (at, character) in text.char_indices() {
            let cost = match character {
                '"' | '\\' | '\n' | '\r' | '\t' => 2,
                ..' ' => r"\u0000".len(),
                _ => character.len_utf8(),
            };
            let Some(left) = self.0.checked_sub(cost) else { return at };
            self.0 = left;
        }
        text.len()
    }
}
