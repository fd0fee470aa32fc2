//! Signing a person in at an OpenID Connect provider.

use http::{Method, header};
use portico_config::{GOOGLE, Provider as Settings};
use portico_oauth::{
    IssuerError, Metadata, read_json,
    token::{Claims, Issuer},
};
use portico_protocol::headers::JSON;
use serde::Deserialize;
use tokio::sync::OnceCell;
use url::Url;

use super::{
    Person,
    code_flow::{CodeFlow, FlowError, IssuerClient, MAX_RESPONSE, derived, endpoint},
    error::OAuthResult,
    parameters::Parameters,
};
use crate::signer::Signer;

/// These claims are about one token rather than the person, so they are not kept.
const TOKEN_CLAIMS: [&str; 9] =
    ["at_hash", "auth_time", "c_hash", "exp", "iat", "jti", "nbf", "nonce", "sid"];

pub struct Provider {
    client: IssuerClient,
    scope: String,
    /// Found at the first sign-in, and again after a reload.
    endpoints: OnceCell<Endpoints>,
}

struct Endpoints {
    flow: CodeFlow,
    userinfo: Option<Url>,
    keys: Issuer,
}

/// Finds a provider's endpoints and keys, as the first sign-in would, and says why if that fails.
pub async fn check_provider(settings: &Settings) -> Result<(), IssuerError> {
    Provider::new(settings.clone(), String::new()).endpoints().await?.keys.check_keys().await
}

impl Provider {
    pub fn new(
        Settings { issuer, client_id, client_secret, scopes, .. }: Settings,
        callback: String,
    ) -> Self {
        let client = IssuerClient { issuer, id: client_id, secret: client_secret, redirect_uri: callback };
        Self { client, scope: scopes.join(" "), endpoints: OnceCell::new() }
    }

    /// Where to send the person. With `asks_again`, the provider asks who they are even if it knows.
    pub async fn sign_in_url(&self, signer: &Signer, state: &str, asks_again: bool) -> OAuthResult<String> {
        let endpoints = self.endpoints().await.map_err(|error| self.client.report(error))?;
        let nonce = derived(signer, "nonce", state);
        // Google has no `login` among its prompts.
        let prompt = if self.client.issuer == GOOGLE { "select_account" } else { "login" };
        let prompt = ("prompt", if asks_again { prompt } else { "" });
        Ok(endpoints.flow.url(signer, state, &[("scope", &self.scope), ("nonce", &nonce), prompt]))
    }

    /// Identifies the person who has come back with this query. The query's `state` has been checked already.
    pub async fn person(&self, signer: &Signer, query: &Parameters) -> OAuthResult<Person> {
        self.client.check_answer(query)?;
        self.identify(signer, query).await.map_err(|error| self.client.report(error))
    }

    async fn endpoints(&self) -> Result<&Endpoints, IssuerError> {
        self.endpoints.get_or_try_init(|| self.discover()).await
    }

    async fn discover(&self) -> Result<Endpoints, IssuerError> {
        let issuer = &self.client.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let url = Url::parse(&url).map_err(|error| error.to_string())?;
        let metadata = Metadata::fetch(&url).await?;
        let name = &metadata.0["issuer"];
        if name != issuer {
            return Err(format!("its metadata calls it {name}; set login.oidc.issuer to exactly that").into());
        }
        let url = |name| endpoint(&metadata, name);
        Ok(Endpoints {
            flow: CodeFlow::new(self.client.clone(), &metadata)?,
            userinfo: metadata.text("userinfo_endpoint").map(|_| url("userinfo_endpoint")).transpose()?,
            keys: Issuer::start(issuer.clone(), Some(url("jwks_uri")?)),
        })
    }

    async fn identify(&self, signer: &Signer, query: &Parameters) -> Result<Person, FlowError> {
        let IssuerClient { issuer, id: client_id, .. } = &self.client;
        let endpoints = self.endpoints().await?;
        let tokens = endpoints.flow.redeem(signer, query, &[]).await?;
        let state = query.get("state").unwrap_or_default();

        let id_token = tokens["id_token"].as_str().ok_or("it gave no ID token")?;
        let (signed, ..) = endpoints.keys.verify(id_token).await?;
        let is_ours = |claim| signed.values(claim).contains(client_id);
        if !is_ours("aud") || signed.0.contains_key("azp") && !is_ours("azp") {
            return Err("the ID token is for another client".into());
        }
        if signed.identifier("nonce") != Some(&derived(signer, "nonce", state)) {
            return Err("the ID token is from another sign-in: its nonce differs".into());
        }
        let subject = signed.identifier("sub").ok_or("the ID token has no usable subject")?.to_owned();

        // Many providers keep the address and the groups out of the ID token.
        let mut claims = match endpoints.userinfo.as_ref().zip(tokens["access_token"].as_str()) {
            Some((url, token)) => without_unverified_email(self.userinfo(url, token, &subject).await?),
            None => Claims::default(),
        };
        claims.0.extend(without_unverified_email(signed).0);
        claims.0.retain(|claim, _| !TOKEN_CLAIMS.contains(&claim.as_str()));
        Ok(Person::at_provider(issuer, &subject, claims))
    }

    async fn userinfo(&self, url: &Url, token: &str, subject: &str) -> Result<Claims, FlowError> {
        let sent =
            portico_oauth::send(Method::GET, url, |get| get.bearer_auth(token).header(header::ACCEPT, JSON));
        let claims = Claims::deserialize(read_json(sent.await?, MAX_RESPONSE).await?)?;
        let is_same = claims.identifier("sub") == Some(subject);
        is_same.then_some(claims).ok_or("its userinfo is about another subject than its ID token".into())
    }
}

/// Drops an e-mail address unless these same claims say that it is verified. Entra ID says so with `xms_edov`.
fn without_unverified_email(mut claims: Claims) -> Claims {
    if !["email_verified", "xms_edov"].iter().any(|claim| claims.values(claim) == ["true"]) {
        claims.0.remove("email");
    }
    claims
}
