//! Redacting a result's `_meta`, which may tell the bridge to act. A command is never redacted, since with a marker
//! in it, it would be a different command.

use super::{
    Matcher,
    walk::{self, Patterns},
};
use crate::{Json, Object};

/// The members that have the bridge run commands or poll a tool.
const ACTIONS: &[&str] = &["gateway/exec", "gateway/watch"];
const EVENTS: &str = "gateway/events";

/// The members of a `_meta` that may concern the bridge. Nearly every other is ruled out without being parsed.
fn members(meta: &Json) -> Option<Object> {
    meta.text().contains("gateway").then(|| meta.object())?
}

pub fn action_has_secret(meta: &Json, matcher: &Matcher) -> bool {
    let Some(members) = members(meta) else { return false };
    let mut actions = ACTIONS.iter().filter_map(|key| members.get(key));
    actions.any(|action| walk::redact(action, matcher, Patterns::Nowhere).is_some())
}

/// Redacts a `_meta`. Patterns skip an action, and the cursor of events is left alone.
pub fn redact(meta: &Json, matcher: &Matcher) -> Option<Json> {
    let plain = |value: &Json| walk::redact(value, matcher, Patterns::OutsideProtocol);
    let Some(mut members) = members(meta) else { return plain(meta) };
    let found = walk::redact_members(&mut members, matcher, |key, value| match value.object() {
        Some(mut events) if key == EVENTS => {
            let except_cursor = |key: &str, value: &Json| (key != "cursor").then(|| plain(value))?;
            walk::redact_members(&mut events, matcher, except_cursor).then(|| events.into())
        }
        _ if ACTIONS.contains(&key) => walk::redact(value, matcher, Patterns::Nowhere),
        _ => plain(value),
    });
    found.then(|| members.into())
}
