//! A pool of connections to one origin, through TLS and a proxy where they apply.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper::body::Body;
use hyper_rustls::{HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use portico_protocol::offload;
use rustls::{ClientConfig, RootCertStore};
use tokio::{net::TcpStream, sync::OnceCell, time::timeout};
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::read_ahead::ReadAhead;

/// For all that comes before a request: the name, TCP, a proxy's answer and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn drop an idle connection after five seconds. A request that crosses that close
/// cannot be told from one that ran, so the gateway lets go first.
pub const POOL_IDLE: Duration = Duration::from_secs(4);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// A large reply is checked in pieces of this size while the rest arrives. It also caps a response's head.
pub const READ_BUFFER: usize = 128 << 10;

/// Reading the system's roots takes milliseconds and megabytes, so it waits for the first `https`.
static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    found.errors.iter().for_each(|error| tracing::warn!("cannot read trusted certificates: {error}"));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    Arc::new(roots)
});

pub type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<ReadAhead>>, BoxError>;

pub type Client<B> = legacy::Client<Connector, B>;

pub fn client<B: Body<Data: Send> + Send>(origin: &Uri) -> Client<B> {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE)
        .http1_max_buf_size(READ_BUFFER)
        // Replies that wait for their turn, or for a slow client, must not use up the window of the others.
        .http2_initial_connection_window_size(1 << 30)
        .http2_initial_stream_window_size(1 << 20)
        .build(connector(origin))
}

fn connector(origin: &Uri) -> Connector {
    let (dialer, secure, tls) =
        (dialer(origin), origin.scheme_str() == Some("https"), Arc::new(OnceCell::new()));
    Connector::new(service_fn(move |uri| {
        let (dialer, tls) = (dialer.clone(), Arc::clone(&tls));
        async move {
            let configure = async || match secure && LazyLock::get(&ROOTS).is_none() {
                true => offload(|| tls_config(true)).await,
                false => tls_config(secure),
            };
            // Its clones share their sessions, so a later connection can resume one.
            let config = tls.get_or_init(configure).await.clone();
            let builder = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
            let dialer =
                dialer.map_response(move |socket| TokioIo::new(ReadAhead::new(socket.into_inner(), secure)));
            in_time(builder.enable_all_versions().wrap_connector(dialer).oneshot(uri)).await
        }
    }))
}

fn in_time<T, E: Into<BoxError>>(
    connecting: impl Future<Output = Result<T, E>> + Send + 'static,
) -> BoxFuture<'static, Result<T, BoxError>> {
    Box::pin(async {
        let outcome = timeout(CONNECT_TIMEOUT, connecting).await;
        outcome.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))?.map_err(Into::into)
    })
}

fn tls_config(secure: bool) -> ClientConfig {
    let roots = if secure { Arc::clone(&ROOTS) } else { Arc::new(RootCertStore::empty()) };
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

pub fn dialer(uri: &Uri) -> Dialer {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_keepalive(Some(KEEPALIVE));
    // It is divided among the addresses, so that a dead one leaves time for the next.
    direct.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let is_loopback = uri.host().is_some_and(portico_config::is_loopback);
    let Some(proxy) = Matcher::from_env().intercept(uri).filter(|_| !is_loopback) else {
        return Dialer::new(direct.map_future(in_time));
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Dialer::new(tunnel.map_future(in_time))
}
