//! Writing YAML that the parser reads back as it was.

use serde_json::Value;

/// Whether a value takes lines of its own in block style.
pub fn is_block(value: &Value) -> bool {
    value.as_array().is_some_and(|items| !items.is_empty())
        || value.as_object().is_some_and(|map| !map.is_empty())
}

/// A value in block style, ending in a line break.
pub fn block(value: &Value) -> String {
    let member = |(key, value): (&String, &Value)| {
        if is_block(value) {
            format!("{}:\n{}", scalar(key), indented(&block(value)))
        } else {
            format!("{}: {}", scalar(key), block(value))
        }
    };
    match value {
        Value::String(text) => scalar(text) + "\n",
        Value::Array(items) if is_block(value) => {
            items.iter().map(|item| format!("- {}\n", indented(&block(item)).trim())).collect()
        }
        Value::Object(members) if is_block(value) => members.iter().map(member).collect(),
        other => format!("{other}\n"),
    }
}

/// A value on one line and in quotes, which fits anywhere.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| format!("{}: {}", quoted(key), flow(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

pub fn indented(lines: &str) -> String {
    lines.lines().map(|line| format!("  {line}\n")).collect()
}

/// A text for block style, quoted only if it must be. Inside brackets, only [`quoted`] is safe.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "/.$-_".contains(c))
        && text.chars().all(|c| c.is_alphanumeric() || " /.$-_:@=+?&{}".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && text.split(' ').next() != Some("-")
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.to_owned() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        // Control characters and invisible ones, which YAML forbids or takes for line breaks.
        _ if c != '\'' && c.escape_debug().len() > 1 => format!("\\U{:08X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
