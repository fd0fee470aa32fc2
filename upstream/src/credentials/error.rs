//! Why the gateway could not sign in or out.

use std::fmt::Display;

use portico_oauth::{FetchError, IssuerError};
use portico_protocol::{printable, redact::Redactor};
use serde_json::Value;

use crate::transport::TransportError;

/// An error as it is shown to people. It holds no secret and no control character, and so none of its causes.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct AccountError(pub(super) String);

pub fn shown(redactor: &Redactor, error: impl Display) -> AccountError {
    AccountError(printable(&redactor.text(&error.to_string()), 2000).to_string())
}

/// Why there is no token. An issuer may echo a secret in it, so it must be redacted before it is shown.
#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Store(#[from] portico_store::Error),
    #[error("the tokens cannot be kept: {0}")]
    NotStored(#[source] portico_store::Error),
    #[error("the upstream {}", .0.detail)]
    Upstream(#[from] TransportError),
    /// The issuer's metadata cannot be used. The text includes the cause, and the setting that may help.
    #[error("{0}")]
    Metadata(String, #[source] Box<IssuerError>),
    /// The issuer sent an error. There is a `code` only if it refused, rather than failed for the moment.
    #[error("the issuer said {said}{}", advice(said))]
    Issuer { code: Option<String>, said: String },
    #[error("{0}")]
    Other(String),
}

impl SignInError {
    /// Whether the issuer does not know the gateway's client, or does not accept its secret.
    pub fn refuses_client(&self) -> bool {
        matches!(self, Self::Issuer { code: Some(code), .. } if code == "invalid_client" || code == "unauthorized_client")
    }
}

impl From<String> for SignInError {
    fn from(text: String) -> Self {
        Self::Other(text)
    }
}

impl From<&str> for SignInError {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

/// What an issuer's error response says.
pub fn describe_error(status: http::StatusCode, body: &Value) -> String {
    let said: Vec<_> = ["error", "error_description"].iter().filter_map(|name| body[name].as_str()).collect();
    if said.is_empty() { format!("HTTP {status}") } else { printable(&said.join(": "), 300).to_string() }
}

/// The setting that answers an issuer's refusal, as the end of a sentence, if there is one.
pub fn advice(said: &str) -> &'static str {
    // The others are Entra ID's codes for a `resource` that it does not take.
    if ["invalid_target", "AADSTS9010010", "AADSTS901002"].iter().any(|code| said.contains(code)) {
        "; set the upstream's `oauth.resource` to what the issuer calls it, or to \"\" to send none"
    } else if said.contains("invalid_scope") {
        "; set the upstream's `oauth.scopes`"
    } else {
        ""
    }
}
