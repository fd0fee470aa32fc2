//! What the catalog is handed by whoever runs the upstreams.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use portico_config::{Config, UpstreamConfig};
use portico_protocol::{CallError, Caller, Era, ListKind};

use super::Listing;
use crate::status::UpstreamStatus;

/// One value for the clients of each era, indexed by `era as usize`.
pub type ByEra<T> = [T; 2];

/// An upstream's settings, with those of the gateway that they came with.
pub struct Settings {
    pub gateway: Arc<Config>,
    pub upstream: Arc<UpstreamConfig>,
}

/// An upstream that has been started.
pub struct Upstream {
    pub name: Arc<str>,
    pub config: Arc<UpstreamConfig>,
    pub provider: Arc<dyn ListProvider>,
}

/// Hands over one upstream's lists, and waits until they are there.
pub trait ListProvider: Send + Sync {
    /// The lists that all callers share, or those that only `owner` sees. `None` if there are none of the latter.
    fn lists(&self, owner: Option<&Caller>) -> Option<PublishedLists>;
    /// How the upstream is doing for this caller.
    fn status(&self, caller: &Caller) -> UpstreamStatus;
    /// Resolves once the upstream is up or down, or at once if any start has failed before.
    fn start_ended(&self) -> BoxFuture<'_, ()>;
    /// Resolves once the upstream has lists for this caller, after one attempt to start it if need be.
    fn listed(&self, caller: &Caller) -> BoxFuture<'static, Result<(), CallError>>;
    /// Gives a list that may be out of date a moment to be reread.
    fn refresh(&self, caller: &Caller, kind: ListKind, era: Era) -> BoxFuture<'static, ()>;
}

/// What an upstream contributes to the catalog.
#[derive(Clone, Default)]
pub struct PublishedLists {
    /// `None` until the upstream has started once.
    pub listings: Option<ByEra<Arc<Listing>>>,
    /// Whether a start has failed, so that nothing is to be gained by waiting for the lists.
    pub has_failed: bool,
    /// Whether the upstream has been given up on, which takes its lists out of the catalog.
    pub is_withdrawn: bool,
}

impl PublishedLists {
    pub fn listing(&self, era: Era) -> Option<&Arc<Listing>> {
        self.listings.as_ref().filter(|_| !self.is_withdrawn).map(|listings| &listings[era as usize])
    }
}
