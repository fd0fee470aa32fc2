//! Making outside text safe to show.

use std::fmt::{self, Write};

/// Shows at most `limit` characters of `text`, with control characters escaped, so that it can neither
/// forge a log line nor drive a terminal.
pub fn printable(text: &str, limit: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let mut characters = text.chars();
        for character in characters.by_ref().take(limit) {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        characters.next().map_or(Ok(()), |_| f.write_char('…'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_long_text_is_cut() {
        assert_eq!(printable("é\n\x1b[2J\u{202e}tail", 7).to_string(), r"é\n\u{1b}[2J\u{202e}…");
        assert_eq!(printable("short", 5).to_string(), "short");
    }
}
