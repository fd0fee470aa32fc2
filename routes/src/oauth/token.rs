//! The token endpoint, and revocation (RFC 7009).

use std::time::SystemTime;

use axum::{extract::State, response::Response};
use http::{HeaderMap, StatusCode};
use portico_oauth::token::{AccessToken, TokenKey, revoke_tokens};
use portico_protocol::random_id;
use portico_telemetry::Incident;
use serde_json::json;

use super::{
    AuthServer, Grant, Shared,
    codes::Code,
    error::{OAuthError, OAuthResult, uncached_json},
    grants::RefreshToken,
    parameters::Parameters,
    request,
};
use crate::signer::seconds;

/// An access token and a refresh token.
type Issued = OAuthResult<(String, RefreshToken)>;

pub async fn issue(State(server): Shared, headers: HeaderMap, form: Parameters) -> OAuthResult<Response> {
    let (access_token, RefreshToken(refresh_token)) =
        exchange(&server, &headers, &form).await.inspect_err(report)?;
    let body = json!({
        "access_token": access_token,
        "token_type": "Bearer",
        "expires_in": AccessToken::LIFETIME.as_secs(),
        "refresh_token": refresh_token,
    });
    Ok(uncached_json(StatusCode::OK, &body))
}

fn report(error: &OAuthError) {
    if error.status.is_client_error() {
        let detail = format_args!("a token request was refused: {}", error.description);
        Incident::AuthFailed.report("", "", detail);
    }
}

async fn exchange(server: &AuthServer, headers: &HeaderMap, form: &Parameters) -> Issued {
    let client_id = server.clients.authenticate(headers, form).await?;
    let resource = request::resource(server, form)?;
    let unsupported = "The grant_type must be authorization_code or refresh_token";
    match form.required("grant_type")? {
        "authorization_code" => redeem(server, &client_id, form, resource).await,
        "refresh_token" => refresh(server, &client_id, form, resource).await,
        _ => Err(OAuthError::new("unsupported_grant_type", unsupported)),
    }
}

async fn redeem(server: &AuthServer, client_id: &str, form: &Parameters, resource: Option<String>) -> Issued {
    let token = RefreshToken::generate();
    let audience = |code: &Code| audience(server, &code.request.resource, resource.clone());
    let code = server.codes.spend(client_id, form, &token.grant(), |code| audience(code).is_ok()).await?;
    if let Some(grant) = &code.spent_on {
        // The first use may not have stored its grant yet.
        revoke_tokens(&server.gateway.store, grant).await?;
        server.grants.revoke(grant, "its code was used again, so someone else may have it").await?;
        return Err(OAuthError::invalid_grant("The code has been used already"));
    }
    let audience = audience(&code)?;
    server.clients.mark_used(client_id).await?;
    let grant = server.grants.create(&token, code).await?;
    let access_token = access_token(server, token.grant(), &grant, audience)?;
    let Grant { person, client_name, resource, .. } = grant;
    let id = token.grant();
    let detail = format_args!("grant {id} opens {resource} to \"{client_name}\" ({client_id})");
    Incident::SignedIn.report("", &person.name, detail);
    Ok((access_token, token))
}

async fn refresh(
    server: &AuthServer,
    client_id: &str,
    form: &Parameters,
    resource: Option<String>,
) -> Issued {
    let token = RefreshToken(form.required("refresh_token")?.to_owned());
    let dead =
        || OAuthError::invalid_grant("The refresh token is unknown, used, expired or revoked; sign in again");
    let grant = server.grants.get(&token.grant()).await?;
    let grant = grant.filter(|grant| grant.client_id == client_id).ok_or_else(dead)?;
    // Everything that can fail comes before the rotation, or the client would never get its new token.
    let access_token =
        access_token(server, token.grant(), &grant, audience(server, &grant.resource, resource)?)?;
    server.clients.mark_used(client_id).await?;
    server.grants.keep_counted(&token.grant(), &grant).await?;
    Ok((access_token, server.grants.rotate(&token, SystemTime::now()).await?.ok_or_else(dead)?))
}

/// A client may ask for what was granted, or for one upstream of a grant that is for all.
fn audience(server: &AuthServer, granted: &str, asked: Option<String>) -> OAuthResult<String> {
    match asked {
        Some(asked) if asked == granted || granted == server.oauth.resource.as_str() => Ok(asked),
        None if granted.starts_with(server.oauth.resource.as_str()) => Ok(granted.to_owned()),
        _ if granted.starts_with(server.oauth.resource.as_str()) => {
            Err(OAuthError::new("invalid_target", format_args!("The grant is for {granted} alone")))
        }
        _ => Err(OAuthError::invalid_grant("The grant is for another public_url; sign in again")),
    }
}

fn access_token(server: &AuthServer, id: String, grant: &Grant, audience: String) -> OAuthResult<String> {
    let name = &grant.person.name;
    let refused = |why| OAuthError::invalid_grant(format_args!("The grant of {name} no longer holds: {why}"));
    let entry = grant.person.entry(&server.access).map_err(refused)?;
    let now = SystemTime::now();
    let claims = AccessToken {
        iss: server.oauth.issuer.clone(),
        sub: name.clone(),
        aud: audience,
        client_id: grant.client_id.clone(),
        iat: seconds(now),
        exp: seconds(now + AccessToken::LIFETIME),
        jti: random_id(),
        sid: id,
        entry,
        terms: server.login.terms(name, &server.access.claim_rules).unwrap_or_default(),
        caller: grant.person.details(&server.oauth.kept),
    };
    Ok(TokenKey::of(&server.gateway.store)?.sign(&claims))
}

/// Either kind of token ends the whole grant. One that is unknown or another client's gets the same answer.
pub async fn revoke(State(server): Shared, headers: HeaderMap, form: Parameters) -> OAuthResult<Response> {
    let client_id = server.clients.authenticate(&headers, &form).await?;
    let token = form.required("token")?;
    let claims = TokenKey::of(&server.gateway.store)?.read(token);
    let id = claims.map_or_else(|| RefreshToken(token.to_owned()).grant(), |claims| claims.sid);
    if server.grants.get(&id).await?.is_some_and(|grant| grant.client_id == client_id) {
        server.grants.revoke(&id, "its client gave it up").await?;
    }
    Ok(uncached_json(StatusCode::OK, &json!({})))
}
