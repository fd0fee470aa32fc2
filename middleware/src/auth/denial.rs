//! Turning a request away. The caller learns what to do next; only the journal learns exactly why.

use http::{HeaderValue, Response, StatusCode, header};
use portico_config::{Area, OAuth};
use portico_protocol::Incident;

use crate::common::rejection::ErrorFormat;

#[derive(Clone, Debug)]
pub enum Denial {
    /// No credential. That is how every OAuth client begins, so it is no incident.
    Anonymous,
    /// A credential that is no good, and why.
    Invalid(String),
    /// A good token without the scopes required: its caller, and what it has and lacks.
    Scope(String, String),
    /// A good token of this caller, whom no `clients` entry matches.
    Unmatched(String),
    /// A token that cannot be checked, because the issuer's keys or the revoked grants cannot be had.
    Uncheckable(String),
}

impl Denial {
    pub fn unknown_token(accepts_jwts: bool) -> Self {
        Self::Invalid(
            if accepts_jwts {
                "the token is neither a configured one nor a JWT"
            } else {
                "the token is not a configured one"
            }
            .into(),
        )
    }

    /// Exactly why, for the journal.
    pub fn cause(&self) -> &str {
        match self {
            Self::Anonymous => "there is no token",
            Self::Invalid(why) | Self::Uncheckable(why) | Self::Scope(_, why) => why,
            Self::Unmatched(_) => "its claims match no entry in clients",
        }
    }

    pub fn respond<B: From<Vec<u8>>>(self, oauth: Option<&OAuth>, area: Area<'_>) -> Response<B> {
        let (status, error, message) = match &self {
            Self::Anonymous => {
                (StatusCode::UNAUTHORIZED, None, "A token is needed; send it as Authorization: Bearer")
            }
            Self::Invalid(_) => (
                StatusCode::UNAUTHORIZED,
                Some("invalid_token"),
                "The token was refused; the gateway's journal says why",
            ),
            Self::Scope(..) => {
                (StatusCode::FORBIDDEN, Some("insufficient_scope"), "The token lacks a required scope")
            }
            Self::Unmatched(_) => (StatusCode::FORBIDDEN, None, "This account may not use the gateway"),
            // A 401 would make the client throw away a token that may be good.
            Self::Uncheckable(_) => (
                StatusCode::SERVICE_UNAVAILABLE,
                None,
                "The token cannot be checked at present; try again later",
            ),
        };
        match &self {
            Self::Anonymous => {}
            Self::Invalid(_) | Self::Uncheckable(_) => Incident::AuthFailed.report("", "", self.cause()),
            Self::Scope(caller, _) | Self::Unmatched(caller) => {
                Incident::AuthFailed.report("", caller, self.cause())
            }
        }
        let reason = if status == StatusCode::FORBIDDEN { "forbidden" } else { "unauthenticated" };
        metrics::counter!("portico_refusals_total", "reason" => reason).increment(1);

        let mut response = ErrorFormat::of(area).rejection(status, message);
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("10"));
        } else if status == StatusCode::UNAUTHORIZED || error.is_some() {
            response
                .headers_mut()
                .extend(challenge(error, oauth, area).map(|challenge| (header::WWW_AUTHENTICATE, challenge)));
        }
        // git asks its credential helper only if it is offered Basic.
        if status == StatusCode::UNAUTHORIZED && matches!(area, Area::Relay(_)) {
            response
                .headers_mut()
                .append(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"portico\""));
        }
        response
    }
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
