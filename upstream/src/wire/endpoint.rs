//! The HTTP client under both HTTP transports.

use std::{
    error::Error,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use portico_config::Remote;
use portico_protocol::{
    Reason,
    framing::{Frame, SseDecoder, SseEvent},
};
use rustls::{ClientConfig, RootCertStore};
use tokio::{net::TcpStream, time::timeout};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};
use url::Url;

use super::{Fault, excerpt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn drop an idle connection after five seconds. A request that crosses that close
/// cannot be told from one that ran, so the gateway lets go first.
const POOL_IDLE: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(1);
const MAX_REDIRECTS: usize = 3;
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("portico/", env!("CARGO_PKG_VERSION")));

type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// One upstream's URL, with its headers and its pool of connections.
pub struct Endpoint {
    client: Client<HttpsConnector<Dialer>, Full<Bytes>>,
    url: Url,
    /// Where the URL last redirected to.
    location: ArcSwap<Uri>,
    headers: HeaderMap,
    limit: usize,
    reachable: AtomicBool,
}

impl Endpoint {
    pub fn new(remote: &Remote, limit: usize) -> Result<Self, Fault> {
        let uri = to_uri(remote.url.clone())?;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls_config(remote.url.scheme() == "https"))
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(dialer(&remote.url, &uri));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE)
            .build(connector);
        let mut headers = remote.headers.clone();
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
        Ok(Self {
            client,
            url: remote.url.clone(),
            location: ArcSwap::from_pointee(uri),
            headers,
            limit,
            reachable: AtomicBool::new(true),
        })
    }

    /// Whether the last request found a server.
    pub fn is_reachable(&self) -> bool {
        self.reachable.load(Relaxed)
    }

    /// Resolves a URL that the upstream gave. One on another origin would be sent its credentials.
    pub fn resolve(&self, reference: &[u8]) -> Result<Uri, Fault> {
        let base = Url::parse(&self.location.load().to_string()).ok();
        let url =
            base.zip(str::from_utf8(reference).ok()).and_then(|(base, reference)| base.join(reference).ok());
        let url = url.filter(|url| url.origin() == self.url.origin());
        to_uri(url.ok_or_else(|| {
            Fault::unsent(Reason::Unavailable, "points to another origin; set url to its final address")
        })?)
    }

    /// Sends a request to the upstream's URL, following redirects that keep the method.
    pub async fn send(
        &self,
        method: Method,
        headers: impl Fn() -> HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let uri = Uri::clone(&self.location.load());
            let response = self.send_to(uri, method.clone(), headers(), body.clone()).await?;
            match (response.status(), response.headers().get(header::LOCATION)) {
                (StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT, Some(location)) => {
                    self.location.store(Arc::new(self.resolve(location.as_bytes())?));
                }
                _ => return Ok(response),
            }
        }
        Err(Fault::unsent(Reason::Unavailable, "redirects in a loop"))
    }

    pub async fn send_to(
        &self,
        uri: Uri,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>, Fault> {
        for (name, value) in &self.headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
        let response = self.client.request(request).await;
        self.reachable.store(!response.as_ref().is_err_and(|error| error.is_connect()), Relaxed);
        response.map_err(|error| match error.is_connect() {
            true => {
                Fault::unsent(Reason::Unavailable, format_args!("cannot be reached: {}", root_cause(&error)))
            }
            false => hung_up(&error),
        })
    }

    /// Reads a whole body, up to `message_limit`.
    pub async fn read(&self, body: Incoming) -> Result<Bytes, Fault> {
        if body.size_hint().lower() > self.limit as u64 {
            return Err(Fault::too_large());
        }
        match Limited::new(body, self.limit).collect().await {
            Ok(collected) => Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => Err(Fault::too_large()),
            Err(error) => Err(hung_up(&*error)),
        }
    }

    pub fn events(&self, body: Incoming) -> Events {
        Events { body, chunk: Bytes::new(), decoder: SseDecoder::new(self.limit), serves_one_call: false }
    }
}

/// What an HTTP error status means for the message that got it.
pub fn refusal(status: StatusCode, body: &[u8]) -> Fault {
    let answer = match excerpt(body, 200) {
        text if text.is_empty() || text.starts_with('<') => format!("answered HTTP {status}"),
        text => format!("answered HTTP {status}: {text}"),
    };
    match status {
        // The body of such a refusal may repeat the credentials.
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Fault::unsent(
            Reason::Unauthorized,
            format_args!("refused the gateway (HTTP {status}); check its headers"),
        ),
        StatusCode::TOO_MANY_REQUESTS => Fault::unsent(Reason::Overloaded, answer),
        _ if status.is_server_error() => Fault::sent(Reason::Unavailable, answer),
        _ if status.is_client_error() => Fault::unsent(Reason::BadResponse, answer),
        _ => Fault::sent(Reason::BadResponse, answer),
    }
}

fn hung_up(error: &(dyn Error + 'static)) -> Fault {
    Fault::sent(Reason::Disconnected, format_args!("dropped the connection: {}", root_cause(error)))
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}

fn to_uri(mut url: Url) -> Result<Uri, Fault> {
    url.set_fragment(None);
    url.as_str()
        .parse()
        .map_err(|error| Fault::unsent(Reason::Unavailable, format_args!("has an unusable URL: {error}")))
}

fn tls_config(secure: bool) -> ClientConfig {
    // Reading the system's roots takes milliseconds and megabytes, so it waits for the first `https`.
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let found = rustls_native_certs::load_native_certs();
        found.errors.iter().for_each(|error| tracing::warn!("cannot read trusted certificates: {error}"));
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        Arc::new(roots)
    });
    let roots = if secure { Arc::clone(&ROOTS) } else { Arc::new(RootCertStore::empty()) };
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

fn dialer(url: &Url, uri: &Uri) -> Dialer {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_keepalive(Some(KEEPALIVE));
    direct.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let is_loopback = url.host_str().is_some_and(portico_config::is_loopback);
    let Some(proxy) = Matcher::from_env().intercept(uri).filter(|_| !is_loopback) else {
        return Dialer::new(direct.map_err(BoxError::from));
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Dialer::new(tunnel.map_err(BoxError::from))
}

/// A response body read as server-sent events.
pub struct Events {
    body: Incoming,
    chunk: Bytes,
    pub decoder: SseDecoder,
    /// With no other call to spare, there is no reason to read past an oversized event.
    pub serves_one_call: bool,
}

impl Events {
    /// The next event, or `None` at the end of the stream.
    pub async fn next(&mut self) -> Result<Option<SseEvent>, Fault> {
        loop {
            let mut input = &self.chunk[..];
            let event = self.decoder.next(&mut input);
            self.chunk.advance(self.chunk.len() - input.len());
            if event.is_some() {
                return Ok(event);
            }
            if self.serves_one_call && self.decoder.is_over_limit() {
                return Ok(Some(SseEvent::Message(Frame::Oversized(Box::default()))));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.chunk = frame.map_err(|error| hung_up(&error))?.into_data().unwrap_or_default();
        }
    }

    /// Reads the stream's end in the background. Dropping it unread would cost the connection.
    pub fn finish(mut self) {
        if !self.body.is_end_stream() {
            tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = self.body.frame().await {} }));
        }
    }
}
