//! The gateway as the OAuth client of an upstream.
//!
//! An [`Account`] holds the gateway's tokens for one upstream. Signing in takes three steps: *discovery* of the
//! issuer, becoming a *client* there, and redeeming a code. The result is a *session* in the store. Every process
//! that shares the store follows that session, and whichever first needs a new token does the *renewal* for all.
//! A request reads its token from memory.

mod account;
mod bearer;
mod client;
mod discovery;
mod error;
mod issuer;
mod renewal;
mod session;
mod sign_in;
mod token_endpoint;

pub use self::{
    account::{Account, Accounts},
    error::AccountError,
    sign_in::{Pending, SignedIn, SignedOut},
};
