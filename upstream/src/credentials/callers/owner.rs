//! Whose a stored record is, and for which server.

use std::time::SystemTime;

use portico_oauth::hashed;
use serde::{Deserialize, Serialize};

/// The key of a caller's records at an upstream. It has a digest of the name, because keys are not encrypted.
pub fn record_key(upstream: &str, lasting_name: &str) -> String {
    format!("{upstream} {}", hashed(lasting_name))
}

/// A name can pass to another person, and an upstream's to another server, so a record says more than its key does.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub upstream: String,
    /// A digest of the settings that decide where the record's secrets are sent.
    pub server: String,
    /// The caller's [lasting name](portico_config::Access::lasting_name).
    pub caller: String,
    /// The outside issuer or provider that gave the caller that name.
    pub issuer: Option<String>,
    /// A digest of the caller's token or password, if the configuration has one.
    pub credential: Option<String>,
    /// Whether a gateway has run with a configuration that lacked the caller, since it last had that credential.
    pub was_removed: bool,
    /// When the caller signed in, or stored the secrets.
    pub since: SystemTime,
}

impl Owner {
    pub fn key(&self) -> String {
        record_key(&self.upstream, &self.caller)
    }

    /// Whether a record with this owner may be used for `current`.
    pub fn is(&self, current: &Self) -> bool {
        self.server == current.server && self.is_same_caller(current)
    }

    /// A caller may get a new token or password. But a name that was removed, and comes back with another, is
    /// taken to be someone else's.
    pub fn is_same_caller(&self, current: &Self) -> bool {
        let may_have_new_credential =
            !self.was_removed && self.credential.is_some() && current.credential.is_some();
        self.caller == current.caller
            && self.issuer == current.issuer
            && (self.credential == current.credential || may_have_new_credential)
    }
}
