//! The gateway as an OAuth authorization server.
//!
//! A client [registers](registration) or names a [document](documents) about itself, and sends a person to
//! [`authorize`]. They consent, and prove who they are with a [password](users) or at the [`provider`]. The client trades
//! the [code](codes) at the [`token`] endpoint for a [grant](grants). Until someone has signed in, nothing is
//! stored but registrations: a request in progress travels signed, bound to its browser.

mod authorize;
mod clients;
mod code_flow;
mod codes;
mod documents;
mod error;
mod grant_index;
mod grants;
mod metadata;
mod outside;
mod page;
mod parameters;
mod person;
mod provider;
mod redirect;
mod registration;
mod request;
mod token;
mod users;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use axum::{
    Extension,
    routing::{MethodRouter, get, post},
};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use portico_config::{Access, Config, Login, OAuth, OAuthHandler};

pub use self::{
    authorize::{ACCOUNT_STATE, SignInStep, admit, issue_code},
    error::OAuthError,
    grants::{Grant, Grants},
    outside::OutsideIssuer,
    page::{host, redirect},
    parameters::Parameters,
    person::Person,
    provider::check_provider,
    request::AuthRequest,
    users::check_user,
};
use self::{clients::Clients, codes::Codes, documents::Documents, provider::Provider};
use crate::Gateway;

/// What the routes share, under one configuration.
pub struct AuthServer {
    gateway: Arc<Gateway>,
    config: Arc<Config>,
    access: Arc<Access>,
    oauth: OAuth,
    login: Login,
    clients: Clients,
    codes: Codes,
    grants: Grants,
    documents: Documents,
    pub provider: Option<Provider>,
    registrations: DefaultDirectRateLimiter,
}

type Shared = axum::extract::State<Arc<AuthServer>>;

impl AuthServer {
    /// The authorization server, if `login` is set.
    pub fn new(gateway: &Arc<Gateway>) -> Option<Arc<Self>> {
        let config = Arc::clone(&gateway.current().config);
        let access = Arc::clone(&config.access);
        let (oauth, login) = access.oauth.clone().zip(access.login().cloned())?;
        let callback = format!("{}/oauth/callback", oauth.issuer);
        Some(Arc::new(Self {
            gateway: Arc::clone(gateway),
            clients: Clients::new(&gateway.store),
            codes: Codes::new(&gateway.store),
            grants: Grants::new(&gateway.store),
            documents: Documents::new(login.trusted_client_hosts.clone()),
            provider: login.oidc.clone().map(|settings| Provider::new(settings, callback)),
            registrations: rate_limiter(registration::RATE),
            config,
            access,
            oauth,
            login,
        }))
    }

    /// The handler of a row of the route table. A person who has signed in is offered `step`.
    pub fn handler(
        self: &Arc<Self>,
        handler: OAuthHandler,
        step: Arc<dyn SignInStep>,
    ) -> MethodRouter<Arc<Gateway>> {
        let handler = match handler {
            OAuthHandler::Metadata => get(metadata::document),
            OAuthHandler::Register => post(registration::register),
            OAuthHandler::Authorize => get(authorize::ask).post(authorize::decide).layer(Extension(step)),
            OAuthHandler::Callback => get(authorize::callback).layer(Extension(step)),
            OAuthHandler::Token => post(token::issue),
            OAuthHandler::Revoke => post(token::revoke),
        };
        handler.with_state(Arc::clone(self))
    }
}

/// A limiter that allows `burst` at once, and then one in each `period`.
fn rate_limiter((burst, period): (NonZeroU32, Duration)) -> DefaultDirectRateLimiter {
    RateLimiter::direct(Quota::with_period(period).expect("it is not zero").allow_burst(burst))
}
