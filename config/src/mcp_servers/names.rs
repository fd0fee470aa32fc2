//! Upstream names for servers whose keys may hold any character.

use std::collections::{HashMap, HashSet};

use crate::value::{self, LONGEST_NAME};

/// A valid, unique name for each key. A key that is already valid keeps its spelling wherever it stands.
pub fn assign(keys: &[&str]) -> Vec<String> {
    let mut taken = HashSet::new();
    let kept: Vec<_> =
        keys.iter().map(|key| value::name(key).ok().filter(|name| taken.insert(name.clone()))).collect();
    let mut numbers = HashMap::new();
    keys.iter()
        .zip(kept)
        .map(|(key, kept)| kept.unwrap_or_else(|| derive(key, &mut taken, &mut numbers)))
        .collect()
}

/// `numbers` has the last number that was tried with each stem, so that none is tried twice.
fn derive(key: &str, taken: &mut HashSet<String>, numbers: &mut HashMap<String, usize>) -> String {
    let words: Vec<_> = key.split(|c| !value::is_name_char(c)).filter(|word| !word.is_empty()).collect();
    let stem = if words.is_empty() { "server".to_owned() } else { words.join("-") };
    let mut name = format!("{stem:.LONGEST_NAME$}");
    let number = numbers.entry(stem.clone()).or_insert(1);
    while !taken.insert(name.clone()) {
        *number += 1;
        let suffix = format!("-{number}");
        name = format!("{stem:.*}{suffix}", LONGEST_NAME - suffix.len());
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_derived_name_never_takes_a_written_one() {
        let names = assign(&["io.github.x/y", "a b", "a-b", "@a/b", "天気", ""]);
        assert_eq!(names, ["io-github-x-y", "a-b-2", "a-b", "a-b-3", "server", "server-2"]);
    }

    #[test]
    fn long_keys_are_cut_and_stay_distinct() {
        let names = assign(&[&"a".repeat(70), &"a".repeat(71)]);
        assert_eq!(names, ["a".repeat(64), format!("{}-2", "a".repeat(62))]);
    }
}
