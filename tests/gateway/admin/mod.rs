//! The web UI, as a browser's requests meet it. `tests/interop` has a real browser.

mod editing;
mod install;
mod pages;
mod safety;
mod terminal;

use http::Method;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::harness::{Gateway, http_client, merged, until};

pub const PASSWORD: &str = "a password for the admin";

/// These settings, with the UI on.
pub fn with_admin(config: Value) -> Value {
    merged(json!({"admin": {"enabled": true, "password": PASSWORD}}), config)
}

/// The text between two delimiters.
#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("{start:?} is not in {text}"));
    rest.split_once(end).unwrap().0
}

fn encoded(fields: &[(&str, &str)]) -> String {
    let escape = |text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
    fields.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect::<Vec<_>>().join("&")
}

#[derive(Clone)]
pub struct Browser {
    http_client: reqwest::Client,
    /// The URL of `/admin`.
    pub base: String,
    pub cookies: String,
    pub csrf: String,
}

impl Browser {
    /// A browser that has not logged in.
    pub fn at(gateway: &Gateway) -> Self {
        Self {
            http_client: http_client(),
            base: gateway.url("/admin"),
            cookies: String::new(),
            csrf: String::new(),
        }
    }

    pub async fn logged_in(gateway: &Gateway) -> Self {
        let mut browser = Self::at(gateway);
        assert_eq!(browser.log_in("admin", PASSWORD).await.status(), 303);
        browser
    }

    pub async fn log_in(&mut self, username: &str, password: &str) -> Response {
        let response = self.post("/login", &[("username", username), ("password", password)]).await;
        if response.status() == 303 {
            let cookies = response.headers().get_all("set-cookie").iter();
            let pairs = cookies.map(|cookie| cookie.to_str().unwrap().split(';').next().unwrap());
            self.cookies = pairs.collect::<Vec<_>>().join("; ");
            self.csrf = between(&self.navigate("").await.text().await.unwrap(), "data-csrf=\"", "\"").into();
        }
        response
    }

    /// A request with the cookies and nothing else.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http_client.request(method, format!("{}{path}", self.base)).header("cookie", &self.cookies)
    }

    pub async fn navigate(&self, path: &str) -> Response {
        self.request(Method::GET, path).header("accept", "text/html").send().await.unwrap()
    }

    pub async fn page(&self, path: &str) -> String {
        let response = self.navigate(path).await;
        let status = response.status();
        let page = response.text().await.unwrap();
        assert_eq!(status, 200, "{path}: {page}");
        page
    }

    /// Waits until a page holds `text`, and returns it.
    pub async fn sees(&self, path: &str, text: &str) -> String {
        until(&format!("{text:?} at {path}"), async || self.page(path).await.contains(text)).await;
        self.page(path).await
    }

    /// The state of the config file, as a page would name it now.
    pub async fn version(&self) -> String {
        between(&self.page("/upstreams").await, "id=\"version\" value=\"", "\"").to_owned()
    }

    /// Sends a form from a fresh page, and returns the status and the body.
    pub async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> (u16, String) {
        let response = self.post(path, &[fields, &[("version", &self.version().await)]].concat()).await;
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Like [`submit`](Self::submit), for a form that must be accepted.
    pub async fn act(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let (status, body) = self.submit(path, fields).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// A form, as the page's script sends it.
    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let request = self.request(Method::POST, path).header("x-csrf-token", &self.csrf);
        request.header("content-type", "application/x-www-form-urlencoded").body(encoded(fields))
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        self.form(path, fields).send().await.unwrap()
    }
}
