//! hyper's pool of connections, for one origin.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Request, Uri, header};
use hyper::body::Body;
use hyper_util::{
    client::legacy::{self, ResponseFuture},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use portico_net::MAX_HEADERS;
use tower::{BoxError, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::{dial::Dialer, socket::Socket};

/// Node and uvicorn drop an idle connection after five seconds. A request that crosses that close
/// cannot be told from one that ran, so the gateway lets go first.
pub const POOL_IDLE: Duration = Duration::from_secs(4);
/// A large reply is checked in pieces of this size while the rest arrives. It also caps a response's head.
pub const READ_BUFFER: usize = 128 << 10;

type Connector = BoxCloneSyncService<Uri, TokioIo<Socket>, BoxError>;

pub struct Client<B> {
    pool: legacy::Client<Connector, B>,
    proxy_authorization: Option<HeaderValue>,
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static> Client<B> {
    /// `headers` are those that the configuration sets on every request.
    pub fn new(origin: &Url, headers: &HeaderMap) -> Self {
        // HTTP/2 names the host from the URL, and servers refuse a `Host` that differs from it.
        let protocols: &[&str] =
            if headers.contains_key(header::HOST) { &["http/1.1"] } else { &["h2", "http/1.1"] };
        let dialer = Arc::new(Dialer::new(origin, protocols));
        let proxy_authorization = dialer.request_authorization();
        let connector = Connector::new(service_fn(move |origin| {
            let dialer = Arc::clone(&dialer);
            async move { dialer.connect(origin).await.map(TokioIo::new) }
        }));
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE)
            .http1_max_buf_size(READ_BUFFER)
            .http1_max_headers(MAX_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http2_max_header_list_size(READ_BUFFER as u32)
            // Replies that wait for their turn, or for a slow client, must not use up the window of the others.
            .http2_initial_connection_window_size(1 << 30)
            .http2_initial_stream_window_size(1 << 20)
            .build(connector);
        Self { pool, proxy_authorization }
    }

    pub fn request(&self, mut request: Request<B>) -> ResponseFuture {
        if let Some(value) = &self.proxy_authorization {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, value.clone());
        }
        self.pool.request(request)
    }
}
