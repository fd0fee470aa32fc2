//! Accepting connections. `limiter` decides how many, `serve` speaks HTTP on each, and `watchdog` times it out.

mod limiter;
mod serve;
mod tls;
mod watchdog;

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use axum::body::Body;
use http::{Request, Response};
use portico_routes::Drain;
use portico_runtime::PerThread;
use portico_telemetry::Incident;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::util::BoxCloneSyncService;

pub use self::{limiter::ConnectionLimiter, tls::Acceptor};

/// The wait after `accept` fails, which usually means that descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long TCP handshakes that are under way get to finish before the socket is closed.
const LAST_HANDSHAKES_TIMEOUT: Duration = Duration::from_millis(50);

/// What a listener serves. It is boxed, since a generic would compile a whole server for each kind of service.
pub type HttpService = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

/// Gives each request to the latest service. A request that has begun keeps the service that it began with.
#[derive(Clone)]
pub struct LatestService(Arc<ArcSwap<PerThread<HttpService>>>);

impl LatestService {
    pub fn new(service: HttpService) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(PerThread::new(service))))
    }

    pub fn replace(&self, service: HttpService) {
        self.0.store(Arc::new(PerThread::new(service)));
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<Arc<Acceptor>>,
    /// Keep-alive is off once this has begun.
    pub drain: Drain,
    /// How long after the stop requests are still served.
    pub grace: Duration,
    /// Cancelled once the listener has stopped, and its connections begin no further request.
    pub closing: CancellationToken,
    /// The default allows only anonymous connections.
    pub limiter: Arc<ConnectionLimiter>,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<Acceptor>) -> anyhow::Result<Self> {
        let socket =
            TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        portico_sandbox::protect_port(socket.local_addr()?.port());
        Ok(Self {
            socket,
            tls: tls.map(Arc::new),
            limiter: ConnectionLimiter::anonymous_only(),
            drain: Drain::default(),
            grace: Duration::ZERO,
            closing: CancellationToken::new(),
        })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.socket.local_addr()?))
    }

    /// Serves until `stop` is cancelled, and returns once every connection has finished its requests.
    pub async fn serve(self, service: LatestService, stop: CancellationToken) -> io::Result<()> {
        let connections = TaskTracker::new();
        let stopping = async {
            stop.cancelled().await;
            if !self.grace.is_zero() {
                ignore_new_connections(&self.socket);
                sleep(LAST_HANDSHAKES_TIMEOUT).await;
            }
        };
        tokio::select! {
            biased;
            () = self.accept(service, &connections) => {}
            () = stopping => {}
        }
        drop(self.socket);
        connections.close();
        drop(timeout(self.grace, connections.wait()).await);
        self.closing.cancel();
        connections.wait().await;
        Ok(())
    }

    async fn accept(&self, service: LatestService, connections: &TaskTracker) {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => {
                    let guard = self.limiter.admit(self.closing.child_token()).await;
                    set_socket_options(&stream);
                    let tls = self.tls.clone();
                    let drain = self.drain.clone();
                    connections.spawn(serve::connection(stream, tls, service.clone(), drain, guard));
                }
                Err(error) => {
                    let detail = format!("cannot accept a connection: {error}");
                    Incident::Overloaded.report("", "accept", detail);
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }
}

/// Has the kernel drop SYN packets. Closing a listener resets the connections that it has not yet accepted, and a
/// balancer cannot know that their requests did not run. A connection whose first SYN was dropped is refused at its
/// second, which is safe to retry.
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

fn set_socket_options(stream: &TcpStream) {
    drop(stream.set_nodelay(true));
    // Without this, megabytes must drain before the next write, and a slow reader looks like one that has stopped.
    // Under BBR, both twice and half this size are slower.
    #[cfg(target_os = "linux")]
    drop(socket2::SockRef::from(stream).set_tcp_notsent_lowat(64 << 10));
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use futures_util::future::try_join_all;
    use hyper::client::conn::http2;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use portico_protocol::Caller;
    use portico_routes::ConnectionPermit;
    use portico_runtime::Budget;

    use super::*;

    #[tokio::test]
    async fn the_kernel_holds_little_unsent_data_for_a_client() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (stream, _) = listener.accept().await.unwrap();
        set_socket_options(&stream);
        assert_eq!(socket2::SockRef::from(&stream).tcp_notsent_lowat().unwrap(), 65_536);
    }

    #[tokio::test]
    async fn a_callers_first_burst_of_streams_does_not_count_as_anonymous() {
        let identifying = tower::service_fn(async |request: Request<Body>| {
            request
                .extensions()
                .get::<Arc<dyn ConnectionPermit>>()
                .unwrap()
                .take(&Caller::new("ada"))
                .unwrap();
            Ok(Response::default())
        });
        // Anonymous connections may have twenty streams.
        let limiter = ConnectionLimiter::new(100, 200, &Budget::new(1, 1));
        let listener =
            Listener { limiter, ..Listener::bind(([127, 0, 0, 1], 0).into(), None).await.unwrap() };
        let url = listener.url().unwrap();
        let socket = TcpStream::connect(listener.socket.local_addr().unwrap());
        tokio::spawn(
            listener.serve(LatestService::new(HttpService::new(identifying)), CancellationToken::new()),
        );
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
