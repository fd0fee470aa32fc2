//! How an error becomes an HTTP response, in each wire format: JSON-RPC, REST and the relay.

use std::fmt::Display;

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use portico_protocol::{
    CallError, Era, FailureReason, Id, LimitExceeded, Message, Object, Revision, RpcError, code, headers,
    server::Outbound,
};

use crate::response::json;

/// An HTTP request that is turned away before it becomes a call: a status, and a JSON-RPC error that says why.
pub struct Rejection(pub StatusCode, pub Box<Message>);

impl Rejection {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self::of(status, RpcError::invalid_request(why))
    }

    #[cold]
    pub fn of(status: StatusCode, error: RpcError) -> Self {
        Self(status, Box::new(Message::Response { id: None, outcome: Err(error) }))
    }

    /// Makes the error the response to a request whose id is known.
    pub fn answering(mut self, request: Id) -> Self {
        if let Message::Response { id, .. } = &mut *self.1 {
            *id = Some(request);
        }
        self
    }

    #[cold]
    pub fn bad_request(response: impl Into<Box<Message>>) -> Self {
        Self(StatusCode::BAD_REQUEST, response.into())
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Nothing is here. MCP is at /mcp, and /mcps lists the REST routes")
    }

    pub fn unavailable(why: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    /// Rejects a request for a limit. Its body has not been read, so its era is taken from its headers.
    pub fn limited(exceeded: LimitExceeded, request: &HeaderMap) -> Self {
        metrics::counter!("portico_refusals_total", "reason" => exceeded.limit.name()).increment(1);
        let is_modern = request.get(headers::REVISION).is_some_and(|name| name == Revision::MODERN.name());
        Self::limited_in(if is_modern { Era::Modern } else { Era::Legacy }, exceeded)
    }

    pub fn limited_in(era: Era, exceeded: LimitExceeded) -> Self {
        Self::of(StatusCode::TOO_MANY_REQUESTS, CallError::Limited(exceeded).into_rpc(era))
    }

    pub fn wrong_method(allowed: &'static str) -> Response {
        let rejection = Self::new(StatusCode::METHOD_NOT_ALLOWED, format_args!("Use {allowed}"));
        ([(header::ALLOW, allowed)], rejection).into_response()
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let retry_after = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        let mut response = (retry_after, json(status, message.encode())).into_response();
        if let Message::Response { outcome: Err(error), .. } = *message {
            // The request id layer logs the message up to its first colon, so outside text must come after one.
            response.extensions_mut().insert(error);
        }
        response
    }
}

/// The HTTP status of a JSON-RPC response. [`CallError::into_rpc`] makes the error in it.
pub fn rpc_status(era: Era, response: &Outbound) -> StatusCode {
    use code::{HEADER_MISMATCH, METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_REVISION};

    let (Era::Modern, Outbound::One(Message::Response { outcome: Err(error), .. })) = (era, response) else {
        return StatusCode::OK;
    };
    match error.code() {
        HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_REVISION => StatusCode::BAD_REQUEST,
        METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}

/// REST sends the error that a legacy client would get.
pub fn rest_response(error: CallError) -> Response {
    let body = Object::new().with("error", error.clone().into_rpc(Era::Legacy).members().clone());
    (retry_after(&error), json(status(&error), body.to_json().into())).into_response()
}

/// The relay sends plain text, which git shows to its user.
pub fn relay_response(error: &CallError) -> Response {
    let status = match error {
        CallError::Failed(failure) if failure.reason == FailureReason::Unavailable => StatusCode::BAD_GATEWAY,
        error => status(error),
    };
    let text = match error {
        CallError::Unknown(error) | CallError::Invalid(error) => format!("{}\n", error.message()),
        error => format!("{error}\n"),
    };
    (status, retry_after(error), text).into_response()
}

/// Names an error for the debug log, which must not show its text.
pub fn reason(error: &CallError) -> &'static str {
    match error {
        CallError::Invalid(_) => "invalid",
        CallError::Unknown(_) => "unknown",
        CallError::Upstream(_) => "upstream_error",
        CallError::Failed(failure) => failure.reason.name(),
        CallError::Limited(exceeded) => exceeded.limit.name(),
        CallError::Refused(refusal) => refusal.reason.name(),
        CallError::Cancelled => "cancelled",
    }
}

fn status(error: &CallError) -> StatusCode {
    match error {
        CallError::Unknown(_) => StatusCode::NOT_FOUND,
        CallError::Invalid(_) | CallError::Cancelled => StatusCode::BAD_REQUEST,
        CallError::Upstream(error) if error.code() == code::INVALID_PARAMS => StatusCode::BAD_REQUEST,
        CallError::Upstream(_) => StatusCode::BAD_GATEWAY,
        CallError::Limited(_) => StatusCode::TOO_MANY_REQUESTS,
        // With a 401, git would ask for another password instead of showing the text.
        CallError::Refused(_) => StatusCode::FORBIDDEN,
        CallError::Failed(failure) => match failure.reason {
            FailureReason::Timeout => StatusCode::GATEWAY_TIMEOUT,
            FailureReason::Unavailable | FailureReason::Overloaded if !failure.sent => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::BAD_GATEWAY,
        },
    }
}

fn retry_after(error: &CallError) -> Option<[(header::HeaderName, String); 1]> {
    let CallError::Limited(exceeded) = error else { return None };
    Some([(header::RETRY_AFTER, exceeded.retry_after.as_secs_f64().ceil().max(1.0).to_string())])
}
