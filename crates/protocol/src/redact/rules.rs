//! What there is to look for: from the configuration, and learned since.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    MARKER, MASK, MAX_LEARNED, RuleError, is_distinctive, issued::IssuedTokens, matcher::Matcher,
    recent::RecentSecrets,
};

#[derive(Default)]
pub struct RedactRules {
    pub secrets: Vec<String>,
    pub suspects: Vec<String>,
    pub patterns: Vec<String>,
    pub in_results: bool,
    /// The name and the value of each secret that could be ordinary text.
    pub named: Vec<(String, String)>,
    /// The secrets that each upstream was given at run time.
    pub learned: BTreeMap<String, RecentSecrets>,
    /// Callers' tokens, from when the first is learned.
    pub issued: Option<Arc<IssuedTokens>>,
}

#[derive(Default)]
pub struct Matchers {
    /// For logs and errors, where a false match does little harm.
    pub free_text: Option<Matcher>,
    /// For content that a client will rely on.
    pub content: Option<Matcher>,
    pub is_learning: bool,
    pub in_results: bool,
}

impl RedactRules {
    /// Returns whether the matchers have to be built again.
    pub fn learn<'a>(&mut self, upstream: &str, secrets: impl IntoIterator<Item = &'a str>) -> bool {
        let mut is_new = self.learned.is_empty();
        let known = self.learned.entry(upstream.to_owned()).or_default();
        for secret in secrets {
            is_new |= known.note(secret);
        }
        known.keep_latest(MAX_LEARNED);
        is_new
    }

    pub fn build(&self) -> Result<Matchers, RuleError> {
        let secrets = || self.secrets.iter().chain(self.learned.values().flat_map(RecentSecrets::iter));
        let free_text =
            Matcher::new(secrets().chain(&self.suspects), &self.patterns, self.issued.clone(), MASK)?;
        let named = self.named.iter().map(|(_, secret)| secret);
        let in_content = secrets().filter(|secret| is_distinctive(secret)).chain(named);
        let mut content = if self.in_results {
            Matcher::new(in_content, &self.patterns, self.issued.clone(), MARKER)?
        } else {
            None
        };
        if let Some(matcher) = &mut content {
            matcher.names = self.named.iter().map(|(name, _)| name.clone()).collect();
        }
        Ok(Matchers {
            free_text,
            content,
            is_learning: !self.learned.is_empty(),
            in_results: self.in_results,
        })
    }
}
