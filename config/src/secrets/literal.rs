//! Finding the secrets that are written out in a value.

use crate::{Secrets, secrets::LONG_VALUE, value::is_name_char, variables::Part};

/// Stands for a reference while a value is searched. No valid value holds it.
pub const REFERENCE_MARK: &str = "\0";

/// A shorter secret is hidden where it stands, but not wherever else the same letters do.
pub const MIN_DISTINCTIVE: usize = 8;
/// A run of letters and digits this long is a key, whatever its variable is called.
const MIN_OPAQUE: usize = 32;

/// A value's text, with [`REFERENCE_MARK`] for each of its references.
pub fn with_references_marked(parts: &[Part<'_>]) -> String {
    parts.iter().map(|part| if let Part::Text(text) = part { text } else { REFERENCE_MARK }).collect()
}

/// The secrets in a value, each as it is spelt there. `label` is its key, or the argument before it.
pub fn secrets_in(text: &str, label: &str, is_argument: bool) -> Vec<String> {
    let mut secrets = Secrets::default();
    if is_argument {
        let flag = Some(label).filter(|label| is_flag(label));
        secrets.consider_arguments(&flag.into_iter().chain([text]).map(String::from).collect::<Vec<_>>());
    } else {
        secrets.consider(label, text);
    }
    // JSON cannot hold a NUL unescaped.
    secrets.consider("", &text.replace(REFERENCE_MARK, r"\u0000"));
    // A shell script is a command line of its own, and a JSON object is much like one.
    let words = text.split(|c: char| c.is_whitespace() || "\"',{}".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).map(String::from).collect();
    secrets.consider_arguments(&words);
    text.split(|c| !is_name_char(c)).filter(|word| looks_random(word)).for_each(|word| secrets.add(word));
    words.iter().flat_map(|word| keys_in_path(word)).for_each(|key| secrets.add(key));
    // A secret that was found in JSON stands in the text with its escapes.
    let spelled = |secret: String| {
        let json = serde_json::Value::from(&*secret).to_string();
        if text.contains(&secret) { secret } else { json[1..json.len() - 1].to_owned() }
    };
    secrets.values.into_iter().map(spelled).collect()
}

/// The long runs of letters and digits, which count as keys in a variable's value.
pub fn opaque_words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| word.len() >= MIN_OPAQUE).map(String::from)
}

pub fn is_flag(argument: &str) -> bool {
    argument.starts_with('-') && argument.chars().all(is_name_char)
}

/// Hexadecimal is usually a hash, but as a whole segment of a URL's path it is often all that guards a server.
fn keys_in_path(word: &str) -> impl Iterator<Item = &str> {
    let address = word.split_once("://").and_then(|(_, rest)| rest.split(['?', '#']).next());
    let is_key =
        |segment: &&str| segment.len() >= 32 && segment.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    address.unwrap_or_default().split('/').skip(1).filter(is_key)
}

/// Whether a word looks like a generated key. Hashes and versions do not, since they have no capitals.
fn looks_random(word: &str) -> bool {
    let kinds = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
    word.split(['-', '_'])
        .any(|run| run.len() >= LONG_VALUE && kinds.iter().all(|is| run.chars().any(|c| is(&c))))
}
