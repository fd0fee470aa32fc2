//! Which of JSON's optional escapes, `\u` and `\/`, could spell a part of a secret.
//!
//! Python escapes every accent and Go every `<`, but few secrets have those, so their text need not be decoded.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::{Json, scan::Escaped};

/// The characters that the secrets are made of.
#[derive(Default)]
pub struct Alphabet {
    /// A bit for each ASCII character.
    ascii: u128,
    has_non_ascii: bool,
}

impl Alphabet {
    pub fn of(secrets: &[String]) -> Self {
        let mut alphabet = Self::default();
        alphabet.extend(secrets);
        alphabet
    }

    pub fn extend(&mut self, secrets: &[String]) {
        let ascii = secrets.iter().flat_map(|secret| secret.bytes()).filter(u8::is_ascii);
        self.ascii = ascii.fold(self.ascii, |bits, byte| bits | 1 << byte);
        self.has_non_ascii |= !secrets.iter().all(|secret| secret.is_ascii());
    }

    /// Whether a value may have an optional escape for one of them.
    pub fn may_be_escaped_in(&self, json: &Json) -> bool {
        match json.escaped() {
            Escaped::Nothing => false,
            Escaped::NonAscii => self.has_non_ascii,
            Escaped::Anything => self.is_found_escaped(json.text().as_bytes()),
        }
    }

    fn is_found_escaped(&self, json: &[u8]) -> bool {
        static ESCAPES: LazyLock<[Finder<'_>; 2]> = LazyLock::new(|| [r"\/", r"\u"].map(Finder::new));
        let [slash, unit] = &*ESCAPES;
        self.has(b'/') && slash.find(json).is_some()
            || unit.find_iter(json).any(|at| match json[at + 2..] {
                [b'0', b'0', high @ b'0'..=b'7', low, ..] => {
                    char::from(low).to_digit(16).is_some_and(|low| self.has((high - b'0') * 16 + low as u8))
                }
                _ => self.has_non_ascii,
            })
    }

    fn has(&self, ascii: u8) -> bool {
        self.ascii >> ascii & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_escape_of_a_secrets_own_character_counts() {
        let escapes = [r"\u004b", r"\u004B", r"\/", r"\u00e9", r"\ud83d", r"\u003c", r"\u006b", "K/é"];
        for (secret, expected) in [("KEY", 0..2), ("K/Y", 0..3), ("€", 3..5)] {
            let alphabet = Alphabet::of(&[secret.to_owned()]);
            for before in ["", r"\u0020"] {
                let counts = |escape: &&str| {
                    alphabet.may_be_escaped_in(&Json::parse(&format!(r#""{before}{escape}""#)).unwrap())
                };
                assert_eq!(escapes.into_iter().filter(counts).collect::<Vec<_>>(), escapes[expected.clone()]);
            }
        }
    }
}
