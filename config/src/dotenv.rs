//! `.env` files.
//!
//! Values are taken as written. The usual parsers substitute `$name`, which silently shortens a password
//! that has a `$` in it, and they trip over the backslashes of a Windows path.

use std::{collections::BTreeMap, path::Path, rc::Rc};

use crate::{Result, Warning, report::Location, variables::is_name};

pub fn parse(path: &Path, text: &str, warnings: &mut Vec<Warning>) -> Result<BTreeMap<String, String>> {
    let file = Rc::<Path>::from(path);
    let mut variables = BTreeMap::new();
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let location = Location::Line(file.clone(), number);
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, written) = assignment(line).ok_or_else(|| location.error("expected NAME=value"))?;
        let start = written.trim_start();
        let value = match start.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let continued = lines.by_ref().map(|(line, _)| line);
                quoted(quote, &start[1..], continued).map_err(|problem| location.error(problem))?
            }
            _ => unquoted(written).to_owned(),
        };
        if value.contains("${") && !start.starts_with('\'') && !start.contains(r"\${") {
            let problem = "variables are not expanded in this file; single quotes say that this is meant";
            warnings.push(location.warning(problem));
        }
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

/// Each one-line assignment with its escapes left in, as a reader of the file sees it. That includes those which
/// are commented out or overridden.
pub fn as_written(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| {
        let (name, written) = assignment(line.trim_start_matches(['#', ' ', '\t']))?;
        let start = written.trim_start();
        let value = match start.chars().next() {
            Some(quote @ ('"' | '\'')) => start[1..].rsplit_once(quote)?.0,
            _ => unquoted(written),
        };
        Some((name, value))
    })
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, written) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    Some((name.trim(), written)).filter(|(name, _)| is_name(&name.replace(['.', '-'], "_")))
}

/// The line that reads back as `value`, which must hold no carriage return.
pub fn line(name: &str, value: &str) -> String {
    if value.contains('\'') {
        let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('$', r"\$");
        format!("{name}=\"{escaped}\"\n")
    } else {
        format!("{name}='{value}'\n")
    }
}

fn unquoted(written: &str) -> &str {
    let comment = written.match_indices('#').map(|(at, _)| &written[..at]).find(|v| v.ends_with([' ', '\t']));
    comment.unwrap_or(written).trim()
}

fn quoted<'a>(
    quote: char,
    first: &'a str,
    continued: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in [first].into_iter().chain(continued) {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            if c == quote {
                let rest = chars.as_str().trim_start();
                let ends_line = rest.is_empty() || rest.starts_with('#');
                return if ends_line { Ok(value) } else { Err("text follows the closing quote") };
            }
            if c == '\\' && quote == '"' && chars.as_str().starts_with(['n', '"', '\\', '$']) {
                value.extend(chars.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped }));
            } else {
                value.push(c);
            }
        }
        value.push('\n');
    }
    Err("the quote is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_written() {
        for (line, expected) in [
            ("A=pa$$w0rd$HOME", "pa$$w0rd$HOME"),
            (r#"A="pa$word""#, "pa$word"),
            (r"A=C:\new\Program Files", r"C:\new\Program Files"),
            ("export A = two words  # why", "two words"),
            ("A=#1#2", "#1#2"),
            ("A= # nothing", ""),
            ("A=it's==", "it's=="),
            (r"A='${B} \n # \' # why", r"${B} \n # \"),
            (r#"A="a\nb \"c\" \d""#, "a\nb \"c\" \\d"),
            ("A=\"one\n# two\"\nB=1", "one\n# two"),
            ("A=1\n\n  # why\nA=2", "2"),
        ] {
            let mut warnings = Vec::new();
            assert_eq!(parse(Path::new(".env"), line, &mut warnings).unwrap()["A"], expected);
            assert_eq!(warnings, []);
        }
    }

    #[test]
    fn a_bad_line_is_named_by_number_alone() {
        for (line, problem) in [
            ("hunter2", "expected NAME=value"),
            ("A: hunter2=", "expected NAME=value"),
            ("A=\"hunter2\nB=1", "the quote is never closed"),
            ("A='hunter'2", "text follows the closing quote"),
        ] {
            let error = parse(Path::new(".env"), &format!("# first\n{line}"), &mut Vec::new()).unwrap_err();
            assert_eq!(error.to_string(), format!(".env:2: {problem}"));
        }
    }

    #[test]
    fn a_reference_is_kept_with_a_warning() {
        let mut warnings = Vec::new();
        assert_eq!(parse(Path::new(".env"), "A=${B}/c", &mut warnings).unwrap()["A"], "${B}/c");
        assert!(warnings[0].to_string().starts_with(".env:1: variables are not expanded"));
    }
}
