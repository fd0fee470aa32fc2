//! Which upstreams a person is shown, and what the card of each says.

use std::sync::Arc;

use portico_config::UpstreamConfig;
use portico_protocol::Caller;
use portico_upstream::credentials::{Connection, SecretState, SignInState};

use super::{
    AccountPages,
    page::{PageError, Result},
};

/// One upstream as a page shows it. It says which secrets there are, and holds none.
pub struct Card {
    pub connection: Connection,
    pub description: String,
    /// Whether the upstream has just refused what is stored.
    pub is_rejected: bool,
}

impl Card {
    /// `None` if the upstream asks nothing of a caller.
    fn of(pages: &AccountPages, caller: &Caller, upstream: &UpstreamConfig) -> Option<Self> {
        let connection = pages.gateway.accounts.connection(upstream, caller)?;
        Some(Self {
            connection,
            description: upstream.description.clone().unwrap_or_default(),
            is_rejected: false,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.connection.is_ready() && !self.is_rejected
    }

    /// Whether there is anything to disconnect.
    pub fn has_stored(&self) -> bool {
        matches!(self.connection.sign_in, Some(SignInState::Connected | SignInState::Expired))
            || self.connection.secrets.iter().any(|secret| matches!(secret.state, SecretState::Stored))
    }

    /// Whether any secret is the person's to give.
    pub fn takes_secrets(&self) -> bool {
        self.connection.secrets.iter().any(|secret| !matches!(secret.state, SecretState::Configured))
    }

    /// The stored secrets that can be removed one by one. Where there is nothing else, disconnecting does that.
    pub fn removable(&self) -> impl Iterator<Item = &str> {
        let Connection { sign_in, secrets, .. } = &self.connection;
        let has_more = sign_in.is_some() || secrets.len() > 1;
        let stored = secrets.iter().filter(move |secret| has_more && secret.state == SecretState::Stored);
        stored.map(|secret| secret.name.as_str())
    }

    pub fn lacks_secrets(&self) -> bool {
        self.is_rejected
            || self.connection.secrets.iter().any(|secret| matches!(secret.state, SecretState::Missing))
    }

    /// The tone of the badge, and its text.
    pub fn badge(&self) -> (&'static str, &'static str) {
        match self.connection.sign_in {
            _ if self.connection.is_suspended => ("", "Not in use"),
            _ if self.is_rejected => ("warn", "Not accepted"),
            _ if self.is_ready() => ("good", "Connected"),
            Some(SignInState::Expired) => ("warn", "Needs reconnecting"),
            _ if self.has_stored() => ("warn", "Partly connected"),
            _ => ("", "Not connected"),
        }
    }
}

/// The upstreams that a caller may know of at the endpoint `scope`, or at the one that has them all.
pub fn upstreams<'a>(
    pages: &'a AccountPages,
    caller: &Caller,
    scope: Option<&str>,
) -> Vec<&'a UpstreamConfig> {
    let view = pages.gateway.catalogs.view(caller, scope);
    let all = pages.config.upstreams.iter().map(Arc::as_ref);
    all.filter(|upstream| view.upstreams.iter().any(|name| **name == upstream.name)).collect()
}

/// What a caller can connect at the endpoint `scope`, or at the one that has every upstream.
pub async fn connectable(pages: &AccountPages, caller: &Caller, scope: Option<&str>) -> Result<Vec<Card>> {
    let accounts = &pages.gateway.accounts;
    accounts.loaded().await;
    // Otherwise the page would say that nothing is connected.
    accounts.check_loaded().map_err(PageError::no_state)?;
    Ok(upstreams(pages, caller, scope)
        .into_iter()
        .filter_map(|upstream| Card::of(pages, caller, upstream))
        .collect())
}

/// What a caller has stored at upstreams that they may no longer use. They can only disconnect those.
pub fn suspended(pages: &AccountPages, caller: &Caller) -> Vec<Card> {
    let view = pages.gateway.catalogs.view(caller, None);
    let hidden =
        pages.config.upstreams.iter().filter(|it| view.upstreams.iter().all(|name| **name != it.name));
    let stored = hidden.filter_map(|upstream| Card::of(pages, caller, upstream)).filter(Card::has_stored);
    stored
        .map(|card| Card { connection: Connection { is_suspended: true, ..card.connection }, ..card })
        .collect()
}
