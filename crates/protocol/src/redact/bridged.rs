//! What a result's `_meta` says to the local bridge, which acts on it: a command with a marker in it is no
//! redacted command but a different one.

use super::{
    Matcher,
    walk::{self, Patterns},
};
use crate::{Json, Object};

/// The commands to run, and the tool to poll.
const ORDERS: &[&str] = &["gateway/exec", "gateway/watch"];
const EVENTS: &str = "gateway/events";

/// Nearly every `_meta` is told from these without being parsed.
fn members(meta: &Json) -> Option<Object> {
    meta.text().contains("gateway").then(|| meta.object())?
}

/// Whether a known secret is in an order.
pub fn order_has_secret(meta: &Json, matcher: &Matcher) -> bool {
    members(meta).is_some_and(|members| {
        let mut orders = ORDERS.iter().filter_map(|key| members.get(key));
        orders.any(|order| walk::redact(order, matcher, Patterns::Nowhere).is_some())
    })
}

/// Redacts a `_meta`, with no patterns for an order and nothing at all for the cursor of events.
pub fn redact(meta: &Json, matcher: &Matcher) -> Option<Json> {
    let plain = |value: &Json| walk::redact(value, matcher, Patterns::OutsideProtocol);
    let Some(members) = members(meta) else { return plain(meta) };
    each(members, matcher, |key, value| match value.object() {
        Some(events) if key == EVENTS => {
            each(events, matcher, |key, value| (key != "cursor").then(|| plain(value))?)
        }
        _ if ORDERS.contains(&key) => walk::redact(value, matcher, Patterns::Nowhere),
        _ => plain(value),
    })
}

fn each(mut object: Object, matcher: &Matcher, redact: impl Fn(&str, &Json) -> Option<Json>) -> Option<Json> {
    let mut found = walk::redact_names(&mut object, matcher);
    for (key, value) in object.iter_mut() {
        if let Some(redacted) = redact(key, value) {
            (*value, found) = (redacted, true);
        }
    }
    found.then(|| object.into())
}
