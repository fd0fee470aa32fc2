//! What anyone may learn about tokens: whom to ask for one (RFC 9728), and the keys of those that the gateway signs.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use http::{HeaderValue, StatusCode, Uri, header};
use portico_config::{Area, RESOURCE_METADATA};
use portico_oauth::token::{CallerKey, TokenKey};
use serde_json::json;

use crate::{Gateway, error::Rejection, response::json};

/// Any upstream's name has metadata, so that this open route does not tell which ones exist.
pub async fn resource_metadata(State(gateway): State<Arc<Gateway>>, uri: Uri) -> Result<Response, Rejection> {
    let current = gateway.current();
    let missing = |why| Rejection::new(StatusCode::NOT_FOUND, why);
    let oauth =
        current.config.access.oauth.as_ref().ok_or_else(|| missing("This gateway does not use OAuth"))?;
    let path = uri.path().strip_prefix(RESOURCE_METADATA).unwrap_or_default();
    let unprefixed = path.strip_prefix(current.config.path_prefix()).unwrap_or(path);
    let upstream = match current.paths.area(path) {
        Area::Endpoint(upstream) => Some(upstream),
        _ if ["", "/mcp"].contains(&unprefixed.trim_end_matches('/')) => None,
        _ => return Err(missing("There is no such protected resource")),
    };
    let mut metadata = json!({
        "resource": oauth.resource_of(upstream),
        "resource_name": "Portico",
        "authorization_servers": [oauth.issuer],
        "bearer_methods_supported": ["header"],
    });
    if !oauth.scopes.is_empty() {
        metadata["scopes_supported"] = json!(oauth.scopes);
    }
    Ok(json(StatusCode::OK, metadata.to_string().into()))
}

/// The public keys of access tokens and of `${caller.jwt}`, as far as either is in use.
pub async fn keys(State(gateway): State<Arc<Gateway>>) -> Result<Response, Rejection> {
    let config = &gateway.current().config;
    let store = &gateway.store;
    let of_tokens = config.access.login().map(|_| TokenKey::of(store).map(|key| key.jwk()));
    let signs_callers = config.upstreams.iter().any(|upstream| upstream.sends_jwt());
    let of_callers = signs_callers.then(|| CallerKey::of(store).map(|key| key.jwk()));
    let keys: Vec<_> =
        of_tokens.into_iter().chain(of_callers).collect::<Result<_, _>>().map_err(|error| {
            tracing::warn!("the gateway's public keys cannot be served: {error}");
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway's keys are out of reach")
        })?;
    if keys.is_empty() {
        return Err(Rejection::not_found());
    }
    let mut response = json(StatusCode::OK, json!({"keys": keys}).to_string().into());
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
