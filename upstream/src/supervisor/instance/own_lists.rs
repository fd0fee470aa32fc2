//! The lists of a caller's own instance. They are kept only where they differ from the common instance's, so most
//! callers cost no copy of them and no catalog of their own.

use std::sync::Arc;

use portico_config::Instancing;
use portico_protocol::{Era, ListKind};

use super::Instance;
use crate::catalog::{ByEra, Listing, PublishedLists};

/// The lists that only this instance's caller sees. If they have turned out like the common ones they are dropped, and
/// the instance follows the common one from then on.
pub fn keep_if_different(instance: &Instance) -> Option<PublishedLists> {
    let common = instance.role.common()?;
    // A session then speaks for the legacy era alone.
    let shares_modern_link =
        common.config().instance == Instancing::Auto && common.state.borrow().revisions.len() > 1;
    let common = common.lists();
    let mut own = None;
    instance.state.send_if_modified(|state| {
        if let (Some(listings), Some(modern)) = (&mut state.lists.listings, common.listing(Era::Modern))
            && shares_modern_link
        {
            listings[Era::Modern as usize] = Arc::clone(modern);
        }
        state.lists.listings.take_if(|listings| are_common(listings, &common));
        own = state.lists.listing(Era::Legacy).is_some().then(|| state.lists.clone());
        // What the instance shows is as it was, so nobody needs waking.
        false
    });
    own
}

pub fn are_common(listings: &ByEra<Arc<Listing>>, common: &PublishedLists) -> bool {
    let is_common =
        |era| common.listing(era).is_some_and(|common| look_alike(&listings[era as usize], common));
    Era::BOTH.into_iter().all(is_common)
}

fn look_alike(one: &Listing, other: &Listing) -> bool {
    let has_same = |kind| {
        std::ptr::eq(one.entries(kind), other.entries(kind)) || one.entries(kind) == other.entries(kind)
    };
    one.instructions == other.instructions
        && one.apps() == other.apps()
        && one.has_resources() == other.has_resources()
        && ListKind::ALL.into_iter().all(has_same)
}
