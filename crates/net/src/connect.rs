//! Opening a stream of bytes to a host, directly or through a proxy.

use std::{future::ready, io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Uri, header, uri::Scheme};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use portico_runtime::BatchedStream;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::{BoxError, ServiceExt, service_fn};

use crate::{Proxy, ProxyConnectError, USER_AGENT, tls};

/// The limit on all that comes before a request: DNS, TCP, a proxy's answer and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is shorter than the time for which balancers and NAT gateways remember a quiet connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);
/// This holds two TLS records of the largest size. Without a buffer, TLS makes a system call for every 4 KiB.
const TLS_READ_BUFFER: usize = 32 << 10;

/// A connection, whatever layers of TLS and proxying it is made of.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// Gives all the steps of making a connection one deadline.
pub async fn within_timeout<T>(connecting: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    timeout(CONNECT_TIMEOUT, connecting)
        .await
        .map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?
}

/// Opens the TCP connection under any TLS and proxy, so that all writes to it are batched.
pub async fn tcp(address: Uri) -> Result<BatchedStream, BoxError> {
    Ok(configured(HttpConnector::new()).oneshot(address).await?.into_inner().into())
}

/// Connects to the first of these addresses that answers, and looks nothing up.
pub async fn to_any(addresses: Vec<SocketAddr>) -> Result<TcpStream, BoxError> {
    let resolver = service_fn(move |_| ready(io::Result::Ok(addresses.clone().into_iter())));
    // The name only makes hyper ask the resolver. Without a port in it, each address keeps its own.
    let connecting =
        configured(HttpConnector::new_with_resolver(resolver)).oneshot(Uri::from_static("tcp://any"));
    Ok(connecting.await?.into_inner())
}

fn configured<R>(mut connector: HttpConnector<R>) -> HttpConnector<R> {
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE_INTERVAL));
    // The system's defaults would take over ten minutes to notice a connection that was dropped in silence.
    connector.set_keepalive_interval(Some(KEEPALIVE_INTERVAL / 3));
    connector.set_keepalive_retries(Some(3));
    // hyper divides this among the host's addresses, so that a dead one leaves time for the next.
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

/// Connects to a proxy, and has it open a tunnel to `origin` if there is one.
pub async fn through(proxy: &Proxy, origin: Option<Uri>) -> Result<Box<dyn ByteStream>, ProxyConnectError> {
    let connecting = async {
        let address: Uri = proxy.origin().parse()?;
        let mut stream: Box<dyn ByteStream> = Box::new(tcp(address.clone()).await?);
        if address.scheme() == Some(&Scheme::HTTPS) {
            tls::load_trusted_certificates().await;
            let tls = Arc::new(tls::config(&["http/1.1"])).into();
            stream = Box::new(start_tls(stream, &tls, &address).await?);
        }
        match origin {
            Some(origin) => open_tunnel(stream, proxy, address, origin).await,
            None => Ok(stream),
        }
    };
    connecting.await.map_err(|source| ProxyConnectError { variable: proxy.variable, source })
}

async fn open_tunnel(
    stream: Box<dyn ByteStream>,
    proxy: &Proxy,
    address: Uri,
    origin: Uri,
) -> Result<Box<dyn ByteStream>, BoxError> {
    // hyper's handshakes want to open the connection themselves, so they are handed the open one.
    let mut stream = Some(TokioIo::new(stream));
    let opened = service_fn(move |_| ready(stream.take().ok_or("it has been used")));
    let handshake = if proxy.is_socks() {
        let mut socks = SocksV5::new(address, opened);
        if let Some((user, password)) = proxy.credentials() {
            socks = socks.with_auth(user, password);
        }
        socks.oneshot(origin).map(|stream| stream.map_err(BoxError::from)).boxed()
    } else {
        let mut headers = HeaderMap::new();
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        headers.extend(proxy.authorization().map(|value| (header::PROXY_AUTHORIZATION, value)));
        let tunnel = Tunnel::new(address, opened).with_headers(headers);
        tunnel.oneshot(origin).map(|stream| stream.map_err(BoxError::from)).boxed()
    };
    Ok(handshake.await?.into_inner())
}

/// Shakes hands with `server` over an open connection.
pub async fn start_tls(
    stream: Box<dyn ByteStream>,
    tls: &TlsConnector,
    server: &Uri,
) -> Result<TlsStream<BufReader<Box<dyn ByteStream>>>, BoxError> {
    let name = ServerName::try_from(server.host().unwrap_or_default().trim_matches(['[', ']']).to_owned())?;
    Ok(tls.connect(name, BufReader::with_capacity(TLS_READ_BUFFER, stream)).await?)
}
