//! What stands for a secret in content, and how to notice it on its way back.
//!
//! A model that reads a file and writes it back would store the marker in the place of the secret. So the marker is
//! text that nobody writes by chance, and a request that holds it is refused.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    Matcher,
    walk::{self, Patterns},
};
use crate::{Answer, Object, RpcError};

/// Stands for a secret in what a client or its model may rely on.
pub const MARKER: &str = "[SECRET_REDACTED_BY_PORTICO]";
/// Stands for a secret in logs and errors, which nobody writes back.
pub const MASK: &str = "***";

/// The part of the marker that survives every kind of quoting: HTML, URLs, shells and regular expressions.
fn quotable_part() -> &'static str {
    MARKER.trim_matches(['[', ']'])
}

/// Whether text holds the marker.
pub fn is_marked(text: &str) -> bool {
    text.contains(quotable_part())
}

/// The marker within base64, as a file is often sent. Each three bytes are encoded together, so there are three forms.
fn in_base64() -> impl Iterator<Item = String> {
    (0..3).map(|skipped| {
        BASE64_STANDARD.encode(quotable_part().as_bytes()[skipped..].as_chunks::<3>().0.as_flattened())
    })
}

/// Whether the parameters of a request, or an answer to a question, hold the marker in any JSON spelling or in base64.
pub fn holds_marker(object: &Object) -> bool {
    static FINDER: LazyLock<Option<Matcher>> = LazyLock::new(|| {
        let forms: Vec<_> = in_base64().chain([quotable_part().to_owned()]).collect();
        Matcher::new(forms.iter(), &[], None, MARKER).ok().flatten()
    });
    let Some(finder) = &*FINDER else { return false };
    // The state is the upstream's own, and was never redacted.
    let mut values = object.iter().filter(|(key, _)| *key != "requestState").map(|(_, value)| value);
    values.any(|value| {
        finder.is_literally_in(value)
            || finder.alphabet.may_be_escaped_in(value)
                && walk::redact(value, finder, Patterns::Nowhere).is_some()
    })
}

/// Turns an answer that holds the marker into an error, since the upstream would take the marker for the secret.
pub fn withhold_if_marked(answer: Answer) -> Answer {
    let reason = "The gateway withheld the client's answer, because it holds the marker of a redacted secret";
    answer.and_then(
        |result| if holds_marker(&result) { Err(RpcError::invalid_params(reason)) } else { Ok(result) },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Json;

    #[test]
    fn the_marker_is_found_in_any_spelling_and_three_stars_are_not_it() {
        let holds = |json: &str| holds_marker(&Json::parse(json).unwrap().object().unwrap());
        assert!(holds(r#"{"arguments":{"lines":["KEY=%5BSECRET_REDACTED_BY_PORTICO%5D"]}}"#));
        assert!(holds(r#"{"arguments":{"\u0053ECRET_REDACTED_BY_PORTICO":1}}"#));
        for before in ["", "=", "K="] {
            let blob = BASE64_STANDARD.encode(format!("{before}{MARKER}\n"));
            assert!(holds(&format!(r#"{{"arguments":{{"name":"file","blob":"{blob}"}}}}"#)));
        }
        assert!(!holds(r#"{"arguments":{"text":"*** SECRET_REDACTED ***"}}"#));
    }
}
