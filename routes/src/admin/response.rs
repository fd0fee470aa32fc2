//! The responses that are not pages: a success, an error, and a stream of events.

use std::fmt::Display;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::StatusCode;
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinError;

use super::Login;
use crate::response::event_stream;

pub type Result<T, E = AdminError> = std::result::Result<T, E>;

/// Sends a page each message as an event, for as long as its login lasts.
pub fn event_response(login: &Login, messages: impl Stream<Item = Value> + Send + 'static) -> Response {
    let events = messages.map(|message| Bytes::from(format!("data: {message}\n\n")));
    event_stream(events.take_until(login.ended()).boxed())
}

/// An action that worked. The page shows the message, and then refreshes itself or goes to the path.
#[derive(Serialize)]
pub struct Done {
    message: String,
    /// A path below `/admin`, or a URL.
    #[serde(rename = "go")]
    redirect: Option<String>,
}

impl Done {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), redirect: None }
    }

    pub fn redirect_to(self, path: impl Display) -> Self {
        Self { redirect: Some(path.to_string()), ..self }
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Json(self).into_response()
    }
}

/// An error as the admin is told of it. A script gets it as plain text, and a navigation as a page.
#[derive(Clone, Debug)]
pub struct AdminError {
    pub status: StatusCode,
    pub text: String,
    /// The version of the config file that an edit conflicts with. Sending it back overrules the conflict.
    pub version: Option<String>,
}

impl AdminError {
    pub fn new(status: StatusCode, text: impl Display) -> Self {
        Self { status, text: text.to_string(), version: None }
    }

    pub fn logged_out() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Your login has ended. Log in again.")
    }

    pub fn not_found(text: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, text)
    }

    pub fn invalid(text: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, text)
    }

    pub fn internal(text: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, text)
    }
}

impl From<portico_store::Error> for AdminError {
    fn from(error: portico_store::Error) -> Self {
        tracing::warn!("the admin UI cannot use the gateway's state: {error}");
        // Anyone at the login page can get this error, so its cause goes only to the log.
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The gateway cannot reach its state. Its log says why.")
    }
}

impl From<JoinError> for AdminError {
    fn from(error: JoinError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        let version = self.version.clone().map(|version| [("portico-config-version", version)]);
        (self.status, version, axum::Extension(self.clone()), self.text).into_response()
    }
}
