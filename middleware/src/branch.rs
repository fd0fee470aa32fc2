//! Sends relayed HTTP exchanges down a stack of their own, once the layers above have admitted them.
//!
//! ```
//! use portico_middleware::branch::RelayBranchLayer;
//! use portico_protocol::{Call, CallError, CallService, Method, Object, Reply};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let relay = CallService::new(service_fn(async |_| Ok(Reply::Result(Object::new()))));
//! let mcp = CallService::new(service_fn(async |_| Err(CallError::Cancelled)));
//! let service = RelayBranchLayer::new(relay).layer(mcp);
//! let call = Call::example("github", "search");
//!
//! assert!(service.clone().oneshot(Call { method: Method::Relay, ..call.clone() }).await.is_ok());
//! assert!(service.oneshot(call).await.is_err());
//! # }
//! ```

use std::sync::Arc;

use portico_protocol::{Call, CallService};
use tower::ServiceExt;

use crate::{CallFuture, CallLayer, Concern, Inner};

/// Applies [`RelayBranch`].
pub type RelayBranchLayer = CallLayer<RelayBranch>;

/// The relay's stack.
#[derive(Debug)]
pub struct RelayBranch(CallService);

impl RelayBranchLayer {
    /// A layer that gives relayed exchanges to `relay`, and every other call to the inner service.
    pub fn new(relay: CallService) -> Self {
        RelayBranch(relay).into()
    }
}

impl Concern for RelayBranch {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        if call.method.is_relayed() { Box::pin(self.0.clone().oneshot(call)) } else { inner.call(call) }
    }
}
