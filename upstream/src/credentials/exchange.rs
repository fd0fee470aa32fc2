//! Trading a caller's token from the outside issuer for one to the upstream (RFC 8693).

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Account,
    account::{Holder, SessionState},
    client::Client,
    discovery::ProtectedResource,
    error::SignInError,
    session::{Scopes, Session},
    sign_in::choose_scopes,
    token_endpoint::TokenEndpoint,
};

/// How long what discovery found serves the exchanges of all callers.
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(600);

/// What every caller's exchange at one upstream has in common.
#[derive(Clone)]
pub struct ExchangeClient {
    client: Client,
    scopes: Scopes,
    discovered: Instant,
}

async fn exchange_client(resource: &ProtectedResource) -> Result<ExchangeClient, SignInError> {
    // An upstream that could name the issuer would be sent the caller's token, which opens the gateway.
    if resource.settings.issuer.is_none() {
        return Err("`grant: token_exchange` needs `oauth.issuer`".into());
    }
    let known = resource.exchange_client.lock().clone();
    if let Some(known) = known.filter(|known| known.discovered.elapsed() < DISCOVERY_LIFETIME) {
        return Ok(known);
    }
    let found = resource.discover().await?;
    let scopes = choose_scopes(resource, &found, None);
    let client = Client::obtain(resource, &found, None, &scopes).await?;
    let discovered = ExchangeClient { client, scopes, discovered: Instant::now() };
    Ok(resource.exchange_client.lock().insert(discovered).clone())
}

/// Gets a token for the account's caller, and stores it for the other replicas until it expires.
pub async fn exchange(
    account: &Account,
    holder: &Holder,
    state: &mut SessionState,
) -> Result<(), SignInError> {
    let ExchangeClient { client, scopes, .. } = exchange_client(&account.resource).await?;
    let caller = holder.caller();
    let subject = caller.token().ok_or("the caller has no token to exchange")?;
    tracing::debug!(upstream = %account.name, %caller, "the caller's token is sent to the issuer for exchange");
    let tokens = TokenEndpoint::new(&account.resource, &client).exchange(subject, &scopes).await;
    // The issuer may quote the token in its refusal.
    let mut tokens = tokens.inspect_err(|_| account.redactor.learn_tokens(&account.key, [subject]))?;
    if tokens.access == subject {
        return Err("the issuer gave back the caller's own token, which no upstream may have".into());
    }
    // The next token comes from another exchange, so that it takes a caller whom the issuer still admits.
    tokens.refresh = None;
    let session = Session::exchanged(holder.owner.clone(), client, scopes, tokens);
    account.redact_secrets(&session);
    match account.sessions.put(&account.key, &session, session.expiry()).await {
        Ok(()) => account.announce().await,
        Err(error) => {
            tracing::warn!(upstream = %account.name, "a caller's token is in memory alone: {error}")
        }
    }
    account.adopt(state, Some(&session));
    Ok(())
}
