//! Redacting files that travel in base64: a resource's `blob`, and the `data` of an image or of audio.
//!
//! A blob is decoded and then searched. Searching the base64 itself would take three patterns for each spelling of a
//! secret, and would miss a secret that a line break divides.

use std::{collections::HashMap, ops::Range, sync::LazyLock};

use base64::{Engine, engine::general_purpose::PAD_INDIFFERENT, prelude::BASE64_STANDARD};
use memchr::memmem::Finder;

use super::{Matcher, PROTOCOL_MEMBERS};
use crate::{Json, Object, scan::strings};

/// Redacts each blob that holds a secret, and returns whether there was one. Other blobs keep their bytes.
pub fn redact(object: &mut Object, matcher: &Matcher) -> bool {
    let is_content = |key: &str| key != "_meta" && !PROTOCOL_MEMBERS.contains(&key);
    let mut replacements = HashMap::new();
    for (_, value) in object.iter().filter(|(key, _)| is_content(key)) {
        for blob in blobs(value.text()) {
            replacements.extend(redacted(blob, matcher).map(|new| (blob.to_owned(), new)));
        }
    }
    if replacements.is_empty() {
        return false;
    }
    // Every equal string is replaced, because a tool may repeat a blob in `structuredContent` under any name.
    for (_, value) in object.iter_mut().filter(|(key, _)| is_content(key)) {
        let text = value.text();
        let ranges = std::iter::successors(next_string(text, 0), |last| next_string(text, last.end));
        *value =
            value.spliced(ranges.filter_map(|range| Some((range.clone(), replacements.get(&text[range])?))));
    }
    true
}

/// A JSON string of base64 with the secrets in its file replaced, or `None` if it has none.
fn redacted(quoted: &str, matcher: &Matcher) -> Option<Json> {
    // Some servers send a `data:` URL in place of bare base64.
    let start = if quoted.starts_with("\"data:") { quoted.find(',')? + 1 } else { 1 };
    let (prefix, encoded) = quoted.strip_suffix('"')?.split_at(start);
    let file = matcher.replace_in_bytes(&decode(encoded)?)?;
    Some(Json::from_valid_text(format!("{prefix}{}\"", BASE64_STANDARD.encode(file))))
}

/// The strings in JSON text, with their quotes, that are the value of a member named `blob` or `data`.
fn blobs(json: &str) -> impl Iterator<Item = &str> {
    static NAMES: LazyLock<[Finder<'_>; 2]> = LazyLock::new(|| [r#""blob""#, r#""data""#].map(Finder::new));
    let name_ends =
        NAMES.iter().flat_map(|name| name.find_iter(json.as_bytes()).map(|at| at + name.needle().len()));
    name_ends.filter_map(|at| {
        let value = json[at..].trim_ascii_start().strip_prefix(':')?.trim_ascii_start();
        value.starts_with('"').then(|| Some(&value[next_string(value, 0)?]))?
    })
}

/// Where the first string at or after `from` is, with its quotes.
fn next_string(json: &str, from: usize) -> Option<Range<usize>> {
    let start = from + json[from..].find('"')?;
    Some(start..strings::end(json.as_bytes(), start)?.at)
}

/// The file in the text between a JSON string's quotes, or `None` if that is not base64.
fn decode(encoded: &str) -> Option<Vec<u8>> {
    let lenient = PAD_INDIFFERENT.with_decode_allow_trailing_bits(true);
    let engine = cfg_select! {
        any(target_arch = "x86_64", target_arch = "aarch64") => base64::engine::Simd::standard(lenient),
        _ => base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, lenient),
    };
    engine.decode(encoded).ok().or_else(|| {
        // Some encoders wrap lines or use the alphabet for URLs, and some writers of JSON escape `/`, `+` or `=`.
        let mut text = serde_json::from_str::<String>(&format!("\"{encoded}\"")).ok()?.into_bytes();
        text.retain_mut(|byte| {
            match byte {
                b'-' => *byte = b'+',
                b'_' => *byte = b'/',
                _ => {}
            }
            !byte.is_ascii_whitespace()
        });
        engine.decode(text).ok()
    })
}
