//! Judging from its form whether a value is a secret.

use std::path::Path;

use super::LONG_VALUE;

/// Few words are longer, and few generated keys have a shorter run of letters of one case.
const LONGEST_WORD: usize = 14;
/// A date such as `20270102` is a word, and a longer number may be a key.
const LONGEST_NUMBER: usize = 8;
/// Names have short codes in them, such as `k8s` and `2027Q1`. This many characters of those are too few for a key.
const MAX_CODE_CHARS: usize = 8;
const KEY_FILE_ENDINGS: [&str; 5] = [".pem", ".key", ".json", ".p8", ".p12"];
/// Issuers begin their secret keys with these so that scanners can find them.
const KEY_PREFIXES: &[&str] = &[
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "whsec_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xapp-",
];

/// Whether it is a key of a well-known kind, whatever its variable is called.
pub fn is_known_key(value: &str) -> bool {
    let is_one_word = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_one_word && KEY_PREFIXES.iter().filter_map(|prefix| value.strip_prefix(prefix)).any(is_generated)
}

/// The last segment of a webhook's URL, if that is all that guards it.
pub fn key_in_webhook(value: &str) -> Option<&str> {
    let (_, path) = value.strip_prefix("https://")?.split('?').next()?.split_once('/')?;
    path.trim_end_matches('/').rsplit('/').next().filter(|segment| is_generated(segment))
}

fn is_generated(text: &str) -> bool {
    text.len() >= LONG_VALUE && !is_words(text)
}

/// Whether a value is a switch or a path, which is no secret under any name.
pub fn is_ordinary(value: &str) -> bool {
    let is_switch = ["true", "false", "yes", "no", "on", "off", "none", "0", "1"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    // Base64 may start with a slash too, but not with the name of a folder.
    let is_in_folder =
        |path: &Path| path.ancestors().any(|folder| folder.parent().is_some() && folder.exists());
    is_switch
        || ["~/", "./", "../"].iter().any(|start| value.starts_with(start))
        || KEY_FILE_ENDINGS.iter().any(|end| value.ends_with(end)) && is_words(value)
        || value.starts_with('$') && !value[1..].contains(|c: char| !c.is_ascii_uppercase() && c != '_')
        || Path::new(value).is_absolute() && is_in_folder(Path::new(value))
}

/// Whether it is mostly words and small numbers with plain punctuation between them, as `acme-prod-4f2a` is.
pub fn is_words(value: &str) -> bool {
    // Any other colon may stand between a user and a password.
    let value = value.split_once("://").map_or(value, |(_, rest)| rest);
    let codes: String =
        value.split(['-', '_', '.', '/', '@', ',', '+']).filter(|run| !is_word(run)).collect();
    codes.len() <= MAX_CODE_CHARS.min(value.len() / 3) && codes.chars().all(|c| c.is_ascii_alphanumeric())
}

/// Whether it is what an example has in the place of a secret. Documents have the same text, and must stay whole.
pub fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    value.starts_with('<') && value.ends_with('>')
        || is_words(&lower) && lower.split(['-', '_']).any(|word| word == "your")
}

/// Whether it says where something is: a relative path, a host, a URL, an email address or an AWS resource name.
pub fn is_locator(value: &str) -> bool {
    value.starts_with("arn:aws") || is_words(value) && value.contains(['/', '.'])
}

fn is_word(run: &str) -> bool {
    let letters = run.trim_end_matches(|c: char| c.is_ascii_digit());
    // In `AcmeProduction`, as seldom in a key, a syllable follows each capital but the first.
    let after_first = letters.strip_prefix(|c: char| c.is_ascii_uppercase()).unwrap_or(letters);
    let has_syllables = !after_first.contains(|c: char| c.is_ascii_uppercase())
        || after_first.split(|c: char| c.is_ascii_uppercase()).all(|syllable| syllable.len() >= 2);
    letters.len() <= LONGEST_WORD
        && run.len() - letters.len() <= if letters.is_empty() { LONGEST_NUMBER } else { 2 }
        && letters.chars().all(|c| c.is_ascii_alphabetic())
        && has_syllables
}
