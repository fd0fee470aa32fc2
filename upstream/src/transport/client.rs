//! hyper's pool of connections, for one origin.

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use portico_net::MAX_HEADERS;
use tower::BoxError;
use url::{Origin, Url};

use super::{
    TransportError,
    dial::{Connector, Dialer, ReuseMarker, authorization},
};

/// Node and uvicorn close a connection that is idle for five seconds. A request that crosses that close cannot be
/// told from one that ran, so the gateway closes first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// A large reply is checked in pieces of this size while the rest arrives. It also caps a response's head.
const READ_BUFFER: usize = 128 << 10;

pub struct HttpClient<B> {
    dialer: Arc<Dialer>,
    pool: legacy::Client<Connector, B>,
    /// Replaces `pool` once the server's `Keep-Alive` has said that it closes idle connections sooner.
    short_lived_pool: OnceLock<legacy::Client<Connector, B>>,
    /// This goes on each request, where a proxy reads the requests themselves.
    proxy_authorization: Option<HeaderValue>,
}

impl HttpClient<Full<Bytes>> {
    /// The client for an endpoint. Those of one `http` origin share it, so that few connections serve them all.
    ///
    /// Over `https` each has its own. HTTP/2 would put them all on one connection, where the event streams of many
    /// sessions would use up the server's limit on streams.
    pub fn for_endpoint(url: &Url, headers: &HeaderMap) -> Arc<Self> {
        type Shared = (Origin, Weak<HttpClient<Full<Bytes>>>);
        static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());
        if url.scheme() == "https" {
            return Arc::new(Self::new(url, headers));
        }
        let origin = url.origin();
        let mut shared = SHARED.lock();
        shared.retain(|(_, client)| client.strong_count() > 0);
        let mut same_origin = shared.iter().filter(|(other, _)| *other == origin);
        same_origin.find_map(|(_, client)| client.upgrade()).unwrap_or_else(|| {
            let client = Arc::new(Self::new(url, headers));
            shared.push((origin, Arc::downgrade(&client)));
            client
        })
    }
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static> HttpClient<B> {
    /// `headers` are those that the configuration sets on every request.
    pub fn new(origin: &Url, headers: &HeaderMap) -> Self {
        // HTTP/2 names the host from the URL, and servers refuse a `Host` that differs from it.
        let protocols: &[&str] =
            if headers.contains_key(header::HOST) { &["http/1.1"] } else { &["h2", "http/1.1"] };
        let dialer = Arc::new(Dialer::new(origin, protocols));
        Self {
            pool: Self::pool(&dialer, IDLE_TIMEOUT),
            short_lived_pool: OnceLock::new(),
            proxy_authorization: dialer.forwarding_proxy().and_then(authorization),
            dialer,
        }
    }

    fn pool(dialer: &Arc<Dialer>, idle_timeout: Duration) -> legacy::Client<Connector, B> {
        legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(idle_timeout)
            .http1_max_buf_size(READ_BUFFER)
            .http1_max_headers(MAX_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http2_max_header_list_size(READ_BUFFER as u32)
            // Replies that wait for their turn, or for a slow client, must not use up the window of the others.
            .http2_initial_connection_window_size(1 << 30)
            .http2_initial_stream_window_size(1 << 20)
            .build(Connector(Arc::clone(dialer)))
    }

    /// Sends a request. Once hyper has begun to write it, it counts as sent, even if the bytes are still in a batch.
    pub fn request(
        &self,
        mut request: Request<B>,
    ) -> impl Future<Output = Result<Response<Incoming>, TransportError>> {
        if let Some(value) = &self.proxy_authorization {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, value.clone());
        }
        self.short_lived_pool.get().unwrap_or(&self.pool).request(request).map(|response| {
            let response = response.map_err(TransportError::no_response)?;
            if ReuseMarker::set(response.extensions())
                && let Some(idle_timeout) = shorter_idle_timeout(response.headers())
            {
                self.short_lived_pool.get_or_init(|| Self::pool(&self.dialer, idle_timeout));
            }
            Ok(response)
        })
    }
}

/// Four fifths of the timeout in a response's `Keep-Alive`, if that is less than usual.
fn shorter_idle_timeout(headers: &HeaderMap) -> Option<Duration> {
    let hint = headers.get("keep-alive")?.to_str().ok()?;
    let seconds: u32 = hint.split(',').find_map(|part| part.trim().strip_prefix("timeout=")?.parse().ok())?;
    Some(Duration::from_millis(800) * seconds).filter(|timeout| *timeout < IDLE_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpSocket, TcpStream},
        time::timeout,
    };

    use super::*;

    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

    fn client(url: &str) -> Arc<HttpClient<Full<Bytes>>> {
        HttpClient::for_endpoint(&url.parse().unwrap(), &HeaderMap::new())
    }

    struct Server {
        listener: TcpListener,
        url: String,
        client: Arc<HttpClient<Full<Bytes>>>,
    }

    impl Server {
        async fn new() -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/mcp?a", listener.local_addr().unwrap());
            Self { listener, client: client(&url), url }
        }

        /// Serves one request, which must come on `socket`, or on a new connection if there is none.
        async fn exchange(
            &self,
            socket: Option<TcpStream>,
            response: &str,
        ) -> (Result<Bytes, TransportError>, TcpStream) {
            let serve = async {
                let mut socket = match socket {
                    Some(socket) => socket,
                    None => self.listener.accept().await.unwrap().0,
                };
                let expected =
                    format!("GET /mcp?a HTTP/1.1\r\nhost: {}\r\n\r\n", socket.local_addr().unwrap());
                let mut request = vec![0; expected.len()];
                socket.read_exact(&mut request).await.unwrap();
                assert_eq!(request, expected.as_bytes());
                socket.write_all(response.as_bytes()).await.unwrap();
                socket
            };
            let send = async {
                let response = self.client.request(Request::get(&self.url).body(Full::default()).unwrap());
                Ok(response.await?.collect().await.unwrap().to_bytes())
            };
            timeout(IDLE_TIMEOUT * 10, async { tokio::join!(send, serve) }).await.unwrap()
        }
    }

    #[test]
    fn only_http_urls_of_one_origin_share_a_client() {
        let clients = ["a.test/x", "me@a.test/y?z", "a.test:81/x", "b.test/x"]
            .map(|url| client(&format!("http://{url}")));
        assert_eq!(
            clients.each_ref().map(|other| Arc::ptr_eq(other, &clients[0])),
            [true, true, false, false]
        );
        assert!(!Arc::ptr_eq(&client("https://a.test"), &client("https://a.test")));
    }

    #[tokio::test]
    async fn a_connection_is_used_again_until_its_server_closes_it() {
        let server = Server::new().await;
        let (_, socket) = server.exchange(None, OK).await;
        let (body, mut socket) = server.exchange(Some(socket), OK).await;
        assert_eq!(body.unwrap(), "ok");
        socket.shutdown().await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
        assert_eq!(server.exchange(None, OK).await.0.unwrap(), "ok");
    }

    #[tokio::test]
    async fn an_idle_connection_is_closed_sooner_if_its_server_announces_a_short_timeout() {
        let response = |seconds| format!("HTTP/1.1 204 OK\r\nkeep-alive: max=5, timeout={seconds}\r\n\r\n");
        let server = Server::new().await;
        let (_, socket) = server.exchange(None, &response(60)).await;
        assert!(server.exchange(Some(socket), OK).await.0.is_ok());

        let server = Server::new().await;
        let _first = server.exchange(None, &response(1)).await;
        let (_, mut socket) = server.exchange(None, &response(1)).await;
        let read = timeout(IDLE_TIMEOUT - Duration::from_millis(100), socket.read_u8()).await;
        assert!(read.expect("it is closed before the usual time").is_err());
    }

    #[tokio::test]
    async fn only_a_request_that_found_no_connection_counts_as_unsent() {
        let server = Server::new().await;
        let error = server.exchange(None, "nonsense\r\n\r\n").await.0.unwrap_err();
        assert!(error.sent && !error.on_reused_connection);
        let (_, socket) = server.exchange(None, OK).await;
        let error = server.exchange(Some(socket), "nonsense\r\n\r\n").await.0.unwrap_err();
        assert!(error.sent && error.on_reused_connection);

        let not_listening = TcpSocket::new_v4().unwrap();
        not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/", not_listening.local_addr().unwrap());
        let request = Request::get(&url).body(Full::default()).unwrap();
        assert!(!client(&url).request(request).await.unwrap_err().sent);
    }
}
