//! Writing YAML that the loader reads back to the same tree.

use crate::document::{Entry, Node, Value};

pub fn file(upstreams: &[Node]) -> String {
    let items: Vec<_> = upstreams.iter().map(|upstream| indented(&item(upstream))).collect();
    format!(
        "# Made by `portico import`. Variables come from the .env beside this file.\nupstreams:\n{}",
        items.join("\n")
    )
}

pub fn map(entries: &[Entry]) -> String {
    let member = |Entry { key, node }: &Entry| match node.value {
        Value::Text(_) | Value::Null(_) => format!("{}: {}", scalar(key), block(node)),
        Value::List(_) | Value::Map(_) => format!("{}:\n{}", scalar(key), indented(&block(node))),
    };
    entries.iter().map(member).collect()
}

fn block(node: &Node) -> String {
    match &node.value {
        Value::Text(text) | Value::Null(text) => scalar(text) + "\n",
        Value::List(items) => items.iter().map(item).collect(),
        Value::Map(entries) => map(entries),
    }
}

fn item(node: &Node) -> String {
    format!("- {}\n", indented(&block(node)).trim())
}

fn indented(lines: &str) -> String {
    lines.lines().map(|line| format!("  {line}\n")).collect()
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "/.$-_".contains(c))
        && text.chars().all(|c| c.is_alphanumeric() || " /.$-_:@=+?&{}".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && text.split(' ').next() != Some("-")
        && !text.eq_ignore_ascii_case("null");
    if is_plain {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        // Control characters and invisible ones, which YAML forbids or takes for line breaks.
        _ if c != '\'' && c.escape_debug().len() > 1 => format!("\\U{:08X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
