//! Making outside text safe to show.

use std::fmt::{self, Write};

/// Shows at most `limit` characters of `text`, with control characters escaped, so that it can neither
/// forge a log line nor drive a terminal.
///
/// The cut falls between words, because redaction would not recognise half of a secret.
pub fn printable(text: &str, limit: usize) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        let is_word = |character: char| character.is_ascii_graphic() && character != '"';
        let (start, rest) = text.split_at(text.char_indices().nth(limit).map_or(text.len(), |(at, _)| at));
        let shown = if rest.starts_with(is_word) { start.trim_end_matches(is_word) } else { start };
        for character in shown.chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        if rest.is_empty() { Ok(()) } else { f.write_char('…') }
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

    #[test]
    fn a_word_is_shown_whole_or_not_at_all() {
        assert_eq!(printable(r#"{"key":"sk-live-1"}"#, 14).to_string(), r#"{"key":"…"#);
        assert_eq!(printable("one two three", 7).to_string(), "one two…");
        assert_eq!(printable("日本語の文", 3).to_string(), "日本語…");
    }
}
