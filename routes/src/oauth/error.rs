//! The authorization server's error responses.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use portico_telemetry::Incident;
use serde_json::{Value, json};

use crate::{error::Rejection, response::json};

pub type OAuthResult<T> = Result<T, OAuthError>;

/// Why a request is refused, in the words of RFC 6749.
#[derive(Clone, Debug)]
pub struct OAuthError {
    pub status: StatusCode,
    pub code: &'static str,
    /// The text for the client or its user. It quotes no secret.
    pub description: String,
}

impl OAuthError {
    pub fn new(code: &'static str, description: impl Display) -> Self {
        let status = match code {
            "invalid_client" => StatusCode::UNAUTHORIZED,
            "access_denied" => StatusCode::FORBIDDEN,
            "temporarily_unavailable" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, code, description: description.to_string() }
    }

    pub fn invalid_request(description: impl Display) -> Self {
        Self::new("invalid_request", description)
    }

    pub fn invalid_grant(description: impl Display) -> Self {
        Self::new("invalid_grant", description)
    }

    pub fn access_denied(description: impl Display) -> Self {
        Self::new("access_denied", description)
    }

    pub fn too_many(what: &str) -> Self {
        let why = format_args!("There are too many {what} at present; try again in a moment");
        Self { status: StatusCode::TOO_MANY_REQUESTS, ..Self::new("temporarily_unavailable", why) }
    }

    /// The description in only the characters that the standard allows.
    pub fn ascii_description(&self) -> String {
        self.description.replace(|c: char| !matches!(c, ' '..='~') || "\"\\".contains(c), "?")
    }
}

/// Only the journal gets what is wrong with the store. The client gets a 503, so that it keeps its tokens.
impl From<portico_store::Error> for OAuthError {
    fn from(error: portico_store::Error) -> Self {
        Incident::AuthFailed.report("", "", format_args!("nobody can sign in: {error}"));
        Self::new("temporarily_unavailable", "Signing in is not possible at present; try again later")
    }
}

impl From<Rejection> for OAuthError {
    fn from(Rejection(status, _): Rejection) -> Self {
        let why = status.canonical_reason().unwrap_or_default();
        Self { status, ..Self::invalid_request(format_args!("The request's body was refused: {why}")) }
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let body = json!({"error": self.code, "error_description": self.ascii_description()});
        let mut response = uncached_json(self.status, &body);
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Basic realm=\"portico\""),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "5"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// JSON that no cache may keep.
pub fn uncached_json(status: StatusCode, body: &Value) -> Response {
    ([(header::CACHE_CONTROL, "no-store")], json(status, body.to_string().into())).into_response()
}
