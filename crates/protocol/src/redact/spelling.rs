//! The forms in which a secret turns up in text.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::MIN_IN_RESULTS;
use crate::Json;

const URL_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Text as it stands between the quotes of a JSON string.
pub fn escaped(text: &str) -> String {
    let quoted = Json::from(text);
    quoted.text()[1..quoted.text().len() - 1].to_owned()
}

/// The ways in which a secret turns up in text: as it is, in JSON, in a URL, and a line at a time.
fn spellings(secret: &str) -> impl Iterator<Item = String> {
    let in_json = escaped(secret);
    let in_ascii_json = in_json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let whole = [
        secret.to_owned(),
        in_json.replace('/', "\\/"),
        in_ascii_json.collect(),
        in_json,
        utf8_percent_encode(secret, URL_COMPONENT).to_string(),
    ];
    // The first and last lines of a PEM key are the same in every key.
    let lines = secret
        .lines()
        .map(str::trim)
        .filter(|line| line.len() >= MIN_IN_RESULTS && !line.starts_with("-----"));
    whole.into_iter().chain(lines.map(str::to_owned))
}

/// The spellings of the secrets, and each as it stands in JSON within text. None is repeated.
pub fn all_spellings<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let all = secrets.into_iter().filter(|secret| !secret.is_empty()).flat_map(spellings);
    let mut spellings: Vec<_> = all.flat_map(|spelling| [escaped(&spelling), spelling]).collect();
    spellings.sort_unstable();
    spellings.dedup();
    spellings
}
