//! Which regular expressions a schema may keep. Documents are often written in another language's dialect, and one
//! pattern that JavaScript refuses would make the whole schema useless to a client.

use regress::{Flags, Regex};

pub const MAX_BYTES: usize = 2 << 10;
/// The parser recurses for each group and each alternative.
const MAX_BRANCHES: usize = 100;

/// Whether every client can compile the pattern. It errs towards no, which only makes a schema more lenient.
pub fn is_portable(pattern: &str) -> bool {
    let follows = |start: &str, is_allowed: fn(&str) -> bool| pattern.split(start).skip(1).all(is_allowed);
    pattern.len() <= MAX_BYTES
        && pattern.matches(['(', '|']).count() <= MAX_BRANCHES
        // `regress` takes flags on a group, repeated group names and repeated boundaries, which Node.js does not.
        && follows("(?", |rest| [":", "=", "!", "<=", "<!"].iter().any(|kind| rest.starts_with(kind)))
        && [r"\b", r"\B"].iter().all(|boundary| follows(boundary, |rest| !rest.starts_with(['*', '+', '?', '{'])))
        && Regex::with_flags(pattern, Flags { unicode: true, no_opt: true, ..Flags::default() }).is_ok()
}
