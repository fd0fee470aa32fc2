//! Opening the link to a REST API: reading its document, and finding where calls go.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header};
use portico_config::{ApiDocument, Remote, is_cleartext, is_public};
use portico_openapi::Api;
use portico_protocol::FailureReason;
use portico_runtime::offload;
use portico_telemetry::Incident;
use url::{Host, Url};

use crate::{
    mcp::link::LinkContext,
    transport::{Endpoint, Payload, RestApi, TransportError, without_secrets},
};

/// One byte more than a document may have, so that the parser refuses a larger one by name.
const MAX_READ_BYTES: u64 = (64 << 20) + 1;
const ACCEPT: HeaderValue = HeaderValue::from_static("application/json, application/yaml, */*;q=0.5");

pub struct ApiOpener<'a> {
    pub remote: &'a Remote,
    pub document: &'a ApiDocument,
    /// The upstream's URL with its credentials. There is none if the document is to name the server.
    pub endpoint: Option<Endpoint>,
    pub context: &'a LinkContext,
}

impl ApiOpener<'_> {
    /// `known` is the document as it was last read. An instance that serves one caller takes that, since there may be
    /// thousands. For any other the API has been away, and may have a new one.
    pub async fn open(self, known: Option<Arc<Api>>, is_personal: bool) -> Result<RestApi, TransportError> {
        let api = match known {
            Some(known) if is_personal => known,
            Some(known) => self.load().await.map(Arc::new).unwrap_or_else(|error| {
                tracing::warn!(upstream = %self.context.upstream, "keeping its earlier document: it {error}");
                known
            }),
            None => Arc::new(self.load().await?),
        };
        let sends_own_key = self.remote.caller_headers.secrets().next().is_some();
        let endpoint = match self.endpoint {
            Some(endpoint) => endpoint,
            None => self.endpoint_for(self.remote, &self.first_server(&api)?)?,
        };
        let base = endpoint.location.load().url.clone();
        Ok(RestApi { api, endpoint: endpoint.into(), base, sends_own_key })
    }

    async fn load(&self) -> Result<Api, TransportError> {
        let document = match self.document {
            ApiDocument::Url(url) => self.fetch(url).await?,
            ApiDocument::File(path, _) => {
                let path = path.clone();
                offload(move || read(&path)).await?
            }
        };
        let configured =
            Vec::from_iter(self.remote.headers.keys().chain(self.remote.caller_headers.names()).cloned());
        let api = offload(move || Api::parse_without(&document, &configured)).await.map_err(unusable)?;
        for skipped in api.skipped() {
            Incident::ToolWithheld.report(&self.context.upstream, &skipped.name, &skipped.reason);
        }
        Ok(api)
    }

    /// The upstream's credentials go along only if the document is at an origin that the configuration gives them to.
    async fn fetch(&self, url: &Url) -> Result<Bytes, TransportError> {
        let has_same_origin = |other: &Url| other.origin() == url.origin();
        let anonymous;
        let own = self.endpoint.as_ref().filter(|endpoint| has_same_origin(&endpoint.location.load().url));
        let endpoint = if let Some(own) = own {
            own
        } else {
            let is_upstreams = self.remote.urls().any(has_same_origin);
            let tls = if is_upstreams { self.remote.tls.clone() } else { Default::default() };
            anonymous = self.endpoint_for(&Remote { tls, ..Remote::at(url.clone()) }, url)?;
            &anonymous
        };
        let headers = || HeaderMap::from_iter([(header::ACCEPT, ACCEPT)]);
        let fetching = async {
            let (head, body) = endpoint.send_alone(url, None, Method::GET, headers, Payload::EMPTY).await?;
            match head.status.is_success() {
                true => endpoint.read(body, None).await.map(Bytes::from),
                false => Err(endpoint.status_error(&head, &[])),
            }
        };
        fetching.await.map_err(|error| TransportError {
            detail: format!("has its OpenAPI document at {}, which {}", without_secrets(url), error.detail),
            ..error
        })
    }

    /// Whoever can change a document that is fetched must not get the upstream's credentials, or reach a private address.
    fn first_server(&self, api: &Api) -> Result<Url, TransportError> {
        let fetched_from = match self.document {
            ApiDocument::Url(url) => Some(url),
            ApiDocument::File(..) => None,
        };
        let server =
            api.first_server(fetched_from).map_err(|error| unusable(format_args!("{error}; set `url`")))?;
        let has_credentials = !self.remote.headers.is_empty() || self.remote.tls.cert_file.is_some();
        let is_led_astray = |document: &Url| {
            document.origin() != server.origin()
                && (has_credentials || is_private(&server) && !is_private(document))
        };
        if fetched_from.is_some_and(is_led_astray) || has_credentials && is_cleartext(&server) {
            let server = without_secrets(&server);
            return Err(unusable(format_args!(
                "the document names the server {server}; if that is right, set `url` to it"
            )));
        }
        Ok(server)
    }

    fn endpoint_for(&self, remote: &Remote, url: &Url) -> Result<Endpoint, TransportError> {
        let LinkContext { connections, message_limit, budget, .. } = self.context;
        // Connections that were made with other settings must not be used again.
        let connections = if remote == self.remote { Arc::clone(connections) } else { Arc::default() };
        Endpoint::new(remote, url, None, connections, *message_limit, budget)
    }
}

/// Whether a URL's own text shows that it is not on the internet.
fn is_private(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => !is_public(address.into()),
        Some(Host::Ipv6(address)) => !is_public(address.into()),
        Some(Host::Domain(name)) => !name.trim_end_matches('.').contains('.') || name.ends_with(".internal"),
        None => false,
    }
}

fn read(path: &Path) -> Result<Bytes, TransportError> {
    let mut bytes = Vec::new();
    let reading = File::open(path).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes));
    reading.map_err(|error| unusable(format_args!("cannot read {}: {error}", path.display())))?;
    Ok(bytes.into())
}

fn unusable(why: impl std::fmt::Display) -> TransportError {
    TransportError::unsent(FailureReason::Unavailable, format_args!("cannot start: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_private_by_its_range_or_by_a_name_that_the_internet_cannot_have() {
        let is_private = |host| is_private(&format!("http://{host}/").parse().unwrap());
        assert!(
            ["10.0.0.1", "0x7f.1", "[::1]", "localhost", "db.", "db.internal"].into_iter().all(is_private)
        );
        assert!(!["8.8.8.8", "example.com"].into_iter().any(is_private));
    }
}
