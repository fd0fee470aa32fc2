//! Getting a person's access token from the outside issuer, as their MCP client would.
//!
//! The access token is used rather than an ID token, because only it is sure to name the same caller and have the
//! same claims as the tokens that the person calls with.

use portico_config::{IssuerSignIn, OAuth};
use portico_oauth::{IssuerError, Metadata};
use tokio::sync::OnceCell;

use super::{
    code_flow::{CodeFlow, IssuerClient},
    error::OAuthResult,
    parameters::Parameters,
};
use crate::signer::Signer;

pub struct OutsideIssuer {
    client: IssuerClient,
    scope: String,
    resource: String,
    /// Found at the first sign-in, and again after a reload.
    flow: OnceCell<CodeFlow>,
}

impl OutsideIssuer {
    pub fn new(oauth: &OAuth, settings: &IssuerSignIn, redirect_uri: String) -> Self {
        let scopes = [&settings.scopes, &oauth.scopes].into_iter().find(|scopes| !scopes.is_empty());
        Self {
            client: IssuerClient {
                issuer: oauth.issuer.clone(),
                id: settings.client_id.clone(),
                secret: settings.client_secret.clone(),
                redirect_uri,
            },
            // Most issuers refuse a request that has no scope.
            scope: scopes.map_or("openid".into(), |scopes| scopes.join(" ")),
            resource: settings.resource.clone().unwrap_or_else(|| oauth.resource.to_string()),
            flow: OnceCell::new(),
        }
    }

    async fn flow(&self) -> OAuthResult<&CodeFlow> {
        self.flow.get_or_try_init(|| self.discover()).await.map_err(|error| self.client.report(error))
    }

    async fn discover(&self) -> Result<CodeFlow, IssuerError> {
        let issuer = &self.client.issuer;
        let flow = |metadata| CodeFlow::new(self.client.clone(), &metadata);
        Metadata::of_issuer(issuer, |name| name == issuer, flow).await
    }

    /// Where to send the person. With `asks_again`, the issuer asks who they are even if it knows.
    pub async fn sign_in_url(&self, signer: &Signer, state: &str, asks_again: bool) -> OAuthResult<String> {
        let prompt = ("prompt", if asks_again { "login" } else { "" });
        Ok(self.flow().await?.url(
            signer,
            state,
            &[("scope", &self.scope), ("resource", &self.resource), prompt],
        ))
    }

    /// The access token of the person who has come back with this query. It has not been verified.
    pub async fn access_token(&self, signer: &Signer, query: &Parameters) -> OAuthResult<String> {
        self.client.check_answer(query)?;
        let tokens = self.flow().await?.redeem(signer, query, &[("resource", &self.resource)]).await;
        let tokens = tokens.map_err(|error| self.client.report(error))?;
        let token = tokens["access_token"].as_str().map(str::to_owned);
        token.ok_or_else(|| self.client.report("it gave no access token"))
    }
}
