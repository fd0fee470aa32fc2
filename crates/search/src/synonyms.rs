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
    "remember memorize memory recall memo note knowledge",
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

static STEMS: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    GROUPS.iter().map(|group| group.split(' ').map(|word| Word::new(word).stem).collect()).collect()
});

/// The stems of the other words that mean much the same.
pub fn synonyms(stem: &str) -> impl Iterator<Item = &'static str> {
    let groups = STEMS.iter().filter(move |group| group.iter().any(|member| member == stem));
    groups.flatten().map(String::as_str).filter(move |member| *member != stem)
}
