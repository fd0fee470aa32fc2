//! The gateway as the OAuth client of an upstream.
//!
//! An [`Account`] is the gateway's standing at one upstream. Signing in is *discovery*, then a *client*
//! at the issuer, then the exchange of a code; what comes of it is a *session* in the store. Every process
//! that shares the store follows that session, and whichever needs to *renews* it for all. A request reads
//! its token from memory.

mod account;
mod accounts;
mod authorization;
mod bearer;
mod client;
mod discovery;
mod issuer;
mod renewal;
mod session;
mod sign_in;
mod token_endpoint;

pub use self::{
    account::Account,
    accounts::Accounts,
    sign_in::{Pending, SignedIn, SignedOut},
};

/// Why signing in or out failed. It holds no secret and no control character.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
