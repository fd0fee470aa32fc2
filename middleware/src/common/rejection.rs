//! The response with which an HTTP layer rejects a request.

use std::fmt::Display;

use http::{HeaderValue, Response, StatusCode, header};
use portico_config::Area;
use portico_protocol::{Message, RpcError, headers::JSON};

/// git and browsers show plain text. MCP clients show a JSON-RPC error, which REST clients read in the same way.
pub fn reject<B: From<Vec<u8>>>(area: Area<'_>, status: StatusCode, why: impl Display) -> Response<B> {
    let (media_type, body) = if matches!(area, Area::Relay(_) | Area::Admin | Area::Account) {
        ("text/plain; charset=utf-8", format!("{why}\n").into_bytes())
    } else {
        (JSON, Message::Response { id: None, outcome: Err(RpcError::invalid_request(why)) }.encode().into())
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
