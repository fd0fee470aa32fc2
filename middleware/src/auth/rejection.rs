//! Turning a request away. The caller learns what to do next; only the journal learns exactly why.

use http::{HeaderValue, Response, StatusCode, header};
use portico_config::{Area, OAuth};
use portico_oauth::token::TokenError;
use portico_telemetry::Incident;

use crate::common::rejection::reject;

pub fn respond<B: From<Vec<u8>>>(
    error: &TokenError,
    oauth: Option<&OAuth>,
    area: Area<'_>,
    request_id: &str,
) -> Response<B> {
    use TokenError::*;
    let (status, message) = match error {
        Missing => (StatusCode::UNAUTHORIZED, "A token is needed; send it as Authorization: Bearer"),
        Invalid(_) => (StatusCode::UNAUTHORIZED, "The token was refused; the gateway's journal says why"),
        InsufficientScope { .. } => (StatusCode::FORBIDDEN, "The token lacks a required scope"),
        Unmatched(_) => (StatusCode::FORBIDDEN, "This account may not use the gateway"),
        // A 401 would make the client throw away a token that may be good.
        Uncheckable(..) => {
            (StatusCode::SERVICE_UNAVAILABLE, "The token cannot be checked at present; try again later")
        }
    };
    tracing::debug!(%request_id, status = status.as_u16(), reason = %error, "the request is not admitted");
    match error {
        // Every OAuth client begins with no token, so that is no incident.
        Missing => {}
        Invalid(_) | Uncheckable(..) => Incident::AuthFailed.report("", "", error),
        InsufficientScope { caller, .. } | Unmatched(caller) => {
            Incident::AuthFailed.report("", caller, error)
        }
    }
    let reason = if status == StatusCode::FORBIDDEN { "forbidden" } else { "unauthenticated" };
    metrics::counter!("portico_refusals_total", "reason" => reason).increment(1);

    let mut response = reject(area, status, message);
    let headers = response.headers_mut();
    let challenge = |code| challenge(code, oauth, area).map(|value| (header::WWW_AUTHENTICATE, value));
    match error {
        Missing => headers.extend(challenge(None)),
        Invalid(_) => headers.extend(challenge(Some("invalid_token"))),
        InsufficientScope { .. } => headers.extend(challenge(Some("insufficient_scope"))),
        Unmatched(_) => {}
        Uncheckable(..) => _ = headers.insert(header::RETRY_AFTER, HeaderValue::from_static("10")),
    }
    // git asks its credential helper only if it is offered Basic.
    if status == StatusCode::UNAUTHORIZED && matches!(area, Area::Relay(_)) {
        headers.append(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"portico\""));
    }
    response
}

fn challenge(error: Option<&str>, oauth: Option<&OAuth>, area: Area<'_>) -> Option<HeaderValue> {
    // Naming the upstream behind a route would tell a stranger that there is one.
    let upstream = area.upstream().filter(|_| matches!(area, Area::Endpoint(_)));
    let parameters = [
        ("realm", oauth.is_none().then(|| "portico".to_owned())),
        ("error", error.map(str::to_owned)),
        ("resource_metadata", oauth.map(|oauth| oauth.metadata_url(upstream))),
        ("scope", oauth.map(|oauth| oauth.scopes.join(" ")).filter(|scopes| !scopes.is_empty())),
    ];
    let parameters: Vec<_> =
        parameters.into_iter().filter_map(|(name, value)| Some(format!("{name}=\"{}\"", value?))).collect();
    format!("Bearer {}", parameters.join(", ")).try_into().ok()
}
