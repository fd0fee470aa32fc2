//! Which of JSON's free escapes, `\u` and `\/`, could spell a part of a secret.
//!
//! Python escapes every accent and Go every `<`, but few secrets have those, so their text need not be decoded.

use memchr::memmem;

/// The characters that the secrets are made of.
pub struct Alphabet {
    /// A bit for each.
    ascii: u128,
    has_others: bool,
}

impl Alphabet {
    pub fn of(secrets: &[String]) -> Self {
        let ascii = secrets.iter().flat_map(|secret| secret.bytes()).filter(u8::is_ascii);
        Self {
            ascii: ascii.fold(0, |bits, byte| bits | 1 << byte),
            has_others: !secrets.iter().all(|secret| secret.is_ascii()),
        }
    }

    /// Whether valid JSON may have a free escape for one of them.
    pub fn may_be_escaped_in(&self, json: &[u8]) -> bool {
        self.has(b'/') && memmem::find(json, br"\/").is_some()
            || memmem::find_iter(json, br"\u").any(|at| match json[at + 2..] {
                [b'0', b'0', high @ b'0'..=b'7', low, ..] => {
                    char::from(low).to_digit(16).is_some_and(|low| self.has((high - b'0') * 16 + low as u8))
                }
                _ => self.has_others,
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
        let escapes =
            [r"\u004b", r"\u004B", r"\/", r"\u00e9", r"\ud83d", r"\u003c", r"\u006b", r"\\u", "K/é"];
        let counted = |secret: &str| {
            let alphabet = Alphabet::of(&[secret.to_owned()]);
            let counts =
                |escape: &&str| alphabet.may_be_escaped_in(format!(r#""\u0020{escape}""#).as_bytes());
            escapes.into_iter().filter(counts).collect::<Vec<_>>()
        };
        assert_eq!(counted("KEY"), escapes[..2]);
        assert_eq!(counted("K/Y"), escapes[..3]);
        assert_eq!(counted("€"), [r"\u00e9", r"\ud83d", r"\\u"]);
    }
}
