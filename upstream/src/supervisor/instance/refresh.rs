//! Having a list reread when a client asks for it, if it may be out of date.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use portico_protocol::{Era, ListKind};
use tokio::time::timeout_at;

use super::{
    Instance,
    state::{Phase, State},
    waiting::request_start,
};
use crate::mcp::link::Link;

/// Whether the upstream has declared a list, or has answered for it all the same.
pub fn is_known_to_have(instance: &Instance, link: &Link, era: Era, kind: ListKind) -> bool {
    link.server().declares(kind.capability(), None)
        || instance.list(era, kind).is_some_and(|list| list.ttl.is_some())
}

/// Gives a list that is, or may be, out of date a moment to be reread.
pub async fn if_stale(instance: &Instance, kind: ListKind, era: Era) {
    let Some(link) = instance.open_link(era) else { return request_start(instance, Duration::ZERO) };
    // Servers declare that they announce changes to resources, then list them from a database.
    let is_announced = link.announces(kind) && kind != ListKind::Resources;
    if is_known_to_have(instance, &link, era, kind) {
        let ttl = instance.listing(era).and_then(|listing| listing.list(kind).ttl).unwrap_or_default();
        instance.state.send_if_modified(|state| {
            let freshness = &mut state.freshness[kind as usize];
            let has_expired = freshness.has_expired(ttl, is_announced, instance.tool_calls.load(Relaxed));
            freshness.is_stale |= has_expired;
            has_expired
        });
    }
    let mut changes = instance.state.subscribe();
    let deadline = changes.borrow().freshness[kind as usize].deadline();
    let is_settled = |state: &State| {
        let freshness = &state.freshness[kind as usize];
        !(freshness.is_stale || freshness.is_being_read) || !matches!(state.phase, Phase::Up(_))
    };
    drop(timeout_at(deadline, changes.wait_for(is_settled)).await);
}
