//! Noticing that a tool, a prompt or an upstream's instructions have changed, and accepting that.
//!
//! What an upstream lists is compared with its *baseline*. That is its part of `portico.lock`, or under `pins: warn`
//! without one, what the gateway first saw. A running gateway reports each difference, and stores it as a *sighting*,
//! since a command that starts the upstream afresh may not be listed the same. A [`Review`] shows both kinds to the
//! operator. The catalog itself withholds what `pins: enforce` does not allow.

mod accept;
mod change;
mod monitor;
mod review;
mod store;

pub(crate) use self::monitor::Monitor;
pub use self::{
    accept::{AcceptError, LockUse, accept},
    change::{Change, ChangeKind, DiffLine},
    review::{Baseline, Review, review},
    store::PinStore,
};
