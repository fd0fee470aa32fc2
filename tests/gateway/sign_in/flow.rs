//! A client and a browser that go through the sign-in by hand.

use std::collections::HashMap;

use argon2::{Argon2, Params, password_hash::PasswordHasher};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::{RequestBuilder, Response, Url};
use serde_json::{Value, json};

use crate::harness::{Gateway, Launch, http_client, merged};

/// The gateway's `public_url`. Nothing ever connects to it, or to the client's site.
pub const BASE: &str = "https://gw.example.com";
pub const CALLBACK: &str = "https://app.example.com/callback";
pub const PASSWORD: &str = "correct horse ünd battery";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/// An entry of `login.users`.
pub fn user(name: &str, settings: Value) -> Value {
    let cheap = Argon2::from(Params::new(64, 1, 1, None).unwrap());
    merged(
        json!({"name": name, "password_hash": cheap.hash_password(PASSWORD.as_bytes()).unwrap().to_string()}),
        settings,
    )
}

/// A configuration in which `ada` and `bob` have a password.
pub fn config(settings: Value) -> Value {
    merged(
        json!({"public_url": BASE, "login": {"users": [user("ada", json!({})), user("bob", json!({}))]}}),
        settings,
    )
}

pub async fn start(settings: Value) -> Gateway {
    Launch::new(config(settings)).start().await
}

/// Parameters with changes. A null removes one.
fn pairs(base: Value, changes: Value) -> Vec<(String, String)> {
    let all = merged(base, changes);
    all.as_object()
        .unwrap()
        .iter()
        .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
        .collect()
}

pub async fn outcome(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    assert_eq!(response.headers()["cache-control"], "no-store");
    (response.status().as_u16(), response.json().await.unwrap())
}

#[track_caller]
pub fn assert_refused((status, body): (u16, Value), error: &str) {
    assert_eq!(
        (status, body["error"].as_str()),
        (if error == "invalid_client" { 401 } else { 400 }, Some(error)),
        "{body}"
    );
}

pub fn claims_of(jwt: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

pub async fn register(gateway: &Gateway, changes: Value) -> (u16, Value) {
    let metadata =
        json!({"client_name": "Notes", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"});
    outcome(http_client().post(gateway.url("/oauth/register")).json(&merged(metadata, changes))).await
}

pub struct Tokens {
    pub access: String,
    pub refresh: String,
}

impl From<(u16, Value)> for Tokens {
    fn from((status, body): (u16, Value)) -> Self {
        assert_eq!(
            (status, &body["token_type"], &body["expires_in"]),
            (200, &json!("Bearer"), &json!(3600)),
            "{body}"
        );
        let [access, refresh] =
            ["access_token", "refresh_token"].map(|name| body[name].as_str().unwrap().to_owned());
        Self { access, refresh }
    }
}

/// An OAuth client.
#[derive(Clone)]
pub struct App {
    /// Where the gateway is.
    pub origin: String,
    pub id: String,
}

impl App {
    pub async fn register(gateway: &Gateway, changes: Value) -> Self {
        let (status, registered) = register(gateway, changes).await;
        assert_eq!(status, 201, "{registered}");
        Self { origin: gateway.url(""), id: registered["client_id"].as_str().unwrap().into() }
    }

    pub async fn new(gateway: &Gateway) -> Self {
        Self::register(gateway, json!({})).await
    }

    /// Sends a new browser to the authorization endpoint.
    pub async fn authorize(&self, changes: Value) -> Page {
        Page::default().open(&self.authorization_url(changes)).await
    }

    pub fn authorization_url(&self, changes: Value) -> String {
        let query = json!({
            "response_type": "code", "client_id": self.id, "redirect_uri": CALLBACK, "state": "a state&=",
            "code_challenge": CHALLENGE, "code_challenge_method": "S256",
        });
        Url::parse_with_params(&format!("{}/oauth/authorize", self.origin), pairs(query, changes))
            .unwrap()
            .into()
    }

    pub async fn code(&self, name: &str, changes: Value) -> String {
        self.authorize(changes).await.sign_in(name, PASSWORD).await.answer()["code"].clone()
    }

    pub fn post(&self, endpoint: &str, form: Value, changes: Value) -> RequestBuilder {
        http_client()
            .post(format!("{}/oauth/{endpoint}", self.origin))
            .form(&pairs(merged(json!({"client_id": self.id}), form), changes))
    }

    pub fn redeeming(&self, code: &str, changes: Value) -> RequestBuilder {
        let form = json!({"grant_type": "authorization_code", "code": code, "redirect_uri": CALLBACK, "code_verifier": VERIFIER});
        self.post("token", form, changes)
    }

    pub async fn redeem(&self, code: &str, changes: Value) -> (u16, Value) {
        outcome(self.redeeming(code, changes)).await
    }

    pub async fn refresh(&self, token: &str, changes: Value) -> (u16, Value) {
        outcome(self.post("token", json!({"grant_type": "refresh_token", "refresh_token": token}), changes))
            .await
    }

    pub async fn sign_in(&self, name: &str) -> Tokens {
        self.redeem(&self.code(name, json!({})).await, json!({})).await.into()
    }
}

/// What a browser has just been given, with its cookies.
#[derive(Clone, Default)]
pub struct Page {
    pub url: String,
    pub status: u16,
    pub headers: http::HeaderMap,
    pub html: String,
    pub cookies: HashMap<String, String>,
}

impl Page {
    pub async fn load(&self, request: RequestBuilder) -> Self {
        let jar: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response: Response = request.header("cookie", jar.join("; ")).send().await.unwrap();
        let headers = response.headers().clone();
        let mut cookies = self.cookies.clone();
        let set = headers
            .get_all("set-cookie")
            .iter()
            .filter_map(|line| line.to_str().unwrap().split(';').next()?.split_once('='));
        cookies.extend(set.map(|(name, value)| (name.to_owned(), value.to_owned())));
        Self {
            url: response.url().to_string(),
            status: response.status().as_u16(),
            html: response.text().await.unwrap(),
            headers,
            cookies,
        }
    }

    pub async fn open(&self, url: &str) -> Self {
        self.load(http_client().get(url)).await
    }

    /// The form's hidden field.
    pub fn request(&self) -> &str {
        self.html
            .split(r#"name="request" value=""#)
            .nth(1)
            .unwrap_or_else(|| panic!("no form in {}", self.html))
            .split('"')
            .next()
            .unwrap()
    }

    pub fn submitting(&self, fields: Value) -> RequestBuilder {
        http_client()
            .post(Url::parse(&self.url).unwrap().join("authorize").unwrap())
            .form(&pairs(json!({"request": self.request()}), fields))
    }

    pub async fn submit(&self, fields: Value) -> Self {
        self.load(self.submitting(fields).header("origin", BASE)).await
    }

    pub async fn sign_in(&self, name: &str, password: &str) -> Self {
        self.submit(json!({"decision": "allow", "name": name, "password": password})).await
    }

    /// The URL that the page redirects to.
    #[track_caller]
    pub fn location(&self) -> &str {
        assert_eq!(self.status, 303, "{}", self.html);
        self.headers["location"].to_str().unwrap()
    }

    /// The query parameters of the redirect.
    #[track_caller]
    pub fn answer(&self) -> HashMap<String, String> {
        Url::parse(self.location()).unwrap().query_pairs().into_owned().collect()
    }

    /// Checks that it is a page with this status and these words, and sends the browser nowhere.
    #[track_caller]
    pub fn assert_says(&self, status: u16, text: &str) {
        assert!(
            self.status == status && self.html.contains(text) && !self.headers.contains_key("location"),
            "{} {}",
            self.status,
            self.html
        );
    }
}
