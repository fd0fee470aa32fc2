//! Beginning a session, and ending it.

use std::{collections::BTreeMap, time::SystemTime};

use portico_config::{GOOGLE, UpstreamOAuth};
use portico_oauth::{authorization_url, code_grant, hashed, is_confidential};
use portico_protocol::{printable, random_id};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use url::{Url, form_urlencoded};

use super::{
    Account, AccountError,
    account::{SessionState, lease},
    client::Client,
    discovery::{Discovery, ProtectedResource},
    error::{SignInError, advice},
    issuer::is_issuer,
    registration::shared_client,
    session::{Scopes, Session},
    token_endpoint::TokenEndpoint,
};

const OFFLINE: &str = "offline_access";

/// A sign-in that waits for its person to come back from the issuer. It holds secrets.
/// Any process that shares the store can finish it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    /// Whose sign-in it is, and where.
    account: String,
    state: String,
    verifier: String,
    redirect_uri: Url,
    client: Client,
    scopes: Scopes,
    /// Whether the issuer has promised to name itself in its answer.
    expects_issuer: bool,
}

/// A parameter of a query. One that is repeated counts as empty.
fn parameter(query: &str, name: &str) -> Option<String> {
    let mut values = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == name);
    values.next().map(|(_, value)| if values.next().is_none() { value.into_owned() } else { String::new() })
}

impl Pending {
    /// The `state` with which the browser will come back. It cannot be guessed.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// Whether the query of a request to the redirect URI is the answer to this sign-in.
    pub fn is_answered_by(&self, query: &str) -> bool {
        parameter(query, "state").is_some_and(|state| state.as_bytes().ct_eq(self.state.as_bytes()).into())
    }

    fn code(&self, query: &str) -> Result<String, String> {
        if !self.is_answered_by(query) {
            return Err("the answer is not to this sign-in: its `state` differs".into());
        }
        // The issuer is checked first, since even an error from another issuer is not to be believed.
        let issuer = &self.client.issuer;
        let named = parameter(query, "iss");
        if named.is_none() && self.expects_issuer {
            return Err("the answer has no `iss`, although the issuer promises one".into());
        }
        if let Some(named) = named.filter(|named| !is_issuer(issuer, named)) {
            return Err(format!("the answer comes from {}, not from {issuer}", printable(&named, 300)));
        }
        if let Some(error) = parameter(query, "error") {
            let said: Vec<_> = [error].into_iter().chain(parameter(query, "error_description")).collect();
            let said = said.join(": ");
            return Err(format!("the issuer said {}{}", printable(&said, 300), advice(&said)));
        }
        parameter(query, "code").filter(|code| !code.is_empty()).ok_or("the answer has no `code`".into())
    }
}

/// What came of signing in.
#[derive(Debug, Default)]
pub struct SignedIn {
    /// What the person should be told, if the sign-in will not last.
    pub warning: Option<String>,
}

/// The warning for a sign-in with no refresh token. It ends with its token: at `end`, if the issuer said.
fn unrenewable_warning(end: Option<SystemTime>) -> String {
    let minutes =
        |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default().as_secs().div_ceil(60);
    let end = end.map_or("when its token does".into(), |end| format!("in {} minutes", minutes(end)));
    format!(
        "this sign-in cannot be renewed, since the issuer gave no refresh token, and it ends {end}. Some \
         issuers give one for `offline_access` in `oauth.scopes`, or for `access_type: offline` or the like \
         in `oauth.authorize_params`"
    )
}

/// What came of signing out. In every case the gateway has no tokens left.
#[derive(Debug)]
pub enum SignedOut {
    /// The gateway had no tokens.
    Already,
    /// The issuer has revoked the tokens too.
    Revoked,
    /// The tokens work at the issuer until they expire, for this reason.
    Forgotten(AccountError),
}

pub async fn begin(account: &Account, redirect_uri: &Url) -> Result<(Url, Pending), SignInError> {
    if !account.is_interactive() {
        return Err("with `grant: client_credentials` no person signs in".into());
    }
    if !is_confidential(redirect_uri) || redirect_uri.fragment().is_some() {
        return Err("the redirect URI must be https, or http on loopback, and have no fragment".into());
    }
    let resource = &account.resource;
    let (found, earlier) = rediscover(account).await?;
    let page = resource.required_endpoint(&found.metadata, "authorization_endpoint")?;
    if !resource.settings.assume_pkce && !found.metadata.lists("code_challenge_methods_supported", "S256") {
        let why = "the issuer's metadata does not offer PKCE with S256, without which a code can be stolen; if it \
                   has PKCE all the same, as Entra ID and Cognito do, set the upstream's `oauth.assume_pkce: true`";
        return Err(why.into());
    }
    let scopes = choose_scopes(resource, &found, earlier.as_ref());
    let asked = with_offline_access(&scopes, &found);
    let client = match account.holder {
        Some(_) => shared_client(account, &found, redirect_uri, &asked).await?,
        None => Client::obtain(resource, &found, Some(redirect_uri), &asked).await?,
    };
    let pending = Pending {
        account: account.binding(),
        state: random_id(),
        // A digest has the 43 characters that PKCE demands.
        verifier: hashed(&random_id()),
        redirect_uri: redirect_uri.clone(),
        client,
        scopes,
        expects_issuer: found.metadata.flag("authorization_response_iss_parameter_supported"),
    };
    let scope = asked.joined();
    let mut parameters = vec![
        ("client_id", pending.client.id.as_str()),
        ("state", &pending.state),
        ("redirect_uri", redirect_uri.as_str()),
        ("scope", &scope),
    ];
    parameters.extend(extra_parameters(&resource.settings, &found, &asked));
    Ok((authorization_url(page, &pending.verifier, &parameters), pending))
}

/// The scopes to ask for, with the one that brings a refresh token if the issuer has it.
fn with_offline_access(scopes: &Scopes, found: &Discovery) -> Scopes {
    // On its own, that scope would displace the scopes that the issuer grants when none is asked for.
    let is_wanted = !scopes.is_empty() && found.metadata.lists("scopes_supported", OFFLINE);
    scopes.clone().with(is_wanted.then_some(OFFLINE))
}

/// The further parameters of the page to which the person is sent.
fn extra_parameters<'a>(
    settings: &'a UpstreamOAuth,
    found: &'a Discovery,
    asked: &Scopes,
) -> BTreeMap<&'a str, &'a str> {
    let mut parameters = BTreeMap::from([("resource", found.resource.as_str())]);
    // OpenID Connect ignores `offline_access` without this prompt. Entra ID, which names its cloud, does not, and
    // would refuse the prompt to everyone whose administrator consents for them.
    if asked.iter().any(|scope| scope == OFFLINE) && found.metadata.text("cloud_instance_name").is_none() {
        parameters.insert("prompt", "consent");
    }
    // Google gives a refresh token only if asked in this way, and without the prompt only at the first sign-in.
    if found.issuer == GOOGLE {
        parameters.extend([("access_type", "offline"), ("prompt", "consent")]);
    }
    parameters.extend(settings.authorize_params.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    parameters
}

/// Runs discovery, and also returns the stored session if that is with the same issuer.
async fn rediscover(account: &Account) -> Result<(Discovery, Option<Session>), SignInError> {
    let earlier = match account.sessions.read(&account.key).await {
        // Nobody should sign in only to hear that the tokens cannot be kept.
        Err(error) if account.is_interactive() => return Err(error.into()),
        read => read.ok().flatten().and_then(Result::ok),
    };
    let found = account.resource.discover().await?;
    let earlier = earlier.filter(|earlier| account.owns(earlier));
    earlier.iter().try_for_each(|earlier| account.resource.check_same_issuer(&earlier.client, &found))?;
    let earlier = earlier.filter(|earlier| earlier.client.issuer == found.issuer);
    Ok((found, earlier))
}

/// The configured scopes, or else those that the upstream suggests and all that it has demanded before.
pub fn choose_scopes(resource: &ProtectedResource, found: &Discovery, earlier: Option<&Session>) -> Scopes {
    match &resource.settings.scopes[..] {
        [] => found.scopes.clone().with(earlier.iter().flat_map(|session| session.scopes.iter())),
        configured => Scopes::default().with(configured.iter().map(String::as_str)),
    }
}

pub async fn finish(account: &Account, pending: Pending, query: &str) -> Result<SignedIn, SignInError> {
    if pending.account != account.binding() {
        if account.holder.is_some() {
            return Err(
                "this sign-in was begun by someone else, or under settings that have changed since".into()
            );
        }
        return Err("the upstream's settings have changed since this sign-in began".into());
    }
    let code = pending.code(query)?;
    let Pending { verifier, redirect_uri, client, scopes, .. } = pending;
    account.redactor.learn(&account.name, client.secret.as_deref());
    let endpoint = TokenEndpoint::new(&account.resource, &client);
    let tokens = endpoint.request_tokens(&code_grant(&code, &verifier, redirect_uri.as_str())).await?;
    let warning = tokens.refresh.is_none().then(|| unrenewable_warning(tokens.life.end()));
    let owner = account.holder.as_ref().map(|holder| holder.owner.clone());
    let session = Session { id: random_id(), client, scopes, tokens: Ok(tokens), owner };
    let mut state = account.state.lock().await;
    let replaced = account.sessions.read(&account.key).await.ok().flatten().and_then(Result::ok);
    account.sessions.put(&account.key, &session, None).await.map_err(SignInError::NotStored)?;
    account.adopt(&mut state, Some(&session));
    drop(state);
    if let Some(mirror) = account.mirror() {
        mirror.announce_at_once(&account.key).await;
    }
    // Under one client id, some issuers would end the new session with the old.
    if let Some(replaced) = replaced.filter(|replaced| replaced.client.id != session.client.id) {
        drop(revoke_at(account, &replaced).await);
    }
    Ok(SignedIn { warning })
}

/// Begins a session with `grant: client_credentials`.
pub async fn as_client(account: &Account, state: &mut SessionState) -> Result<(), SignInError> {
    let resource = &account.resource;
    let (found, _) = rediscover(account).await?;
    let scopes = choose_scopes(resource, &found, None);
    let client = Client::obtain(resource, &found, None, &scopes).await?;
    let tokens = TokenEndpoint::new(resource, &client).client_credentials(&scopes).await?;
    let session = Session { id: random_id(), client, scopes, tokens: Ok(tokens), owner: None };
    if let Err(error) = account.sessions.put(&account.key, &session, None).await {
        tracing::warn!(upstream = %account.name, "its token is in memory alone: {error}");
    }
    account.adopt(state, Some(&session));
    Ok(())
}

pub async fn sign_out(account: &Account) -> Result<SignedOut, SignInError> {
    let mut state = account.state.lock().await;
    if account.sessions.read(&account.key).await?.is_none() {
        return Ok(SignedOut::Already);
    }
    // Without the lease, a renewal that is under way would bring tokens that nobody revokes.
    let lease = lease(&account.store, &account.key).await?;
    let taken = async {
        account.save(&mut state).await?;
        let found = account.sessions.read(&account.key).await?;
        account.sessions.remove(&account.key).await.map(|_| found)
    };
    let taken = taken.await;
    drop(lease.release().await);
    let taken = taken?;
    account.adopt(&mut state, None);
    drop(state);
    let revoked = match taken {
        Some(Ok(session)) => revoke_at(account, &session).await.map_err(|error| account.redact(error)),
        Some(Err(unreadable)) => Err(account.redact(unreadable)),
        None => Ok(SignedOut::Already),
    };
    Ok(revoked.unwrap_or_else(SignedOut::Forgotten))
}

/// Revokes a session that was stored under the account's key. A caller's may be from other settings.
async fn revoke_at(account: &Account, session: &Session) -> Result<SignedOut, SignInError> {
    account.redact_secrets(session);
    let is_for_this_server =
        session.owner.as_ref().is_none_or(|owner| owner.server == account.resource.digest);
    revoke(session, account.resource.settings.client_secret.as_deref().filter(|_| is_for_this_server)).await
}

pub async fn revoke(session: &Session, configured_secret: Option<&str>) -> Result<SignedOut, SignInError> {
    let Ok(tokens) = session.usable_tokens() else { return Ok(SignedOut::Already) };
    let url = session.client.revocation_endpoint.as_ref().ok_or("the issuer offers no revocation")?;
    let endpoint = TokenEndpoint::of_client(&session.client, configured_secret);
    if let Some(token) = &tokens.refresh {
        endpoint.revoke(url, token, "refresh_token").await?;
    }
    // Many issuers cannot revoke an access token, which beside a refresh token is short-lived anyway.
    match endpoint.revoke(url, &tokens.access, "access_token").await {
        Err(error) if tokens.refresh.is_none() => Err(error),
        _ => Ok(SignedOut::Revoked),
    }
}
