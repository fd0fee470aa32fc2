//! The requests that get tokens from an issuer, and that revoke them.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use http::StatusCode;
use portico_oauth::{ClientAuth, read_answer};
use serde_json::Value;
use url::Url;

use super::{
    client::{Client, MAX_RESPONSE},
    discovery::ProtectedResource,
    error::{SignInError, describe_error},
    session::{Lifetime, Scopes, Tokens},
};

const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

pub struct TokenEndpoint<'a> {
    client: &'a Client,
    /// The client's secret, if that is in the config.
    configured_secret: Option<&'a str>,
    /// Further parameters for a grant in which no person takes part.
    parameters: Option<&'a BTreeMap<String, String>>,
}

impl<'a> TokenEndpoint<'a> {
    pub fn new(resource: &'a ProtectedResource, client: &'a Client) -> Self {
        let settings = &resource.settings;
        let parameters = Some(&settings.authorize_params);
        Self { client, configured_secret: settings.client_secret.as_deref(), parameters }
    }

    /// For a client whose upstream may no longer be in the config.
    pub fn of_client(client: &'a Client, configured_secret: Option<&'a str>) -> Self {
        Self { client, configured_secret, parameters: None }
    }

    pub async fn refresh(&self, token: &str) -> Result<Tokens, SignInError> {
        let scope = self.client.refresh_scopes.joined();
        let form = |scope| [("grant_type", "refresh_token"), ("refresh_token", token), ("scope", scope)];
        match self.request_tokens(&form(&scope)).await {
            // The person has granted less than was asked for.
            Err(SignInError::Issuer { code: Some(code), .. })
                if code == "invalid_scope" && !scope.is_empty() =>
            {
                self.request_tokens(&form("")).await
            }
            outcome => outcome,
        }
    }

    pub async fn client_credentials(&self, scopes: &Scopes) -> Result<Tokens, SignInError> {
        self.request_without_person(&[("grant_type", "client_credentials")], scopes).await
    }

    /// Trades a token (RFC 8693).
    pub async fn exchange(&self, subject: &str, scopes: &Scopes) -> Result<Tokens, SignInError> {
        let form = [
            ("grant_type", TOKEN_EXCHANGE),
            ("subject_token", subject),
            ("subject_token_type", ACCESS_TOKEN),
            ("requested_token_type", ACCESS_TOKEN),
        ];
        self.request_without_person(&form, scopes).await
    }

    /// A configured parameter replaces one of the same name, since some issuers want other token types.
    async fn request_without_person(
        &self,
        grant: &[(&str, &str)],
        scopes: &Scopes,
    ) -> Result<Tokens, SignInError> {
        let scope = scopes.joined();
        let mut form = [grant, &[("scope", &scope)]].concat();
        for (name, value) in self.parameters.into_iter().flatten() {
            form.retain(|(known, _)| known != name);
            form.push((name, value));
        }
        self.request_tokens(&form).await
    }

    /// Revokes a token (RFC 7009).
    pub async fn revoke(&self, endpoint: &Url, token: &str, kind: &str) -> Result<(), SignInError> {
        match self.post(endpoint, &[("token", token), ("token_type_hint", kind)]).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, body) => Err(format!("the issuer said {}", describe_error(status, &body)).into()),
        }
    }

    pub async fn request_tokens(&self, form: &[(&str, &str)]) -> Result<Tokens, SignInError> {
        // A token's lifetime is counted from before it was asked for, which errs on the safe side.
        let asked = SystemTime::now();
        let form = [form, &[("resource", &self.client.resource)]].concat();
        let (status, body) = self.post(&self.client.token_endpoint, &form).await?;
        read_tokens(status, &body, asked)
    }

    async fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<(StatusCode, Value), SignInError> {
        let secret = self.configured_secret.or(self.client.secret.as_deref());
        let auth = ClientAuth { id: &self.client.id, secret, posts_secret: self.client.posts_secret };
        Ok(read_answer(auth.post(url, form).await?, MAX_RESPONSE).await?)
    }
}

/// Reads a token response leniently. Issuers send errors with 200, lifetimes as strings and no token type, and to
/// fail on such a detail would lose the successor of a refresh token that has just been spent.
fn read_tokens(status: StatusCode, body: &Value, asked: SystemTime) -> Result<Tokens, SignInError> {
    // Slack puts a person's tokens one level down.
    let is_nested = body["access_token"].is_null() && body["authed_user"]["access_token"].is_string();
    let body = if is_nested { &body["authed_user"] } else { body };
    let text = |name: &str| body[name].as_str().filter(|text| !text.is_empty());
    let Some(access) = text("access_token").filter(|_| status.is_success()) else {
        let is_temporary = status.is_server_error()
            || status == StatusCode::TOO_MANY_REQUESTS
            || matches!(text("error"), Some("server_error" | "temporarily_unavailable"));
        let code = text("error").filter(|_| !is_temporary).map(str::to_owned);
        return Err(SignInError::Issuer { code, said: describe_error(status, body) });
    };
    if !access.bytes().all(|byte| byte.is_ascii_graphic())
        || text("token_type").is_some_and(|kind| kind.eq_ignore_ascii_case("dpop"))
    {
        return Err("the issuer's token is not a bearer token".into());
    }
    let seconds = body["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
    let life = Lifetime::new(asked, seconds.map(|seconds| Duration::from_secs(seconds as u64)));
    Ok(Tokens { access: access.into(), refresh: text("refresh_token").map(str::to_owned), life })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_taken_however_loosely_it_is_sent() {
        let now = SystemTime::now();
        for (sent, seconds) in [(json!("60"), Some(60)), (json!(59.9), Some(59)), (json!([]), None)] {
            let body = json!({"access_token": "a", "expires_in": sent, "refresh_token": "", "scope": ["x"]});
            let tokens = read_tokens(StatusCode::CREATED, &body, now).unwrap();
            assert_eq!((tokens.access.as_str(), tokens.refresh), ("a", None));
            assert_eq!(tokens.life.end(), seconds.map(|seconds| now + Duration::from_secs(seconds)));
        }
    }

    #[test]
    fn only_a_refusal_has_a_code() {
        let code = |status: u16, body| match read_tokens(status.try_into().unwrap(), &body, SystemTime::now())
        {
            Ok(_) => panic!("{body} was taken for a token"),
            Err(SignInError::Issuer { code, .. }) => code,
            Err(_) => None,
        };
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
