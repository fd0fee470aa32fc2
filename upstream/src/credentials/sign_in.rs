//! Beginning a session, and ending it.

use std::time::SystemTime;

use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, RedirectUrl, basic::BasicClient};
use portico_oauth::is_confidential;
use portico_protocol::{printable, random_id};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use url::{Url, form_urlencoded};

use super::{
    Account, Error,
    account::Memory,
    authorization::{self, advice},
    client::Client,
    discovery::Discovery,
    issuer::is_issuer,
    session::{Scopes, Session},
    token_endpoint::Denial,
};

/// A sign-in whose person is at the issuer. It holds secrets. Any process that shares the store can finish it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    /// The key of its account.
    account: String,
    state: String,
    verifier: String,
    redirect_uri: Url,
    client: Client,
    scopes: Scopes,
    /// Whether the issuer has promised to name itself in its answer.
    expects_issuer: bool,
}

/// A parameter of a query. One that is repeated has no value.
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
        // Before all else, since even an error from another issuer is not to be believed.
        match (parameter(query, "iss"), &self.client.issuer) {
            (Some(named), issuer) if !is_issuer(issuer, &named) => {
                return Err(format!("the answer comes from {}, not from {issuer}", printable(&named, 300)));
            }
            (None, _) if self.expects_issuer => {
                return Err("the answer has no `iss`, although the issuer promises one".into());
            }
            _ => {}
        }
        if let Some(error) = parameter(query, "error") {
            let said: Vec<_> = [error].into_iter().chain(parameter(query, "error_description")).collect();
            let said = said.join(": ");
            return Err(format!("the issuer said {}{}", printable(&said, 300), advice(&said)));
        }
        parameter(query, "code")
            .filter(|code| !code.is_empty())
            .ok_or_else(|| "the answer has no `code`".into())
    }
}

/// What came of signing in.
#[derive(Debug)]
pub enum SignedIn {
    /// The gateway can renew its token.
    Renewable,
    /// There is no refresh token, so the sign-in ends with its token: at this time, if the issuer said.
    Until(Option<SystemTime>),
}

impl SignedIn {
    /// What the person should be told, if the sign-in will not last.
    pub fn warning(&self) -> Option<String> {
        let Self::Until(end) = self else { return None };
        let left =
            end.map(|end| end.duration_since(SystemTime::now()).unwrap_or_default().as_secs().div_ceil(60));
        let end =
            left.map_or_else(|| "when its token does".into(), |minutes| format!("in {minutes} minutes"));
        Some(format!(
            "this sign-in cannot be renewed, since the issuer gave no refresh token, and it ends {end}. Some \
             issuers give one for `offline_access` in `oauth.scopes`, or for `access_type: offline` or the like \
             in `oauth.authorize_params`"
        ))
    }
}

/// What came of signing out. In every case the gateway has no tokens left.
#[derive(Debug)]
pub enum SignedOut {
    /// It had none.
    Already,
    /// The issuer has revoked them too.
    Revoked,
    /// They work at the issuer until they expire, for this reason.
    Forgotten(Error),
}

impl Account {
    /// The redirect URI that the configuration gives `portico login`, if any.
    pub fn redirect_uri(&self) -> Option<&Url> {
        self.settings.redirect_uri.as_ref()
    }

    /// Finds the issuer, and returns the page to send a person to. The issuer sends them on to `redirect_uri`.
    pub async fn begin(&self, redirect_uri: &Url) -> Result<(Url, Pending), Error> {
        self.prepare(redirect_uri).await.map_err(|problem| self.error(problem))
    }

    async fn prepare(&self, redirect_uri: &Url) -> Result<(Url, Pending), String> {
        if !self.is_interactive() {
            return Err("with `grant: client_credentials` no person signs in".into());
        }
        if !is_confidential(redirect_uri) || redirect_uri.fragment().is_some() {
            return Err("the redirect URI must be https, or http on loopback, and have no fragment".into());
        }
        let (found, earlier) = self.rediscover().await?;
        let page = self.required_endpoint(&found.metadata, "authorization_endpoint")?;
        if !self.settings.assume_pkce && !found.metadata.lists("code_challenge_methods_supported", "S256") {
            return Err(
                "the issuer's metadata does not offer PKCE with S256, without which a code can be stolen; \
                        if it has PKCE all the same, as Entra ID and Cognito do, set the upstream's \
                        `oauth.assume_pkce: true`"
                    .into(),
            );
        }
        let scopes = self.scopes(&found, earlier.as_ref());
        let asked = authorization::with_offline_access(&scopes, &found);
        let client = self.client(&found, Some(redirect_uri), &asked).await?;

        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let oauth = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(page))
            .set_redirect_uri(RedirectUrl::from_url(redirect_uri.clone()));
        let mut request = oauth
            .authorize_url(|| CsrfToken::new(random_id()))
            .set_pkce_challenge(challenge)
            .add_scopes(asked.for_request());
        for (name, value) in authorization::parameters(&self.settings, &found, &asked) {
            request = request.add_extra_param(name, value);
        }
        let (url, state) = request.url();
        let pending = Pending {
            account: self.key.clone(),
            state: state.into_secret(),
            verifier: verifier.into_secret(),
            redirect_uri: redirect_uri.clone(),
            client,
            scopes,
            expects_issuer: found.metadata.flag("authorization_response_iss_parameter_supported"),
        };
        Ok((url, pending))
    }

    /// Discovery, and the session so far if it is with the same issuer.
    async fn rediscover(&self) -> Result<(Discovery, Option<Session>), String> {
        let earlier = match self.sessions.read(&self.key).await {
            // Nobody should sign in only to hear that the tokens cannot be kept.
            Err(error) if self.is_interactive() => return Err(error.to_string()),
            read => read.ok().flatten().and_then(Result::ok),
        };
        let found = self.discover().await?;
        match earlier {
            Some(earlier) if earlier.client.issuer == found.issuer => Ok((found, Some(earlier))),
            Some(earlier) if self.settings.client_id.is_some() => Err(format!(
                "the upstream now names the issuer {}, but its `oauth.client_id` is from {}; if that is as it \
                 should be, set `oauth.issuer`",
                found.issuer, earlier.client.issuer
            )),
            _ => Ok((found, None)),
        }
    }

    /// The file's scopes, or else the upstream's with all that it has demanded before.
    fn scopes(&self, found: &Discovery, earlier: Option<&Session>) -> Scopes {
        match &self.settings.scopes[..] {
            [] => found.scopes.clone().with(earlier.iter().flat_map(|session| session.scopes.iter())),
            own => Scopes::default().with(own.iter().map(String::as_str)),
        }
    }

    /// Takes the query with which the person came back, and stores the tokens that it leads to.
    pub async fn finish(&self, pending: Pending, query: &str) -> Result<SignedIn, Error> {
        if pending.account != self.key {
            return Err(self.error("the upstream's settings have changed since this sign-in began"));
        }
        let code = pending.code(query).map_err(|problem| self.error(problem))?;
        let Pending { verifier, redirect_uri, client, scopes, .. } = pending;
        self.redactor.learn(&self.name, client.secret.as_deref());
        let tokens = self.token_endpoint(&client).redeem(&code, &verifier, &redirect_uri).await;
        let tokens = tokens.map_err(|denial| self.error(denial))?;
        let signed_in =
            if tokens.refresh.is_some() { SignedIn::Renewable } else { SignedIn::Until(tokens.life.end()) };
        let session = Session { id: random_id(), client, scopes, tokens: Ok(tokens) };
        let mut memory = self.memory.lock().await;
        let replaced = self.sessions.read(&self.key).await.ok().flatten().and_then(Result::ok);
        let stored = self.sessions.put(&self.key, &session, None).await;
        stored.map_err(|error| self.error(format_args!("the tokens cannot be kept: {error}")))?;
        self.adopt(&mut memory, Some(&session));
        drop(memory);
        // Under one client id, some issuers would end the new session with the old.
        if let Some(replaced) = replaced.filter(|replaced| replaced.client.id != session.client.id) {
            drop(self.revoke(&replaced).await);
        }
        Ok(signed_in)
    }

    /// Gets a token with `grant: client_credentials`, as the gateway does by itself when it needs one.
    pub async fn sign_in_alone(&self) -> Result<(), Error> {
        self.start_alone(&mut *self.memory.lock().await).await.map_err(|denial| self.error(denial))
    }

    pub(super) async fn start_alone(&self, memory: &mut Memory) -> Result<(), Denial> {
        let (found, _) = self.rediscover().await?;
        let scopes = self.scopes(&found, None);
        let client = self.client(&found, None, &scopes).await?;
        let parameters = &self.settings.authorize_params;
        let tokens = Ok(self.token_endpoint(&client).client_credentials(&scopes, parameters).await?);
        let session = Session { id: random_id(), client, scopes, tokens };
        if let Err(error) = self.sessions.put(&self.key, &session, None).await {
            tracing::warn!(upstream = %self.name, "its token is in memory alone: {error}");
        }
        self.adopt(memory, Some(&session));
        Ok(())
    }

    /// Forgets the tokens, and asks the issuer to revoke them.
    pub async fn sign_out(&self) -> Result<SignedOut, Error> {
        let mut memory = self.memory.lock().await;
        if self.sessions.read(&self.key).await.map_err(|error| self.error(error))?.is_none() {
            return Ok(SignedOut::Already);
        }
        // A renewal that is under way would bring tokens that nobody revokes.
        let lease =
            self.lease().await.map_err(|fault| self.error(format_args!("the upstream {}", fault.detail)))?;
        let taken = async {
            self.save(&mut memory).await?;
            let found = self.sessions.read(&self.key).await?;
            self.sessions.remove(&self.key).await.map(|_| found)
        };
        let taken = taken.await;
        drop(lease.release().await);
        let taken = taken.map_err(|error| self.error(error))?;
        self.adopt(&mut memory, None);
        drop(memory);
        let revoked = match taken {
            Some(Ok(session)) => self.revoke(&session).await,
            Some(Err(unreadable)) => Err(unreadable.to_string().into()),
            None => Ok(SignedOut::Already),
        };
        Ok(revoked.unwrap_or_else(|denial| SignedOut::Forgotten(self.error(denial))))
    }

    async fn revoke(&self, session: &Session) -> Result<SignedOut, Denial> {
        let Ok(tokens) = session.living_tokens() else { return Ok(SignedOut::Already) };
        self.conceal(session);
        let url = session.client.revocation_endpoint.as_ref();
        let url = url.ok_or_else(|| "the issuer offers no revocation".to_owned())?;
        let endpoint = self.token_endpoint(&session.client);
        if let Some(token) = &tokens.refresh {
            endpoint.revoke(url, token, "refresh_token").await?;
        }
        // Many issuers cannot revoke an access token, which beside a refresh token is short-lived anyway.
        match endpoint.revoke(url, &tokens.access, "access_token").await {
            Err(denial) if tokens.refresh.is_none() => Err(denial),
            _ => Ok(SignedOut::Revoked),
        }
    }
}
