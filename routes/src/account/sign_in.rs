//! Proving who you are: by a password, at the provider or the issuer, or with a token.

use std::time::{Duration, SystemTime};

use askama::Template;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use portico_oauth::token::TokenError;
use portico_protocol::random_id;
use serde::{Deserialize, Serialize};

use super::{
    page::{Notice, Page, PageError, Result},
    place::Place,
    sessions::{self, Proof},
    visit::Visit,
};
use crate::{
    oauth::{self, ACCOUNT_STATE, redirect},
    signer::seconds,
};

/// How long a person may take at the provider or the issuer.
const SIGN_IN_LIFETIME: Duration = Duration::from_secs(15 * 60);
const STATE_PURPOSE: &str = "account sign-in";

/// It is the same whatever page was asked for, so that strangers learn of no upstream.
#[derive(Template)]
#[template(path = "account/sign-in.html")]
struct SignInPage<'a> {
    page: Page,
    has_users: bool,
    /// The host at which people sign in, if there is one.
    provider: Option<String>,
    takes_tokens: bool,
    name: &'a str,
    error: Option<&'a str>,
}

/// The `state` of a sign-in at the provider or the issuer.
#[derive(Serialize, Deserialize)]
struct Away {
    place: Place,
    expires: u64,
    /// It makes the secrets that are derived from the state differ for each sign-in.
    nonce: String,
}

/// The page that asks who the person is, in place of the one that they want.
pub fn form(visit: &Visit, error: Option<&PageError>) -> Response {
    let access = &visit.pages.config.access;
    let outside = access.oauth.as_ref().filter(|oauth| oauth.login.is_none());
    let provider = access.login().and_then(|login| Some(&login.oidc.as_ref()?.issuer));
    let issuer = outside.filter(|oauth| oauth.sign_in.is_some()).map(|oauth| &oauth.issuer);
    let provider = provider.or(issuer).and_then(|url| oauth::host(url));
    let page = SignInPage {
        page: visit.page(),
        has_users: access.login().is_some_and(|login| !login.users.is_empty() || provider.is_none()),
        provider,
        takes_tokens: !access.tokens.is_empty() || outside.is_some() && issuer.is_none(),
        name: error.and(visit.parameters.get("name")).unwrap_or_default(),
        error: error.map(|error| error.text.as_str()),
    };
    visit.html(error.map_or(StatusCode::OK, |error| error.status), &page)
}

pub async fn submit(visit: Visit) -> Response {
    let outcome = match visit.parameters.get("by") {
        Some("password") => with_password(&visit).await,
        Some("provider") => leave(&visit).await,
        _ => with_token(&visit).await,
    };
    outcome.unwrap_or_else(|error| form(&visit, Some(&error)))
}

fn not_offered() -> PageError {
    PageError::new(StatusCode::BAD_REQUEST, "This gateway does not offer that way to sign in")
}

/// A person lets a client call tools. They do not let it manage their accounts and their other grants, so a client's
/// access token is taken only where people have no other way to sign in.
async fn with_token(visit: &Visit) -> Result<Response> {
    let pages = &visit.pages;
    let token = visit.parameters.get("token").unwrap_or_default().trim();
    if pages.issuer.is_some() && !sessions::is_static(pages, token) {
        return Err(TokenError::Invalid("the token is not a configured one".into()).into());
    }
    enter(visit, Proof::Token(token.to_owned())).await
}

async fn with_password(visit: &Visit) -> Result<Response> {
    let server = visit.pages.server.as_ref().ok_or_else(not_offered)?;
    let (person, cookie) = oauth::check_user(server, &visit.headers, &visit.parameters).await?;
    oauth::admit(server, &person)?;
    Ok((cookie, enter(visit, Proof::Person(person)).await?).into_response())
}

/// Sends the person to the provider or the issuer.
async fn leave(visit: &Visit) -> Result<Response> {
    let pages = &visit.pages;
    let expires = seconds(SystemTime::now() + SIGN_IN_LIFETIME);
    let away = Away { place: visit.place.clone(), expires, nonce: random_id() };
    let state = [ACCOUNT_STATE, &visit.sign(STATE_PURPOSE, &away)].concat();
    let signer = &pages.gateway.signer;
    // Otherwise the issuer would sign the same account straight back in.
    let asks_again = visit.parameters.get("signed_out").is_some();
    let url = match (pages.server.as_ref().and_then(|server| server.provider.as_ref()), &pages.issuer) {
        (Some(provider), _) => provider.sign_in_url(signer, &state, asks_again).await?,
        (None, Some(issuer)) => issuer.sign_in_url(signer, &state, asks_again).await?,
        (None, None) => return Err(not_offered()),
    };
    Ok(redirect(url))
}

/// Takes the person who comes back from the provider or the issuer.
pub async fn returned(mut visit: Visit) -> Response {
    let state = visit.parameters.get("state").and_then(|state| state.strip_prefix(ACCOUNT_STATE));
    let outcome = match visit.verify::<Away>(STATE_PURPOSE, state) {
        None => Err(PageError::forbidden("This sign-in was not begun in this browser")),
        Some(Away { place, expires, .. }) => {
            visit.place = place;
            match expires < seconds(SystemTime::now()) {
                true => Err(PageError::new(StatusCode::BAD_REQUEST, "This sign-in has expired")),
                false => identify(&visit).await,
            }
        }
    };
    outcome.unwrap_or_else(|error| form(&visit, Some(&error)))
}

async fn identify(visit: &Visit) -> Result<Response> {
    let pages = &visit.pages;
    let signer = &pages.gateway.signer;
    let proof = match (&pages.server, &pages.issuer) {
        (Some(server), _) => {
            let provider = server.provider.as_ref().ok_or_else(not_offered)?;
            let person = provider.person(signer, &visit.parameters).await?;
            oauth::admit(server, &person)?;
            Proof::Person(person)
        }
        (None, Some(issuer)) => Proof::Token(issuer.access_token(signer, &visit.parameters).await?),
        (None, None) => return Err(not_offered()),
    };
    enter(visit, proof).await
}

/// Begins a session if the proof holds, and goes on to the page that the person wanted.
async fn enter(visit: &Visit, proof: Proof) -> Result<Response> {
    let caller = proof.caller(&visit.pages).await?;
    let cookie = sessions::begin(&visit.pages, &visit.headers, &caller, &proof).await?;
    Ok((cookie, visit.go_back(None)).into_response())
}

pub async fn sign_out(visit: Visit) -> Response {
    let notice = Notice::done("You have signed out.");
    let ended = sessions::end(&visit.pages, &visit.headers).await;
    visit.respond(ended.map(|cookie| (cookie, visit.go_back(Some(notice))).into_response()))
}
