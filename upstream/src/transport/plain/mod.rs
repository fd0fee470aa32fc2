//! HTTP/1 without TLS or a proxy, on connections that the calling task drives itself.
//!
//! hyper's own pool gives each connection a task, and every request and response then crosses between two
//! tasks. Beside a TLS handshake and a distant server that is nothing. For a server next door it is a good
//! part of all that a call costs.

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
use portico_net::MAX_HEADERS;
use portico_runtime::{Batched, Wakes};
use tokio::time::Instant;

use super::{
    TransportError,
    client::{POOL_IDLE, READ_BUFFER},
    dial,
};

/// The connections to one origin.
pub struct Plain {
    origin: Uri,
    host: Option<HeaderValue>,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// The latest last, each with when it was put here.
    connections: Vec<(Box<Connection>, Instant)>,
    is_swept: bool,
}

impl Plain {
    /// The pool for a URL's origin. Upstreams behind one host share it, so that few connections serve them all.
    pub fn of(url: &Uri) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<Plain>>> = Mutex::new(Vec::new());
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
    ) -> Result<Response<Arriving>, TransportError> {
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        if let Some(host) = &self.host {
            request.headers_mut().entry(header::HOST).or_insert_with(|| host.clone());
        }
        loop {
            let (mut connection, is_new) = match self.take_idle() {
                Some(connection) => (connection, false),
                None => (Box::pin(self.connect()).await?, true),
            };
            let mut response = pin!(connection.sender.try_send_request(request));
            let mut failure =
                match poll_fn(|cx| connection.drive(cx, |_, cx| response.as_mut().poll(cx))).await {
                    Ok(response) => {
                        if is_new {
                            connection.idle_limit = idle_limit(response.headers());
                        }
                        let lent = Some(Lent(Some(connection), Arc::clone(self)));
                        return Ok(response.map(|body| Arriving { body, lent }));
                    }
                    Err(failure) => failure,
                };
            // hyper gives back a request of which it has written nothing.
            request = match failure.take_message() {
                Some(_) if is_new => return Err(TransportError::unreachable(failure.error())),
                Some(unsent) => unsent,
                None => {
                    return Err(TransportError {
                        on_reused_connection: !is_new,
                        ..TransportError::hung_up(failure.error())
                    });
                }
            };
        }
    }

    async fn connect(&self) -> Result<Box<Connection>, TransportError> {
        let socket =
            dial::direct(self.origin.clone()).await.map_err(|error| TransportError::unreachable(&*error))?;
        let (sender, driver) = http1::Builder::new()
            .max_buf_size(READ_BUFFER)
            .max_headers(MAX_HEADERS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(TokioIo::new(socket.into()))
            .await
            .map_err(|error| TransportError::unreachable(&error))?;
        let mut connection = Box::new(Connection {
            sender,
            driver: Some(driver),
            wakes: Wakes::default(),
            idle_limit: POOL_IDLE,
        });
        poll_fn(|cx| connection.drive(cx, http1::SendRequest::poll_ready))
            .await
            .map_err(|error| TransportError::unreachable(&error))?;
        Ok(connection)
    }

    /// All that can happen to an idle connection is that its server closes it, so one that has stirred is dead.
    fn take_idle(&self) -> Option<Box<Connection>> {
        let mut idle = self.idle.lock();
        let mut latest = std::iter::from_fn(|| idle.connections.pop());
        latest
            .find(|(connection, since)| {
                !connection.wakes.has_any() && since.elapsed() < connection.idle_limit
            })
            .map(|(connection, _)| connection)
    }

    fn keep(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now()));
        if !idle.is_swept
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            idle.is_swept = true;
            let pool = Arc::downgrade(self);
            runtime.spawn(async move {
                while pool.upgrade().is_some_and(|pool| pool.sweep()) {
                    tokio::time::sleep(POOL_IDLE / 4).await;
                }
            });
        }
    }

    /// Closes what has been idle for too long, and says whether any connection is left.
    fn sweep(&self) -> bool {
        let mut idle = self.idle.lock();
        idle.connections.retain(|(connection, since)| since.elapsed() < connection.idle_limit);
        idle.is_swept = !idle.connections.is_empty();
        idle.is_swept
    }
}

/// How long a connection may rest: less than usual if the server's `Keep-Alive` says that it closes sooner.
fn idle_limit(headers: &HeaderMap) -> Duration {
    let hint = headers.get("keep-alive").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let seconds = hint.split(',').find_map(|part| part.trim().strip_prefix("timeout=")?.parse::<u32>().ok());
    seconds.map_or(POOL_IDLE, |seconds| POOL_IDLE.min(Duration::from_millis(800) * seconds))
}

type Sender = http1::SendRequest<Full<Bytes>>;

struct Connection {
    sender: Sender,
    /// `None` once it has ended, which its request and its response hear of from hyper.
    driver: Option<http1::Connection<TokioIo<Batched>, Full<Bytes>>>,
    wakes: Wakes,
    idle_limit: Duration,
}

impl Connection {
    /// Moves bytes until `awaited` is ready, or until nothing more can be done without waiting.
    fn drive<T>(
        &mut self,
        cx: &Context<'_>,
        mut awaited: impl FnMut(&mut Sender, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.wakes.drive(cx, |cx, was_woken| {
            self.driver.take_if(|driver| was_woken && driver.poll_unpin(cx).is_ready());
            awaited(&mut self.sender, cx)
        })
    }
}

/// A connection that goes back to its pool if its exchange has run to the end, and is closed otherwise.
struct Lent(Option<Box<Connection>>, Arc<Plain>);

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(mut connection) = self.0.take() else { return };
        _ = connection.drive(&Context::from_waker(Waker::noop()), |_, _| Poll::<()>::Pending);
        if connection.sender.is_ready() {
            self.1.keep(connection);
        }
    }
}

/// A response's body, from either kind of pool.
pub struct Arriving {
    /// Dropped first, which tells hyper that no more of it is wanted.
    body: Incoming,
    lent: Option<Lent>,
}

impl From<Incoming> for Arriving {
    fn from(body: Incoming) -> Self {
        Self { body, lent: None }
    }
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, lent } = &mut *self;
        match lent {
            Some(Lent(Some(connection), _)) => {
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
