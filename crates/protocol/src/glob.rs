//! Patterns in which `*` stands for any run of characters and all else stands for itself.

/// Whether `pattern` matches the whole of `text`, in time linear in their lengths.
///
/// ```
/// assert!(portico_protocol::glob::matches("get_*", "get_issue"));
/// assert!(!portico_protocol::glob::matches("get_*", "forget_it"));
/// ```
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = tail.rsplit_once('*').unwrap_or(("", tail));
    // The earliest match of each part leaves the most room for the rest, so nothing is tried twice.
    text.strip_prefix(head)
        .and_then(|rest| rest.strip_suffix(tail))
        .and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    fn by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
        match pattern {
            [] => text.is_empty(),
            [b'*', rest @ ..] => (0..=text.len()).any(|skip| by_backtracking(rest, &text[skip..])),
            [first, rest @ ..] => text.first() == Some(first) && by_backtracking(rest, &text[1..]),
        }
    }

    fn words(alphabet: &str, longest: usize) -> Vec<String> {
        (0..longest).fold(vec![String::new()], |shorter, _| {
            let longer = shorter.iter().flat_map(|word| alphabet.chars().map(move |c| format!("{word}{c}")));
            longer.chain([String::new()]).collect()
        })
    }

    #[test]
    fn agrees_with_backtracking_on_every_short_input() {
        let texts = words("ab", 5);
        for pattern in words("ab*", 5) {
            for text in &texts {
                let expected = by_backtracking(pattern.as_bytes(), text.as_bytes());
                assert_eq!(matches(&pattern, text), expected, "{pattern} on {text}");
            }
        }
    }

    #[test]
    fn many_stars_do_not_blow_up() {
        assert!(!matches(&format!("{}b*", "*a".repeat(1000)), &"a".repeat(100_000)));
    }
}
