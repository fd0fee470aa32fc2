//! Sends relayed HTTP exchanges down a stack of their own, once the layers above have admitted them.
//!
//! ```
//! use portico_middleware::branch::BranchLayer;
//! use portico_protocol::{Call, CallService, Object, Reply};
//! use tower::{ServiceBuilder, service_fn};
//!
//! let relay = CallService::new(service_fn(|_: Call| async { Ok(Reply::Result(Object::new())) }));
//! let stack = ServiceBuilder::new().layer(BranchLayer::new(relay));
//! ```

use std::sync::Arc;

use portico_protocol::{Call, CallService, Method};
use tower::ServiceExt;

use crate::{CallFuture, CallLayer, Concern, Inner};

/// Applies [`Branch`].
pub type BranchLayer = CallLayer<Branch>;

/// The relay's stack.
#[derive(Debug)]
pub struct Branch(CallService);

impl BranchLayer {
    /// A layer that gives relayed exchanges to `relay`, and every other call to the inner service.
    pub fn new(relay: CallService) -> Self {
        Branch(relay).into()
    }
}

impl Concern for Branch {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        match call.method {
            Method::Relay => Box::pin(self.0.clone().oneshot(call)),
            _ => inner.call(call),
        }
    }
}
