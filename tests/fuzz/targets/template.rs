//! A URI template matches whatever RFC 6570 expands it to, and nothing that lacks its first or last literal.
//! One without expressions matches only itself.

#[path = "../../../upstream/src/catalog/template.rs"]
mod parser;

use parser::Template;

/// The input is a template and then, line by line, the value that each of its variables has.
pub fn check(input: &str) {
    let mut lines = input.split('\n');
    let text = lines.next().unwrap_or_default();
    let Ok(template) = Template::parse(text) else { return };
    let values: Vec<_> = lines.filter(|value| !value.is_empty()).chain(["x"]).collect();
    let mut values = values.into_iter().cycle();
    let mut uri = String::new();
    let mut rest = text;
    while let Some((literal, after)) = rest.split_once('{') {
        let (expression, after) = after.split_once('}').expect("a template's braces are closed");
        uri += literal;
        uri += &expand(expression, &mut values);
        rest = after;
    }
    uri += rest;
    assert!(template.matches(&uri), "{text:?} does not match {uri:?}");
    assert!(
        text.contains('{') || !template.matches(&format!("{uri}x")) && !template.matches(&format!("x{uri}"))
    );
    let leading = text.split_once('{').map_or(text, |(literal, _)| literal);
    for other in [
        format!("x{uri}"),
        format!("{uri}x"),
        uri[leading.len()..].to_owned(),
        uri[..uri.len() - rest.len()].to_owned(),
    ] {
        let has_literals = other.starts_with(leading) && other.ends_with(rest);
        assert!(has_literals || !template.matches(&other), "{text:?} matches {other:?}");
    }
}

fn expand<'a>(expression: &str, values: &mut impl Iterator<Item = &'a str>) -> String {
    let (first, separator, is_named, keeps_reserved) = match expression.as_bytes()[0] {
        b'+' => ("", ",", false, true),
        b'#' => ("#", ",", false, true),
        b'.' => (".", ".", false, false),
        b'/' => ("/", "/", false, false),
        b';' => (";", ";", true, false),
        b'?' => ("?", "&", true, false),
        b'&' => ("&", "&", true, false),
        _ => ("", ",", false, false),
    };
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || keeps_reserved && byte.is_ascii_graphic() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let expanded = expression.split(',').zip(values).map(|(_, value)| {
        format!("{}{}", if is_named { "name=" } else { "" }, value.bytes().map(encode).collect::<String>())
    });
    first.to_owned() + &expanded.collect::<Vec<_>>().join(separator)
}
