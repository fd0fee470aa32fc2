//! The `Bearer` challenge of a `WWW-Authenticate` header.

use http::{HeaderMap, header::WWW_AUTHENTICATE};

/// What a resource says as it refuses a request. The values are outside text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    /// The URL of the resource's metadata.
    pub resource_metadata: Option<String>,
    /// The scopes to ask for, separated by spaces.
    pub scope: Option<String>,
    /// A code such as `invalid_token` or `insufficient_scope`.
    pub error: Option<String>,
    /// The error in words.
    pub error_description: Option<String>,
}

impl Challenge {
    /// The first `Bearer` challenge among a response's headers, which may also hold challenges of other schemes.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(WWW_AUTHENTICATE).iter();
        values.find_map(|value| Self::parse(&String::from_utf8_lossy(value.as_bytes())))
    }

    fn parse(mut rest: &str) -> Option<Self> {
        let mut found = None::<Self>;
        loop {
            rest = rest.trim_start_matches([' ', '\t', ',', '=']);
            let (word, after) = rest.split_at(rest.find([' ', '\t', ',', '=']).unwrap_or(rest.len()));
            let Some(after) = after.trim_start().strip_prefix('=') else {
                // A word with no value is a scheme, and so the end of the challenge before it.
                if word.is_empty() || found.is_some() {
                    return found;
                }
                found = word.eq_ignore_ascii_case("bearer").then(Self::default);
                rest = after;
                continue;
            };
            let value;
            (value, rest) = split_value(after.trim_start());
            let slot = found.as_mut().and_then(|challenge| match &*word.to_ascii_lowercase() {
                "resource_metadata" => Some(&mut challenge.resource_metadata),
                "scope" => Some(&mut challenge.scope),
                "error" => Some(&mut challenge.error),
                "error_description" => Some(&mut challenge.error_description),
                _ => None,
            });
            if let Some(slot) = slot.filter(|_| !value.is_empty()) {
                slot.get_or_insert(value);
            }
        }
    }
}

/// A parameter's value, quoted or bare, and what follows it.
fn split_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_at(text.find([' ', '\t', ',']).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let mut value = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next().filter(|character| *character != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_told_from_those_around_it() {
        let expected = Challenge {
            resource_metadata: Some("https://h/m?a=b".into()),
            scope: Some("a b".into()),
            ..Challenge::default()
        };
        for header in [
            r#"Bearer resource_metadata="https://h/m?a=b", scope="a b""#,
            r#"bearer Scope = "a b",resource_metadata=https://h/m?a=b"#,
            r#"Bearer realm="x\", scope=\"no" resource_metadata="https://h/m?a=b" scope="a\ b""#,
            r#"Negotiate YQ==, Basic realm="Bearer", scope="no", Bearer scope="a b", resource_metadata="https://h/m?a=b", DPoP error="no""#,
        ] {
            assert_eq!(Challenge::parse(header).as_ref(), Some(&expected), "{header}");
        }
        assert_eq!(Challenge::parse("Bearer"), Some(Challenge::default()));
        for header in ["", "=", r#"Basic realm="Bearer"#, "Bearerish scope=a"] {
            assert_eq!(Challenge::parse(header), None, "{header}");
        }
    }
}
