//! JSON as a person reads it.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

use super::{Json, write_string};

/// The same value with its members sorted, no spaces, and no needless escapes, so that two spellings of it become
/// one. Numbers keep their digits, since rounding could make two different ones equal.
pub fn canonical(json: &Json) -> String {
    let mut text = String::with_capacity(json.text().len());
    write_canonical(json, &mut text);
    text
}

fn write_canonical(json: &Json, out: &mut String) {
    let first = json.text().as_bytes().first();
    if first == Some(&b'{')
        && let Some(object) = json.object()
    {
        let mut members: Vec<_> = object.iter().collect();
        members.sort_by_key(|(name, _)| *name);
        out.push('{');
        for (index, (name, value)) in members.into_iter().enumerate() {
            out.extend((index > 0).then_some(','));
            write_string(name, out);
            out.push(':');
            write_canonical(value, out);
        }
        out.push('}');
    } else if first == Some(&b'[')
        && let Some(items) = json.items()
    {
        out.push('[');
        for (index, item) in items.iter().enumerate() {
            out.extend((index > 0).then_some(','));
            write_canonical(item, out);
        }
        out.push(']');
    } else {
        match json.string() {
            Some(text) => write_string(&text, out),
            None => out.push_str(json.text()),
        }
    }
}

/// Escapes the characters of a JSON text that a reader would not see, or that would change how the others look. The
/// value stays the same.
pub fn with_visible_characters(json: &str) -> Cow<'_, str> {
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Other}\p{Separator}\p{Default_Ignorable_Code_Point}--[ \n]]")
            .expect("the pattern is valid")
    });
    INVISIBLE.replace_all(json, |found: &Captures<'_>| {
        found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>()
    })
}

/// Indents JSON without parsing it, so that its numbers keep their digits.
pub fn indented(json: &str) -> String {
    const MAX_INDENTS: usize = 16;
    let mut text = String::new();
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    let new_line =
        |text: &mut String, depth: usize| text.extend(["\n", &"  ".repeat(depth.min(MAX_INDENTS))]);
    for character in json.chars() {
        if in_string {
            in_string = is_escaped || character != '"';
            is_escaped = !is_escaped && character == '\\';
            text.push(character);
            continue;
        }
        match character {
            ' ' | '\t' | '\r' | '\n' => continue,
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                text.truncate(text.trim_end().len());
                if !text.ends_with(['{', '[']) {
                    new_line(&mut text, depth);
                }
            }
            _ => {}
        }
        text.push(character);
        depth += usize::from(matches!(character, '{' | '['));
        match character {
            '"' => in_string = true,
            ':' => text.push(' '),
            '{' | '[' | ',' => new_line(&mut text, depth),
            _ => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_spellings_of_a_value_become_one_and_numbers_keep_their_digits() {
        let json =
            Json::parse(r#"{ "b": ["\u0072m\n", {"y": 1.10, "x": null}], "\u0061": 18446744073709551617 }"#);
        assert_eq!(
            canonical(&json.unwrap()),
            r#"{"a":18446744073709551617,"b":["rm\n",{"x":null,"y":1.10}]}"#
        );
    }

    #[test]
    fn what_a_reader_would_not_see_is_escaped_and_the_value_stays() {
        let json = "[\n \"é 日本 a\u{202e}b\u{200b}\u{a0}\u{9b}\u{fe0f}\u{e0041}\"]";
        let visible = with_visible_characters(json);
        assert_eq!(visible, "[\n \"é 日本 a\\u202eb\\u200b\\u00a0\\u009b\\ufe0f\\udb40\\udc41\"]");
        let read = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(read(&visible), read(json));
    }

    #[test]
    fn indenting_changes_nothing_but_the_space_between_values() {
        let json = r#"{"a" :[ ],"b":[12345678901234567890123,1.10],"c":"\\\", {x:\\","d":{}}"#;
        let expected = "{\n  \"a\": [],\n  \"b\": [\n    12345678901234567890123,\n    1.10\n  ],\n  \
                        \"c\": \"\\\\\\\", {x:\\\\\",\n  \"d\": {}\n}";
        assert_eq!(indented(json), expected);
    }
}
