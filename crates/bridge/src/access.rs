//! Where the gateway is, the token for it, and the means to keep that token out of what the bridge says.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use portico_protocol::{printable, redact::Redactor};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

const MAX_LINE: usize = 10_000;
/// A shorter piece of base64 could appear by chance.
const MIN_ENCODED: usize = 6;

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
        let spellings = token.into_iter().flat_map(|token| in_base64(token).chain([token.to_owned()]));
        let redactor = Redactor::new(&spellings.collect::<Vec<_>>(), &[], &[], false)?;
        Ok(Self { url, token: token.map(SecretString::from), redactor })
    }

    /// The URL, ready for a path to be appended.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_ref().map(ExposeSecret::expose_secret)
    }

    /// Whether the gateway's answers are safe from forgery on the network.
    pub fn is_secure(&self) -> bool {
        self.url.scheme() == "https" || self.url.host_str().is_some_and(portico_config::is_loopback)
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.redactor.text(text)
    }

    /// Whether these bytes hold the token, in any spelling that would be redacted.
    pub fn contains_token(&self, bytes: &[u8]) -> bool {
        matches!(self.redact(&String::from_utf8_lossy(bytes)), Cow::Owned(_))
    }

    /// Makes a text one line that holds no token and no terminal control characters.
    pub fn safe_line(&self, text: impl Display) -> String {
        printable(&self.redact(&text.to_string()), MAX_LINE).to_string()
    }

    /// Writes a line to standard error, for the person who runs the agent.
    pub fn log(&self, text: impl Display) {
        drop(io::stderr().write_all(format!("portico: {}\n", self.safe_line(text)).as_bytes()));
    }
}

/// The three ways in which a token can appear inside longer base64, such as a Basic credential, depending on its
/// offset in a group of three bytes. Each leaves out the characters that also encode neighbouring bytes.
fn in_base64(token: &str) -> impl Iterator<Item = String> {
    let spelling = move |offset: usize| {
        let shifted = " ".repeat(offset) + token;
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        BASE64_STANDARD.encode(shifted).get(own).map(str::to_owned)
    };
    (0..3).filter_map(spelling).filter(|spelling| spelling.len() >= MIN_ENCODED)
}
