//! Who is signed in at a browser.
//!
//! A session keeps the proof that began it, and each request judges that anew. So it ends when the proof stops
//! holding: when a token expires or is removed, a password changes, or the person is no longer admitted.

use std::time::Duration;

use http::HeaderMap;
use portico_oauth::{sha256, token::TokenError};
use portico_protocol::{Caller, random_id};
use portico_store::Store;
use serde::{Deserialize, Serialize};

use super::{AccountPages, page::Result, records::Records};
use crate::{
    Person,
    pages::{BrowserCookie, SetCookie},
};

const SESSION_LIFETIME: Duration = Duration::from_secs(3600);

/// How someone has shown who they are.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// By a password, or at the provider.
    Person(Person),
    /// By a static token, or one from the outside issuer.
    Token(String),
}

pub fn records(store: &Store) -> Records<Proof> {
    Records::new(store, "account_sessions", SESSION_LIFETIME)
}

impl Proof {
    /// The caller that this stands for under the current configuration.
    pub async fn caller(&self, pages: &AccountPages) -> Result<Caller, TokenError> {
        let access = &pages.config.access;
        match self {
            Self::Person(person) => person.caller(access).map_err(|why| TokenError::Invalid(why.into())),
            // The person let a client call tools. They did not let it manage their accounts and their other grants.
            Self::Token(token) if access.login().is_some() && !is_static(pages, token) => {
                Err(TokenError::Invalid("the token is not a configured one".into()))
            }
            Self::Token(token) => (pages.check_token)(token.clone()).await,
        }
    }
}

/// Whether the configuration has this token.
pub fn is_static(pages: &AccountPages, token: &str) -> bool {
    let digest = sha256(token.as_bytes());
    pages.config.access.tokens.iter().any(|known| known.sha256 == digest)
}

/// The caller who is signed in at this browser. Without authentication, that is the one caller there is.
pub async fn find(pages: &AccountPages, headers: &HeaderMap) -> Result<Option<Caller>> {
    if !pages.config.access.is_required() {
        return Ok(Some(Caller::anonymous()));
    }
    let Some(id) = BrowserCookie::Session.read(&pages.config, headers) else { return Ok(None) };
    let Some(proof) = pages.sessions.get(&id).await? else { return Ok(None) };
    match proof.caller(pages).await {
        Ok(caller) => Ok(Some(caller)),
        Err(error @ TokenError::Uncheckable(..)) => Err(error.into()),
        // The record stays, since this replica may only have yet to reload.
        Err(error) => {
            tracing::debug!(reason = %error, "a session at /account no longer holds");
            Ok(None)
        }
    }
}

/// Begins a session in place of any that the browser had.
pub async fn begin(
    pages: &AccountPages,
    headers: &HeaderMap,
    caller: &Caller,
    proof: &Proof,
) -> Result<SetCookie> {
    drop(end(pages, headers).await?);
    let id = random_id();
    pages.sessions.add(caller.name(), &id, proof).await?;
    tracing::debug!(%caller, "a session at /account begins");
    Ok(BrowserCookie::Session.set(&pages.config, headers, &id))
}

/// Ends the browser's session at every replica.
pub async fn end(pages: &AccountPages, headers: &HeaderMap) -> Result<SetCookie> {
    if let Some(id) = BrowserCookie::Session.read(&pages.config, headers) {
        pages.sessions.take(&id).await?;
    }
    Ok(BrowserCookie::Session.set(&pages.config, headers, ""))
}
