//! Opening a connection to an origin, through TLS and a proxy where they apply.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Extensions, Uri};
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connected, Connection},
    },
    rt::TokioIo,
};
use portico_config::UpstreamTls;
use portico_net::{
    Proxy, ProxyError, RenewingConnector,
    connect::{self, ByteStream, start_tls, within_timeout},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tower::{BoxError, Service};
use url::Url;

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

pub struct Dialer {
    proxy: Result<Option<Proxy>, ProxyError>,
    /// This is `None` for an `http` origin.
    tls: Option<Arc<RenewingConnector>>,
}

impl Dialer {
    /// `protocols` are those to offer over TLS.
    pub fn new(origin: &Url, protocols: &'static [&'static str], files: &UpstreamTls) -> Self {
        let tls = (origin.scheme() == "https").then(|| RenewingConnector::new(files, protocols));
        Self { proxy: Proxy::for_url(origin), tls }
    }

    /// The proxy that forwards each request, if one does. Plain HTTP is not tunnelled, since most proxies allow
    /// CONNECT to port 443 alone.
    pub fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().ok()?.as_ref().filter(|proxy| self.tls.is_none() && !proxy.is_socks())
    }

    async fn connect(&self, origin: Uri) -> Result<Socket, BoxError> {
        let stream = match self.proxy.as_ref().map_err(Clone::clone)? {
            Some(proxy) if self.forwarding_proxy().is_some() => connect::through(proxy, None).await?,
            Some(proxy) => connect::through(proxy, Some(origin.clone())).await?,
            None => Box::new(connect::tcp(origin.clone()).await?),
        };
        let Some(tls) = &self.tls else {
            let ends_at_proxy = self.forwarding_proxy().is_some();
            return Ok(Socket { stream, is_http2: false, ends_at_proxy });
        };
        let stream = start_tls(stream, &tls.current().await?, &origin).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Socket { stream: Box::new(stream), is_http2, ends_at_proxy: false })
    }
}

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
