//! Signing a person in at an OpenID Connect provider.

use std::error::Error;

use http::{Method, header};
use portico_config::Provider as Settings;
use portico_oauth::{
    ClientAuth, IssuerError, Metadata, authorization_url, code_grant, hashed, is_confidential, read_answer,
    read_json,
    token::{Claims, Issuer},
};
use portico_protocol::{headers::JSON, printable};
use portico_telemetry::Incident;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::{
    AuthServer, Person,
    error::{OAuthError, OAuthResult},
    parameters::Parameters,
};

const MAX_RESPONSE: usize = 256 << 10;
/// These claims are about one token rather than the person, so they are not kept.
const TOKEN_CLAIMS: [&str; 9] =
    ["at_hash", "auth_time", "c_hash", "exp", "iat", "jti", "nbf", "nonce", "sid"];

/// Why a sign-in at the provider failed. It is only ever shown, in the journal.
type ProviderError = Box<dyn Error + Send + Sync>;

pub struct Provider {
    settings: Settings,
    callback: String,
    /// Found at the first sign-in, and again after a reload.
    endpoints: OnceCell<Endpoints>,
}

struct Endpoints {
    authorization: Url,
    token: Url,
    userinfo: Option<Url>,
    keys: Issuer,
    accepts_basic: bool,
    sends_iss: bool,
}

/// A secret of one sign-in. It is worked out from the `state`, so there is nothing to keep meanwhile.
fn derived(server: &AuthServer, purpose: &str, state: &str) -> String {
    hashed(&server.gateway.signer.sign(&[purpose, state], &()))
}

/// Finds a provider's endpoints and keys, as the first sign-in would, and says why if that fails.
pub async fn check_provider(settings: &Settings) -> Result<(), IssuerError> {
    Provider::new(settings.clone(), String::new()).endpoints().await?.keys.check_keys().await
}

impl Provider {
    pub fn new(settings: Settings, callback: String) -> Self {
        Self { settings, callback, endpoints: OnceCell::new() }
    }

    /// Where to send the person.
    pub async fn sign_in_url(&self, server: &AuthServer, state: &str) -> OAuthResult<String> {
        let endpoints = self.endpoints().await.map_err(|error| self.report(error))?;
        let parameters = [
            ("client_id", self.settings.client_id.as_str()),
            ("redirect_uri", &self.callback),
            ("scope", &self.settings.scopes.join(" ")),
            ("state", state),
            ("nonce", &derived(server, "nonce", state)),
        ];
        let verifier = derived(server, "verifier", state);
        Ok(authorization_url(endpoints.authorization.clone(), &verifier, &parameters).into())
    }

    /// Identifies the person who has come back with this query. The query's `state` has been checked already.
    pub async fn person(&self, server: &AuthServer, query: &Parameters) -> OAuthResult<Person> {
        match query.get("error") {
            Some("access_denied") => {
                Err(OAuthError::access_denied("The sign-in was declined at the provider"))
            }
            Some(error) => Err(self.report(describe_error(error, query.get("error_description")))),
            None => self.identify(server, query).await.map_err(|error| self.report(error)),
        }
    }

    /// Puts the cause in the journal, and returns what the person is told.
    fn report(&self, cause: impl std::fmt::Display) -> OAuthError {
        let detail = format_args!("a sign-in at the provider failed: {cause}");
        Incident::AuthFailed.report("", &self.settings.issuer, detail);
        let why = "Signing in at the provider failed; the gateway's journal says why";
        OAuthError::new("temporarily_unavailable", why)
    }

    async fn endpoints(&self) -> Result<&Endpoints, IssuerError> {
        self.endpoints.get_or_try_init(|| self.discover()).await
    }

    async fn discover(&self) -> Result<Endpoints, IssuerError> {
        let issuer = &self.settings.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let url = Url::parse(&url).map_err(|error| error.to_string())?;
        let metadata = Metadata::fetch(&url).await?;
        let name = &metadata.0["issuer"];
        if name != issuer {
            return Err(format!("its metadata calls it {name}; set login.oidc.issuer to exactly that").into());
        }
        let url = |name| {
            metadata.url(name).filter(is_confidential).ok_or(format!("its metadata has no https {name}"))
        };
        let methods = metadata.list("token_endpoint_auth_methods_supported");
        Ok(Endpoints {
            authorization: url("authorization_endpoint")?,
            token: url("token_endpoint")?,
            userinfo: metadata.text("userinfo_endpoint").map(|_| url("userinfo_endpoint")).transpose()?,
            keys: Issuer::start(issuer.clone(), Some(url("jwks_uri")?)),
            accepts_basic: methods.is_none_or(|methods| methods.contains(&"client_secret_basic")),
            sends_iss: metadata.flag("authorization_response_iss_parameter_supported"),
        })
    }

    async fn identify(&self, server: &AuthServer, query: &Parameters) -> Result<Person, ProviderError> {
        let Settings { issuer, client_id, .. } = &self.settings;
        let endpoints = self.endpoints().await?;
        if query.get("iss").map_or(endpoints.sends_iss, |named| named != issuer) {
            return Err("the answer's iss is missing or names another issuer".into());
        }
        let (code, state) = query.get("code").zip(query.get("state")).ok_or("the answer has no code")?;
        let tokens = self.redeem(code, &derived(server, "verifier", state)).await?;

        let id_token = tokens["id_token"].as_str().ok_or("it gave no ID token")?;
        let (signed, ..) = endpoints.keys.verify(id_token).await?;
        let is_ours = |claim| signed.values(claim).contains(client_id);
        if !is_ours("aud") || signed.0.contains_key("azp") && !is_ours("azp") {
            return Err("the ID token is for another client".into());
        }
        if signed.identifier("nonce") != Some(&derived(server, "nonce", state)) {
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

    async fn redeem(&self, code: &str, verifier: &str) -> Result<Value, ProviderError> {
        let endpoints = self.endpoints().await?;
        let client = ClientAuth {
            id: &self.settings.client_id,
            secret: self.settings.client_secret.as_deref(),
            posts_secret: !endpoints.accepts_basic,
        };
        let response = client.post(&endpoints.token, &code_grant(code, verifier, &self.callback)).await?;
        let (status, body) = read_answer(response, MAX_RESPONSE).await?;
        match body["error"].as_str() {
            Some(error) => Err(describe_error(error, body["error_description"].as_str()).into()),
            None if status.is_success() => Ok(body),
            None => Err(format!("its token endpoint answers HTTP {status}").into()),
        }
    }

    async fn userinfo(&self, url: &Url, token: &str, subject: &str) -> Result<Claims, ProviderError> {
        let sent =
            portico_oauth::send(Method::GET, url, |get| get.bearer_auth(token).header(header::ACCEPT, JSON));
        let claims = Claims::deserialize(read_json(sent.await?, MAX_RESPONSE).await?)?;
        let is_same = claims.identifier("sub") == Some(subject);
        is_same.then_some(claims).ok_or("its userinfo is about another subject than its ID token".into())
    }
}

fn describe_error(error: &str, description: Option<&str>) -> String {
    format!("it says {} ({})", printable(error, 100), printable(description.unwrap_or("no more"), 300))
}

/// Drops an e-mail address unless these same claims say that it is verified. Entra ID says so with `xms_edov`.
fn without_unverified_email(mut claims: Claims) -> Claims {
    if !["email_verified", "xms_edov"].iter().any(|claim| claims.values(claim) == ["true"]) {
        claims.0.remove("email");
    }
    claims
}
