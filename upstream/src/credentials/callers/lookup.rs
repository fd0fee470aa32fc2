//! What a call needs of its caller's own, from memory.

use std::sync::Arc;

use portico_config::UpstreamConfig;
use portico_protocol::Caller;

use super::{
    Mirror, Owner, Roster,
    mirror::Records,
    secrets::{self, Secrets, StoredSecrets},
};
use crate::credentials::{Account, session::Session};

/// A caller's own credentials at one upstream.
#[derive(Clone, Default)]
pub struct CallerCredentials {
    /// Their account, under `oauth.per_caller` or `grant: token_exchange`. It serves one sign-in, and once that has
    /// ended it sends nothing.
    pub account: Option<Arc<Account>>,
    /// The secrets that they have stored, or have in the configuration.
    pub secrets: Secrets,
}

impl CallerCredentials {
    /// Whether both have the same sign-in and secrets. A new token for that sign-in makes no difference.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|credentials| credentials.account.as_ref().map(Arc::as_ptr));
        own == others && self.secrets == other.secrets
    }
}

/// Why a call cannot go out as its caller. The text is a phrase that follows the upstream's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CredentialsError {
    /// They have not signed in.
    #[error("needs the caller's own account, which is not connected")]
    NotConnected,
    /// The issuer no longer honours their sign-in.
    #[error("needs the caller's own account, whose sign-in has ended")]
    Expired,
    /// They have no value for these secrets.
    #[error("needs the caller's own {}", .0.join(", "))]
    MissingSecrets(Vec<String>),
    /// They did not come with a token from the outside issuer.
    #[error("needs a token from the gateway's `oauth.issuer` to exchange, and the caller has none")]
    NoTokenToExchange,
    /// The store has not been read since the gateway started, for this reason if it has failed.
    #[error("cannot be used until callers' accounts have been read from the gateway's state{}", cause(.0))]
    Store(#[source] Option<portico_store::Error>),
    /// The gateway keeps as many accounts as it can.
    #[error("cannot be used, since the gateway has no room for another account")]
    Full,
}

fn cause(error: &Option<portico_store::Error>) -> String {
    error.as_ref().map(|error| format!(": {error}")).unwrap_or_default()
}

impl CredentialsError {
    /// Whether the caller can put it right by connecting the upstream.
    pub fn needs_account(&self) -> bool {
        matches!(self, Self::NotConnected | Self::Expired | Self::MissingSecrets(_))
    }
}

/// The session among these records, if it is this owner's.
pub fn own_session<'a>(records: &'a Records, owner: &Owner) -> Option<&'a Session> {
    records.session.as_deref().filter(|session| session.is_owned_by(owner))
}

/// The secrets among these records, if this caller stored them for the upstream as it is now.
pub fn own_secrets<'a>(
    records: &'a Records,
    roster: &Roster,
    upstream: &UpstreamConfig,
    caller: &str,
) -> Option<&'a StoredSecrets> {
    records.secrets.as_deref().filter(|stored| stored.owner.is(&secrets::owner(roster, upstream, caller)))
}

/// All that a caller has for an upstream. A value in the configuration outranks a stored one.
pub fn secrets(mirror: &Mirror, upstream: &UpstreamConfig, caller: &Caller) -> Secrets {
    let roster = mirror.roster();
    let mut values = roster.access.secrets_of(caller).cloned().unwrap_or_default();
    if !upstream.caller_secrets.is_empty() {
        let records = mirror.records(&roster.key(&upstream.name, caller.name()));
        let stored = own_secrets(&records, &roster, upstream, caller.name());
        for (name, value) in stored.into_iter().flat_map(|stored| &stored.values) {
            values.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    Arc::new(values)
}
