//! Checking the JWTs that callers present, and signing the gateway's own.
//!
//! A [`Verifier`] turns a JWT into a credential. The JWT is signed either by an outside [`Issuer`], or with the
//! gateway's own [`TokenKey`], in which case it is an [`AccessToken`] and can be [revoked](revoke_tokens).

mod access_token;
mod claims;
mod error;
mod issuer;
mod revocation;
mod verifier;

pub use self::{
    access_token::{AccessToken, TokenKey},
    claims::Claims,
    error::TokenError,
    issuer::Issuer,
    revocation::revoke_tokens,
    verifier::Verifier,
};
