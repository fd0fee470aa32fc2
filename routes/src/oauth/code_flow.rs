//! The gateway as the client of an issuer at which people sign in.

use std::{error::Error, fmt::Display};

use portico_oauth::{
    ClientAuth, IssuerError, Metadata, authorization_url, code_grant, hashed, is_confidential, read_answer,
};
use portico_protocol::printable;
use portico_telemetry::Incident;
use serde_json::Value;
use url::Url;

use super::{error::OAuthError, parameters::Parameters};
use crate::signer::Signer;

pub const MAX_RESPONSE: usize = 256 << 10;

/// Why a sign-in at an issuer failed. It is only ever shown, in the journal.
pub type FlowError = Box<dyn Error + Send + Sync>;

/// The gateway's client at an issuer.
#[derive(Clone)]
pub struct IssuerClient {
    pub issuer: String,
    pub id: String,
    pub secret: Option<String>,
    pub redirect_uri: String,
}

impl IssuerClient {
    /// Puts the cause in the journal, and returns what the person is told.
    pub fn report(&self, cause: impl Display) -> OAuthError {
        let detail = format_args!("a sign-in at the provider failed: {cause}");
        Incident::AuthFailed.report("", &self.issuer, detail);
        let why = "Signing in at the provider failed; the gateway's journal says why";
        OAuthError::new("temporarily_unavailable", why)
    }

    /// Fails if the issuer has sent the person back with an error.
    pub fn check_answer(&self, query: &Parameters) -> Result<(), OAuthError> {
        match query.get("error") {
            Some("access_denied") => {
                Err(OAuthError::access_denied("The sign-in was declined at the provider"))
            }
            Some(error) => Err(self.report(describe_error(error, query.get("error_description")))),
            None => Ok(()),
        }
    }
}

/// The authorization code flow of one client, with PKCE.
pub struct CodeFlow {
    client: IssuerClient,
    authorization: Url,
    token: Url,
    accepts_basic: bool,
    sends_iss: bool,
}

/// A secret of one sign-in. It is worked out from the `state`, so there is nothing to keep meanwhile.
pub fn derived(signer: &Signer, purpose: &str, state: &str) -> String {
    hashed(&signer.sign(&[purpose, state], &()))
}

/// One of an issuer's endpoints, which must be safe to send secrets to.
pub fn endpoint(metadata: &Metadata, name: &str) -> Result<Url, IssuerError> {
    Ok(metadata.url(name).filter(is_confidential).ok_or(format!("its metadata has no https {name}"))?)
}

impl CodeFlow {
    pub fn new(client: IssuerClient, metadata: &Metadata) -> Result<Self, IssuerError> {
        let methods = metadata.list("token_endpoint_auth_methods_supported");
        Ok(Self {
            client,
            authorization: endpoint(metadata, "authorization_endpoint")?,
            token: endpoint(metadata, "token_endpoint")?,
            accepts_basic: methods.is_none_or(|methods| methods.contains(&"client_secret_basic")),
            sends_iss: metadata.flag("authorization_response_iss_parameter_supported"),
        })
    }

    /// Where to send the person, with `more` parameters.
    pub fn url(&self, signer: &Signer, state: &str, more: &[(&str, &str)]) -> String {
        let IssuerClient { id, redirect_uri, .. } = &self.client;
        let own = [("client_id", id.as_str()), ("redirect_uri", redirect_uri), ("state", state)];
        let verifier = derived(signer, "verifier", state);
        authorization_url(self.authorization.clone(), &verifier, &[&own, more].concat()).into()
    }

    /// The tokens for the code with which the person has come back. The query's `state` has been checked already.
    pub async fn redeem(
        &self,
        signer: &Signer,
        query: &Parameters,
        more: &[(&str, &str)],
    ) -> Result<Value, FlowError> {
        let IssuerClient { issuer, id, secret, redirect_uri } = &self.client;
        if query.get("iss").map_or(self.sends_iss, |named| named != issuer) {
            return Err("the answer's iss is missing or names another issuer".into());
        }
        let (code, state) = query.get("code").zip(query.get("state")).ok_or("the answer has no code")?;
        let verifier = derived(signer, "verifier", state);
        let form = [&code_grant(code, &verifier, redirect_uri), more].concat();
        let client = ClientAuth { id, secret: secret.as_deref(), posts_secret: !self.accepts_basic };
        let (status, body) = read_answer(client.post(&self.token, &form).await?, MAX_RESPONSE).await?;
        match body["error"].as_str() {
            Some(error) => Err(describe_error(error, body["error_description"].as_str()).into()),
            None if status.is_success() => Ok(body),
            None => Err(format!("its token endpoint answers HTTP {status}").into()),
        }
    }
}

fn describe_error(error: &str, description: Option<&str>) -> String {
    format!("it says {} ({})", printable(error, 100), printable(description.unwrap_or("no more"), 300))
}
