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

use axum::{
    Router,
    routing::{get, post},
};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use portico_config::{Access, ISSUER_METADATA, Login, OAuth};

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

impl AuthServer {
    fn url(&self, endpoint: &str) -> String {
        format!("{}/oauth/{endpoint}", self.oauth.issuer)
    }
}

/// The authorization server's routes. There are none unless `login` is set.
pub fn routes(gateway: &Arc<Gateway>) -> Router<Arc<Gateway>> {
    let access = gateway.current().config.access.clone();
    let Some((oauth, login)) = access.oauth.clone().zip(access.login().cloned()) else {
        return Router::new();
    };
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
    let mut routes = Router::new();
    for path in ISSUER_METADATA {
        routes = routes.route(path, get(metadata::document));
        routes = routes.route(&format!("{path}/{{*issuer}}"), get(metadata::document));
    }
    routes
        .route("/oauth/jwks", get(metadata::keys))
        .route("/oauth/register", post(registration::register))
        .route("/oauth/authorize", get(authorize::ask).post(authorize::decide))
        .route("/oauth/callback", get(authorize::callback))
        .route("/oauth/token", post(token::issue))
        .route("/oauth/revoke", post(token::revoke))
        .with_state(Arc::new(server))
}

/// A limiter that allows `burst` at once, and then one in each `period`.
fn rate_limiter((burst, period): (NonZeroU32, Duration)) -> DefaultDirectRateLimiter {
    RateLimiter::direct(Quota::with_period(period).expect("it is not zero").allow_burst(burst))
}
