//! The gateway as the OAuth client of an upstream.
//!
//! An [`Account`] holds the gateway's tokens for one upstream. Signing in takes three steps: *discovery* of the
//! issuer, becoming a *client* there, and redeeming a code. The result is a *session* in the store. Every process
//! that shares the store follows that session, and whichever first needs a new token does the *renewal* for all.
//! A request reads its token from memory.
//!
//! Where each caller acts as themselves, each has an [`Account`] of their own, and perhaps secrets: see `callers`.
//! [`Accounts`] hands out both kinds.

mod account;
mod accounts;
mod bearer;
mod callers;
mod client;
mod discovery;
mod error;
mod exchange;
mod issuer;
mod registration;
mod renewal;
mod session;
mod sign_in;
mod token_endpoint;

pub use self::{
    account::Account,
    accounts::Accounts,
    callers::{
        AccountChange,
        connection::{Connection, SecretState, SecretStatus, SignInState},
        lookup::{CallerCredentials, CredentialsError},
        removal::Disconnected,
        secrets::Secrets,
    },
    error::AccountError,
    sign_in::{Pending, SignedIn, SignedOut},
};
