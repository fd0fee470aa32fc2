//! Dynamic client registration (RFC 7591), which is open to anyone.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{body::Body, extract::State, response::Response};
use http::{HeaderMap, StatusCode};
use portico_protocol::random_id;
use serde_json::{Value, json};

use super::{
    Server,
    clients::{AUTH_METHODS, Client},
    fault::{Fault, answer},
    hashed,
    metadata::GRANT_TYPES,
};
use crate::{
    body::{read_body, require_json},
    signer::seconds,
};

/// With the day that an unused one lasts, this bounds how much of the store strangers can fill.
pub const PACE: (NonZeroU32, Duration) = (NonZeroU32::new(50).unwrap(), Duration::from_secs(5));
const LIMIT: usize = 16 << 10;

pub async fn register(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Fault> {
    let invalid = |why: &str| Fault::new("invalid_client_metadata", why);
    let metadata = serde_json::from_slice(&read_body(&headers, require_json(&headers, body)?, LIMIT).await?)
        .ok()
        .filter(Value::is_object);
    let metadata = metadata.ok_or_else(|| invalid("The body must be a JSON object"))?;
    let method = match &metadata["token_endpoint_auth_method"] {
        Value::Null => Some("client_secret_basic"),
        asked => AUTH_METHODS.into_iter().find(|method| asked == method),
    };
    let method = method.ok_or_else(|| {
        invalid(&format!("token_endpoint_auth_method must be one of {}", AUTH_METHODS.join(", ")))
    })?;
    let secret = (method != "none").then(random_id);
    let client = Client { secret_hash: secret.as_deref().map(hashed), ..Client::described(&metadata)? };
    server.registrations.check().map_err(|_| Fault::too_many("registrations"))?;

    let mut registered = json!({
        "client_id": server.clients.add(&client).await?,
        "client_id_issued_at": seconds(SystemTime::now()),
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    });
    if let Some(secret) = secret {
        (registered["client_secret"], registered["client_secret_expires_at"]) = (secret.into(), 0.into());
    }
    Ok(answer(StatusCode::CREATED, &registered))
}
