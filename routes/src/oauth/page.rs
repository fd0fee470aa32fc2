//! The pages that a person sees while signing in.

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use http::{StatusCode, header};
use portico_protocol::random_id;
use url::Url;

use super::{
    AuthServer,
    error::OAuthError,
    redirect::Destination,
    request::{AuthRequest, AuthStage, Recipient},
};
use crate::pages::add_security_headers;

/// Redirects with a 303, because a 307 would send the password on to the client.
pub fn redirect(location: String) -> Response {
    let headers = [(header::CACHE_CONTROL, "no-store"), (header::REFERRER_POLICY, "no-referrer")];
    (StatusCode::SEE_OTHER, headers, [(header::LOCATION, location)]).into_response()
}

fn page(status: StatusCode, nonce: &str, template: &impl Template) -> Response {
    let body = template.render().map(Html).map_err(|error| {
        tracing::error!("a sign-in page cannot be rendered: {error}");
        StatusCode::INTERNAL_SERVER_ERROR
    });
    let mut response = (status, body).into_response();
    add_security_headers(response.headers_mut(), &format!("style-src 'nonce-{nonce}'; img-src data:"));
    response
}

pub fn host(url: &str) -> Option<String> {
    Url::parse(url).ok()?.host_str().map(str::to_owned)
}

/// The page that asks whether to admit a client, and for the person's password.
#[derive(Template)]
#[template(path = "oauth/consent.html")]
pub struct Consent<'a> {
    nonce: String,
    gateway: &'a str,
    recipient: &'a Recipient,
    /// The host of the client's metadata document, which is the one thing known about it for sure.
    publisher: Option<String>,
    destination: Option<Destination>,
    upstream: Option<&'a str>,
    request: String,
    has_users: bool,
    provider: Option<String>,
    name: &'a str,
    error: Option<OAuthError>,
}

impl<'a> Consent<'a> {
    pub fn new(server: &'a AuthServer, request: &'a AuthRequest, browser: &str) -> Self {
        let provider = server.login.oidc.as_ref().and_then(|oidc| host(&oidc.issuer));
        Self {
            nonce: random_id(),
            gateway: server.oauth.issuer.split_once("://").unwrap_or_default().1,
            recipient: &request.recipient,
            publisher: host(&request.recipient.client_id),
            destination: Destination::of(&request.recipient.redirect_uri).ok(),
            upstream: request.upstream(server),
            request: request.sign(server, AuthStage::Asking, browser),
            has_users: !server.login.users.is_empty() || provider.is_none(),
            provider,
            name: "",
            error: None,
        }
    }

    /// Adds the name that was typed, and why the try failed.
    pub fn with_error(self, name: &'a str, error: OAuthError) -> Self {
        Self { name, error: Some(error), ..self }
    }
}

impl IntoResponse for Consent<'_> {
    fn into_response(self) -> Response {
        page(self.error.as_ref().map_or(StatusCode::OK, |error| error.status), &self.nonce, &self)
    }
}

/// The page that says why a sign-in cannot go on.
#[derive(Template)]
#[template(path = "oauth/error.html")]
pub struct AuthErrorPage {
    nonce: String,
    error: OAuthError,
    /// The link that takes the error to the client, and the name of where it leads.
    back: Option<(String, String)>,
}

impl AuthErrorPage {
    pub fn of(server: &AuthServer, recipient: &Recipient, error: OAuthError) -> Self {
        let name = match Destination::of(&recipient.redirect_uri) {
            Ok(Destination::Site(site)) => site,
            _ => "the app".into(),
        };
        Self { back: Some((recipient.answer(server, Err(&error)), name)), ..error.into() }
    }
}

impl From<OAuthError> for AuthErrorPage {
    fn from(error: OAuthError) -> Self {
        Self { nonce: random_id(), error, back: None }
    }
}

impl IntoResponse for AuthErrorPage {
    fn into_response(self) -> Response {
        // A 401 asks for HTTP authentication, which is not what is missing.
        let is_401 = self.error.status == StatusCode::UNAUTHORIZED;
        page(if is_401 { StatusCode::BAD_REQUEST } else { self.error.status }, &self.nonce, &self)
    }
}
