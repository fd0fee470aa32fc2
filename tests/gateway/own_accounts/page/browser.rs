//! What a person does at `/account`, by hand.

use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use crate::{
    harness::{Gateway, http_client, merged, token},
    sign_in::flow::{BASE, PASSWORD, Page},
};

impl Page {
    /// A new browser in which this static caller has signed in.
    pub async fn of_caller(gateway: &Gateway, name: &str) -> Self {
        let page = Self::default().open(&gateway.url("/account")).await.with_token(&token(name)).await;
        page.assert_says(200, "<title>Your account");
        page
    }

    pub async fn with_token(&self, token: &str) -> Self {
        self.press("sign-in", json!({"by": "token", "token": token})).await
    }

    pub async fn with_password(&self, name: &str) -> Self {
        self.press("sign-in", json!({"by": "password", "name": name, "password": PASSWORD})).await
    }

    /// The text between the first `before` and the next `after`.
    #[track_caller]
    pub fn between(&self, before: &str, after: &str) -> &str {
        let rest = self.html.split_once(before).unwrap_or_else(|| panic!("no {before} in {}", self.html)).1;
        rest.split_once(after).unwrap().0
    }

    /// What the badge of an upstream's card says.
    #[track_caller]
    pub fn badge(&self, upstream: &str) -> &str {
        self.between(&format!("id=\"upstream-{upstream}\""), "</span>").rsplit('>').next().unwrap()
    }

    /// A URL at the listener that served this page, which stands in for `public_url`.
    fn local(&self, url: &str) -> String {
        Url::parse(&self.url).unwrap().join(url.strip_prefix(BASE).unwrap_or(url)).unwrap().into()
    }

    /// The request of a form of this page. `action` is its path below `/account/`.
    pub fn form(&self, action: &str, fields: Value) -> RequestBuilder {
        let base = self.between("data-base=\"", "\"");
        let fields = merged(json!({"csrf": self.between("data-csrf=\"", "\"")}), fields);
        http_client().post(self.local(&format!("{base}/{action}"))).form(&fields)
    }

    /// Sends a form, and follows the redirects that stay at the gateway.
    pub async fn press(&self, action: &str, fields: Value) -> Self {
        self.load(self.form(action, fields).header("sec-fetch-site", "same-origin")).await.follow().await
    }

    pub async fn follow(mut self) -> Self {
        while self.status == 303 && self.location().starts_with('/') {
            self = self.open(&self.local(self.location())).await;
        }
        self
    }

    pub async fn reloaded(&self) -> Self {
        self.open(&self.url).await
    }

    /// Begins to connect an upstream and signs in at its issuer. Returns the URL to which that sends the browser.
    pub async fn callback_of(&self, upstream: &str) -> String {
        let leaving = self.press(&format!("connect/{upstream}"), json!({"action": "connect"})).await;
        self.local(Self::default().open(leaving.location()).await.location())
    }

    pub async fn connect(&self, upstream: &str) -> Self {
        self.open(&self.callback_of(upstream).await).await.follow().await
    }

    pub async fn save(&self, upstream: &str, name: &str, value: &str) -> Self {
        let fields = json!({"action": "save", format!("secret.{upstream}.{name}"): value});
        self.press(&format!("connect/{upstream}"), fields).await
    }

    #[track_caller]
    pub fn assert_asks_who(&self) {
        self.assert_says(200, "<title>Sign in");
    }
}
