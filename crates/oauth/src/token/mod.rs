//! Checking the JWTs that callers present, and signing the gateway's own.
//!
//! A [`Verifier`] turns a JWT into a credential. The JWT is signed either by an outside [`Issuer`], or with the
//! gateway's own [`TokenKey`], in which case it is an [`AccessToken`] and can be [revoked](revoke_tokens).
//! A [`CallerSigner`] makes the JWTs that tell upstreams who is calling.

mod access_token;
mod caller_jwt;
mod claims;
mod issuer;
mod revocation;
mod verifier;

use std::{error::Error, sync::Arc};

pub use self::{
    access_token::{AccessToken, TokenKey},
    caller_jwt::{CallerKey, CallerSigner},
    claims::Claims,
    issuer::Issuer,
    revocation::revoke_tokens,
    verifier::Verifier,
};

/// Why a token admits nobody. Its text may quote claims, so it is for the operator and not for the caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TokenError {
    /// The request has no token.
    #[error("there is no token")]
    Missing,
    /// The token is not valid, for this reason.
    #[error("{0}")]
    Invalid(String),
    /// The token is valid, but lacks a required scope.
    #[error("the token's scopes are [{granted}]; required are [{required}]")]
    #[expect(missing_docs, reason = "the message says what the fields are")]
    InsufficientScope { caller: String, granted: String, required: String },
    /// The token of this caller is valid, but no `clients` entry matches it.
    #[error("its claims match no entry in clients")]
    Unmatched(String),
    /// What is needed to check the token, such as the issuer's keys or the store, is out of reach.
    #[error("{0}")]
    Uncheckable(String, #[source] Option<Arc<dyn Error + Send + Sync>>),
}

impl TokenError {
    /// An [`Uncheckable`](Self::Uncheckable) error whose text is `prefix` followed by its cause.
    pub fn uncheckable(prefix: &str, cause: impl Error + Send + Sync + 'static) -> Self {
        Self::Uncheckable(format!("{prefix}{cause}"), Some(Arc::new(cause)))
    }
}
