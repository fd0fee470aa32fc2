//! Whether JavaScript can compile a schema's regular expression. Servers in other languages often write their own
//! dialect, such as `(?P<name>...)`, `\Z` or `\-`.

use std::collections::HashSet;

use regress::{Flags, Regex};

const MAX_LENGTH: usize = 16 << 10;
/// The parser recurses once for each alternative.
const MAX_ALTERNATIVES: usize = 500;

/// Whether a pattern compiles in Unicode mode, which is the strict one and the one that validators use.
pub fn is_valid(pattern: &str) -> bool {
    pattern.len() <= MAX_LENGTH
        && pattern.matches('|').count() <= MAX_ALTERNATIVES
        && !has_syntax_that_node_lacks(pattern)
        && Regex::with_flags(pattern, Flags { unicode: true, no_opt: true, ..Flags::default() }).is_ok()
}

/// `regress` takes three things that Node.js 22 refuses: flags on a group, two groups of one name, and a
/// quantifier on a word boundary.
fn has_syntax_that_node_lacks(pattern: &str) -> bool {
    let mut names = HashSet::new();
    let mut is_in_class = false;
    let mut characters = pattern.char_indices();
    while let Some((position, character)) = characters.next() {
        match character {
            '\\' => {
                let is_boundary = matches!(characters.next(), Some((_, 'b' | 'B'))) && !is_in_class;
                if is_boundary && characters.as_str().starts_with(['*', '+', '?', '{']) {
                    return true;
                }
            }
            '[' | ']' => is_in_class = character == '[',
            '(' if !is_in_class => {
                let Some(group) = pattern[position..].strip_prefix("(?") else { continue };
                let named = group.strip_prefix('<').filter(|rest| !rest.starts_with(['=', '!']));
                let is_repeated = named.is_some_and(|rest| !names.insert(rest.split('>').next()));
                if is_repeated || group.starts_with(['i', 'm', 's', '-']) {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}
