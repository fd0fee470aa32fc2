//! Client ID metadata documents: a client whose id is the URL of its own description.
//!
//! Any stranger can name one, so fetching it must not become a way into the gateway's own network.

use std::{
    collections::HashMap,
    net::SocketAddr,
    num::NonZeroU32,
    time::{Duration, Instant},
};

use governor::DefaultDirectRateLimiter;
use http::{StatusCode, header};
use parking_lot::Mutex;
use portico_config::is_public;
use portico_net::{Proxy, tls};
use portico_oauth::{FetchError, Metadata, client_builder, read_json};
use portico_protocol::{headers::JSON, printable};
use portico_telemetry::Incident;
use tokio::{net::lookup_host, time::timeout};
use url::Url;

use super::{
    clients::Client,
    error::{OAuthError, OAuthResult},
    rate_limiter,
};

const MAX_URL_LENGTH: usize = 500;
const MAX_BYTES: usize = 16 << 10;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const FETCH_RATE: (NonZeroU32, Duration) = (NonZeroU32::new(30).unwrap(), Duration::from_secs(1));
/// With the rate, this bounds how many documents are cached.
const CACHE_LIFETIME: Duration = Duration::from_secs(300);

pub fn is_url(client_id: &str) -> bool {
    client_id.starts_with("https://")
}

/// The document's URL. The id must be in normal form, since that is what people are shown.
fn location(client_id: &str) -> Option<Url> {
    let url = Url::parse(client_id).ok().filter(|url| url.as_str() == client_id)?;
    let is_plain = url.path() != "/" && url.fragment().is_none() && !url.authority().contains('@');
    (is_plain && client_id.len() <= MAX_URL_LENGTH).then_some(url)
}

/// Whether a name with these addresses may be contacted. One private address among them is enough to refuse.
fn are_public(addresses: &[SocketAddr]) -> bool {
    !addresses.is_empty() && addresses.iter().all(|address| is_public(address.ip()))
}

pub struct Documents {
    trusted_hosts: Vec<String>,
    /// One limiter for documents that nobody has signed in with, and one for the rest, which strangers cannot use up.
    fetches: [DefaultDirectRateLimiter; 2],
    cache: Mutex<HashMap<String, (Instant, Client)>>,
}

impl Documents {
    pub fn new(trusted_hosts: Vec<String>) -> Self {
        Self { trusted_hosts, fetches: [FETCH_RATE; 2].map(rate_limiter), cache: Mutex::default() }
    }

    pub async fn client(&self, id: &str, is_in_use: bool) -> OAuthResult<Client> {
        let invalid = |why: &str| OAuthError::new("invalid_client", why);
        let url = location(id).ok_or_else(|| invalid("A client id that is a URL must be in its plain form, with a path and without a user or a fragment"))?;
        let is_fresh = |(fetched, _): &(Instant, Client)| fetched.elapsed() < CACHE_LIFETIME;
        if let Some((_, client)) = self.cache.lock().get(id).filter(|entry| is_fresh(entry)) {
            return Ok(client.clone());
        }
        self.fetches[usize::from(is_in_use)].check().map_err(|_| OAuthError::too_many("new clients"))?;
        let too_slow =
            |_| Err(FetchError::new(&url, format_args!("it did not arrive within {FETCH_TIMEOUT:?}")));
        let fetched = timeout(FETCH_TIMEOUT, self.fetch(&url)).await.unwrap_or_else(too_slow);
        // Only the journal gets the cause, which would tell a stranger which names and ports there are.
        let document = fetched.map_err(|FetchError { reason, .. }| {
            let detail =
                format_args!("the client document {} was refused: {reason}", printable(id, MAX_URL_LENGTH));
            Incident::AuthFailed.report("", "", detail);
            invalid("The client's metadata document cannot be fetched; the gateway's journal says why")
        })?;
        if document.text("client_id") != Some(id) {
            return Err(invalid("The client's metadata document has another client_id"));
        }
        let method = document.text("token_endpoint_auth_method").unwrap_or("none");
        let is_public_client =
            method == "none" || document.lists("token_endpoint_auth_methods_supported", "none");
        if !is_public_client || document.text("client_secret").is_some() {
            let why = "The client's metadata document must allow the token_endpoint_auth_method none, and hold no secret";
            return Err(invalid(why));
        }
        let client = Client::from_metadata(&document.0)?;
        let mut cache = self.cache.lock();
        cache.retain(|_, entry| is_fresh(entry));
        cache.insert(id.to_owned(), (Instant::now(), client.clone()));
        Ok(client)
    }

    async fn fetch(&self, url: &Url) -> Result<Metadata, FetchError> {
        let host = url.host_str().unwrap_or_default();
        let failed = |error| FetchError::of_request(url, error);
        let builder = if self.trusted_hosts.iter().any(|trusted| trusted == host) {
            let proxy = Proxy::for_url(url).map_err(|error| FetchError::caused_by(url, error))?;
            client_builder(proxy.as_ref()).map_err(failed)?
        } else {
            let port = url.port_or_known_default().unwrap_or_default();
            let found = lookup_host((host.trim_matches(['[', ']']), port)).await;
            let addresses: Vec<_> = found.map_err(|error| FetchError::caused_by(url, error))?.collect();
            if !are_public(&addresses) {
                let why = "its host is not at a public address, and not in login.trusted_client_hosts";
                return Err(FetchError::new(url, why));
            }
            // The request goes to the addresses that were checked, since a second look-up could give others.
            client_builder(None).map_err(failed)?.resolve_to_addrs(host, &addresses)
        };
        tls::load_trusted_certificates().await;
        let request = builder.build().map_err(failed)?.get(url.clone()).header(header::ACCEPT, JSON);
        let response = request.send().await.map_err(failed)?;
        if response.status() != StatusCode::OK {
            return Err(FetchError::new(url, format_args!("it answers HTTP {}", response.status())));
        }
        read_json(response, MAX_BYTES).await.map(Metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_of_a_name_must_be_public() {
        let public = |addresses: &[&str]| {
            are_public(
                &addresses.iter().map(|ip| SocketAddr::new(ip.parse().unwrap(), 443)).collect::<Vec<_>>(),
            )
        };
        assert!(public(&["160.79.104.10", "2607:6bc0::10"]));
        assert!(!public(&[]));
        for private in ["127.0.0.1", "10.0.0.1", "169.254.169.254", "::1", "::ffff:192.168.0.1", "fd00::1"] {
            assert!(!public(&[private]) && !public(&["160.79.104.10", private]), "{private}");
        }
    }

    #[test]
    fn an_id_has_one_spelling() {
        assert!(location("https://app.example/client.json?v=1").is_some());
        for id in [
            "https://app.example",
            "https://app.example/",
            "https://a@app.example/c",
            "https://app.example/c#x",
            "https://app.example/a/../c",
            "https://2130706433/c",
            "https://аpp.example/c",
        ] {
            assert_eq!(location(id), None, "{id}");
        }
    }
}
