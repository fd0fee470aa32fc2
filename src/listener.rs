//! Accepting connections and serving HTTP on them.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::body::Body;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{Service, ServiceExt};

use crate::watchdog::Watchdog;

/// The wait after `accept` fails, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `closing`, and returns once every connection has finished its request.
pub async fn serve<S>(socket: TcpListener, service: S, closing: CancellationToken) -> io::Result<()>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    let connections = TaskTracker::new();
    while let Some(accepted) = closing.run_until_cancelled(socket.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                drop(connections.spawn(connection(stream, service.clone(), closing.child_token())))
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(socket);
    connections.close();
    connections.wait().await;
    Ok(())
}

async fn connection<S>(stream: TcpStream, service: S, closing: CancellationToken)
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    drop(stream.set_nodelay(true));
    let watchdog = Arc::new(Watchdog::default());
    let service = service_fn(|request: Request<Incoming>| {
        let (service, serving) = (service.clone(), watchdog.serving());
        async move {
            Ok::<_, Infallible>(
                service.oneshot(request.map(Body::new)).await?.map(|body| serving.until_sent(body)),
            )
        }
    });
    let mut connection =
        std::pin::pin!(http1::Builder::new().serve_connection(TokioIo::new(watchdog.watch(stream)), service));
    let mut stall = std::pin::pin!(watchdog.stall());
    tokio::select! {
        biased;
        _ = &mut connection => return,
        stall = &mut stall => return tracing::debug!("closing a connection: {stall}"),
        () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        _ = connection => {}
        _ = stall => {}
    }
}
