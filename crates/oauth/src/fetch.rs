//! Requests to addresses that somebody else chose.

use std::{error::Error, fmt::Display, io, sync::Arc, time::Duration};

use http::{HeaderMap, Method, StatusCode, header};
use portico_net::{Proxy, causes, explain, tls};
use portico_protocol::{headers::JSON, printable};
use reqwest::{ClientBuilder, RequestBuilder, Response};
use serde_json::Value;
use url::Url;

/// The largest document that [`Metadata::fetch`](crate::Metadata::fetch) reads.
pub const MAX_DOCUMENT: usize = 1 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// Why something could not be fetched. It is safe to show, and leaves out the URL's query.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{url} cannot be read: {reason}")]
pub struct FetchError {
    /// The URL, without its query.
    pub url: String,
    /// The reason alone, with the fix if TLS has failed.
    pub reason: String,
    /// The response's status, if there was a response but it could not be used.
    pub status: Option<StatusCode>,
    /// Whether the server took too long.
    pub is_timeout: bool,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl FetchError {
    /// An error that has no other cause than this reason.
    pub fn new(url: &Url, reason: impl Display) -> Self {
        let url = url.origin().ascii_serialization() + url.path();
        let reason = printable(&reason.to_string(), 400).to_string();
        Self { url: printable(&url, 500).to_string(), reason, status: None, is_timeout: false, source: None }
    }

    /// An error whose reason is the innermost cause of `source`.
    pub fn caused_by(url: &Url, source: impl Error + Send + Sync + 'static) -> Self {
        let error = Self::new(url, explain(&source));
        Self { source: Some(Arc::new(source)), ..error }
    }

    /// The error of a request to `url` that got no whole response.
    pub fn of_request(url: &Url, error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self { is_timeout: true, ..Self::new(url, "it did not answer in time") };
        }
        Self::caused_by(url, error.without_url())
    }

    /// Whether the server answered that it has no such document, as opposed to failing or being busy.
    pub fn is_absence(&self) -> bool {
        self.status.is_some_and(|status| !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS)
    }
}

/// Whether a URL is on this machine.
pub fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(portico_config::is_loopback)
}

/// Whether nobody on the network can read what is sent to this URL: it is `https`, or `http` on loopback.
pub fn is_confidential(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_local(url)
}

/// The settings of the client that [`send`] uses, for a caller that must add its own.
pub fn client_builder(proxy: Option<&Proxy>) -> reqwest::Result<ClientBuilder> {
    Ok(portico_net::client_builder(proxy)?.timeout(REQUEST_TIMEOUT).pool_max_idle_per_host(0))
}

/// Sends one request, as `prepare` fills it in. It follows no redirect, and any status is a response.
///
/// Each request gets a connection of its own. These requests are rare, and one that spends a code or a refresh
/// token could not be sent again if it crossed the close of an idle connection.
pub async fn send(
    method: Method,
    url: &Url,
    prepare: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<Response, FetchError> {
    let proxy = Proxy::for_url(url).map_err(|error| FetchError::caused_by(url, error))?;
    if url.scheme() == "https" {
        tls::load_trusted_certificates().await;
    }
    let failed = |error| FetchError::of_request(url, error);
    let client = client_builder(proxy.as_ref()).and_then(ClientBuilder::build).map_err(failed)?;
    prepare(client.request(method, url.clone())).send().await.map_err(failed)
}

/// Fetches a public JSON document, with its headers. The request has no credentials, so it follows
/// redirects, though never from `https` to anything less.
pub async fn fetch_document(url: &Url) -> Result<(Value, HeaderMap), FetchError> {
    let mut current = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let response = send(Method::GET, &current, |get| get.header(header::ACCEPT, JSON)).await?;
        let location =
            response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
        let Some(next) = location.and_then(|location| current.join(location.to_str().ok()?).ok()) else {
            let headers = response.headers().clone();
            return Ok((read_json(response, MAX_DOCUMENT).await?, headers));
        };
        if is_local(&next) && !is_local(&current) {
            return Err(FetchError::new(&current, "it redirects to this machine"));
        }
        if !["https", current.scheme()].contains(&next.scheme()) {
            return Err(FetchError::new(&current, "it redirects to an address that is not https"));
        }
        current = next;
    }
    Err(FetchError::new(url, "it redirects in a loop"))
}

/// Reads a body of at most `limit` bytes, whatever the status.
pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, FetchError> {
    let url = response.url().clone();
    let mut body = Vec::new();
    let ends_by_closing =
        response.content_length().is_none() && !response.headers().contains_key(header::TRANSFER_ENCODING);
    loop {
        let chunk = match response.chunk().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(body),
            // Many servers close without TLS's close_notify. JSON that was cut short does not parse.
            Err(error) if ends_by_closing && causes(&error).any(is_abrupt_close) => return Ok(body),
            Err(error) => return Err(FetchError::of_request(&url, error)),
        };
        if body.len() + chunk.len() > limit {
            return Err(FetchError::new(&url, format_args!("it is over {limit} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
}

fn is_abrupt_close(cause: &(dyn Error + 'static)) -> bool {
    cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::UnexpectedEof)
}

/// Reads a successful response of at most `limit` bytes as a JSON object.
pub async fn read_json(response: Response, limit: usize) -> Result<Value, FetchError> {
    let url = response.url().clone();
    let status = response.status();
    let unusable =
        |reason: &dyn Display| FetchError { status: Some(status), ..FetchError::new(&url, reason) };
    if !status.is_success() {
        return Err(unusable(&format_args!("it answers HTTP {status}")));
    }
    let body = read_body(response, limit).await?;
    // A site that answers every path with its front page has no such document either.
    serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body))
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| unusable(&"it is not a JSON object"))
}
