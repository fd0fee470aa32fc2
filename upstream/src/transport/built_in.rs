//! An MCP server inside the gateway, for an upstream that is no MCP server itself. Messages reach it without being
//! written out, and all that stands on a link works for such an upstream unchanged.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::HeaderMap;
use portico_protocol::{Answer, Caller, Json, Message, Object, Request, Revision, RpcError};

use super::{Delivery, RestApi, TransportError};

/// What the server stands for.
#[derive(Clone)]
pub enum BuiltIn {
    /// An upstream that has only a relay, and so lists nothing.
    Relay,
    Api(Arc<RestApi>),
}

impl BuiltIn {
    /// The name that the operator is shown in place of a transport's.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Relay => "relay",
            Self::Api(_) => "openapi",
        }
    }

    pub fn rest_api(&self) -> Option<&RestApi> {
        if let Self::Api(api) = self { Some(api) } else { None }
    }

    /// The exchange that answers a request. Anything else needs none.
    pub fn receive(&self, message: &Message, headers: HeaderMap, caller: Option<Caller>) -> Option<Delivery> {
        let Message::Request(Request { id, method, params }) = message else { return None };
        let (this, id, method, params) = (self.clone(), id.clone(), method.clone(), params.clone());
        let response =
            async move { Ok(Message::response(id, this.answer(&method, &params, headers, caller).await?)) };
        Some(stream::once(response).boxed())
    }

    async fn answer(
        &self,
        method: &str,
        params: &Object,
        headers: HeaderMap,
        caller: Option<Caller>,
    ) -> Result<Answer, TransportError> {
        let api = self.rest_api();
        if let Some(api) = api.filter(|_| matches!(method, "initialize" | "ping")) {
            Box::pin(api.endpoint.check_health()).await?;
        }
        Ok(match (method, api) {
            ("tools/call", Some(api)) => api.call(params, headers, caller.as_ref()).await?,
            // The list never changes while a link lasts. To say that changes are announced keeps it from being reread.
            ("initialize", _) => Ok(Object::new()
                .with("protocolVersion", Revision::LAST_LEGACY.name())
                .with("capabilities", Json::literal(r#"{"tools":{"listChanged":true}}"#))),
            ("ping", _) => Ok(Object::new()),
            ("tools/list", _) => {
                Ok(Object::new().with("tools", api.map_or(Json::literal("[]"), RestApi::tools)))
            }
            (method, _) => Err(RpcError::method_not_found(method)),
        })
    }
}
