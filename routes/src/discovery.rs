//! RFC 9728 metadata: where a client learns whom to ask for a token.

use std::sync::Arc;

use axum::{extract::State, response::Response};
use http::{StatusCode, Uri};
use portico_config::{Area, RESOURCE_METADATA};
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
