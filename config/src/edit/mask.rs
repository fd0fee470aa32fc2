//! Placeholders for the secrets that a file spells out.
//!
//! A secret comes back only with the whole value that held it, unchanged and in the same place. Anywhere
//! else it might no longer be known for one, and would turn up in an error or in the next form.

use std::ops::Range;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::{EditError, Form, refuse};
use crate::{
    Secrets,
    secrets::literal::{self, MIN_DISTINCTIVE, REFERENCE_MARK},
    variables::{Part, Reference, escape, parts},
};

const MARK: &str = "‹secret";
const PLAIN_HEADERS: [&str; 5] = ["accept", "accept-language", "content-type", "origin", "user-agent"];

#[derive(Clone, Copy, PartialEq)]
enum FormField {
    Other(&'static str),
    Argument,
    Variable,
    Header,
    Credential(&'static str),
}

/// Hides and restores the secrets in the forms of one version of the files.
#[derive(Clone, Default)]
pub struct SecretMask {
    /// The secrets that are hidden wherever they occur.
    pub known: Vec<String>,
    patterns: Vec<Regex>,
}

struct HiddenValue {
    field: FormField,
    label: String,
    shown: String,
    written: String,
}

impl SecretMask {
    pub fn new(secrets: &Secrets, forms: Vec<Form>) -> Self {
        let mut known = secrets.values.clone();
        for mut form in forms {
            // Almost every header is hidden as a precaution, which is no reason to hide its value elsewhere.
            visit(&mut form, |field, label, value| {
                let field = if field == FormField::Header { FormField::Variable } else { field };
                known.extend(secrets_in(field, label, value));
            });
        }
        known.retain(|secret| secret.len() >= MIN_DISTINCTIVE);
        known.sort_unstable();
        known.dedup();
        let patterns = secrets.patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).collect();
        Self { known, patterns }
    }

    pub fn hide(&self, mut form: Form) -> Form {
        self.take_secrets(&mut form);
        form
    }

    /// The submitted form, with the secrets of the `written` one in the place of their placeholders.
    pub fn restore(&self, submitted: &Form, mut written: Form) -> Result<Form, EditError> {
        let hidden = self.take_secrets(&mut written);
        let mut form = submitted.clone().of_its_kind();
        let mut stray = None;
        visit(&mut form, |field, label, value| {
            let is_in_place = |hidden: &&HiddenValue| {
                let is_positional = field == FormField::Argument && !hidden.label.starts_with('-');
                hidden.field == field && hidden.shown == *value && (hidden.label == label || is_positional)
            };
            match hidden.iter().find(is_in_place) {
                Some(hidden) => value.clone_from(&hidden.written),
                None if value.contains(MARK) => stray = Some(field),
                None => {}
            }
        });
        let holder = match stray {
            None => return Ok(form),
            Some(FormField::Other(name) | FormField::Credential(name)) => name,
            Some(FormField::Argument) => "an argument",
            Some(FormField::Variable) => "a variable",
            Some(FormField::Header) => "a header",
        };
        refuse(format_args!(
            "The hidden secret in {holder} is kept only while that value stays unchanged and in its place. Type the secret again, or use a ${{VARIABLE}}."
        ))
    }

    fn take_secrets(&self, form: &mut Form) -> Vec<HiddenValue> {
        let mut hidden = Vec::new();
        let mut count = 0;
        visit(form, |field, label, value| {
            let shown = with_spans_replaced(value, self.spans(field, label, value), |_| {
                count += 1;
                format!("{MARK} {count}›")
            });
            if shown.contains(MARK) {
                let written = std::mem::replace(value, shown.clone());
                hidden.push(HiddenValue { field, label: label.to_owned(), shown, written });
            }
        });
        hidden
    }

    /// Where the secrets of a value are, in order. They may overlap.
    fn spans(&self, field: FormField, label: &str, value: &str) -> Vec<Range<usize>> {
        let occurrences = |secret: &str| {
            let spellings = [secret.to_owned(), escape(secret)];
            let found = spellings.iter().flat_map(|spelling| value.match_indices(spelling.as_str()));
            found.map(|(start, text)| start..start + text.len()).collect::<Vec<_>>()
        };
        let mut spans = Vec::new();
        for secret in secrets_in(field, label, value) {
            let found = occurrences(&secret);
            // A URL's secrets are listed in both spellings. In any other, there is no telling where it ends.
            let is_lost =
                found.is_empty() && !percent_decode_str(value).decode_utf8_lossy().contains(&secret);
            spans.extend(is_lost.then_some(0..value.len()));
            spans.extend(found);
        }
        let known = self.known.iter().filter(|secret| secret.len() <= value.len());
        spans.extend(known.flat_map(|secret| occurrences(secret)));
        let matches = self.patterns.iter().flat_map(|pattern| pattern.find_iter(value));
        spans.extend(matches.map(|found| found.range()));
        spans.sort_by_key(|span| span.start);
        spans
    }
}

/// Replaces each secret that a form spells out. `replace` gets it as it is written, after the name that it has there,
/// which may be empty.
pub fn replace_secrets(form: &mut Form, mut replace: impl FnMut(&str, &str) -> String) {
    visit(form, |field, label, value| {
        let name = match field {
            FormField::Argument if !(literal::is_flag(label) && label.starts_with("--")) => "",
            _ => label,
        };
        // A `$` before a reference would turn that into text, so it goes with the secret.
        let widened = |span: Range<usize>| value[..span.start].trim_end_matches('$').len()..span.end;
        let spans = SecretMask::default().spans(field, label, value).into_iter().map(widened).collect();
        *value = with_spans_replaced(value, spans, |secret| replace(name, secret));
    });
}

/// Replaces spans that are in order. Those that touch or overlap count as one.
fn with_spans_replaced(
    value: &str,
    mut spans: Vec<Range<usize>>,
    mut replace: impl FnMut(&str) -> String,
) -> String {
    spans.dedup_by(|later, earlier| {
        let is_joined = later.start <= earlier.end;
        if is_joined {
            earlier.end = earlier.end.max(later.end);
        }
        is_joined
    });
    let mut replaced = String::new();
    let mut end = 0;
    for span in spans {
        replaced += &value[end..span.start];
        end = span.end;
        replaced += &replace(&value[span]);
    }
    replaced + &value[end..]
}

/// The literal secrets of a value, those in the defaults of its references included.
fn secrets_in(field: FormField, label: &str, template: &str) -> Vec<String> {
    let parts = parts(template);
    let text = literal::with_references_marked(&parts);
    let mut found = literal::secrets_in(&text, label, field == FormField::Argument);
    let is_plain_header = PLAIN_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(label));
    if matches!(field, FormField::Credential(_)) || (field == FormField::Header && !is_plain_header) {
        let is_scheme =
            |word: &str| ["bearer", "basic", "token"].iter().any(|s| s.eq_ignore_ascii_case(word));
        let token = text.split_once(' ').filter(|(scheme, _)| is_scheme(scheme)).map(|(_, token)| token);
        found.push(token.unwrap_or(&text).to_owned());
    } else if field == FormField::Variable {
        found.extend(literal::opaque_words(&text));
    }
    // What was searched as JSON has its marks escaped, and twice if it was no JSON after all.
    found.iter_mut().for_each(|secret| {
        *secret = secret.replace(r"\\u0000", REFERENCE_MARK).replace(r"\u0000", REFERENCE_MARK)
    });
    let is_filled_in = found.iter().any(|secret| secret.contains(REFERENCE_MARK));
    let pieces = found.iter().flat_map(|secret| secret.split(REFERENCE_MARK)).map(str::trim);
    let mut secrets: Vec<_> = pieces.filter(|piece| !piece.is_empty()).map(String::from).collect();
    for part in &parts {
        if let Part::Reference(Reference { name, default: Some(default) }) = part {
            let field = if is_filled_in { FormField::Credential("") } else { FormField::Variable };
            secrets.extend(secrets_in(field, name, default));
        }
    }
    secrets
}

/// Visits each value with its label: its key, or the argument before it.
fn visit(form: &mut Form, mut visitor: impl FnMut(FormField, &str, &mut String)) {
    visitor(FormField::Other("the command"), "", &mut form.command);
    let mut before = String::new();
    for argument in &mut form.args {
        let submitted = argument.clone();
        visitor(FormField::Argument, &before, argument);
        // An argument with a secret is no flag. It cannot be a label, as it differs between hiding and restoring.
        before = if *argument == submitted { submitted } else { String::new() };
    }
    form.env.iter_mut().for_each(|(name, value)| visitor(FormField::Variable, name, value));
    visitor(FormField::Other("the working directory"), "", &mut form.cwd);
    visitor(FormField::Other("the install directory"), "", &mut form.install_directory);
    form.install_commands
        .iter_mut()
        .for_each(|line| visitor(FormField::Other("an install command"), "", line));
    visitor(FormField::Other("the URL"), "", &mut form.url);
    form.headers.iter_mut().for_each(|(name, value)| visitor(FormField::Header, name, value));
    visitor(FormField::Credential("the API key"), "", &mut form.api_key);
    visitor(FormField::Credential("the bearer token"), "", &mut form.bearer_token);
    if let Some(oauth) = &mut form.oauth {
        visitor(FormField::Credential("the client secret"), "", &mut oauth.client_secret);
    }
    for (_, description) in &mut form.caller_secrets {
        visitor(FormField::Other("a key's description"), "", description);
    }
    visitor(FormField::Other("the description"), "", &mut form.description);
    visitor(FormField::Other("the title"), "", &mut form.title);
}
