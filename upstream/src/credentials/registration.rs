//! The one client at an issuer under which all callers sign in to an upstream.

use portico_oauth::{code_grant, hashed};
use portico_protocol::random_id;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    Account, account::lease, client::Client, discovery::Discovery, error::SignInError, session::Scopes,
    token_endpoint::TokenEndpoint,
};

#[derive(Serialize, Deserialize)]
struct Registration {
    client: Client,
    /// Some issuers allow a client only the scopes that it registered.
    scopes: Scopes,
    /// A request may choose this through its `Host`, so it is no part of the key: another one replaces the record.
    redirect_uri: String,
}

/// The client that callers share. It is registered if there is none that will do.
pub async fn shared_client(
    account: &Account,
    found: &Discovery,
    redirect_uri: &Url,
    asked: &Scopes,
) -> Result<Client, SignInError> {
    let resource = &account.resource;
    let table = account.store.encrypted_table::<Registration>("upstream_clients");
    let key = format!("{} {}", account.name, resource.digest);
    let registration =
        |client, scopes| Registration { client, scopes, redirect_uri: redirect_uri.to_string() };
    let read = async || table.read(&key).await.map(|found| found.and_then(Result::ok));
    let fresh = Client::unregistered(resource, found, asked)?;
    let stored = read().await?;
    stored.iter().try_for_each(|stored| resource.check_same_issuer(&stored.client, found))?;
    if !fresh.id.is_empty() {
        if stored.is_none() {
            table.put(&key, &registration(fresh.clone(), Scopes::default()), None).await?;
        }
        return Ok(fresh);
    }
    let reuse = |stored: &Registration| {
        let Client { id, secret, posts_secret, .. } = stored.client.clone();
        let has_scopes = stored.scopes.clone().with(asked.iter()) == stored.scopes;
        let is_same_issuer =
            stored.client.issuer == fresh.issuer && stored.client.token_endpoint == fresh.token_endpoint;
        (has_scopes && is_same_issuer && stored.redirect_uri == redirect_uri.as_str()).then(|| Client {
            id,
            secret,
            posts_secret,
            ..fresh.clone()
        })
    };
    if let Some(client) = stored.as_ref().and_then(reuse)
        && !is_forgotten(account, &client, redirect_uri).await
    {
        return Ok(client);
    }
    let lease = lease(&account.store, &key).await?;
    let registered = async {
        // Whoever had the lease before may have registered one.
        let latest = read().await?;
        let is_new = |client: &Client| stored.as_ref().is_none_or(|stored| stored.client.id != client.id);
        if let Some(client) = latest.as_ref().and_then(reuse).filter(is_new) {
            return Ok(client);
        }
        tracing::debug!(upstream = %account.name, "registering the client that callers share");
        let scopes = latest.map(|latest| latest.scopes).unwrap_or_default().with(asked.iter());
        let client = fresh.clone().register(resource, found, redirect_uri, &scopes).await?;
        table.put(&key, &registration(client.clone(), scopes), None).await?;
        Ok(client)
    };
    let registered = registered.await;
    drop(lease.release().await);
    registered
}

/// Issuers forget clients, and at a sign-in say so only to the browser. The token endpoint tells the gateway too: it
/// refuses a made-up code with another error if it does not know the client.
async fn is_forgotten(account: &Account, client: &Client, redirect_uri: &Url) -> bool {
    let code = random_id();
    let verifier = hashed(&code);
    let endpoint = TokenEndpoint::new(&account.resource, client);
    let answer = endpoint.request_tokens(&code_grant(&code, &verifier, redirect_uri.as_str())).await;
    answer.is_err_and(|error| error.refuses_client())
}
