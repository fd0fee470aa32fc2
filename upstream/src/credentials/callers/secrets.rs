//! The values that a caller stores for an upstream's `caller_secrets`.

use std::{collections::BTreeMap, sync::Arc};

use portico_config::{Launch, UpstreamConfig};
use portico_oauth::hashed;
use portico_protocol::{Caller, printable};
use portico_store::Change;
use portico_telemetry::Incident;
use serde::{Deserialize, Serialize};
use url::Position;

use super::{Mirror, Owner, Roster};
use crate::credentials::error::SignInError;

const MAX_SECRET_BYTES: usize = 8192;

/// A caller's secrets, by name.
pub type Secrets = Arc<BTreeMap<String, String>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredSecrets {
    pub owner: Owner,
    pub values: BTreeMap<String, String>,
}

/// The owner of the secrets that this caller would store now. They are bound to the addresses that get them. A
/// command's are not bound to its text, or everybody would have to store theirs again for each new version.
pub fn owner(roster: &Roster, upstream: &UpstreamConfig, caller: &str) -> Owner {
    let url = match &upstream.launch {
        Launch::Remote(remote) => &remote.url[..Position::AfterPath],
        Launch::Command(_) | Launch::RelayOnly | Launch::Blocked(_) => "",
    };
    let relay = upstream.relay.as_ref().filter(|relay| !relay.is_port).map_or("", |relay| relay.url.as_str());
    roster.owner(&upstream.name, hashed(&format!("{url} {relay}")), caller)
}

/// Space around a pasted value is never meant, so it is left out.
fn checked(upstream: &UpstreamConfig, name: &str, value: &str) -> Result<String, SignInError> {
    let value = value.trim();
    let problem = if !upstream.caller_secrets.contains_key(name) {
        "is not a secret that this upstream asks for".to_owned()
    } else if value.is_empty() {
        "is empty".to_owned()
    } else if value.len() > MAX_SECRET_BYTES {
        format!("is longer than {MAX_SECRET_BYTES} bytes")
    } else if value.contains(char::is_control) {
        "must be one line, without control characters".to_owned()
    } else {
        upstream.check_secret(name, value).map_err(|unfit| unfit.to_string())?;
        return Ok(value.to_owned());
    };
    Err(format!("{} {problem}", printable(name, 100)).into())
}

/// Stores these values, and keeps the caller's others. If one is unfit, none is stored.
pub async fn set(
    mirror: &Mirror,
    upstream: &UpstreamConfig,
    caller: &Caller,
    mut given: BTreeMap<String, String>,
) -> Result<(), SignInError> {
    if given.is_empty() {
        return Ok(());
    }
    let roster = mirror.roster();
    for (name, value) in &mut given {
        *value = checked(upstream, name, value)?;
        if roster.access.secrets_of(caller).is_some_and(|configured| configured.contains_key(name)) {
            return Err(
                format!("{name} is set in the gateway's config, and can be changed only there").into()
            );
        }
    }
    mirror.check_room(&roster.key(&upstream.name, caller.name()))?;
    change(mirror, upstream, caller, |values| values.extend(given.clone())).await?;
    let names = Vec::from_iter(given.into_keys()).join(", ");
    Incident::AccountConnected.report(&upstream.name, caller.name(), format_args!("stored {names}"));
    Ok(())
}

pub async fn remove(
    mirror: &Mirror,
    upstream: &UpstreamConfig,
    caller: &Caller,
    name: &str,
) -> Result<(), SignInError> {
    if change(mirror, upstream, caller, |values| values.remove(name).is_some()).await? {
        Incident::AccountDisconnected.report(&upstream.name, caller.name(), format_args!("removed {name}"));
    }
    Ok(())
}

async fn change<R>(
    mirror: &Mirror,
    upstream: &UpstreamConfig,
    caller: &Caller,
    edit: impl Fn(&mut BTreeMap<String, String>) -> R,
) -> Result<R, SignInError> {
    // Its address is not known, so what was stored for that would be lost.
    if matches!(upstream.launch, Launch::Blocked(_)) {
        return Err("the upstream cannot be used until the gateway's operator has mended its settings".into());
    }
    let owner = owner(&mirror.roster(), upstream, caller.name());
    let key = owner.key();
    if let Some(Err(unreadable)) = mirror.secrets.read(&key).await? {
        tracing::warn!(upstream = %upstream.name, %caller, "a caller's secrets are replaced: {unreadable}");
        mirror.secrets.remove(&key).await?;
    }
    let decide = |found: Option<StoredSecrets>| {
        let mut values =
            found.filter(|found| found.owner.is(&owner)).map(|own| own.values).unwrap_or_default();
        let outcome = edit(&mut values);
        match values.is_empty() {
            true => (Change::Remove, outcome),
            false => (Change::Put(StoredSecrets { owner: owner.clone(), values }, None), outcome),
        }
    };
    let outcome = mirror.secrets.update(&key, decide).await?;
    mirror.announce_at_once(&key).await;
    Ok(outcome)
}
