//! What there is to look for: from the configuration, and learned since.

use std::collections::BTreeMap;

use super::{MARKER, MASK, RuleError, is_distinctive, matcher::Matcher};

/// Enough for an upstream's tokens and client secret, and the tokens from before, which calls in flight may still have.
const MAX_LEARNED: usize = 6;

#[derive(Default)]
pub struct RedactRules {
    pub secrets: Vec<String>,
    pub suspects: Vec<String>,
    pub patterns: Vec<String>,
    pub in_results: bool,
    /// The name and the value of each secret that could be ordinary text.
    pub named: Vec<(String, String)>,
    /// The secrets that each upstream was given at run time, with the latest last.
    pub learned: BTreeMap<String, Vec<String>>,
}

#[derive(Default)]
pub struct Matchers {
    /// For logs and errors, where a false match does little harm.
    pub free_text: Option<Matcher>,
    /// For content that a client will rely on.
    pub content: Option<Matcher>,
    pub is_learning: bool,
}

impl RedactRules {
    /// Returns whether the matchers have to be built again.
    pub fn learn<'a>(&mut self, upstream: &str, secrets: impl IntoIterator<Item = &'a str>) -> bool {
        let mut is_new = self.learned.is_empty();
        let known = self.learned.entry(upstream.to_owned()).or_default();
        for secret in secrets {
            is_new |= known.extract_if(.., |known| known == secret).count() == 0;
            known.push(secret.to_owned());
        }
        known.drain(..known.len().saturating_sub(MAX_LEARNED));
        is_new
    }

    pub fn build(&self) -> Result<Matchers, RuleError> {
        let secrets = || self.secrets.iter().chain(self.learned.values().flatten());
        let free_text = Matcher::new(secrets().chain(&self.suspects), &self.patterns, MASK)?;
        let named = self.named.iter().map(|(_, secret)| secret);
        let in_content = secrets().filter(|secret| is_distinctive(secret)).chain(named);
        let mut content =
            if self.in_results { Matcher::new(in_content, &self.patterns, MARKER)? } else { None };
        if let Some(matcher) = &mut content {
            matcher.names = self.named.iter().map(|(name, _)| name.clone()).collect();
        }
        Ok(Matchers { free_text, content, is_learning: !self.learned.is_empty() })
    }
}
