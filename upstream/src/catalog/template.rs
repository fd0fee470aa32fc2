//! Telling whether a URI could have come from an RFC 6570 template.

use regex::Regex;

/// A parsed template. Matching takes linear time, so neither a template nor a URI can stall the gateway.
#[derive(Clone)]
pub struct Template(Regex);

impl Template {
    pub fn parse(template: &str) -> Result<Self, &'static str> {
        let mut pattern = String::from("(?s)^");
        let mut rest = template;
        while let Some((literal, after)) = rest.split_once('{') {
            let (expression, after) = after.split_once('}').ok_or("a brace is not closed")?;
            pattern += &regex::escape(literal);
            pattern += expansions(expression)?;
            rest = after;
        }
        pattern += &regex::escape(rest);
        Regex::new(&(pattern + "$")).map(Self).map_err(|_| "it is too long")
    }

    pub fn matches(&self, uri: &str) -> bool {
        self.0.is_match(uri)
    }
}

/// What an expression can expand to. This only picks the upstream, which then matches by its own rules,
/// so it errs on the generous side.
fn expansions(expression: &str) -> Result<&'static str, &'static str> {
    if expression.contains('{')
        || !expression.contains(|character: char| character.is_alphanumeric() || character == '_')
    {
        return Err("an expression names no variable");
    }
    Ok(match expression.as_bytes()[0] {
        b'+' => ".*",
        b'#' => "(?:#.*)?",
        b'/' => "(?:/[^?#]*)?",
        b'.' => r"(?:\.[^/?#]*)?",
        b';' => "(?:;[^/?#]*)?",
        b'?' => r"(?:\?[^#]*)?",
        b'&' => "(?:&[^#]*)?",
        _ if expression.ends_with('*') => ".+",
        _ => "[^/]+",
    })
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Template {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_matches_its_own_expansions() {
        for (template, fits, misfit) in [
            ("test://t/{id}/data", "test://t/123/data", "test://t/1/2/data"),
            ("file:///{+path}", "file:///a/b c.txt", "http://a"),
            ("repo://{owner}{/path*}", "repo://me/src/lib.rs", "repo:///src"),
            ("db://rows{?limit,offset}", "db://rows?limit=5", "db://rows/5"),
            ("db://rows{?limit}", "db://rows", "db://rowsx"),
            ("doc://a.b{.format}{#part}", "doc://a.b.md#top", "doc://aXb.md"),
        ] {
            let template = Template::parse(template).unwrap();
            assert!(template.matches(fits) && !template.matches(misfit), "{fits} {misfit}");
        }
    }

    #[test]
    fn a_broken_template_is_refused() {
        assert!(
            ["a://{id", "a://{}", "a://{a{b}}"]
                .into_iter()
                .all(|template| Template::parse(template).is_err())
        );
    }
}
