//! The gateway as an OAuth authorization server.
//!
//! A client [registers](registration) or names a [document](documents) about itself, and sends a person to
//! [`authorize`]. They consent, and prove who they are with a password or at the [`provider`]. The client trades
//! the [code](codes) at the [`token`] endpoint for a [grant](grants). Until someone has signed in, nothing is
//! stored but registrations: a request in progress travels signed, bound to its [`browser`].

mod authorize;
mod browser;
mod clients;
mod codes;
mod documents;
mod error;
mod grants;
mod metadata;
mod page;
mod parameters;
mod person;
mod provider;
mod redirect;
mod registration;
mod request;
mod token;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use axum::routing::{MethodRouter, get, post};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use portico_config::{Access, Login, OAuth, OAuthHandler};

use self::{clients::Clients, codes::Codes, documents::Documents, provider::Provider};
pub use self::{
    grants::{Grant, Grants},
    person::Person,
    provider::check_provider,
};
use crate::Gateway;

/// What the routes share, under one configuration.
struct AuthServer {
    gateway: Arc<Gateway>,
    access: Access,
    oauth: OAuth,
    login: Login,
    clients: Clients,
    codes: Codes,
    grants: Grants,
    documents: Documents,
    provider: Option<Provider>,
    registrations: DefaultDirectRateLimiter,
}

type Shared = axum::extract::State<Arc<AuthServer>>;

/// The authorization server's handlers, for the route table. There are none unless `login` is set.
pub fn handlers(gateway: &Arc<Gateway>) -> Option<impl Fn(OAuthHandler) -> MethodRouter<Arc<Gateway>>> {
    let access = gateway.current().config.access.clone();
    let (oauth, login) = access.oauth.clone().zip(access.login().cloned())?;
    let callback = format!("{}/oauth/callback", oauth.issuer);
    let server = AuthServer {
        gateway: Arc::clone(gateway),
        clients: Clients::new(&gateway.store),
        codes: Codes::new(&gateway.store),
        grants: Grants::new(&gateway.store),
        documents: Documents::new(login.trusted_client_hosts.clone()),
        provider: login.oidc.clone().map(|settings| Provider::new(settings, callback)),
        registrations: rate_limiter(registration::RATE),
        access,
        oauth,
        login,
    };
    let server = Arc::new(server);
    Some(move |handler| {
        let handler = match handler {
            OAuthHandler::Metadata => get(metadata::document),
            OAuthHandler::Register => post(registration::register),
            OAuthHandler::Authorize => get(authorize::ask).post(authorize::decide),
            OAuthHandler::Callback => get(authorize::callback),
            OAuthHandler::Token => post(token::issue),
            OAuthHandler::Revoke => post(token::revoke),
        };
        handler.with_state(Arc::clone(&server))
    })
}

/// A limiter that allows `burst` at once, and then one in each `period`.
fn rate_limiter((burst, period): (NonZeroU32, Duration)) -> DefaultDirectRateLimiter {
    RateLimiter::direct(Quota::with_period(period).expect("it is not zero").allow_burst(burst))
}
