//! Requests to addresses that somebody else chose.

use std::{
    fmt::Display,
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http::{HeaderMap, Method, StatusCode, header};
use portico_net::{Proxy, TlsErrorKind, causes, client_builder, explain, tls};
use portico_protocol::printable;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response};
use serde_json::Value;
use url::{Position, Url};

/// The largest document that [`Web::document`] reads.
pub const MAX_DOCUMENT: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;

/// Why something could not be fetched. It is safe to show, and leaves out the URL's query.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{place} cannot be read: {cause}")]
pub struct Error {
    place: String,
    /// The reason alone.
    pub cause: String,
    /// The status, if that was the reason.
    pub status: Option<StatusCode>,
    /// How TLS failed, if that was the reason.
    pub tls: Option<TlsErrorKind>,
}

impl Error {
    fn new(url: &Url, cause: impl Display) -> Self {
        let place = format!(
            "{}{}",
            url.origin().ascii_serialization(),
            &url[Position::BeforePath..Position::AfterPath]
        );
        Self {
            place: printable(&place, 500).to_string(),
            cause: printable(&cause.to_string(), 400).to_string(),
            status: None,
            tls: None,
        }
    }

    /// A request to `url` that failed, by its innermost cause.
    pub fn of_request(url: &Url, error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::new(url, "it did not answer in time");
        }
        let error = error.without_url();
        Self { tls: TlsErrorKind::of(&error), ..Self::new(url, explain(&error)) }
    }

    /// Whether the server said that there is no such document for us, rather than fail to say.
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

/// An HTTP client that follows no redirect unasked, never proxies loopback, and gives up after ten seconds.
/// It costs nothing until it is used.
#[derive(Clone, Debug, Default)]
pub struct Web {
    /// By whether the address has a proxy, and whether it is `https`, which decides which proxy.
    clients: Arc<[[OnceLock<Client>; 2]; 2]>,
}

impl Web {
    /// The settings of a client, for one that needs more of its own.
    pub fn builder(proxy: Option<&Proxy>) -> reqwest::Result<ClientBuilder> {
        // These requests are rare, and one that spends a code or a refresh token cannot be sent again if it crosses
        // the close of an idle connection. So each gets a connection of its own.
        Ok(client_builder(proxy)?.timeout(TIMEOUT).pool_max_idle_per_host(0))
    }

    /// Sends one request, as `prepare` fills it in. Any status is a response.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        prepare: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let proxy = Proxy::for_url(url).map_err(|error| Error::new(url, error))?;
        let is_secure = url.scheme() == "https";
        if is_secure {
            tls::load_trusted_certificates().await;
        }
        let failed = |error| Error::of_request(url, error);
        let slot = &self.clients[usize::from(proxy.is_some())][usize::from(is_secure)];
        let client = slot.get().cloned().map_or_else(|| Self::builder(proxy.as_ref())?.build(), Ok);
        let client = client.map_err(failed)?;
        prepare(slot.get_or_init(|| client).request(method, url.clone())).send().await.map_err(failed)
    }

    /// Fetches a public JSON document, with its headers. The request has no credentials, so it follows
    /// redirects, though never from `https` to anything less.
    pub async fn document(&self, url: &Url) -> Result<(Value, HeaderMap), Error> {
        let mut place = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response =
                self.send(Method::GET, &place, |get| get.header(header::ACCEPT, "application/json")).await?;
            let location =
                response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| place.join(location.to_str().ok()?).ok()) {
                Some(next) if is_local(&next) && !is_local(&place) => {
                    return Err(Error::new(&place, "it redirects to this machine"));
                }
                Some(next) if ["https", place.scheme()].contains(&next.scheme()) => place = next,
                Some(_) => return Err(Error::new(&place, "it redirects to an address that is not https")),
                None => {
                    let headers = response.headers().clone();
                    return Ok((read_json(response, MAX_DOCUMENT).await?, headers));
                }
            }
        }
        Err(Error::new(url, "it redirects in a loop"))
    }
}

/// Reads a body of at most `limit` bytes, whatever the status.
pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
    let (url, mut body) = (response.url().clone(), Vec::new());
    let ends_by_closing =
        response.content_length().is_none() && !response.headers().contains_key(header::TRANSFER_ENCODING);
    loop {
        let chunk = match response.chunk().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(body),
            // Many servers close without TLS's close_notify. JSON that was cut short does not parse.
            Err(error) if ends_by_closing && is_abrupt_close(&error) => return Ok(body),
            Err(error) => return Err(Error::of_request(&url, error)),
        };
        if body.len() + chunk.len() > limit {
            return Err(Error::new(&url, format_args!("it is over {limit} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
}

fn is_abrupt_close(error: &reqwest::Error) -> bool {
    let mut kinds = causes(error).filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    kinds.any(|kind| kind == io::ErrorKind::UnexpectedEof)
}

/// Reads a successful response of at most `limit` bytes as a JSON object.
pub async fn read_json(response: Response, limit: usize) -> Result<Value, Error> {
    let (url, status) = (response.url().clone(), response.status());
    let refusal = |cause: &dyn Display| Error { status: Some(status), ..Error::new(&url, cause) };
    if !status.is_success() {
        return Err(refusal(&format_args!("it answers HTTP {status}")));
    }
    let body = read_body(response, limit).await?;
    // A site that answers every path with its front page has no such document either.
    serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body))
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| refusal(&"it is not a JSON object"))
}
