//! What the layers around the REST client have in common.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use portico_protocol::{Json, Object};
use tower::{Layer, Service, util::BoxCloneSyncService};

use super::{
    fault::{Fault, Outcome},
    tool::Tool,
};

/// There is no call without its tool's definition, so no convention can be skipped for want of one.
#[derive(Clone)]
pub struct Call {
    pub tool: Arc<Tool>,
    pub arguments: Object,
}

/// The stack, or the part of it inside a layer. Dropping a call's future cancels the call.
pub type Calls = BoxCloneSyncService<Call, Object, Fault>;

/// Something that a tool may have the bridge do on the agent's machine.
pub trait Convention: Send + Sync + 'static {
    /// The parameters of this tool that are the bridge's to fill. The agent is not shown them, and
    /// [`call`](Self::call) gets arguments that are free of them.
    fn fills(tool: &Tool) -> Vec<String>;

    fn call(self: Arc<Self>, call: Call, inner: Calls) -> impl Future<Output = Outcome> + Send;
}

/// The Tower layer of a [`Convention`].
pub struct ConventionLayer<C>(Arc<C>);

impl<C> ConventionLayer<C> {
    pub fn new(convention: C) -> Self {
        Self(Arc::new(convention))
    }
}

impl<C: Convention> Layer<Calls> for ConventionLayer<C> {
    type Service = Calls;

    fn layer(&self, inner: Calls) -> Calls {
        Calls::new(Layered { convention: Arc::clone(&self.0), inner })
    }
}

struct Layered<C> {
    convention: Arc<C>,
    inner: Calls,
}

impl<C> Clone for Layered<C> {
    fn clone(&self) -> Self {
        Self { convention: Arc::clone(&self.convention), inner: self.inner.clone() }
    }
}

impl<C: Convention> Service<Call> for Layered<C> {
    type Response = Object;
    type Error = Fault;
    type Future = BoxFuture<'static, Outcome>;

    /// A convention calls inward never, once or many times, and waits for readiness each time.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut call: Call) -> Self::Future {
        discard(&mut call.arguments, &C::fills(&call.tool));
        Box::pin(Arc::clone(&self.convention).call(call, self.inner.clone()))
    }
}

/// Removes arguments, in any case of their letters: Go's decoder would take one for the other.
pub fn discard(arguments: &mut Object, names: &[String]) {
    for (name, value) in std::mem::take(arguments).iter() {
        if !names.iter().any(|filled| filled.eq_ignore_ascii_case(name)) {
            arguments.push(name, value.clone());
        }
    }
}

/// What a result says to the bridge under this key of its `_meta`.
pub fn addressed(result: &Object, key: &str) -> Option<Json> {
    result.object("_meta")?.take(key).filter(|value| *value != Json::NULL)
}
