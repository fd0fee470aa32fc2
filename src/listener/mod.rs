//! Accepting connections and serving HTTP on them.

mod crowd;
mod tls;
mod watchdog;

use std::{convert::Infallible, future::poll_fn, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::body::Body;
use http::{HeaderValue, Request, Response, Version, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use portico_config::Tls;
use portico_protocol::Incident;
use portico_routes::{ConnectionPermit, Drain, Patience, Prepaid};
use portico_runtime::{Batched, Wakes};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use tower::util::BoxCloneSyncService;

use self::crowd::{Charged, Guest, Stay};
pub use self::{crowd::Crowd, tls::load as load_certificate};
use crate::swap::Swap;

/// The wait after `accept` fails, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const LAST_HANDSHAKES: Duration = Duration::from_millis(50);
/// A request's head that is unfinished at this size is refused. Anyone can send one, and hyper allows 400 KiB.
const READ_BUFFER: usize = 64 << 10;
/// The same for HTTP/2, which counts 32 bytes more for each header.
const HEADER_LIST: u32 = 16 << 10;
const STREAMS_PER_CONNECTION: u32 = 200;

/// What a listener serves. Were that generic, each kind would put a whole server more in the program.
pub type HttpService = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    drain: Drain,
    grace: Duration,
    closing: CancellationToken,
    crowd: Arc<Crowd>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<&Tls>) -> anyhow::Result<Self> {
        let tls = tls.map(tls::acceptor).transpose()?;
        Ok(Self {
            socket: TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?,
            tls,
            crowd: Crowd::of_strangers(),
            drain: Drain::default(),
            grace: Duration::ZERO,
            closing: CancellationToken::new(),
        })
    }

    /// A listener that keeps no connection alive once the gateway is leaving, and that for `grace` after it has
    /// stopped still serves a request that was on its way.
    pub fn draining(self, drain: Drain, grace: Duration) -> Self {
        Self { drain, grace, ..self }
    }

    /// Makes it fit for callers, who need seats.
    pub fn with_crowd(self, crowd: Arc<Crowd>) -> Self {
        Self { crowd, ..self }
    }

    /// Cancelled once it has stopped, and its connections begin no further request.
    pub fn closing(&self) -> CancellationToken {
        self.closing.clone()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.socket.local_addr()?))
    }

    /// Serves until `deaf`, and returns once every connection has finished its requests.
    pub async fn serve(self, service: Swap<HttpService>, deaf: CancellationToken) -> io::Result<()> {
        let (connections, closing, grace) = (TaskTracker::new(), self.closing(), self.grace);
        let accepting = async {
            loop {
                match self.socket.accept().await {
                    Ok((stream, _)) => drop(connections.spawn(watch(
                        stream,
                        self.tls.clone(),
                        service.clone(),
                        self.drain.clone(),
                        self.crowd.enter(closing.child_token()).await,
                    ))),
                    Err(error) => {
                        Incident::Overloaded.report(
                            "",
                            "accept",
                            format_args!("cannot accept a connection: {error}"),
                        );
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        let stopping = async {
            deaf.cancelled().await;
            if !grace.is_zero() {
                ignore_new_connections(&self.socket);
                sleep(LAST_HANDSHAKES).await;
            }
        };
        tokio::select! {
            biased;
            () = accepting => {}
            () = stopping => {}
        }
        drop(self);
        connections.close();
        drop(timeout(grace, connections.wait()).await);
        closing.cancel();
        connections.wait().await;
        Ok(())
    }
}

/// Closing a listener resets the connections that it has not yet accepted, and a balancer cannot know that
/// their requests did not run. One whose first packet is ignored is refused at its second, which is safe to retry.
fn ignore_new_connections(socket: &TcpListener) {
    #[cfg(target_os = "linux")]
    {
        use socket2::SockFilter;
        let load_tcp_flags = SockFilter::new(0x30, 0, 0, 13);
        let skip_unless_syn = SockFilter::new(0x45, 0, 1, 2);
        let [ignore, admit] = [0, u32::MAX].map(|length| SockFilter::new(0x06, 0, 0, length));
        drop(socket2::SockRef::from(socket).attach_filter(&[load_tcp_flags, skip_unless_syn, ignore, admit]));
    }
    #[cfg(not(target_os = "linux"))]
    let _ = socket;
}

fn tune(stream: &TcpStream) {
    drop(stream.set_nodelay(true));
    // Otherwise megabytes must drain before the next write, and a slow reader looks like one that has stopped.
    // Twice this is slower under BBR, and so is half.
    #[cfg(target_os = "linux")]
    drop(socket2::SockRef::from(stream).set_tcp_notsent_lowat(64 << 10));
}

/// Serves a connection in a task of its own, so that what could end it is not looked at with every request.
async fn watch(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    service: Swap<HttpService>,
    drain: Drain,
    stay: Stay,
) {
    tune(&stream);
    let (guest, (close, closing)) = (Arc::clone(&stay.0), oneshot::channel());
    // The watchdog sits under TLS, so a handshake that stalls counts as headers that do.
    let stream = guest.watchdog.watch(Batched::from(stream));
    let mut serving = AbortOnDropHandle::new(match tls {
        None => tokio::spawn(converse(stream, service, guest, drain, closing)),
        Some(tls) => tokio::spawn(async move {
            match guest.closing.run_until_cancelled(tls.accept(stream)).await {
                Some(Ok(stream)) => converse(stream, service, guest, drain, closing).await,
                Some(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                None => {}
            }
        }),
    });
    let passing_on = async {
        stay.0.closing.cancelled().await;
        drop(close);
        std::future::pending().await
    };
    let reason = tokio::select! {
        biased;
        _ = &mut serving => return,
        never = passing_on => never,
        stall = stay.0.watchdog.stall() => stall,
        () = stay.0.dismissed() => "too many have shown no caller",
    };
    tracing::debug!("closing a connection: {reason}");
    // Its place is free only once its task has let go of the socket.
    serving.abort();
    drop(serving.await);
}

/// Serves requests. Once `closing` resolves, it begins no more.
async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    service: Swap<HttpService>,
    guest: Arc<Guest>,
    drain: Drain,
    closing: oneshot::Receiver<Infallible>,
) {
    let service = service_fn(|mut request: Request<Incoming>| {
        let serving = guest.watchdog.serving(request.version() == Version::HTTP_2);
        // A balancer's pool empties as it is used, and none of its connections is closed under a request.
        let is_last = drain.is_leaving() && request.version() < Version::HTTP_2;
        let (guest, service) = (Arc::clone(&guest), service.clone());
        async move {
            // Not sooner: HTTP/2 takes in a whole flight of streams before the first can show its caller.
            let visit = guest.visit(serving.is_beside);
            request.extensions_mut().insert::<Arc<dyn ConnectionPermit>>(visit.clone());
            let mut response = service.call(request.map(Body::new)).await?;
            if is_last {
                response.headers_mut().entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            if let Some(&Patience(patience)) = response.extensions().get() {
                serving.grant(patience);
            }
            let is_prepaid = response.extensions().get::<Prepaid>().is_some();
            Ok::<_, Infallible>(response.map(|body| serving.until_sent(Charged { body, visit, is_prepaid })))
        }
    });
    // An upgraded connection leaves the watchdog for its handler's own deadlines. HTTP/2 is not offered
    // for WebSockets, so a browser opens an HTTP/1.1 connection for each.
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(READ_BUFFER);
    builder.http2().max_concurrent_streams(STREAMS_PER_CONNECTION).max_header_list_size(HEADER_LIST);
    let mut connection =
        std::pin::pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let wakes = Wakes::default();
    tokio::select! {
        biased;
        _ = poll_fn(|cx| wakes.drive(cx, |cx, _| connection.as_mut().poll(cx))) => return,
        _ = closing => connection.as_mut().graceful_shutdown(),
    }
    drop(connection.await);
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures_util::future::try_join_all;
    use hyper::client::conn::http2;
    use portico_protocol::Caller;
    use portico_runtime::Budget;

    use super::*;

    #[tokio::test]
    async fn the_kernel_holds_little_unsent_data_for_a_client() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        tune(&stream);
        assert_eq!(socket2::SockRef::from(&stream).tcp_notsent_lowat().unwrap(), 65_536);
    }

    #[tokio::test]
    async fn a_callers_first_flight_of_streams_is_not_taken_for_a_strangers() {
        let seating = tower::service_fn(async |request: Request<Body>| {
            request
                .extensions()
                .get::<Arc<dyn ConnectionPermit>>()
                .unwrap()
                .take(&Caller::new("ada"))
                .unwrap();
            Ok(Response::default())
        });
        // Strangers may have twenty streams.
        let crowd = Crowd::new(100, 200, &Budget::new(1, 1));
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), None).await.unwrap().with_crowd(crowd);
        let (url, socket) =
            (listener.url().unwrap(), TcpStream::connect(listener.socket.local_addr().unwrap()));
        tokio::spawn(listener.serve(Swap::new(HttpService::new(seating)), CancellationToken::new()));
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(socket.await.unwrap())).await.unwrap();
        let flight: Vec<_> =
            (0..50).map(|_| sender.send_request(Request::get(&url).body(String::new()).unwrap())).collect();
        tokio::spawn(connection);
        assert!(try_join_all(flight).await.unwrap().iter().all(|response| response.status() == 200));
    }

    #[tokio::test]
    async fn a_listener_that_is_stopping_keeps_its_connections_and_refuses_later_ones_without_a_reset() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let _earlier = TcpStream::connect(address).await.unwrap();
        ignore_new_connections(&listener);
        let mut later = Box::pin(TcpStream::connect(address));
        assert!(futures_util::FutureExt::now_or_never(&mut later).is_none());
        listener.accept().await.unwrap();
        drop(listener);
        assert_eq!(later.await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }
}
