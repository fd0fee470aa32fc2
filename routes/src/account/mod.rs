//! The pages at `/account`, where a person manages their own accounts at upstreams and their grants, and answers
//! [`requests`] to confirm or approve a call.
//!
//! A person first [proves who they are](sign_in), which begins a [session](sessions). They then see their
//! [`connections`] on the [`overview`], behind the link that a refused call gave them, or as a [`step`] of the
//! gateway's own sign-in. Every handler starts from a [`visit::Visit`], which has checked the CSRF token of a form.
//! The pages run no script, and what lasts between two requests is in the store, so any replica can serve each.

mod cards;
mod connections;
mod overview;
mod page;
mod place;
mod records;
mod requests;
mod sessions;
mod sign_in;
mod step;
mod visit;

use std::sync::Arc;

use axum::{
    middleware::map_response,
    response::Response,
    routing::{MethodRouter, get, post},
};
use futures_util::future::BoxFuture;
use portico_config::{ACCOUNT, ACCOUNT_SIGNED_IN, AccountHandler, Config};
use portico_oauth::token::TokenError;
use portico_protocol::Caller;
use portico_store::Store;

use self::{connections::Connecting, records::Records, sessions::Proof, step::WaitingRequest};
use crate::{
    Gateway,
    oauth::{AuthServer, OutsideIssuer},
    pages::{add_security_headers, assets},
};

/// Finds the caller whom a token would admit at `/mcp`.
pub type TokenCheck = Arc<dyn Fn(String) -> BoxFuture<'static, Result<Caller, TokenError>> + Send + Sync>;

/// What the pages share, under one configuration.
pub struct AccountPages {
    gateway: Arc<Gateway>,
    config: Arc<Config>,
    check_token: TokenCheck,
    /// The gateway's own authorization server, with `login`.
    server: Option<Arc<AuthServer>>,
    /// The outside issuer, with `oauth.sign_in`.
    issuer: Option<OutsideIssuer>,
    sessions: Records<Proof>,
    connecting: Records<Connecting>,
    waiting: Records<WaitingRequest>,
}

impl AccountPages {
    /// The pages, unless the configuration leaves a person nothing to manage.
    pub fn new(
        gateway: &Arc<Gateway>,
        server: Option<Arc<AuthServer>>,
        check_token: TokenCheck,
    ) -> Option<Arc<Self>> {
        let config = Arc::clone(&gateway.current().config);
        if server.is_none() && !gateway.current().has_own_accounts && !gateway.asks_people() {
            return None;
        }
        let issuer = config.access.oauth.as_ref().and_then(|oauth| {
            let root = config.public_url.as_ref()?.as_str().trim_end_matches('/');
            Some(OutsideIssuer::new(oauth, oauth.sign_in.as_ref()?, [root, ACCOUNT_SIGNED_IN].concat()))
        });
        Some(Arc::new(Self {
            gateway: Arc::clone(gateway),
            config,
            check_token,
            server,
            issuer,
            sessions: sessions::records(&gateway.store),
            connecting: connections::records(&gateway.store),
            waiting: step::records(&gateway.store),
        }))
    }

    /// The handler of a row of the route table.
    pub fn handler(self: &Arc<Self>, handler: AccountHandler) -> MethodRouter<Arc<Gateway>> {
        let handler = match handler {
            AccountHandler::Overview => get(overview::show),
            AccountHandler::Revoke => post(overview::revoke),
            AccountHandler::SignIn => post(sign_in::submit),
            AccountHandler::SignedIn => get(sign_in::returned),
            AccountHandler::SignOut => post(sign_in::sign_out),
            AccountHandler::Connect => get(connections::show).post(connections::change),
            AccountHandler::Request => get(requests::show).post(requests::answer),
            AccountHandler::Callback => get(connections::returned),
            AccountHandler::Continue => get(step::show).post(step::finish),
            AccountHandler::Assets => get(assets::serve),
        };
        handler.layer(map_response(secure)).with_state(Arc::clone(self))
    }

    /// Where the browser finds the pages: `/account`, below the path of `public_url`.
    fn base(&self) -> String {
        [self.config.path_prefix(), ACCOUNT].concat()
    }
}

/// There is no Cross-Origin-Opener-Policy. It would part a client from the window in which its person signs in.
async fn secure(mut response: Response) -> Response {
    add_security_headers(response.headers_mut(), "style-src 'self'; img-src 'self'");
    response
}

/// Signs a caller out of `/account` in every browser, and drops what they had begun there. Returns how many
/// sessions that were.
pub async fn end_account_sessions(store: &Store, caller: &str) -> portico_store::Result<usize> {
    let ended = sessions::records(store).remove_all(caller).await?;
    connections::records(store).remove_all(caller).await?;
    step::records(store).remove_all(caller).await?;
    Ok(ended)
}
