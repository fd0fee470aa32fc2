//! Deleting what is stored for a caller. It needs neither the caller nor the upstream to be in the configuration.

use std::collections::BTreeSet;

use portico_telemetry::Incident;

use super::Mirror;
use crate::credentials::{
    SignedOut,
    account::lease,
    discovery::{oauth_of, server_digest},
    error::{SignInError, shown},
    session::Session,
    sign_in::revoke,
};

/// What was deleted of a caller's at one upstream.
#[derive(Debug)]
pub struct Disconnected {
    /// The upstream's name.
    pub upstream: String,
    /// What became of their tokens.
    pub tokens: SignedOut,
    /// Whether they had stored secrets.
    pub had_secrets: bool,
}

/// Deletes a caller's session and secrets at an upstream, and has the issuer revoke the tokens. `None` if there
/// was nothing.
pub async fn disconnect(
    mirror: &Mirror,
    upstream: &str,
    caller: &str,
    why: &str,
) -> Result<Option<Disconnected>, SignInError> {
    let key = mirror.roster().key(upstream, caller);
    let session = take_session(mirror, &key).await?;
    let had_secrets = mirror.secrets.remove(&key).await;
    if session.is_none() && !had_secrets.clone()? {
        return Ok(None);
    }
    mirror.announce_at_once(&key).await;
    Incident::AccountDisconnected.report(upstream, caller, why);
    let revoked = match session {
        Some(Ok(session)) => revoke_stored(mirror, &key, &session).await,
        Some(Err(unreadable)) => Err(unreadable.into()),
        None => Ok(SignedOut::Already),
    };
    let tokens = revoked.unwrap_or_else(|error| SignedOut::Forgotten(shown(&mirror.redactor, error)));
    Ok(Some(Disconnected { upstream: upstream.to_owned(), tokens, had_secrets: had_secrets? }))
}

async fn take_session(
    mirror: &Mirror,
    key: &str,
) -> Result<Option<portico_store::Result<Session>>, SignInError> {
    if mirror.sessions.read(key).await?.is_none() {
        return Ok(None);
    }
    let in_use = mirror.entries.get(key).and_then(|entry| entry.account.clone());
    if let Some(account) = in_use {
        account.save(&mut *account.state.lock().await).await?;
    }
    // Without the lease, a renewal that is under way would bring tokens that nobody revokes.
    let lease = lease(&mirror.store, key).await?;
    let taken = async {
        let found = mirror.sessions.read(key).await?;
        mirror.sessions.remove(key).await.map(|_| found)
    };
    let taken = taken.await;
    drop(lease.release().await);
    Ok(taken?)
}

/// The configured client secret goes only to the issuer that it is for, which an old session's may not be.
async fn revoke_stored(mirror: &Mirror, key: &str, session: &Session) -> Result<SignedOut, SignInError> {
    session.redact_as_callers(key, &mirror.redactor);
    let roster = mirror.roster();
    let secret = session.owner.as_ref().and_then(|owner| {
        let (remote, settings) = oauth_of(&roster.upstream(&owner.upstream)?.launch)?;
        settings.client_secret.as_deref().filter(|_| server_digest(remote, settings) == owner.server)
    });
    revoke(session, secret).await
}

/// Disconnects a caller from every upstream, including those that the configuration no longer has.
pub async fn forget(mirror: &Mirror, caller: &str) -> Result<Vec<Disconnected>, SignInError> {
    let roster = mirror.roster();
    let sessions = mirror.sessions.list().await?.into_iter().filter_map(|(_, session)| session.owner);
    let secrets = mirror.secrets.list().await?.into_iter().map(|(_, stored)| stored.owner);
    let theirs = sessions.chain(secrets).filter(|owner| owner.caller == roster.lasting_name(caller));
    // A record that can no longer be decrypted is not listed, but is found by its key.
    let configured = roster.upstreams.iter().map(|upstream| upstream.name.clone());
    let upstreams: BTreeSet<_> = theirs.map(|owner| owner.upstream).chain(configured).collect();
    let mut deleted = Vec::new();
    for upstream in upstreams {
        deleted
            .extend(disconnect(mirror, &upstream, caller, "the operator deleted all that was stored").await?);
    }
    Ok(deleted)
}
