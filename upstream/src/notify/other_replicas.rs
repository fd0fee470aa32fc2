//! What is said outside any call, when a caller's instance and its streams may be at different replicas.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use portico_protocol::{CallError, Caller, Era, Event, ListKind, LogLevel, View};
use portico_store::Claim;

use crate::{
    catalog::{PublishedLists, Source},
    mcp::link::Link,
};

/// The way to the instances and streams that a caller has at other replicas.
pub trait OtherReplicas: Send + Sync {
    /// The lists of the caller's instance at another replica, if they are not the common ones.
    fn lists(&self, source: &Source<'_>, caller: &Caller) -> Option<PublishedLists>;
    /// Gives those lists a moment to be brought up to date, and returns whether another replica has the instance.
    /// It fails if one has, and gives no lists.
    fn refresh(
        self: Arc<Self>,
        upstream: &Arc<str>,
        caller: &Caller,
        kind: ListKind,
        era: Era,
    ) -> BoxFuture<'static, Result<bool, CallError>>;
    /// Drops this replica's copy of those lists, and returns whether there was one.
    fn forget_lists(&self, upstream: &Arc<str>, caller: &Caller) -> bool;
    /// The right to run the caller's instance at this replica, unless another has it.
    fn claim(&self, upstream: &Arc<str>, caller: &Caller) -> BoxFuture<'_, Option<Arc<Claim>>>;
    /// Keeps that right until the instance, which has just been started here, has `ended`.
    fn hold(&self, upstream: &Arc<str>, caller: &Caller, claim: Arc<Claim>, ended: BoxFuture<'static, ()>);
    /// Tells the others that the lists of the caller's instance at this replica have changed.
    fn lists_changed(&self, upstream: &Arc<str>, caller: &Caller, changes: Vec<(Era, ListKind)>);
    /// [Offers](super::Subscriptions::offer) an event of the caller's instance to its streams at every replica. `link`
    /// is the one that it came by, unless the instance is still starting.
    fn offer(
        self: Arc<Self>,
        upstream: &Arc<str>,
        caller: &Caller,
        event: Event,
        link: Option<Arc<Link>>,
    ) -> Option<Event>;
    /// Tells the others that a client of this caller has begun to listen to an upstream.
    fn stream_opened(&self, upstream: &Arc<str>, caller: &Caller, era: Era);
    /// Whether the caller has a stream open at another replica.
    fn has_stream<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, bool>;
    /// Has the caller's instances at other replicas send log messages down to this level.
    fn lower_log_level(&self, view: &View, caller: &Caller, era: Era, level: LogLevel) -> BoxFuture<'_, ()>;
}
