//! An operation's path, and keeping values within their segments.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// What a URL parser would drop, change, or take for the end of a path.
const UNSAFE_IN_LITERAL: &AsciiSet = &CONTROLS.add(b' ').add(b'\\').add(b'?').add(b'#');
/// How many proxies and servers in a row are assumed to decode a path.
const MAX_DECODINGS: usize = 3;

#[derive(Debug)]
enum Part {
    Literal(String),
    /// A position among the template's variables.
    Variable(usize),
}

/// A path such as `/pets/{id}`.
#[derive(Debug)]
pub struct PathTemplate {
    segments: Vec<Vec<Part>>,
    /// The names in braces, each once.
    pub variables: Vec<String>,
    /// Some documents tell operations apart by a query in the path.
    pub query: String,
}

impl PathTemplate {
    /// The error is a reason to skip the operation.
    pub fn parse(template: &str) -> Result<Self, String> {
        let (path, query) = split_template(template);
        let path = path.strip_prefix('/').ok_or("its path does not begin with `/`")?;
        if query.contains('{') {
            return Err("its path has a variable in a query".into());
        }
        let mut parsed = Self { segments: Vec::new(), variables: Vec::new(), query: query.into() };
        for segment in path.split('/') {
            let is_fixed = !segment.is_empty() && !segment.contains('{');
            if is_fixed && harmless_segment(segment).is_none() {
                return Err("its path has a segment that could lead out of the base URL".into());
            }
            let parts = parsed.parse_segment(segment)?;
            parsed.segments.push(parts);
        }
        if path.starts_with('/') {
            return Err("its path begins with `//`".into());
        }
        Ok(parsed)
    }

    fn parse_segment(&mut self, mut rest: &str) -> Result<Vec<Part>, String> {
        let literal = |text| Part::Literal(utf8_percent_encode(text, UNSAFE_IN_LITERAL).to_string());
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').ok_or("its path has an unclosed `{`")?;
            let position = self.variables.iter().position(|known| known == name).unwrap_or_else(|| {
                self.variables.push(name.into());
                self.variables.len() - 1
            });
            parts.extend([literal(before), Part::Variable(position)]);
            rest = after;
        }
        parts.push(literal(rest));
        Ok(parts)
    }

    /// Fills in the escaped value of each variable. The error has the position of the variable at fault.
    pub fn fill(&self, values: &[String], routes: &Routes) -> Result<String, (usize, &'static str)> {
        let mut path = String::new();
        let mut with_slash = None;
        for parts in &self.segments {
            path.push('/');
            let start = path.len();
            let mut variable = None;
            for part in parts {
                match part {
                    Part::Literal(text) => path += text,
                    Part::Variable(position) => {
                        path += values
                            .get(*position)
                            .filter(|text| !text.is_empty())
                            .ok_or((*position, "cannot be empty"))?;
                        variable = Some(*position);
                    }
                }
            }
            // The whole segment is judged, since two harmless values may be neighbours in it.
            let Some(variable) = variable else { continue };
            let segment = harmless_segment(&path[start..]);
            let segment =
                segment.ok_or((variable, "cannot make a path segment that is empty, `.` or `..`"))?;
            with_slash = with_slash.or(segment.contains(['/', '\\']).then_some(variable));
        }
        match with_slash {
            Some(variable) if routes.differ_once_decoded(&path) => {
                Err((variable, "has a slash that would lead to another operation"))
            }
            _ => Ok(path),
        }
    }
}

/// Every path of a document, as segments in which `None` stands for any text.
#[derive(Debug, Default)]
pub struct Routes(Vec<Vec<Option<Box<str>>>>);

impl Routes {
    pub fn add(&mut self, template: &str) {
        let segments = split_template(template).0.split('/').filter(|segment| !segment.is_empty());
        self.0.push(segments.map(|segment| (!segment.contains('{')).then(|| segment.into())).collect());
    }

    /// File paths and branch names have slashes, which are sent as `%2F`. Some servers decode that before they
    /// route, so the decoded path must not begin with any route that the path as sent does not.
    fn differ_once_decoded(&self, path: &str) -> bool {
        let Some(plain) = decoded(path) else { return true };
        let as_sent: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let as_decoded: Vec<_> = plain.split(['/', '\\']).filter(|segment| !segment.is_empty()).collect();
        self.0.iter().any(|route| begins_with(&as_decoded, route) && !begins_with(&as_sent, route))
    }
}

fn begins_with(segments: &[&str], route: &[Option<Box<str>>]) -> bool {
    route.len() <= segments.len()
        && route.iter().zip(segments).all(|(fixed, segment)| {
            fixed.as_ref().is_none_or(|fixed| fixed.eq_ignore_ascii_case(without_matrix(segment)))
        })
}

/// The path and the query. A fragment only tells two keys of `paths` apart.
fn split_template(template: &str) -> (&str, &str) {
    let sent = template.split('#').next().unwrap_or_default();
    sent.split_once('?').unwrap_or((sent, ""))
}

/// The text with all its layers of escapes removed, unless it has too many.
fn decoded(text: &str) -> Option<Cow<'_, str>> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..=MAX_DECODINGS {
        match percent_decode_str(&text).decode_utf8_lossy() {
            Cow::Borrowed(_) => return Some(text),
            Cow::Owned(next) => text = next.into(),
        }
    }
    None
}

/// The segment decoded, unless it then holds what a server would remove, or take as a step upward.
fn harmless_segment(segment: &str) -> Option<Cow<'_, str>> {
    let plain = decoded(segment)?;
    // A segment in the matrix style has no name before its `;`.
    let nameless = usize::from(segment.starts_with(';'));
    let is_harmless = plain
        .split(['/', '\\'])
        .skip(nameless)
        .all(|piece| !matches!(without_matrix(piece).trim_matches(|one: char| one <= ' '), "" | "." | ".."));
    is_harmless.then_some(plain)
}

/// Java's servers ignore all after a `;` when they route, and C's all after a NUL.
fn without_matrix(segment: &str) -> &str {
    segment.split([';', '\0']).next().unwrap_or_default()
}
