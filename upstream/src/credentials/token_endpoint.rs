//! The requests that get tokens from an issuer, and give them back. None follows a redirect.

use std::{collections::BTreeMap, time::SystemTime};

use futures_util::future::BoxFuture;
use http::{Method, StatusCode, header};
use oauth2::{
    AsyncHttpClient, AuthType, AuthorizationCode, ClientId, ClientSecret, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, PkceCodeVerifier, RefreshToken, RequestTokenError, TokenResponse, TokenUrl,
    basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse},
};
use portico_oauth::{Web, read_body};
use portico_protocol::{headers::is_media_type, printable};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::{
    Account,
    authorization::advice,
    client::Client,
    session::{Life, Scopes, Tokens},
};

const FORM: &str = "application/x-www-form-urlencoded";
const MAX_RESPONSE: usize = 64 << 10;

/// Why there is no token.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Denial {
    /// The issuer's error code, if it refused rather than failed.
    pub code: Option<String>,
    pub text: String,
}

impl From<String> for Denial {
    fn from(text: String) -> Self {
        Self { code: None, text }
    }
}

impl From<portico_oauth::Error> for Denial {
    fn from(error: portico_oauth::Error) -> Self {
        error.to_string().into()
    }
}

/// What an issuer's error response says.
pub fn complaint(status: StatusCode, body: &Value) -> String {
    let said: Vec<_> = ["error", "error_description"].iter().filter_map(|name| body[name].as_str()).collect();
    if said.is_empty() { format!("HTTP {status}") } else { printable(&said.join(": "), 300).to_string() }
}

pub struct TokenEndpoint<'a> {
    web: &'a Web,
    client: &'a Client,
    secret: Option<&'a str>,
    /// A token's life is counted from before it was asked for, which errs on the safe side.
    asked: SystemTime,
}

impl Account {
    pub(super) fn token_endpoint<'a>(&'a self, client: &'a Client) -> TokenEndpoint<'a> {
        let secret = self.settings.client_secret.as_deref().or(client.secret.as_deref());
        TokenEndpoint { web: &self.web, client, secret, asked: SystemTime::now() }
    }
}

impl TokenEndpoint<'_> {
    pub async fn redeem(&self, code: &str, verifier: &str, redirect_uri: &Url) -> Result<Tokens, Denial> {
        let oauth = self.oauth();
        let request = oauth
            .exchange_code(AuthorizationCode::new(code.to_owned()))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier.to_owned()))
            .add_extra_param("redirect_uri", redirect_uri.as_str());
        let request =
            self.resource().fold(request, |request, (name, value)| request.add_extra_param(name, value));
        self.tokens(request.request_async(&self.transport()).await)
    }

    pub async fn refresh(&self, token: &str) -> Result<Tokens, Denial> {
        let scopes = &self.client.refresh_scopes;
        match self.refresh_for(token, scopes).await {
            // The person has granted less than was asked for.
            Err(denial) if denial.code.as_deref() == Some("invalid_scope") && !scopes.is_empty() => {
                self.refresh_for(token, &Scopes::default()).await
            }
            outcome => outcome,
        }
    }

    async fn refresh_for(&self, token: &str, scopes: &Scopes) -> Result<Tokens, Denial> {
        let (oauth, token) = (self.oauth(), RefreshToken::new(token.to_owned()));
        let request = oauth.exchange_refresh_token(&token).add_scopes(scopes.for_request());
        let request =
            self.resource().fold(request, |request, (name, value)| request.add_extra_param(name, value));
        self.tokens(request.request_async(&self.transport()).await)
    }

    pub async fn client_credentials(
        &self,
        scopes: &Scopes,
        parameters: &BTreeMap<String, String>,
    ) -> Result<Tokens, Denial> {
        let oauth = self.oauth();
        let mut request = oauth.exchange_client_credentials().add_scopes(scopes.for_request());
        for (name, value) in parameters.iter().filter(|(_, value)| !value.is_empty()) {
            request = request.add_extra_param(name, value);
        }
        let request =
            self.resource().fold(request, |request, (name, value)| request.add_extra_param(name, value));
        self.tokens(request.request_async(&self.transport()).await)
    }

    /// The `resource` parameter, unless none is sent.
    fn resource(&self) -> impl Iterator<Item = (&str, &str)> {
        (!self.client.resource.is_empty()).then_some(("resource", self.client.resource.as_str())).into_iter()
    }

    /// RFC 7009. The `oauth2` crate's own request refuses an issuer on loopback.
    pub async fn revoke(&self, endpoint: &Url, token: &str, kind: &str) -> Result<(), Denial> {
        let in_header = self.secret.filter(|_| !self.client.posts_secret);
        let mut form = vec![("token", token), ("token_type_hint", kind)];
        if in_header.is_none() {
            form.push(("client_id", &self.client.id));
            form.extend(self.secret.map(|secret| ("client_secret", secret)));
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let post = |post: reqwest::RequestBuilder| {
            let post = post.header(header::CONTENT_TYPE, FORM).body(body);
            match in_header {
                Some(secret) => post.basic_auth(encoded(&self.client.id), Some(encoded(secret))),
                None => post,
            }
        };
        let (status, body) = answer(self.web.send(Method::POST, endpoint, post).await?).await?;
        if status.is_success() {
            Ok(())
        } else {
            Err(format!("the issuer said {}", complaint(status, &body)).into())
        }
    }

    fn oauth(
        &self,
    ) -> BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet> {
        let oauth = BasicClient::new(ClientId::new(self.client.id.clone()))
            .set_token_uri(TokenUrl::from_url(self.client.token_endpoint.clone()))
            .set_auth_type(if self.client.posts_secret {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            });
        match self.secret {
            Some(secret) => oauth.set_client_secret(ClientSecret::new(secret.to_owned())),
            None => oauth,
        }
    }

    fn transport(&self) -> Transport {
        Transport(self.web.clone(), self.client.token_endpoint.clone())
    }

    fn tokens(
        &self,
        response: Result<BasicTokenResponse, BasicRequestTokenError<Denial>>,
    ) -> Result<Tokens, Denial> {
        let response = response.map_err(|error| match error {
            RequestTokenError::Request(denial) => denial,
            // The crate's other errors may quote the response.
            _ => "the issuer's answer is not a token response".to_owned().into(),
        })?;
        Ok(Tokens {
            access: response.access_token().secret().clone(),
            refresh: response.refresh_token().map(|token| token.secret().clone()),
            life: Life::new(self.asked, response.expires_in()),
        })
    }
}

/// An issuer's status and body, which is null unless it is JSON or a form. Some issuers ignore `Accept`.
pub async fn answer(response: reqwest::Response) -> Result<(StatusCode, Value), Denial> {
    let status = response.status();
    let is_form = is_media_type(response.headers().get(header::CONTENT_TYPE), FORM);
    let body = read_body(response, MAX_RESPONSE).await?;
    let form = || is_form.then(|| form_urlencoded::parse(body.trim_ascii()).collect());
    Ok((status, serde_json::from_slice(&body).ok().or_else(form).unwrap_or_default()))
}

struct Transport(Web, Url);

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = Denial;
    type Future = BoxFuture<'c, Result<HttpResponse, Denial>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let response =
                self.0.send(head.method, &self.1, |post| post.headers(head.headers).body(body)).await?;
            let (status, body) = answer(response).await?;
            Ok(HttpResponse::new(by_the_book(status, &body)?.to_string().into()))
        })
    }
}

/// A token response as RFC 6749 has it. Issuers send errors with 200, lifetimes as strings and no token type,
/// and to stumble over a detail would be to lose a refresh token that has just been spent.
fn by_the_book(status: StatusCode, body: &Value) -> Result<Value, Denial> {
    // Slack puts a person's tokens one level down.
    let is_nested = body["access_token"].is_null() && body["authed_user"]["access_token"].is_string();
    let body = if is_nested { &body["authed_user"] } else { body };
    let text = |name: &str| body[name].as_str().filter(|text| !text.is_empty());
    let Some(access) = text("access_token").filter(|_| status.is_success()) else {
        let is_passing = status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || matches!(text("error"), Some("server_error" | "temporarily_unavailable"));
        let code = text("error").filter(|_| !is_passing).map(str::to_owned);
        let said = complaint(status, body);
        return Err(Denial { code, text: format!("the issuer said {said}{}", advice(&said)) });
    };
    if !access.bytes().all(|byte| byte.is_ascii_graphic())
        || text("token_type").is_some_and(|kind| kind.eq_ignore_ascii_case("dpop"))
    {
        return Err("the issuer's token is not a bearer token".to_owned().into());
    }
    let seconds = body["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
    Ok(json!({
        "access_token": access,
        "token_type": "bearer",
        "refresh_token": text("refresh_token"),
        "expires_in": seconds.map(|seconds| seconds as u64),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_taken_however_loosely_it_is_sent() {
        for (sent, seconds) in [(json!("60"), json!(60)), (json!(59.9), json!(59)), (json!([]), json!(null))]
        {
            let body = json!({"access_token": "a", "expires_in": sent, "refresh_token": "", "scope": ["x"]});
            assert_eq!(
                by_the_book(StatusCode::CREATED, &body).unwrap(),
                json!({"access_token": "a", "token_type": "bearer", "refresh_token": null, "expires_in": seconds})
            );
        }
    }

    #[test]
    fn only_a_refusal_has_a_code() {
        let code = |status: u16, body| by_the_book(status.try_into().unwrap(), &body).unwrap_err().code;
        for status in [200, 400, 401] {
            assert_eq!(code(status, json!({"error": "invalid_grant"})).as_deref(), Some("invalid_grant"));
        }
        for status in [429, 500] {
            assert_eq!(code(status, json!({"error": "invalid_grant"})), None);
        }
        assert_eq!(code(400, json!({"error": "temporarily_unavailable"})), None);
        assert_eq!(code(307, json!("<html>")), None);
        assert_eq!(code(200, json!({"access_token": "a\r\nb"})), None);
        assert_eq!(code(200, json!({"access_token": "a", "token_type": "DPoP"})), None);
    }
}
