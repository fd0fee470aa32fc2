//! Who is looking at the catalog, and so what is in it.

use std::sync::Arc;

use portico_config::{Config, Rules};
use portico_protocol::{Caller, Era, ListKind};

/// A caller at one endpoint.
#[derive(Clone, Debug)]
pub struct Viewer {
    /// The identity, with its policy.
    pub caller: Caller,
    /// The one upstream that the endpoint shows under its own names, or `None` for all of them merged.
    pub scope: Option<Arc<str>>,
    /// The client's era. An upstream that speaks both may list different things in each.
    pub era: Era,
}

impl Viewer {
    pub(crate) fn rules<'a>(&self, config: &'a Config) -> Option<&'a Rules> {
        config.access.restriction(self.caller.entry())
    }

    /// Whether it sees anything of this kind at an upstream.
    pub(crate) fn sees(&self, config: &Config, upstream: &str, kind: ListKind) -> bool {
        let permits = |rules: &Rules| {
            if kind == ListKind::Tools { rules.reveals(upstream) } else { rules.allows(upstream, None) }
        };
        self.scope.as_deref().is_none_or(|only| only == upstream) && self.rules(config).is_none_or(permits)
    }

    /// The same caller at one upstream's endpoint.
    pub(crate) fn at(&self, upstream: &Arc<str>) -> Self {
        Self { scope: Some(Arc::clone(upstream)), ..self.clone() }
    }
}
