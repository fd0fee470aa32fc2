//! The response with which an HTTP layer rejects a request.

use std::fmt::Display;

use http::{HeaderValue, Response, StatusCode, header};
use portico_config::Area;
use portico_protocol::{Message, RpcError, headers::JSON};

/// The form of a rejection's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorFormat {
    /// A JSON-RPC error, which MCP clients show and REST clients read the same way.
    Json,
    /// Plain text, which git and browsers show.
    Text,
}

impl ErrorFormat {
    pub fn of(area: Area<'_>) -> Self {
        if matches!(area, Area::Relay(_) | Area::Admin) { Self::Text } else { Self::Json }
    }

    pub fn rejection<B: From<Vec<u8>>>(self, status: StatusCode, why: impl Display) -> Response<B> {
        let (media_type, body) = match self {
            Self::Json => {
                let message = Message::Response { id: None, outcome: Err(RpcError::invalid_request(why)) };
                (JSON, message.encode().into())
            }
            Self::Text => ("text/plain; charset=utf-8", format!("{why}\n").into_bytes()),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        response
    }
}
