//! Serving HTTP on one connection.

use std::{
    convert::Infallible,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Request, Version, header};
use hyper::{
    body::{Frame, Incoming, SizeHint},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use portico_routes::{AlreadyCharged, ConnectionPermit, Drain, ReadTimeout};
use portico_runtime::BatchedStream;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::oneshot,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Acceptor, LatestService,
    limiter::{Connection, ConnectionGuard, RequestPermit},
    watchdog::OpenRequest,
};

/// A request's head that is unfinished at this size is refused. Anyone can send one, and hyper allows 400 KiB.
const MAX_HTTP1_HEAD: usize = 64 << 10;
/// HTTP/2 counts 32 bytes more for each header against this limit.
const MAX_HTTP2_HEAD: u32 = 16 << 10;
const STREAMS_PER_CONNECTION: u32 = 200;

/// Serves a connection until it ends, times out or is evicted.
///
/// The requests get a task of their own, so that those conditions are not polled again for every request.
pub async fn connection(
    stream: TcpStream,
    tls: Option<Arc<Acceptor>>,
    service: LatestService,
    drain: Drain,
    guard: ConnectionGuard,
) {
    let connection = Arc::clone(&guard.0);
    let (close, closing) = oneshot::channel();
    // The watchdog sits under TLS, so a stalled handshake counts as stalled headers.
    let stream = connection.watchdog.watch(BatchedStream::from(stream));
    let mut serving = AbortOnDropHandle::new(match tls {
        None => tokio::spawn(requests(stream, service, connection, drain, closing)),
        Some(tls) => tokio::spawn(async move {
            match connection.closing.run_until_cancelled(tls.accept(stream)).await {
                Some(Ok(Some(stream))) => requests(stream, service, connection, drain, closing).await,
                Some(Ok(None)) => {
                    tracing::debug!(connection = connection.number, "answered an ACME challenge")
                }
                Some(Err(error)) => {
                    tracing::debug!(connection = connection.number, "a TLS handshake failed: {error}")
                }
                None => {}
            }
        }),
    });
    let forward_closing = async {
        guard.0.closing.cancelled().await;
        drop(close);
        std::future::pending().await
    };
    let reason = tokio::select! {
        biased;
        _ = &mut serving => return,
        never = forward_closing => never,
        reason = guard.0.watchdog.timed_out() => reason,
        () = guard.0.evicted() => "too many have shown no caller",
    };
    tracing::debug!(connection = guard.0.number, "closing a connection: {reason}");
    // The guard must outlive the socket, which the task holds.
    serving.abort();
    drop(serving.await);
}

/// Serves a connection's requests. Once `closing` resolves, it begins no more.
async fn requests(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    service: LatestService,
    connection: Arc<Connection>,
    drain: Drain,
    closing: oneshot::Receiver<Infallible>,
) {
    let service = service_fn(|mut request: Request<Incoming>| {
        let open = connection.watchdog.open_request(request.version() == Version::HTTP_2);
        // This empties a balancer's pool as it is used, so none of its connections is closed under a request.
        let is_last = drain.is_leaving() && request.version() < Version::HTTP_2;
        let connection = Arc::clone(&connection);
        let service = service.clone();
        async move {
            // This is inside the future, since HTTP/2 accepts a burst of streams before the first can be identified.
            let permit = connection.begin_request(open.is_concurrent);
            request.extensions_mut().insert::<Arc<dyn ConnectionPermit>>(permit.clone());
            let responding = service.0.load().call(request.map(Body::new));
            let mut response = responding.await?;
            if is_last {
                response.headers_mut().entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            if let Some(&ReadTimeout(timeout)) = response.extensions().get() {
                open.extend_read_timeout(timeout);
            }
            let is_charged = response.extensions().get::<AlreadyCharged>().is_some();
            Ok::<_, Infallible>(response.map(|body| ResponseBody { body, permit, open, is_charged }))
        }
    });
    // After an upgrade, the handler's own deadlines replace the watchdog's. HTTP/2 is not offered for WebSockets,
    // so a browser opens an HTTP/1.1 connection for each.
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HTTP1_HEAD);
    builder.http2().max_concurrent_streams(STREAMS_PER_CONNECTION).max_header_list_size(MAX_HTTP2_HEAD);
    let mut serving = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let outcome = tokio::select! {
        biased;
        outcome = &mut serving => outcome,
        _ = closing => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    match outcome {
        Ok(()) => tracing::debug!(connection = connection.number, "a connection has closed"),
        Err(error) => tracing::debug!(connection = connection.number, "a connection has failed: {error}"),
    }
}

/// A response body that keeps its request open, and counts against `buffer_limit` until it has been written.
struct ResponseBody {
    body: Body,
    permit: Arc<RequestPermit>,
    open: OpenRequest,
    /// Whether the route has counted the body already.
    is_charged: bool,
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        self.open.set_body_blocked(frame.is_ready());
        if self.is_charged {
            return frame;
        }
        frame.map_ok(|frame| frame.map_data(|bytes| self.permit.charge_response(bytes)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
