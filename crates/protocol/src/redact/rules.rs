//! What there is to look for: from the configuration, and learnt since.

use std::{collections::BTreeMap, fmt};

use super::{InvalidRule, MARKER, MASK, is_distinctive, matcher::Matcher};

/// An upstream's tokens and client secret, and the tokens from before, which calls in flight may still have.
const MAX_LEARNT: usize = 6;

#[derive(Default)]
pub struct Rules {
    secrets: Vec<String>,
    suspects: Vec<String>,
    patterns: Vec<String>,
    in_results: bool,
    /// Secrets that could be ordinary text, each after the name whose value it is.
    pub named: Vec<(String, String)>,
    /// By upstream, with the latest last.
    learnt: BTreeMap<String, Vec<String>>,
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rules")
    }
}

#[derive(Debug, Default)]
pub struct Matchers {
    /// For logs and errors, where a false match does little harm.
    pub free_text: Option<Matcher>,
    /// For content that a client will rely on.
    pub content: Option<Matcher>,
    pub is_learning: bool,
}

impl Rules {
    pub fn new(secrets: &[String], suspects: &[String], patterns: &[String], in_results: bool) -> Self {
        let (secrets, suspects, patterns) = (secrets.into(), suspects.into(), patterns.into());
        Self { secrets, suspects, patterns, in_results, named: Vec::new(), learnt: BTreeMap::new() }
    }

    pub fn reconfigure(&mut self, configured: Self) {
        *self = Self { learnt: std::mem::take(&mut self.learnt), ..configured };
    }

    /// Returns whether any of it is news.
    pub fn learn<'a>(&mut self, upstream: &str, secrets: impl IntoIterator<Item = &'a str>) -> bool {
        let mut is_news = self.learnt.is_empty();
        let known = self.learnt.entry(upstream.to_owned()).or_default();
        for secret in secrets {
            is_news |= known.extract_if(.., |known| known == secret).count() == 0;
            known.push(secret.to_owned());
        }
        known.drain(..known.len().saturating_sub(MAX_LEARNT));
        is_news
    }

    pub fn build(&self) -> Result<Matchers, InvalidRule> {
        let secrets = || self.secrets.iter().chain(self.learnt.values().flatten());
        let distinctive = secrets().filter(|secret| is_distinctive(secret));
        let named = self.named.iter().map(|(_, secret)| secret);
        let names = self.named.iter().map(|(name, _)| name.clone()).collect();
        Ok(Matchers {
            free_text: Matcher::new(secrets().chain(&self.suspects), &self.patterns, MASK)?,
            content: if self.in_results {
                Matcher::new(distinctive.chain(named), &self.patterns, MARKER)?
                    .map(|matcher| matcher.with_names(names))
            } else {
                None
            },
            is_learning: !self.learnt.is_empty(),
        })
    }
}
