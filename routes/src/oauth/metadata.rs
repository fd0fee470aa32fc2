//! What the authorization server says of itself (RFC 8414).

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use http::{StatusCode, Uri};
use portico_config::ISSUER_METADATA;
use serde_json::json;

use super::{Shared, clients::AUTH_METHODS, error::uncached_json};
use crate::error::Rejection;

pub const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

pub async fn document(State(server): Shared, uri: Uri) -> Response {
    let [standard, openid] = ISSUER_METADATA.map(|path| uri.path().strip_prefix(path));
    let issuer_path = standard.or(openid).unwrap_or_default().trim_end_matches('/');
    if !["", server.gateway.current().config.path_prefix()].contains(&issuer_path) {
        return Rejection::not_found().into_response();
    }
    let url = |endpoint| format!("{}/oauth/{endpoint}", server.oauth.issuer);
    let mut metadata = json!({
        "issuer": server.oauth.issuer,
        "authorization_endpoint": url("authorize"),
        "token_endpoint": url("token"),
        "registration_endpoint": url("register"),
        "revocation_endpoint": url("revoke"),
        "jwks_uri": url("jwks"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    });
    // Under a path prefix, clients find only the OpenID document, and they require these members in it.
    if openid.is_some() {
        metadata["subject_types_supported"] = json!(["public"]);
        metadata["id_token_signing_alg_values_supported"] = json!(["EdDSA"]);
    }
    uncached_json(StatusCode::OK, &metadata)
}
