//! A pool for HTTP/1 without TLS or a proxy, whose connections the calling task drives itself.
//!
//! hyper's own pool gives each connection a task, so every request and every piece of a response crosses between two
//! tasks. With a server on the same network, that is a noticeable part of what a call costs.

mod waker;

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use portico_net::{MAX_HEADERS, connect};
use portico_runtime::BatchedStream;
use tokio::time::Instant;

use self::waker::ConnectionWaker;
use super::{
    TransportError,
    client::{IDLE_TIMEOUT, READ_BUFFER},
};

/// The connections to one origin.
pub struct DirectPool {
    origin: Uri,
    host: Option<HeaderValue>,
    idle: Mutex<IdleConnections>,
}

#[derive(Default)]
struct IdleConnections {
    /// Each has the time at which it became idle. The most recent is last.
    connections: Vec<(Box<Connection>, Instant)>,
    has_sweeper: bool,
}

impl DirectPool {
    /// The pool for a URL's origin. Upstreams behind one host share it, so that few connections serve them all.
    pub fn of(url: &Uri) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<DirectPool>>> = Mutex::new(Vec::new());
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok());
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.iter().filter_map(Weak::upgrade).find(|pool| pool.host == host).unwrap_or_else(|| {
            let pool = Arc::new(Self { origin: url.clone(), host, idle: Mutex::default() });
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    pub async fn send(
        self: &Arc<Self>,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<ResponseBody>, TransportError> {
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        if let Some(host) = &self.host {
            request.headers_mut().entry(header::HOST).or_insert_with(|| host.clone());
        }
        loop {
            let (mut connection, is_new) = match self.take_idle() {
                Some(connection) => (connection, false),
                None => (Box::pin(self.connect()).await.map_err(TransportError::unreachable)?, true),
            };
            let mut response = pin!(connection.sender.try_send_request(request));
            let mut error = match poll_fn(|cx| connection.drive(cx, |_, cx| response.as_mut().poll(cx))).await
            {
                Ok(response) => {
                    if is_new {
                        connection.idle_timeout = idle_timeout(response.headers());
                    }
                    let connection = Some(PooledConnection(Some(connection), Arc::clone(self)));
                    return Ok(response.map(|body| ResponseBody { body, connection }));
                }
                Err(error) => error,
            };
            // hyper gives back a request of which it has written nothing.
            request = match error.take_message() {
                Some(_) if is_new => return Err(TransportError::unreachable(error.into_error())),
                Some(unsent) => unsent,
                None => {
                    return Err(TransportError {
                        on_reused_connection: !is_new,
                        ..TransportError::hung_up(error.into_error())
                    });
                }
            };
        }
    }

    async fn connect(&self) -> Result<Box<Connection>, tower::BoxError> {
        let socket = connect::within_timeout(connect::tcp(self.origin.clone())).await?;
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(READ_BUFFER)
            .max_headers(MAX_HEADERS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(TokioIo::new(socket))
            .await?;
        let mut connection = Box::new(Connection {
            sender,
            driver: Some(driver),
            waker: ConnectionWaker::default(),
            idle_timeout: IDLE_TIMEOUT,
        });
        poll_fn(|cx| connection.drive(cx, http1::SendRequest::poll_ready)).await?;
        Ok(connection)
    }

    /// An idle connection is woken only when its server closes it, so one that was woken is dropped.
    fn take_idle(&self) -> Option<Box<Connection>> {
        let mut idle = self.idle.lock();
        let mut latest = std::iter::from_fn(|| idle.connections.pop());
        latest
            .find(|(connection, since)| {
                !connection.waker.was_woken() && since.elapsed() < connection.idle_timeout
            })
            .map(|(connection, _)| connection)
    }

    fn put_back(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now()));
        if !idle.has_sweeper
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            idle.has_sweeper = true;
            let pool = Arc::downgrade(self);
            runtime.spawn(async move {
                while pool.upgrade().is_some_and(|pool| pool.sweep()) {
                    tokio::time::sleep(IDLE_TIMEOUT / 4).await;
                }
            });
        }
    }

    /// Closes what has been idle for too long, and says whether any connection is left.
    fn sweep(&self) -> bool {
        let mut idle = self.idle.lock();
        idle.connections.retain(|(connection, since)| since.elapsed() < connection.idle_timeout);
        idle.has_sweeper = !idle.connections.is_empty();
        idle.has_sweeper
    }
}

/// How long a connection may be idle, which is less than usual if the server's `Keep-Alive` says that it closes sooner.
fn idle_timeout(headers: &HeaderMap) -> Duration {
    let hint = headers.get("keep-alive").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let seconds = hint.split(',').find_map(|part| part.trim().strip_prefix("timeout=")?.parse::<u32>().ok());
    seconds.map_or(IDLE_TIMEOUT, |seconds| IDLE_TIMEOUT.min(Duration::from_millis(800) * seconds))
}

type Sender = http1::SendRequest<Full<Bytes>>;

struct Connection {
    sender: Sender,
    /// This is `None` once the connection has ended. hyper then fails its request or its response.
    driver: Option<http1::Connection<TokioIo<BatchedStream>, Full<Bytes>>>,
    waker: ConnectionWaker,
    idle_timeout: Duration,
}

impl Connection {
    /// Moves bytes until `awaited` is ready, or until nothing more can be done without waiting.
    fn drive<T>(
        &mut self,
        cx: &Context<'_>,
        mut awaited: impl FnMut(&mut Sender, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.waker.drive(cx, |cx, was_woken| {
            self.driver.take_if(|driver| was_woken && driver.poll_unpin(cx).is_ready());
            awaited(&mut self.sender, cx)
        })
    }
}

/// A connection that goes back to its pool if its exchange has run to the end, and is closed otherwise.
struct PooledConnection(Option<Box<Connection>>, Arc<DirectPool>);

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some(mut connection) = self.0.take() else { return };
        _ = connection.drive(&Context::from_waker(Waker::noop()), |_, _| Poll::<()>::Pending);
        if connection.sender.is_ready() {
            self.1.put_back(connection);
        }
    }
}

/// A response's body, from this pool or from hyper's. Reading it drives its connection, if that is from this pool.
pub struct ResponseBody {
    /// This field is dropped first, which tells hyper that no more of the body is wanted.
    body: Incoming,
    connection: Option<PooledConnection>,
}

impl From<Incoming> for ResponseBody {
    fn from(body: Incoming) -> Self {
        Self { body, connection: None }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, connection } = &mut *self;
        match connection {
            Some(PooledConnection(Some(connection), _)) => {
                connection.drive(cx, |_, cx| Pin::new(&mut *body).poll_frame(cx))
            }
            _ => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests;
