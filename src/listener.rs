//! Accepting connections and serving HTTP on them.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::body::Body;
use http::{Request, Response, Version};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use portico_config::Tls;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{Service, ServiceExt};

use crate::{tls, watchdog::Watchdog};

/// The wait after `accept` fails, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What a listener serves.
pub trait HttpService:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> HttpService for S where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<&Tls>) -> anyhow::Result<Self> {
        let tls = tls.map(tls::acceptor).transpose()?;
        Ok(Self {
            socket: TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?,
            tls,
        })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.socket.local_addr()?))
    }

    /// Serves until `closing`, and returns once every connection has finished its requests.
    pub async fn serve(self, service: impl HttpService, closing: CancellationToken) -> io::Result<()> {
        let connections = TaskTracker::new();
        while let Some(accepted) = closing.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => drop(connections.spawn(watch(
                    stream,
                    self.tls.clone(),
                    service.clone(),
                    closing.child_token(),
                ))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        drop(self);
        connections.close();
        connections.wait().await;
        Ok(())
    }
}

/// The watchdog sits under TLS, so a handshake that stalls counts as headers that do.
async fn watch(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    service: impl HttpService,
    closing: CancellationToken,
) {
    drop(stream.set_nodelay(true));
    let watchdog = Arc::new(Watchdog::default());
    let stream = watchdog.watch(stream);
    let serving = async {
        let Some(tls) = tls else { return converse(stream, service, &watchdog, &closing).await };
        // Boxed, so that a plain connection does not carry the room for a TLS session.
        Box::pin(async {
            match closing.run_until_cancelled(tls.accept(stream)).await {
                Some(Ok(stream)) => converse(stream, service, &watchdog, &closing).await,
                Some(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                None => {}
            }
        })
        .await;
    };
    tokio::select! {
        biased;
        () = serving => {}
        stall = watchdog.stall() => tracing::debug!("closing a connection: {stall}"),
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    service: impl HttpService,
    watchdog: &Arc<Watchdog>,
    closing: &CancellationToken,
) {
    let service = service_fn(|request: Request<Incoming>| {
        let (service, serving) = (service.clone(), watchdog.serving(request.version() == Version::HTTP_2));
        async move {
            Ok::<_, Infallible>(
                service.oneshot(request.map(Body::new)).await?.map(|body| serving.until_sent(body)),
            )
        }
    });
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}
