//! Passing on a plain `http://` request.

use http::{HeaderValue, Request, Response, Version, header, uri::PathAndQuery};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use portico_protocol::forwarding::remove_hop_by_hop;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{BUFFER_SIZE, dial::Outbound};

/// The task that moves the bytes of one request and its response.
pub type Exchange = AbortOnDropHandle<hyper::Result<()>>;

/// Sends the request over a connection of its own, which closes when the response has ended or the task is dropped.
pub async fn forward(
    mut request: Request<Incoming>,
    Outbound { stream, ends_at, .. }: Outbound,
) -> Result<(Response<Incoming>, Exchange), BoxError> {
    let authority = request.uri().authority().ok_or("the URL has no host")?.as_str();
    // The URL was checked, so `Host` must not name another site at the same address.
    let host = HeaderValue::from_str(authority.rsplit('@').next().unwrap_or_default())?;
    remove_hop_by_hop(request.headers_mut());
    request.headers_mut().insert(header::HOST, host);
    *request.version_mut() = Version::HTTP_11;
    match ends_at {
        Some(proxy) => {
            request
                .headers_mut()
                .extend(proxy.authorization().map(|value| (header::PROXY_AUTHORIZATION, value)));
        }
        None => {
            let path = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
            *request.uri_mut() = path.parse()?;
        }
    }

    let mut client = http1::Builder::new();
    client.preserve_header_case(true).max_buf_size(BUFFER_SIZE);
    let (mut sender, connection) = client.handshake(TokioIo::new(stream)).await?;
    let exchange = AbortOnDropHandle::new(tokio::spawn(connection));
    let mut response = sender.send_request(request).await?;
    remove_hop_by_hop(response.headers_mut());
    Ok((response, exchange))
}
