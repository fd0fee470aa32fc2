//! What clients can see and call.
//!
//! Each upstream's [`ListProvider`] hands over its lists. Whenever one changes, [`Catalogs`] takes a new immutable
//! snapshot of them all, from which the [`Catalog`] of each view is built when it is first needed.

pub(crate) mod alias;
pub(crate) mod apps;
mod cache;
mod catalogs;
mod conflicts;
pub(crate) mod connect_tool;
pub mod directory;
mod entry;
mod inventory;
mod listing;
pub(crate) mod meaning;
mod merged;
mod meta_tools;
pub(crate) mod names;
mod page;
mod partial_lists;
pub(crate) mod pinning;
mod resolve;
mod resource_owners;
mod saved;
mod search;
mod skills;
mod snapshot;
mod template;
mod tool;
mod validity;
mod views;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use portico_config::{Config, UpstreamConfig};
use portico_protocol::{CallError, Caller, Era, ListKind};

pub use self::{
    catalogs::{Catalogs, Lookup},
    entry::Entry,
    inventory::{Absence, ToolStatus, estimated_tokens},
    listing::{Introduction, List, Listed, Listing, Source},
    merged::Catalog,
    meta_tools::MetaTool,
    partial_lists::list_page,
    resolve::{Resolved, candidates, rename_uris, resolve},
    resource_owners::ResourceOwners,
    saved::SavedLists,
    skills::Skills,
    validity::has_dangling_reference,
};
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
    /// `None` until the upstream has started once, or its saved lists have been read.
    pub listings: Option<ByEra<Arc<Listing>>>,
    /// Whether `listings` are from before a reload changed the launch settings.
    pub is_outdated: bool,
    /// Whether a start has failed in this process.
    pub has_failed: bool,
    /// Whether clients have stopped waiting for the lists: the last start failed, or `startup_wait` has passed.
    pub wait_has_ended: bool,
    /// Whether the upstream has been given up on, which takes its lists out of the catalog.
    pub is_withdrawn: bool,
}

impl PublishedLists {
    /// Whether a client's list waits for this upstream.
    pub fn is_awaited(&self) -> bool {
        !self.is_current() && !self.wait_has_ended
    }

    /// Whether there are lists from the present launch settings.
    pub fn is_current(&self) -> bool {
        self.listings.is_some() && !self.is_outdated
    }

    pub fn listing(&self, era: Era) -> Option<&Arc<Listing>> {
        self.listings.as_ref().filter(|_| !self.is_withdrawn).map(|listings| &listings[era as usize])
    }
}
