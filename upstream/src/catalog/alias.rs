//! URIs that name their upstream.
//!
//! Servers choose their URIs without regard to each other. Where that of an App or a skill would lead to another upstream,
//! clients get an *alias* in its place, whose first segment is the upstream's name. The rest stays as it is, so a path
//! that is relative to an alias gives an alias.

/// This follows the upstream's name. It is unambiguous, since no upstream has a dot in its name.
const MARK: &str = ".portico/";

/// A URI without `://` can have none, and stays as it is.
pub fn alias(upstream: &str, uri: &str) -> String {
    uri.replacen("://", &format!("://{upstream}{MARK}"), 1)
}

/// Splits an alias into the upstream's name and that upstream's own URI.
pub fn parse_alias(uri: &str) -> Option<(&str, String)> {
    let (scheme, rest) = uri.split_once("://")?;
    let (upstream, rest) = rest.split_once(MARK)?;
    (!upstream.contains(['.', '/'])).then(|| (upstream, format!("{scheme}://{rest}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_gives_back_its_uri_whatever_the_scheme() {
        assert_eq!(alias("docs", "skill://pdf/SKILL.md"), "skill://docs.portico/pdf/SKILL.md");
        for uri in ["ui://a/b", "file:///a/SKILL.md", "skill://inner.portico/a", "x://a?b=c://d"] {
            assert_eq!(parse_alias(&alias("docs", uri)), Some(("docs", uri.into())));
        }
        assert_eq!(parse_alias("https://example.com/a.portico/b"), None);
    }
}
