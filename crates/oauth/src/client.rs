//! The requests that the gateway makes as an OAuth client. A parameter whose value is empty is left out of them.

use http::{Method, StatusCode, header};
use portico_protocol::headers::{JSON, is_media_type};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::{
    encoding::hashed,
    fetch::{FetchError, read_body, send},
};

/// The page at which a person signs in to get a code, which only the holder of the PKCE `verifier` can redeem.
pub fn authorization_url(mut endpoint: Url, verifier: &str, parameters: &[(&str, &str)]) -> Url {
    endpoint
        .query_pairs_mut()
        .append_pair("response_type", "code")
        .append_pair("code_challenge", &hashed(verifier))
        .append_pair("code_challenge_method", "S256")
        .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()));
    endpoint
}

/// The form that redeems a code at a token endpoint.
pub fn code_grant<'a>(code: &'a str, verifier: &'a str, redirect_uri: &'a str) -> [(&'a str, &'a str); 4] {
    let grant_type = ("grant_type", "authorization_code");
    [grant_type, ("code", code), ("code_verifier", verifier), ("redirect_uri", redirect_uri)]
}

/// How a client identifies itself at an issuer's token and revocation endpoints (RFC 6749, section 2.3.1).
pub struct ClientAuth<'a> {
    /// The client's id.
    pub id: &'a str,
    /// The client's secret, unless it is a public client.
    pub secret: Option<&'a str>,
    /// Whether the secret goes in the body rather than in a Basic header.
    pub posts_secret: bool,
}

impl ClientAuth<'_> {
    /// Posts a form as this client. A redirect is not followed, since the form holds secrets.
    pub async fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<Response, FetchError> {
        let mut form: Vec<_> = form.iter().copied().filter(|(_, value)| !value.is_empty()).collect();
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let in_header = self.secret.filter(|_| !self.posts_secret);
        if in_header.is_none() {
            form.push(("client_id", self.id));
            form.extend(self.secret.map(|secret| ("client_secret", secret)));
        }
        let prepare = |post: RequestBuilder| {
            let post = post.header(header::ACCEPT, JSON).form(&form);
            match in_header {
                Some(secret) => post.basic_auth(encoded(self.id), Some(encoded(secret))),
                None => post,
            }
        };
        send(Method::POST, url, prepare).await
    }
}

/// An issuer's status and body, which is null unless it is JSON or a form. Some issuers ignore `Accept`.
pub async fn read_answer(response: Response, limit: usize) -> Result<(StatusCode, Value), FetchError> {
    let status = response.status();
    let is_form =
        is_media_type(response.headers().get(header::CONTENT_TYPE), "application/x-www-form-urlencoded");
    let body = read_body(response, limit).await?;
    let form = || is_form.then(|| form_urlencoded::parse(body.trim_ascii()).collect());
    Ok((status, serde_json::from_slice(&body).ok().or_else(form).unwrap_or_default()))
}
