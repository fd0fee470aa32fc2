//! Opening a connection to an origin, through TLS and a proxy where they apply.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{FutureExt, future::BoxFuture};
use http::{Extensions, HeaderMap, HeaderValue, Uri, header, uri::Scheme};
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connected, Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::TokioIo,
};
use portico_net::{Proxy, ProxyConnectError, ProxyError, USER_AGENT, tls};
use portico_runtime::BatchedStream;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader, ReadBuf},
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{BoxError, Service, ServiceExt, service_fn};
use url::Url;

/// The limit on all that comes before a request: DNS, TCP, a proxy's answer and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is shorter than the time for which balancers and NAT gateways remember a quiet connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// This holds two TLS records of the largest size. Without a buffer, TLS makes a system call for every 4 KiB.
const TLS_READ_BUFFER: usize = 32 << 10;

/// A [`Dialer`] as hyper's pool takes it. The pool clones it for every request.
#[derive(Clone)]
pub struct Connector(pub Arc<Dialer>);

impl Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<TokioIo<Socket>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let dialer = Arc::clone(&self.0);
        Box::pin(async move { within_timeout(dialer.connect(origin)).await.map(TokioIo::new) })
    }
}

pub async fn within_timeout<T>(connecting: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?
}

pub struct Dialer {
    proxy: Result<Option<Proxy>, ProxyError>,
    /// This is `None` for an `http` origin.
    tls: Option<TlsConnector>,
}

impl Dialer {
    /// `protocols` are those to offer over TLS.
    pub fn new(origin: &Url, protocols: &[&str]) -> Self {
        let tls = (origin.scheme() == "https").then(|| Arc::new(tls::config(protocols)).into());
        Self { proxy: Proxy::for_url(origin), tls }
    }

    /// The proxy that forwards each request, if one does. Plain HTTP is not tunnelled, since most proxies allow
    /// CONNECT to port 443 alone.
    pub fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().ok()?.as_ref().filter(|proxy| self.tls.is_none() && !proxy.is_socks())
    }

    async fn connect(&self, origin: Uri) -> Result<Socket, BoxError> {
        let stream = match self.proxy.as_ref().map_err(Clone::clone)? {
            Some(proxy) => (self.connect_through(proxy, origin.clone()).await)
                .map_err(|error| ProxyConnectError { variable: proxy.variable, source: error })?,
            None => Box::new(tcp(origin.clone()).await?),
        };
        let Some(tls) = &self.tls else {
            let ends_at_proxy = self.forwarding_proxy().is_some();
            return Ok(Socket { stream, is_http2: false, ends_at_proxy });
        };
        let stream = start_tls(stream, tls, &origin).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Socket { stream: Box::new(stream), is_http2, ends_at_proxy: false })
    }

    async fn connect_through(&self, proxy: &Proxy, origin: Uri) -> Result<Box<dyn ByteStream>, BoxError> {
        let address: Uri = proxy.origin().parse()?;
        let mut stream: Box<dyn ByteStream> = Box::new(tcp(address.clone()).await?);
        if address.scheme() == Some(&Scheme::HTTPS) {
            let tls = Arc::new(tls::config(&["http/1.1"])).into();
            stream = Box::new(start_tls(stream, &tls, &address).await?);
        }
        if self.forwarding_proxy().is_some() {
            return Ok(stream);
        }
        // hyper's handshakes want to open the connection themselves, so they are handed the open one.
        let mut stream = Some(TokioIo::new(stream));
        let opened = service_fn(move |_| std::future::ready(stream.take().ok_or("it has been used")));
        let handshake = if proxy.is_socks() {
            let mut socks = SocksV5::new(address, opened);
            if let Some((user, password)) = proxy.credentials() {
                socks = socks.with_auth(user, password);
            }
            socks.oneshot(origin).map(|stream| stream.map_err(BoxError::from)).boxed()
        } else {
            let mut headers = HeaderMap::new();
            headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
            headers.extend(authorization(proxy).map(|value| (header::PROXY_AUTHORIZATION, value)));
            let tunnel = Tunnel::new(address, opened).with_headers(headers);
            tunnel.oneshot(origin).map(|stream| stream.map_err(BoxError::from)).boxed()
        };
        Ok(handshake.await?.into_inner())
    }
}

/// Opens the TCP connection under any TLS and proxy, so that all writes to it are batched.
pub async fn tcp(address: Uri) -> Result<BatchedStream, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE_INTERVAL));
    // The system's defaults would take over ten minutes to notice a connection that was dropped in silence.
    connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL / 3));
    connector.set_keepalive_retries(Some(3));
    // hyper divides this among the host's addresses, so that a dead one leaves time for the next.
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    Ok(connector.oneshot(address).await?.into_inner().into())
}

async fn start_tls(
    stream: Box<dyn ByteStream>,
    tls: &TlsConnector,
    server: &Uri,
) -> Result<TlsStream<BufReader<Box<dyn ByteStream>>>, BoxError> {
    let name = ServerName::try_from(server.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
    tls::load_trusted_certificates().await;
    Ok(tls.connect(name, BufReader::with_capacity(TLS_READ_BUFFER, stream)).await?)
}

pub fn authorization(proxy: &Proxy) -> Option<HeaderValue> {
    let (user, password) = proxy.credentials()?;
    let mut value: HeaderValue =
        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))).try_into().ok()?;
    value.set_sensitive(true);
    Some(value)
}

trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// A connection for hyper's pool, whatever layers of TLS and proxying it is made of.
pub struct Socket {
    stream: Box<dyn ByteStream>,
    is_http2: bool,
    /// Whether it ends at an HTTP proxy, which needs the whole URL in each request.
    ends_at_proxy: bool,
}

/// Marks a connection that has carried a response. hyper's pool does not say which of its connections it has reused,
/// but it hands this back with each response and each error.
#[derive(Clone, Default)]
pub struct ReuseMarker(Arc<AtomicBool>);

impl ReuseMarker {
    /// Marks the connection of the response that has these extensions.
    pub fn set(extensions: &Extensions) {
        extensions.get().inspect(|Self(flag)| flag.store(true, Relaxed));
    }

    /// Whether the connection that failed was marked.
    pub fn is_set(error: &legacy::Error) -> bool {
        let mut extensions = Extensions::new();
        if let Some(connection) = error.connect_info() {
            connection.get_extras(&mut extensions);
        }
        extensions.get().is_some_and(|Self(flag)| flag.load(Relaxed))
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.ends_at_proxy).extra(ReuseMarker::default());
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.stream).poll_read(cx, buffer) {
            // Many servers close without TLS's close_notify. hyper knows whether a body was cut short by that.
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
