//! What clients can see and call.
//!
//! Each upstream's [`ListProvider`] hands over its lists. Whenever one changes, [`Catalogs`] takes a new immutable
//! snapshot of them all, from which the [`Catalog`] of each view is built when it is first needed.

pub(crate) mod apps;
mod catalogs;
mod conflicts;
pub mod directory;
mod entry;
mod inventory;
mod listing;
mod merged;
mod meta_tools;
pub(crate) mod names;
mod page;
mod provider;
mod resolve;
mod resource_owners;
mod search;
mod snapshot;
mod template;
mod tool;
mod validity;
mod views;

pub use self::{
    catalogs::{Catalogs, Lookup},
    entry::Entry,
    inventory::{Absence, ToolStatus, estimated_tokens},
    listing::{List, Listed, Listing, Source},
    merged::Catalog,
    meta_tools::MetaTool,
    provider::{ByEra, ListProvider, PublishedLists, Settings, Upstream},
    resolve::{Resolved, candidates, rename_apps, resolve},
    resource_owners::ResourceOwners,
    validity::has_dangling_reference,
};
