//! How an HTTP transport gets a token for its requests, without knowing where tokens come from.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, header};
use http_body_util::Full;
use hyper::body::Incoming;

use super::{Endpoint, TransportError, address::Address};

pub type HttpResult = Result<Response<Incoming>, TransportError>;

/// A source of `Authorization` headers for one upstream.
pub trait Credentials: Send + Sync {
    /// Sends the request with a token, and again with a new token if the upstream refuses the first.
    fn send_authorized<'a>(&'a self, request: PreparedRequest<'a>) -> BoxFuture<'a, HttpResult>;
}

/// A request that lacks only its `Authorization` header.
pub struct PreparedRequest<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) address: &'a Address,
    pub(super) request: Request<Full<Bytes>>,
}

impl<'a> PreparedRequest<'a> {
    pub fn send(&self, authorization: HeaderValue) -> impl Future<Output = HttpResult> + use<'a> {
        let mut request = self.request.clone();
        request.headers_mut().insert(header::AUTHORIZATION, authorization);
        self.endpoint.round_trip(self.address, request)
    }
}
