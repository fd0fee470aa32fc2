//! Where the gateway is, the token for it, and the means to keep that token out of what the bridge says.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, ensure};
use portico_protocol::{printable, redact::Redactor};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

const MAX_LINE: usize = 10_000;

pub struct Access {
    url: Url,
    token: Option<SecretString>,
    redactor: Redactor,
}

impl Access {
    /// No error quotes either value, since a token may have been put in the wrong one.
    pub fn new(url: &str, token: Option<&str>) -> anyhow::Result<Self> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .context("GATEWAY_URL must be an http or https URL, such as https://gw.example.com")?;
        ensure!(
            url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none(),
            "GATEWAY_URL cannot have credentials, a query or a fragment; the token goes in GATEWAY_TOKEN"
        );
        ensure!(
            token.is_none_or(|token| !token.contains(char::is_control)),
            "GATEWAY_TOKEN has a control character in it"
        );
        let redactor = Redactor::new(token.map(str::to_owned).as_slice(), &[], &[], false)?;
        Ok(Self { url, token: token.map(SecretString::from), redactor })
    }

    /// The URL, ready for a path to be appended.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_ref().map(ExposeSecret::expose_secret)
    }

    pub fn is_loopback(&self) -> bool {
        self.url.host_str().is_some_and(portico_config::is_loopback)
    }

    pub fn is_encrypted(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redactor.text(text)
    }

    /// Any text as one line that holds no token and cannot drive a terminal.
    pub fn line(&self, text: impl Display) -> String {
        printable(&self.redact(&text.to_string()), MAX_LINE).to_string()
    }

    /// Tells the person behind the agent, on standard error.
    pub fn note(&self, text: impl Display) {
        drop(io::stderr().write_all(format!("portico: {}\n", self.line(text)).as_bytes()));
    }
}
