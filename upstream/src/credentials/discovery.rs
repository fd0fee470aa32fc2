//! From an upstream's URL to the issuer of its tokens.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use portico_config::{GrantType, Launch, Remote, UpstreamOAuth};
use portico_oauth::{Challenge, Metadata, hashed, is_confidential, is_local, resource_metadata_urls};
use portico_protocol::{headers::JSON, printable};
use tokio::time::timeout;
use url::{Position, Url};

use super::{client::Client, error::SignInError, exchange::ExchangeClient, issuer, session::Scopes};
use crate::transport::{Cookies, Endpoint, Payload};

const PROBE_TIMEOUT: Duration = Duration::from_secs(15);
/// A request that draws a challenge. Unlike `initialize`, it opens no session at a server that needs no token.
const PROBE: &[u8] = br#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;

/// What an upstream and its issuer say of themselves.
pub struct Discovery {
    /// The issuer, as it spells itself.
    pub issuer: String,
    pub metadata: Metadata,
    /// The `resource` parameter. If it is empty, none is sent.
    pub resource: String,
    /// The scopes that the upstream suggests.
    pub scopes: Scopes,
}

/// Whether a resource is the upstream or a part of its URL. A token for any other would let this upstream
/// act there in the gateway's name.
fn covers(resource: &str, upstream: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == upstream.origin() && folder(upstream).starts_with(&folder(&resource))
    })
}

/// The address and the `oauth` settings of an upstream that has those.
pub fn oauth_of(launch: &Launch) -> Option<(&Remote, &UpstreamOAuth)> {
    let Launch::Remote(remote) = launch else { return None };
    Some((remote, remote.oauth.as_ref()?))
}

/// What a stored session is bound to. It changes with the URL and the client, so no token can go to another server.
/// It is a digest because the URL may hold a secret, and it is a part of keys, which are not encrypted.
pub fn server_digest(remote: &Remote, settings: &UpstreamOAuth) -> String {
    let own_scopes = (settings.grant != GrantType::AuthorizationCode).then_some(&settings.scopes);
    let mut binding =
        serde_json::json!([remote.url, settings.issuer, settings.client_id, own_scopes]).to_string();
    // These count only when they are set, so that a session which was stored without them keeps its key.
    let parameters =
        own_scopes.map(|_| &settings.authorize_params).filter(|parameters| !parameters.is_empty());
    if settings.resource.is_some() || parameters.is_some() {
        binding += &serde_json::json!([settings.resource, parameters]).to_string();
    }
    if settings.grant == GrantType::TokenExchange {
        binding += "token_exchange";
    }
    hashed(&binding)
}

/// An upstream that needs OAuth.
pub struct ProtectedResource {
    pub remote: Remote,
    pub settings: UpstreamOAuth,
    /// Its [`server_digest`].
    pub digest: String,
    pub exchange_client: parking_lot::Mutex<Option<ExchangeClient>>,
}

impl ProtectedResource {
    pub fn new(remote: &Remote, settings: &UpstreamOAuth) -> Self {
        let digest = server_digest(remote, settings);
        Self { remote: remote.clone(), settings: settings.clone(), digest, exchange_client: None.into() }
    }

    /// Fails if the configured client, and so its secret, would go to another issuer than it did `earlier`.
    pub fn check_same_issuer(&self, earlier: &Client, found: &Discovery) -> Result<(), SignInError> {
        if earlier.issuer == found.issuer || self.settings.client_id.is_none() {
            return Ok(());
        }
        Err(SignInError::Other(format!(
            "the upstream now names the issuer {}, but its `oauth.client_id` is from {}; if that is as it \
             should be, set `oauth.issuer`",
            found.issuer, earlier.issuer
        )))
    }

    pub async fn discover(&self) -> Result<Discovery, SignInError> {
        let too_slow = |_| format!("the upstream did not answer within {PROBE_TIMEOUT:?}");
        let challenge = timeout(PROBE_TIMEOUT, self.challenge()).await.map_err(too_slow)??;
        let described = self.resource_metadata(&challenge).await?;
        let resource = self.resource(described.as_ref())?.to_owned();
        let listed = |name| described.as_ref().and_then(|metadata| metadata.list(name)).unwrap_or_default();
        let metadata = issuer::metadata(self, &listed("authorization_servers")).await?;
        let suggested = match &challenge.scope {
            Some(scope) => scope.split(' ').collect(),
            None => listed("scopes_supported"),
        };
        let issuer = metadata.text("issuer").unwrap_or_default().to_owned();
        Ok(Discovery { issuer, metadata, resource, scopes: Scopes::default().with(suggested) })
    }

    fn resource<'a>(&'a self, described: Option<&'a Metadata>) -> Result<&'a str, SignInError> {
        let url = &self.remote.url;
        match (&self.settings.resource, described) {
            (Some(configured), _) => Ok(configured),
            (None, Some(metadata)) => {
                // GitLab lists several.
                let named =
                    metadata.list("resource").unwrap_or_else(|| Vec::from_iter(metadata.text("resource")));
                named.iter().copied().find(|resource| covers(resource, url)).ok_or_else(|| {
                    SignInError::Other(format!(
                        "the upstream's metadata describes another resource, \"{}\"; check its url, or if \
                         that is right, set its `oauth.resource`",
                        printable(&named.join(", "), 300)
                    ))
                })
            }
            (None, None) if url.path() == "/" => Ok(&url[..Position::BeforePath]),
            (None, None) => Ok(&url[..Position::AfterPath]),
        }
    }

    /// What the upstream says to a request without a token, on either transport.
    async fn challenge(&self) -> Result<Challenge, SignInError> {
        // No body is read, so none is allowed for.
        let endpoint = Endpoint::new(
            &self.remote,
            &self.remote.url,
            None,
            Default::default(),
            0,
            &portico_runtime::Budget::new(0, 0),
        )?;
        let headers = [(header::ACCEPT, "application/json, text/event-stream"), (header::CONTENT_TYPE, JSON)];
        let headers =
            HeaderMap::from_iter(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        for (method, body) in [(Method::POST, PROBE), (Method::GET, &[][..])] {
            let body = Payload { bytes: Bytes::from_static(body), is_repeatable: true };
            let (head, _) = endpoint.send(&Cookies::default(), method, || headers.clone(), body).await?;
            if matches!(head.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(Challenge::of(&head.headers).unwrap_or_default());
            }
            if !head.status.is_client_error() {
                break;
            }
        }
        Ok(Challenge::default())
    }

    /// The upstream's own metadata. A server of revision 2025-03-26 has none.
    async fn resource_metadata(&self, challenge: &Challenge) -> Result<Option<Metadata>, SignInError> {
        // A server behind a proxy often names its inner address, so the usual URLs are tried after that one.
        let mut named = challenge.resource_metadata.as_ref().map(|named| {
            let absolute = self.remote.url.join(named).map_or_else(|_| named.clone(), String::from);
            self.trusted_url("the upstream's resource_metadata", &absolute)
        });
        let untrusted = named.take_if(|named| named.is_err()).and_then(Result::err);
        for url in named.into_iter().flatten().chain(resource_metadata_urls(&self.remote.url)) {
            match Metadata::fetch(&url).await {
                Err(error) if error.is_absence() => {}
                fetched => return Ok(Some(fetched?)),
            }
        }
        untrusted.filter(|_| self.settings.issuer.is_none()).map_or(Ok(None), Err)
    }

    /// One of the issuer's endpoints, if it has it.
    pub fn endpoint(&self, metadata: &Metadata, name: &str) -> Result<Option<Url>, SignInError> {
        metadata.text(name).map(|url| self.trusted_url(&format!("the issuer's {name}"), url)).transpose()
    }

    pub fn required_endpoint(&self, metadata: &Metadata, name: &str) -> Result<Url, SignInError> {
        self.endpoint(metadata, name)?.ok_or_else(|| format!("the issuer's metadata has no {name}").into())
    }

    /// Parses a URL from outside, and checks that it may be sent secrets and opened in a browser.
    pub fn trusted_url(&self, what: &str, text: &str) -> Result<Url, SignInError> {
        let pinned = self.settings.issuer.as_ref().and_then(|issuer| issuer.parse().ok());
        let allows_local = is_local(&self.remote.url) || pinned.as_ref().is_some_and(is_local);
        check_url(text, allows_local)
            .map_err(|reason| format!("{what}, {}, {reason}", printable(text, 300)).into())
    }
}

fn check_url(text: &str, allows_local: bool) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if is_local(&url) && !allows_local => Err("is on this machine, and the upstream is not"),
        Ok(url) if is_confidential(&url) => Ok(url),
        _ => Err("is not an https URL"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_its_own_url_and_those_below_it() {
        let upstream = "https://h.example/a/mcp?key=1".parse().unwrap();
        for resource in ["https://h.example/a/mcp", "https://H.example:443/a/mcp/", "https://h.example"] {
            assert!(covers(resource, &upstream), "{resource}");
        }
        let others = ["https://h.example/a/m", "https://h.example/a/mcp/b", "https://h.example:1/a/mcp"];
        for resource in others.into_iter().chain(["http://h.example/a/mcp", "https://i.example/a/mcp", ""]) {
            assert!(!covers(resource, &upstream), "{resource}");
        }
    }

    #[test]
    fn only_a_local_upstream_may_point_at_this_machine_and_none_at_plain_http() {
        assert!(check_url("https://id.example/token", false).is_ok());
        for local in ["http://127.0.0.1:1/token", "https://localhost/token", "http://[::1]/"] {
            assert_eq!(
                [true, false].map(|allows| check_url(local, allows).is_ok()),
                [true, false],
                "{local}"
            );
        }
        for url in ["http://id.example/token", "javascript:alert(1)", "file://localhost/x", "-x", ""] {
            assert!(check_url(url, true).is_err(), "{url}");
        }
    }
}
