//! The way in for the person who runs the gateway's own command line.

use std::sync::Arc;

use portico_protocol::{Json, Outcome, Via};

use crate::{
    Gateway,
    mcp::{Peer, call_tool},
};

impl Gateway {
    /// Calls a tool through the stack, with full access. Dropping the future cancels the call.
    pub async fn call_tool(self: &Arc<Self>, name: &str, arguments: Json) -> Outcome {
        let peer = Peer::new(Arc::clone(self), Arc::clone(&self.current().anonymous), Via::Stdio);
        call_tool(peer, name, arguments).await
    }
}
