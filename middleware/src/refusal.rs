//! How an HTTP layer says no.

use std::fmt::Display;

use http::{HeaderValue, Response, StatusCode, header};
use portico_protocol::{Message, RpcError, headers::JSON};

/// A JSON-RPC error, which MCP clients show, under an HTTP status, which everything else understands.
pub fn refusal<B: From<Vec<u8>>>(status: StatusCode, why: impl Display) -> Response<B> {
    let error = Message::Response { id: None, outcome: Err(RpcError::invalid_request(why)) };
    let mut response = Response::new(Vec::from(error.encode()).into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    response
}
