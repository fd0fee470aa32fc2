//! The everyday words for what tools commonly do, and for what they do it to.

use std::sync::LazyLock;

use crate::words::Word;

/// Each word of a group finds the others.
const GROUPS: &[&str] = &[
    "create add make new",
    "get fetch retrieve read show view display",
    "find search lookup query",
    "update edit modify change",
    "delete remove erase forget",
    "save write store",
    "run execute launch",
    "stop cancel abort kill",
    "copy duplicate clone",
    "send post publish",
    "browse visit navigate open",
    "remember memorize memory recall memo note",
    "website webpage site web url link page",
    "folder directory dir",
    "image picture photo",
    "email mail inbox",
    "meeting appointment event calendar",
    "issue ticket bug",
    "task todo",
    "database db sql",
    "shell terminal bash",
];

/// Each of the first words finds the second ones. The reverse does not hold, since most that is added is no memory.
const ONE_WAY: &[(&str, &str)] =
    &[("remember memorize jot", "add create save store write"), ("recall", "get retrieve read find search")];

/// Stems, with the stems that they find.
static STEMS: LazyLock<Vec<(Vec<String>, Vec<String>)>> = LazyLock::new(|| {
    let stems = |words: &str| words.split(' ').map(|word| Word::new(word).stem).collect();
    let pairs = GROUPS.iter().map(|group| (*group, *group)).chain(ONE_WAY.iter().copied());
    pairs.map(|(asked, found)| (stems(asked), stems(found))).collect()
});

/// The stems of the other words that a word may stand for.
pub fn synonyms(stem: &str) -> impl Iterator<Item = &'static str> {
    let pairs = STEMS.iter().filter(move |(asked, _)| asked.iter().any(|member| member == stem));
    pairs.flat_map(|(_, found)| found).map(String::as_str).filter(move |member| *member != stem)
}
