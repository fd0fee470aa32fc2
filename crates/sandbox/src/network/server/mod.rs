//! The HTTP proxy that one child talks to.

#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, uri::Scheme};
use http_body_util::{Either, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use portico_config::parse_host;
use portico_net::{connect::ByteStream, explain};
use portico_telemetry::Incident;
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::sleep,
};
use tokio_util::io::{InspectReader, InspectWriter};
use tower::BoxError;

use super::{
    BUFFER_SIZE,
    dial::{Dialer, Purpose},
    forward::{Exchange, forward},
    policy::{DeniedError, Destination},
};

/// Further connections wait in the listener's backlog. A browser or an installer opens a few dozen.
const MAX_CONNECTIONS: usize = 256;
/// How long a connection may take to send the head of its next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that moves no byte in one whole such period is closed.
const IDLE_INTERVAL: Duration = Duration::from_secs(30 * 60);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

type Body = Either<Incoming, Full<Bytes>>;

pub struct Server {
    pub upstream: Arc<str>,
    /// The caller whose own child this is.
    pub caller: Option<String>,
    pub dialer: Dialer,
}

impl Server {
    /// Serves until it is dropped, which closes every connection.
    pub async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(Connection::new(&server).serve(stream)),
                    Err(error) => {
                        let detail = format!("cannot accept a connection from its sandbox: {error}");
                        Incident::Overloaded.report(&server.upstream, "accept", detail);
                        sleep(ACCEPT_RETRY_DELAY).await;
                    }
                },
            }
        }
    }

    /// Reports a request that got no further, and tells the child why.
    fn failure(&self, destination: &Destination, error: &BoxError) -> Response<Body> {
        if let Some(denied) = error.downcast_ref::<DeniedError>() {
            let reason = format!("{destination} {denied}");
            Incident::SandboxDenied.report(
                &self.upstream,
                self.caller.as_deref().unwrap_or_default(),
                &reason,
            );
            return text(StatusCode::FORBIDDEN, reason);
        }
        let cause = explain(&**error);
        tracing::debug!(upstream = %self.upstream, %destination, %cause, "a child could not reach a host");
        text(StatusCode::BAD_GATEWAY, format_args!("cannot reach {destination}: {cause}"))
    }
}

/// One connection from the child.
struct Connection {
    server: Arc<Server>,
    /// The two ends of a tunnel, from a CONNECT until hyper has sent the answer and let go of the connection.
    tunnel: Mutex<Option<(OnUpgrade, Box<dyn ByteStream>)>>,
    /// The latest plain request, which must not outlast the connection even if its host has stopped reading.
    exchange: Mutex<Option<Exchange>>,
    /// Whether a byte has moved in this [`IDLE_INTERVAL`].
    is_active: AtomicBool,
    /// Whether its last request was allowed only because the child was installing.
    is_for_install: AtomicBool,
}

impl Connection {
    fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Self {
            server: Arc::clone(server),
            tunnel: Mutex::default(),
            exchange: Mutex::default(),
            is_active: AtomicBool::default(),
            is_for_install: AtomicBool::default(),
        })
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let outcome = tokio::select! {
            outcome = self.transfer(stream) => outcome,
            () = self.idle() => Err("it was idle".into()),
            () = self.outlives_install() => Err("the server has been installed".into()),
        };
        if let Err(error) = outcome {
            tracing::debug!(upstream = %self.server.upstream, %error, "closed a child's connection");
        }
    }

    async fn transfer(self: &Arc<Self>, stream: TcpStream) -> Result<(), BoxError> {
        stream.set_nodelay(true)?;
        let note_activity = || {
            let connection = Arc::clone(self);
            move |_: &[u8]| connection.is_active.store(true, Relaxed)
        };
        let stream = InspectReader::new(InspectWriter::new(stream, note_activity()), note_activity());
        let service = service_fn(|request| Arc::clone(self).answer(request));
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        server.preserve_header_case(true).auto_date_header(false).max_buf_size(BUFFER_SIZE);
        server.serve_connection(TokioIo::new(stream), service).with_upgrades().await?;

        let Some((upgrade, mut outbound)) = self.tunnel.lock().take() else { return Ok(()) };
        let mut inbound = TokioIo::new(upgrade.await?);
        copy_bidirectional_with_sizes(&mut inbound, &mut outbound, BUFFER_SIZE, BUFFER_SIZE).await?;
        Ok(())
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let Some(destination) = destination_of(&request) else {
            let advice =
                "this proxy takes CONNECT with a host and a port, or a request for a whole http:// URL";
            return Ok(text(StatusCode::BAD_REQUEST, advice));
        };
        let outcome = self.pass_on(request, &destination).await;
        Ok(outcome.unwrap_or_else(|error| self.server.failure(&destination, &error)))
    }

    async fn pass_on(
        &self,
        request: Request<Incoming>,
        destination: &Destination,
    ) -> Result<Response<Body>, BoxError> {
        let purpose = if request.method() == Method::CONNECT { Purpose::Tunnel } else { Purpose::Request };
        let dialer = &self.server.dialer;
        let outbound = dialer.dial(destination, purpose).await?;
        self.is_for_install.store(outbound.is_for_install, Relaxed);
        // The install may have ended while the connection was being made.
        if outbound.is_for_install && dialer.installed.is_cancelled() {
            return Err(DeniedError::NotListed.into());
        }
        tracing::debug!(upstream = %self.server.upstream, %destination, "connected a child to a host");
        if purpose == Purpose::Request {
            let (response, exchange) = forward(request, outbound).await?;
            *self.exchange.lock() = Some(exchange);
            return Ok(response.map(Either::Left));
        }
        *self.tunnel.lock() = Some((hyper::upgrade::on(request), outbound.stream));
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn idle(&self) {
        loop {
            sleep(IDLE_INTERVAL).await;
            if !self.is_active.swap(false, Relaxed) {
                return;
            }
        }
    }

    /// Ends if the connection leads to a package registry at the moment when those close.
    async fn outlives_install(&self) {
        self.server.dialer.installed.cancelled().await;
        if !self.is_for_install.load(Relaxed) {
            std::future::pending().await
        }
    }
}

fn destination_of(request: &Request<Incoming>) -> Option<Destination> {
    let uri = request.uri();
    let port = match uri.scheme() {
        None if request.method() == Method::CONNECT => uri.port_u16()?,
        Some(scheme) if *scheme == Scheme::HTTP && request.method() != Method::CONNECT => {
            uri.port_u16().unwrap_or(80)
        }
        _ => return None,
    };
    Some(Destination { host: parse_host(uri.host()?)?, port })
}

fn text(status: StatusCode, message: impl Display) -> Response<Body> {
    let mut response = Response::new(Either::Right(format!("Portico: {message}\n").into()));
    *response.status_mut() = status;
    response
}
