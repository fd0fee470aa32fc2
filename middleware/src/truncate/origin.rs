//! Where a stored result came from, and so at which endpoints its caller may read it.

use std::sync::Arc;

use portico_protocol::{Rules, Target, View};
use serde::{Deserialize, Serialize};

/// The tool that gave a result, and the profile at which it was called.
#[derive(Debug)]
pub struct Origin {
    pub target: Arc<Target>,
    pub profile: Option<Arc<str>>,
}

/// As much of a reader's [`View`] as the replica that holds a result needs. The default restricts nothing.
#[derive(Default, Serialize, Deserialize)]
pub struct ReaderView {
    /// The upstreams of an endpoint that does not merge them.
    only: Option<Vec<String>>,
    rules: Vec<Rules>,
    profile: Option<String>,
}

impl ReaderView {
    pub fn of(view: &View) -> Self {
        Self {
            only: (!view.is_merged()).then(|| view.upstreams.iter().map(ToString::to_string).collect()),
            rules: view.rules.iter().map(|rules| Rules::clone(rules)).collect(),
            profile: view.profile.as_deref().map(String::from),
        }
    }

    /// Whether the reader could have had this result by making the call itself.
    pub fn covers(&self, Origin { target, profile }: &Origin) -> bool {
        let upstream = target.stands_for.as_ref().unwrap_or(&target.upstream);
        if self.only.as_ref().is_some_and(|only| !only.iter().any(|name| **name == **upstream)) {
            return false;
        }
        if target.is_gateways() {
            // A meta-tool's result describes the tools of the endpoint at which it was called.
            return self.profile.is_none() || self.profile.as_deref() == profile.as_deref();
        }
        self.rules.iter().all(|rules| rules.allows(&target.upstream, Some(&target.name)))
    }
}
