//! An MCP server inside the gateway, for an upstream that is no MCP server itself. Messages reach it without being
//! written out, and all that stands on a link works for such an upstream unchanged.

use futures_util::{StreamExt, future::ready, stream};
use portico_protocol::{Json, Message, Object, Request, Revision, RpcError};

use super::Delivery;

/// What the server stands for.
pub enum BuiltIn {
    /// An upstream that has only a relay, and so lists nothing.
    Relay,
}

impl BuiltIn {
    /// The name that the operator is shown in place of a transport's.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Relay => "relay",
        }
    }

    /// The exchange that answers a request. Anything else needs none.
    pub fn receive(&self, message: &Message) -> Option<Delivery> {
        let Message::Request(Request { id, method, .. }) = message else { return None };
        let outcome = match &**method {
            "initialize" => Ok(Object::new()
                .with("protocolVersion", Revision::LAST_LEGACY.name())
                .with("capabilities", Json::literal(r#"{"tools":{"listChanged":true}}"#))),
            "ping" => Ok(Object::new()),
            "tools/list" => Ok(Object::new().with("tools", Json::literal("[]"))),
            method => Err(RpcError::method_not_found(method)),
        };
        Some(stream::once(ready(Ok(Message::response(id.clone(), outcome)))).boxed())
    }
}
