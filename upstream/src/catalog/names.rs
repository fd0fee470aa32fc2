//! The names that tools and prompts have in a list that merges several upstreams.

use portico_config::{Config, UpstreamConfig};
use portico_protocol::{ListKind, View};

/// The longest name that the model APIs behind most clients accept.
const MAX_LENGTH: usize = 64;
/// An altered name ends in an underscore and eight digits, which leaves this much for the rest.
const MAX_STEM_LENGTH: usize = MAX_LENGTH - 9;

pub fn merged(config: &UpstreamConfig, separator: &str, kind: ListKind, name: &str) -> String {
    match (kind, config.tools.rename.get(name)) {
        (ListKind::Tools, Some(renamed)) => renamed.clone(),
        (ListKind::Tools | ListKind::Prompts, _) => prefixed(&config.prefix, separator, name),
        _ => name.to_owned(),
    }
}

/// The name under which clients get a tool. An upstream that is no longer configured is taken to have had the default prefix.
pub fn merged_tool_name_in(config: &Config, upstream: &str, tool: &str) -> String {
    match config.upstream(upstream) {
        Some(upstream) => merged(upstream, &config.separator, ListKind::Tools, tool),
        None => prefixed(upstream, &config.separator, tool),
    }
}

/// Whether an upstream that has not listed anything yet might turn out to have this name.
pub fn could_have(
    config: &UpstreamConfig,
    view: Option<&View>,
    separator: &str,
    kind: ListKind,
    name: &str,
) -> bool {
    // A hidden tool must be treated as one that does not exist, or the error would give it away. So any name with
    // the prefix counts, while the new name of a renamed tool counts only if that tool is shown.
    let is_shown = |original: &str| {
        config.tools.shows(original) && view.is_none_or(|view| view.allows(&config.name, Some(original)))
    };
    let is_rename = |(original, renamed): (&String, &String)| renamed == name && is_shown(original);
    kind == ListKind::Tools && config.tools.rename.iter().any(is_rename)
        || after_prefix(&config.prefix, separator, name).is_some()
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

fn stem(text: &str) -> String {
    let allowed = text.chars().map(|character| if is_allowed(character) { character } else { '_' });
    allowed.take(MAX_STEM_LENGTH).collect()
}

/// Joins a prefix and a name. A name that has to be altered ends in a fingerprint of the original, so that it
/// differs from names that are altered alike, and does not depend on what else is listed.
pub fn prefixed(prefix: &str, separator: &str, name: &str) -> String {
    if prefix.is_empty() {
        return name.to_owned();
    }
    let whole = [prefix, separator, name].concat();
    if whole.len() <= MAX_LENGTH && whole.chars().all(is_allowed) {
        return whole;
    }
    // The hash is FNV-1a, because the standard hasher may change between releases and these names must not.
    let fingerprint =
        whole.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{}_{fingerprint:08x}", stem(&whole))
}

fn is_fingerprinted(name: &str) -> bool {
    name.rsplit_once('_')
        .is_some_and(|(_, end)| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The rest of a merged name, if the name could have been made with this prefix.
pub fn after_prefix<'a>(prefix: &str, separator: &str, name: &'a str) -> Option<&'a str> {
    if prefix.is_empty() {
        return Some(name);
    }
    let start = [prefix, separator].concat();
    name.strip_prefix(&start).or_else(|| name.strip_prefix(&stem(&start)).filter(|_| is_fingerprinted(name)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_are_the_same_in_every_release() {
        assert_eq!(prefixed("github", "__", "get_issue"), "github__get_issue");
        assert_eq!(prefixed("", "__", "any.name/at all"), "any.name/at all");
        assert_eq!(prefixed("fs", "__", "files.read"), "fs__files_read_23d7e30b");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(0x706f_7274),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_name_becomes_one_that_clients_accept_and_that_leads_to_its_upstream(
            prefix in "[a-zA-Z0-9_-]{1,70}", separator in "[_-]{2,3}", name in ".{1,90}|[a-z_]{1,70}",
        ) {
            let merged = prefixed(&prefix, &separator, &name);
            prop_assert!(merged.len() <= MAX_LENGTH && merged.chars().all(is_allowed), "{}", merged);
            prop_assert!(after_prefix(&prefix, &separator, &merged).is_some());
        }

        #[test]
        fn names_that_differ_only_where_they_are_altered_stay_apart(
            start in "[a-z]{0,70}", ends in prop::collection::hash_set("[a./_ é]{1,4}", 2..20),
        ) {
            let merged: std::collections::HashSet<_> = ends.iter().map(|end| prefixed("srv", "__", &format!("{start}{end}"))).collect();
            prop_assert_eq!(merged.len(), ends.len());
        }
    }
}
