//! Dynamic client registration (RFC 7591), which is open to anyone.

use std::{
    num::NonZeroU32,
    time::{Duration, SystemTime},
};

use axum::{body::Body, extract::State, response::Response};
use http::{HeaderMap, StatusCode};
use portico_oauth::hashed;
use portico_protocol::random_id;
use serde_json::{Value, json};

use super::{
    Shared,
    clients::{AUTH_METHODS, Client},
    error::{OAuthError, OAuthResult, uncached_json},
    metadata::GRANT_TYPES,
};
use crate::{
    body::{read_body, require_json},
    signer::seconds,
};

/// Together with the lifetime of an unused registration, this bounds how much of the store strangers can fill.
pub const RATE: (NonZeroU32, Duration) = (NonZeroU32::new(50).unwrap(), Duration::from_secs(5));
const MAX_BODY: usize = 16 << 10;

pub async fn register(State(server): Shared, headers: HeaderMap, body: Body) -> OAuthResult<Response> {
    let invalid = |why: &str| OAuthError::new("invalid_client_metadata", why);
    let body = read_body(&headers, require_json(&headers, body)?, MAX_BODY).await?;
    let metadata = serde_json::from_slice(&body).ok().filter(Value::is_object);
    let metadata = metadata.ok_or_else(|| invalid("The body must be a JSON object"))?;
    let methods = AUTH_METHODS.join(", ");
    let method = match &metadata["token_endpoint_auth_method"] {
        Value::Null => "client_secret_basic",
        Value::String(asked) if AUTH_METHODS.contains(&asked.as_str()) => asked,
        _ => return Err(invalid(&format!("token_endpoint_auth_method must be one of {methods}"))),
    };
    let secret = (method != "none").then(random_id);
    let client = Client { secret_hash: secret.as_deref().map(hashed), ..Client::from_metadata(&metadata)? };
    server.registrations.check().map_err(|_| OAuthError::too_many("registrations"))?;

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
        registered["client_secret"] = secret.into();
        registered["client_secret_expires_at"] = 0.into();
    }
    Ok(uncached_json(StatusCode::CREATED, &registered))
}
