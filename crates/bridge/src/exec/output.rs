//! What a command writes to one of its streams.

use tokio::io::{self, AsyncRead, AsyncReadExt};

use crate::access::Access;

const LIMIT: usize = 1 << 20;
/// Kept beyond the limit, to recognise a token that lies across it.
const MARGIN: usize = 64 << 10;
/// With the largest file in and every stream's least, a continuation still fits the default `body_limit`.
const ROUND: usize = 16 << 20;
/// What a stream gets of a spent budget, so that the step which fails can still say why.
const LEAST: usize = 16 << 10;
/// Servers look for these very words.
const CUT: &str = "\n[sortie tronquée à 1048576 octets]";

#[derive(Default)]
pub struct Output(Vec<u8>);

impl Output {
    /// Keeps the start and reads on to the end, so that the command never waits on a full pipe.
    pub async fn gather(&mut self, mut stream: impl AsyncRead + Unpin) {
        drop((&mut stream).take((LIMIT + MARGIN) as u64).read_to_end(&mut self.0).await);
        drop(io::copy(&mut stream, &mut io::sink()).await);
    }

    pub fn text(&self, access: &Access, budget: &mut Budget) -> String {
        let mut text = self.redacted(access);
        let affordable = budget.spend(&text);
        if self.0.len() > LIMIT || affordable < text.len() {
            text.replace_range(affordable.., CUT);
        }
        text
    }

    /// What lies within the limit, which counts the bytes that the command wrote.
    fn redacted(&self, access: &Access) -> String {
        let redact = |bytes| access.redact(&String::from_utf8_lossy(bytes)).into_owned();
        let whole = redact(&self.0);
        if self.0.len() <= LIMIT {
            return whole;
        }
        let starts_character = |at: &usize| self.0[*at] & 0xC0 != 0x80;
        let mut start = redact(&self.0[..(LIMIT - 3..=LIMIT).rfind(starts_character).unwrap_or(LIMIT)]);
        // The two differ only from where the cut went through a token.
        if let Some(parting) = start.bytes().zip(whole.bytes()).position(|(cut, uncut)| cut != uncut) {
            start.replace_range(start.floor_char_boundary(parting).., "***");
        }
        start
    }
}

/// The output that a round may still report, in bytes of JSON.
pub struct Budget(usize);

impl Budget {
    pub fn of_a_round() -> Self {
        Self(ROUND)
    }

    /// Pays for as much of a text as it can, and returns the length of that.
    fn spend(&mut self, text: &str) -> usize {
        self.0 = self.0.max(LEAST);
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
