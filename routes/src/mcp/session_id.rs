//! The session ids of Streamable HTTP. Each is signed, and holds all that `initialize` established.

use std::sync::Arc;

use portico_protocol::{Capabilities, Client, Json, Revision, random_id};
use serde::{Deserialize, Serialize};

use super::new_session;
use crate::{
    context::RequestContext,
    session::{Session, SessionError},
};

/// What a session id holds. The names are short because it travels with every request.
#[derive(Serialize, Deserialize)]
struct Claims {
    #[serde(rename = "n")]
    nonce: String,
    #[serde(rename = "r")]
    revision: String,
    #[serde(rename = "c")]
    capabilities: u32,
    #[serde(rename = "i")]
    info: Option<serde_json::Value>,
    #[serde(rename = "u")]
    caller: String,
}

fn signed_for(context: &RequestContext) -> [&str; 2] {
    ["session", context.scope.as_deref().unwrap_or_default()]
}

/// The id for a new session, which takes no memory until it is used.
pub fn issue(context: &RequestContext, client: &Client) -> String {
    let claims = Claims {
        nonce: random_id(),
        revision: client.revision.name().into(),
        capabilities: client.capabilities.bits(),
        info: client.info.as_ref().and_then(Json::read),
        caller: context.caller().name().into(),
    };
    context.gateway.signer.sign(&signed_for(context), &claims)
}

/// The session with this id, which is rebuilt from the id if it is not live.
pub fn find(context: &RequestContext, id: &str) -> Result<Arc<Session>, SessionError> {
    let owner = (context.caller(), &context.scope);
    if let Some(session) = context.gateway.sessions.get(id, owner) {
        return Ok(session);
    }
    let claims: Option<Claims> = context.gateway.signer.verify(&signed_for(context), id);
    let claims =
        claims.filter(|claims| claims.caller == context.caller().name()).ok_or(SessionError::Unknown)?;
    let revision = Revision::parse(&claims.revision).ok_or(SessionError::Unknown)?;
    context.gateway.sessions.revive(id, owner, |key, log_level| {
        tracing::debug!(request_id = %context.request_id, "rebuilding the session from its id");
        let capabilities = Capabilities::from_bits_retain(claims.capabilities);
        let info = claims.info.as_ref().map(Json::of);
        new_session(context, Client { revision, capabilities, info, log_level }, Some(key.into()))
    })
}
