//! hyper's pool of connections, for one origin.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use hyper::body::{Body, Incoming};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use portico_config::UpstreamTls;
use portico_net::{MAX_HEADERS, Proxy};
use tower::BoxError;
use url::Url;

use super::{
    TransportError,
    dial::{Connector, Dialer, ReuseMarker},
};

/// Node and uvicorn close a connection that is idle for five seconds. A request that crosses that close cannot be
/// told from one that ran, so the gateway closes first.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// A large reply is checked in pieces of this size while the rest arrives. It also caps a response's head.
pub const READ_BUFFER: usize = 128 << 10;

pub struct HttpClient<B> {
    pool: legacy::Client<Connector, B>,
    /// This goes on each request, where a proxy reads the requests themselves.
    proxy_authorization: Option<HeaderValue>,
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static> HttpClient<B> {
    /// `headers` are those that the configuration sets on every request.
    pub fn new(origin: &Url, headers: &HeaderMap, tls: &UpstreamTls) -> Self {
        // HTTP/2 names the host from the URL, and servers refuse a `Host` that differs from it.
        let protocols: &[&str] =
            if headers.contains_key(header::HOST) { &["http/1.1"] } else { &["h2", "http/1.1"] };
        let dialer = Arc::new(Dialer::new(origin, protocols, tls));
        let proxy_authorization = dialer.forwarding_proxy().and_then(Proxy::authorization);
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(READ_BUFFER)
            .http1_max_headers(MAX_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http2_max_header_list_size(READ_BUFFER as u32)
            // Replies that wait for their turn, or for a slow client, must not use up the window of the others.
            .http2_initial_connection_window_size(1 << 30)
            .http2_initial_stream_window_size(1 << 20)
            .build(Connector(dialer));
        Self { pool, proxy_authorization }
    }

    /// Sends a request. Once hyper has begun to write it, it counts as sent, even if the bytes are still in a batch.
    pub fn request(
        &self,
        mut request: Request<B>,
    ) -> impl Future<Output = Result<Response<Incoming>, TransportError>> {
        if let Some(value) = &self.proxy_authorization {
            request.headers_mut().insert(header::PROXY_AUTHORIZATION, value.clone());
        }
        self.pool.request(request).map(|response| {
            let response = response.map_err(TransportError::no_response)?;
            ReuseMarker::set(response.extensions());
            Ok(response)
        })
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::{BodyExt, Full};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpSocket, TcpStream},
        time::timeout,
    };

    use super::*;

    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

    fn client(url: &str) -> HttpClient<Full<Bytes>> {
        HttpClient::new(&url.parse().unwrap(), &HeaderMap::new(), &UpstreamTls::default())
    }

    struct Server {
        listener: TcpListener,
        url: String,
        client: HttpClient<Full<Bytes>>,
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
