//! What every page has in common, and the errors that a person is shown.

use std::fmt::Display;

use http::StatusCode;
use portico_oauth::token::TokenError;
use portico_telemetry::Incident;
use serde::{Deserialize, Serialize};

use crate::{admin::words::sentence, oauth::OAuthError, pages::assets};

pub type Result<T, E = PageError> = std::result::Result<T, E>;

/// What the frame of a page shows.
pub struct Page {
    pub base: String,
    /// The token that each of the page's forms sends.
    pub csrf: String,
    /// It is empty, so the theme is the system's.
    pub theme: &'static str,
    /// The name of whoever has signed in.
    pub person: Option<String>,
    pub notice: Option<Notice>,
}

impl Page {
    pub fn asset(&self, name: &str) -> String {
        assets::url(&self.base, name)
    }
}

/// What came of the person's last action.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub text: String,
    pub is_warning: bool,
}

impl Notice {
    pub fn done(text: impl Display) -> Self {
        Self { text: text.to_string(), is_warning: false }
    }

    pub fn warning(text: impl Display) -> Self {
        Self { text: text.to_string(), is_warning: true }
    }
}

/// Why a request cannot be served, in words for the person. It quotes no secret.
#[derive(Debug)]
pub struct PageError {
    pub status: StatusCode,
    pub text: String,
}

impl PageError {
    pub fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: sentence(&text.to_string()) }
    }

    pub fn forbidden(text: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, text)
    }

    pub fn not_found(text: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    /// Anyone can get this error, so its cause goes only to the log.
    pub fn no_state(cause: impl Display) -> Self {
        tracing::warn!("the account pages cannot use the gateway's state: {cause}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway cannot reach its state. Try again later")
    }

    /// The person's session has ended since the page was loaded.
    pub fn signed_out() -> Self {
        Self::forbidden("You are no longer signed in, so nothing was changed")
    }
}

impl From<portico_store::Error> for PageError {
    fn from(error: portico_store::Error) -> Self {
        Self::no_state(error)
    }
}

impl From<OAuthError> for PageError {
    fn from(error: OAuthError) -> Self {
        Self::new(error.status, error.description)
    }
}

/// Only the journal learns why a token was refused.
impl From<TokenError> for PageError {
    fn from(error: TokenError) -> Self {
        Incident::AuthFailed.report("", "", format_args!("at /account: {error}"));
        match error {
            TokenError::Uncheckable(..) => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "The token cannot be checked at present. Try again later",
            ),
            _ => Self::forbidden("The token was refused; the gateway's journal says why"),
        }
    }
}
