//! From an upstream's URL to the issuer of its tokens.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use portico_oauth::{Challenge, Metadata, is_confidential, is_local, resource_places};
use portico_protocol::{headers::JSON, printable};
use tokio::time::timeout;
use url::{Position, Url};

use super::{Account, session::Scopes};
use crate::transport::{Cookies, Endpoint, Payload};

const PROBE_LIMIT: Duration = Duration::from_secs(15);
/// It needs a token wherever anything does, and unlike `initialize` it opens no session where nothing does.
const PROBE: &[u8] = br#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;

/// What an upstream and its issuer say of themselves.
pub struct Discovery {
    /// The issuer, as it spells itself.
    pub issuer: String,
    pub metadata: Metadata,
    /// What tokens are asked for. If it is empty, the issuer is not told.
    pub resource: String,
    /// What the upstream suggests asking for.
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

impl Account {
    pub(super) async fn discover(&self) -> Result<Discovery, String> {
        let challenge = timeout(PROBE_LIMIT, self.challenge())
            .await
            .unwrap_or_else(|_| Err(format!("the upstream did not answer within {PROBE_LIMIT:?}")))?;
        let described = self.resource_metadata(&challenge).await?;
        let resource = self.resource(described.as_ref())?.to_owned();
        let named = described.as_ref().and_then(|metadata| metadata.list("authorization_servers"));
        let metadata = self.issuer(&named.unwrap_or_default()).await?;
        let suggested = match &challenge.scope {
            Some(scope) => scope.split(' ').collect(),
            None => {
                described.as_ref().and_then(|metadata| metadata.list("scopes_supported")).unwrap_or_default()
            }
        };
        Ok(Discovery {
            issuer: metadata.text("issuer").unwrap_or_default().to_owned(),
            metadata,
            resource,
            scopes: Scopes::default().with(suggested),
        })
    }

    fn resource<'a>(&'a self, described: Option<&'a Metadata>) -> Result<&'a str, String> {
        let url = &self.remote.url;
        match (&self.settings.resource, described) {
            (Some(configured), _) => Ok(configured),
            (None, Some(metadata)) => {
                // GitLab lists several.
                let named =
                    metadata.list("resource").unwrap_or_else(|| Vec::from_iter(metadata.text("resource")));
                named.iter().copied().find(|resource| covers(resource, url)).ok_or_else(|| {
                    format!(
                        "the upstream's metadata describes another resource, \"{}\"; check its url, or if \
                         that is right, set its `oauth.resource`",
                        printable(&named.join(", "), 300)
                    )
                })
            }
            (None, None) if url.path() == "/" => Ok(&url[..Position::BeforePath]),
            (None, None) => Ok(&url[..Position::AfterPath]),
        }
    }

    /// What the upstream says to a request without a token, on either transport.
    async fn challenge(&self) -> Result<Challenge, String> {
        let failed = |fault: crate::transport::TransportError| format!("the upstream {}", fault.detail);
        // No body is read, so none is allowed for.
        let endpoint =
            Endpoint::new(&self.remote, None, 0, &portico_runtime::Budget::new(0, 0)).map_err(failed)?;
        let headers = || {
            let accept = HeaderValue::from_static("application/json, text/event-stream");
            HeaderMap::from_iter([
                (header::ACCEPT, accept),
                (header::CONTENT_TYPE, HeaderValue::from_static(JSON)),
            ])
        };
        for (method, body) in [(Method::POST, PROBE), (Method::GET, &[][..])] {
            let response = endpoint
                .send(&Cookies::default(), method, headers, Payload::repeatable(Bytes::from_static(body)))
                .await
                .map_err(failed)?;
            if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(Challenge::of(response.headers()).unwrap_or_default());
            }
            if !response.status().is_client_error() {
                break;
            }
        }
        Ok(Challenge::default())
    }

    /// `None` for a server of revision 2025-03-26, which has none.
    async fn resource_metadata(&self, challenge: &Challenge) -> Result<Option<Metadata>, String> {
        // A server behind a proxy often names its inner address, so the usual places are tried after that one.
        let named = challenge.resource_metadata.as_ref().map(|named| {
            let absolute = self.remote.url.join(named).map_or_else(|_| named.clone(), String::from);
            self.trusted("the upstream's resource_metadata", &absolute)
        });
        let mut failure = None;
        for place in named.into_iter().chain(resource_places(&self.remote.url).into_iter().map(Ok)) {
            match place {
                Ok(place) => match self.web.document(&place).await {
                    Ok((document, _)) => return Ok(Some(Metadata(document))),
                    Err(error) if error.is_absence() => {}
                    Err(error) => return Err(error.to_string()),
                },
                Err(refusal) => failure = Some(refusal),
            }
        }
        failure.filter(|_| self.settings.issuer.is_none()).map_or(Ok(None), Err)
    }

    /// One of the issuer's endpoints, if it has it.
    pub(super) fn endpoint(&self, metadata: &Metadata, name: &str) -> Result<Option<Url>, String> {
        metadata.text(name).map(|url| self.trusted(&format!("the issuer's {name}"), url)).transpose()
    }

    pub(super) fn required_endpoint(&self, metadata: &Metadata, name: &str) -> Result<Url, String> {
        self.endpoint(metadata, name)?.ok_or_else(|| format!("the issuer's metadata has no {name}"))
    }

    /// A URL from outside, if it may be sent secrets and opened in a browser.
    pub(super) fn trusted(&self, what: &str, text: &str) -> Result<Url, String> {
        let pinned = self.settings.issuer.as_ref().and_then(|issuer| issuer.parse().ok());
        let allows_local = is_local(&self.remote.url) || pinned.as_ref().is_some_and(is_local);
        vet(text, allows_local).map_err(|problem| format!("{what}, {}, {problem}", printable(text, 300)))
    }
}

fn vet(text: &str, allows_local: bool) -> Result<Url, &'static str> {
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
        assert!(vet("https://id.example/token", false).is_ok());
        for local in ["http://127.0.0.1:1/token", "https://localhost/token", "http://[::1]/"] {
            assert_eq!([true, false].map(|allows| vet(local, allows).is_ok()), [true, false], "{local}");
        }
        for url in ["http://id.example/token", "javascript:alert(1)", "file://localhost/x", "-x", ""] {
            assert!(vet(url, true).is_err(), "{url}");
        }
    }
}
