//! A call's error as an HTTP status, for the routes that have no JSON-RPC to put it in.

use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use portico_protocol::{CallError, FailureReason, UpstreamFailure, code};

/// The status of an error, with `Retry-After` if a limit gave one, around a body that says the rest.
pub fn respond(error: &CallError, body: impl IntoResponse) -> Response {
    let retry_after = match error {
        CallError::Limited(refusal) => {
            Some([(header::RETRY_AFTER, refusal.retry_after.as_secs_f64().ceil().max(1.0).to_string())])
        }
        _ => None,
    };
    (of(error), retry_after, body).into_response()
}

fn of(error: &CallError) -> StatusCode {
    match error {
        CallError::Unknown(_) => StatusCode::NOT_FOUND,
        CallError::Invalid(_) | CallError::Cancelled => StatusCode::BAD_REQUEST,
        CallError::Upstream(error) if error.code() == code::INVALID_PARAMS => StatusCode::BAD_REQUEST,
        CallError::Limited(_) => StatusCode::TOO_MANY_REQUESTS,
        CallError::Failed(UpstreamFailure { reason: FailureReason::Timeout, .. }) => {
            StatusCode::GATEWAY_TIMEOUT
        }
        CallError::Failed(UpstreamFailure {
            reason: FailureReason::Unavailable | FailureReason::Overloaded,
            sent: false,
            ..
        }) => StatusCode::SERVICE_UNAVAILABLE,
        CallError::Failed(_) | CallError::Upstream(_) => StatusCode::BAD_GATEWAY,
    }
}
