//! What a caller has connected, as it is shown to them and to the operator. It holds no secret.

use std::time::SystemTime;

use portico_config::{GrantType, SecretValues, UpstreamConfig};
use portico_protocol::Caller;

use super::{
    Mirror, Roster,
    lookup::{own_secrets, own_session},
    mirror::Records,
};
use crate::credentials::discovery::{oauth_of, server_digest};

/// One caller's standing at one upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The upstream's name.
    pub upstream: String,
    /// The caller's name.
    pub caller: String,
    /// `None` unless each caller signs in for themselves.
    pub sign_in: Option<SignInState>,
    /// One for each of the upstream's `caller_secrets`.
    pub secrets: Vec<SecretStatus>,
    /// When the caller last signed in or stored a secret.
    pub since: Option<SystemTime>,
    /// Whether what is stored cannot be used, because its caller or its upstream is gone or has been replaced.
    pub is_suspended: bool,
}

/// Whether a caller is signed in to an upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignInState {
    /// They have not signed in, or have disconnected.
    NotConnected,
    /// They are signed in.
    Connected,
    /// The issuer no longer honours their sign-in.
    Expired,
}

/// One of an upstream's `caller_secrets`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretStatus {
    /// Its name.
    pub name: String,
    /// What the configuration says of it.
    pub description: String,
    /// Whether the caller has a value.
    pub state: SecretState,
}

/// Where a caller's value for a secret comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretState {
    /// They have none.
    Missing,
    /// They have stored one.
    Stored,
    /// The configuration has one.
    Configured,
}

impl Connection {
    /// Whether nothing is left for the caller to do.
    pub fn is_ready(&self) -> bool {
        !self.is_suspended
            && self.sign_in.is_none_or(|state| state == SignInState::Connected)
            && self.secrets.iter().all(|secret| secret.state != SecretState::Missing)
    }
}

/// `None` if the upstream asks nothing of a caller.
pub fn describe(
    records: &Records,
    roster: &Roster,
    upstream: &UpstreamConfig,
    caller: &str,
    configured: Option<&SecretValues>,
) -> Option<Connection> {
    let oauth = oauth_of(&upstream.launch)
        .filter(|(_, settings)| settings.per_caller && settings.grant == GrantType::AuthorizationCode);
    if oauth.is_none() && upstream.caller_secrets.is_empty() {
        return None;
    }
    let session = oauth.and_then(|(remote, settings)| {
        own_session(records, &roster.owner(&upstream.name, server_digest(remote, settings), caller))
    });
    let sign_in = oauth.map(|_| match session {
        None => SignInState::NotConnected,
        Some(session) if session.usable_tokens().is_ok() => SignInState::Connected,
        Some(_) => SignInState::Expired,
    });
    let stored = own_secrets(records, roster, upstream, caller);
    let secrets = upstream.caller_secrets.iter().map(|(name, description)| {
        let state = if configured.is_some_and(|values| values.contains_key(name)) {
            SecretState::Configured
        } else if stored.is_some_and(|stored| stored.values.contains_key(name)) {
            SecretState::Stored
        } else {
            SecretState::Missing
        };
        SecretStatus { name: name.clone(), description: description.clone(), state }
    });
    let owners =
        session.into_iter().flat_map(|session| &session.owner).chain(stored.map(|stored| &stored.owner));
    Some(Connection {
        upstream: upstream.name.clone(),
        caller: caller.to_owned(),
        sign_in,
        secrets: secrets.collect(),
        since: owners.map(|owner| owner.since).max(),
        is_suspended: false,
    })
}

/// Every connection for which a caller has stored something, by upstream and then by caller.
pub fn all(mirror: &Mirror) -> Vec<Connection> {
    let roster = mirror.roster();
    let mut all: Vec<_> =
        mirror.all_records().into_iter().filter_map(|records| stored(records, &roster)).collect();
    all.sort_by(|one, other| (&one.upstream, &one.caller).cmp(&(&other.upstream, &other.caller)));
    all
}

fn stored(mut records: Records, roster: &Roster) -> Option<Connection> {
    records.session.take_if(|session| session.is_exchanged());
    let owner = records.owners().max_by_key(|owner| owner.since)?;
    let caller = roster.name_of(owner);
    let configured = roster.access.secrets_of(&Caller::with_entry(caller, Some(caller)));
    let upstream = roster.upstream(&owner.upstream).filter(|_| roster.has(owner));
    let described = upstream.and_then(|upstream| describe(&records, roster, upstream, caller, configured));
    described.filter(|connection| connection.since.is_some()).or_else(|| {
        let names = records.secrets.iter().flat_map(|stored| stored.values.keys().cloned());
        let status = |name| SecretStatus { name, description: String::new(), state: SecretState::Stored };
        Some(Connection {
            upstream: owner.upstream.clone(),
            caller: caller.to_owned(),
            sign_in: records.session.as_ref().map(|_| SignInState::Expired),
            secrets: names.map(status).collect(),
            since: Some(owner.since),
            is_suspended: true,
        })
    })
}
