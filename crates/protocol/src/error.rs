//! Errors, on the wire and inside.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use tower::BoxError;

use crate::{Era, Json, ListKind, Object, Refusal, printable};

/// JSON-RPC error codes.
pub mod code {
    /// The input is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The input is not a JSON-RPC message, or may not be sent here.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The method is unknown, or not part of this revision.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// A parameter is missing or wrong, or names something unknown.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The request was valid but could not be carried out.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Legacy era: there is no such resource.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// Legacy era: a person must visit a URL first.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;
    /// Legacy era: a limit refused the call.
    pub const LEGACY_LIMITED: i64 = -32029;
    /// Modern era, which keeps the range of the legacy code for itself: a limit refused the call.
    pub const LIMITED: i64 = 429;
    /// Both eras: the gateway did not pass the call on, and `data.reason` says why.
    pub const REFUSED: i64 = 403;
    /// Modern era: an HTTP header is missing or disagrees with the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// Modern era: the client lacks a capability that the request needs.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// Modern era: the revision is not supported.
    pub const UNSUPPORTED_REVISION: i64 = -32022;
}

/// The `error` member of a response, with every member its sender gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RpcError(Object);

impl RpcError {
    /// An error without data.
    #[cold]
    pub fn new(code: i64, message: impl fmt::Display) -> Self {
        Self(Object::new().with("code", Json::of(&code)).with("message", message.to_string()))
    }

    /// An [`INVALID_PARAMS`](code::INVALID_PARAMS) error.
    pub fn invalid_params(message: impl fmt::Display) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    /// An [`INVALID_REQUEST`](code::INVALID_REQUEST) error.
    pub fn invalid_request(message: impl fmt::Display) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    /// The error for a method that is not served.
    pub fn method_not_found(method: &str) -> Self {
        Self::new(code::METHOD_NOT_FOUND, format_args!("Method not found: {}", printable(method, 200)))
    }

    /// Fills in a missing code or message, since clients discard an error without them and would wait for ever.
    pub fn from_members(mut members: Object) -> Self {
        if members.get("code").and_then(Json::read::<i64>).is_none() {
            members.set("code", Json::of(&code::INTERNAL_ERROR));
        }
        match members.get("message").filter(|message| **message != Json::NULL) {
            Some(message) if message.text().starts_with('"') => {}
            Some(message) => members.set("message", Json::from(message.text())),
            None => members.set("message", Json::literal(r#""Unknown error""#)),
        }
        Self(members)
    }

    /// Adds the `data` member.
    #[must_use]
    pub fn with_data(self, data: Object) -> Self {
        Self(self.0.with("data", data))
    }

    /// Changes the code and nothing else.
    #[must_use]
    pub fn with_code(self, code: i64) -> Self {
        Self(self.0.with("code", Json::of(&code)))
    }

    /// The code.
    pub fn code(&self) -> i64 {
        self.0.get("code").and_then(Json::read).unwrap_or(code::INTERNAL_ERROR)
    }

    /// The message.
    pub fn message(&self) -> Cow<'_, str> {
        self.0.string("message").unwrap_or_default()
    }

    /// The whole error object.
    pub fn members(&self) -> &Object {
        &self.0
    }
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(&self.message(), 500), self.code())
    }
}

/// Why a call has no result, by who is at fault.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The client's request was wrong, and went no further.
    #[error("{0}")]
    Invalid(RpcError),
    /// The client named something that does not exist, or that it may not use.
    #[error("{0}")]
    Unknown(RpcError),
    /// The upstream answered with an error of its own.
    #[error("{0}")]
    Upstream(RpcError),
    /// The upstream gave no usable answer.
    #[error(transparent)]
    Failed(#[from] UpstreamFailure),
    /// A limit kept the call from its upstream.
    #[error(transparent)]
    Limited(#[from] LimitExceeded),
    /// The gateway did not pass it on, and will not until something is put right.
    #[error(transparent)]
    Refused(Box<Refusal>),
    /// The client gave up on it.
    #[error("The call was cancelled")]
    Cancelled,
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

/// A limit kept a call from running.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("The {} of {holder} is reached; try again in {} ms", limit.name().replace('_', " "), self.millis())]
pub struct LimitExceeded {
    /// Which kind of limit.
    pub limit: Limit,
    /// Whose limit it is, as a phrase such as "upstream github".
    pub holder: String,
    /// When another try is worthwhile.
    pub retry_after: Duration,
}

impl LimitExceeded {
    fn millis(&self) -> u64 {
        u64::try_from(self.retry_after.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX).max(1)
    }
}

/// The kinds of limit, as clients see them in `data.reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Limit {
    /// A limit on how often calls begin.
    Rate,
    /// A limit on how many calls are in flight.
    Concurrency,
}

impl Limit {
    /// The name used on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rate => "rate_limit",
            Self::Concurrency => "concurrency_limit",
        }
    }
}

/// An upstream's failure to answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("Upstream {upstream} {detail}{}", if *sent { ". The call may have run." } else { "" })]
pub struct UpstreamFailure {
    /// The upstream's name.
    pub upstream: Arc<str>,
    /// The kind of failure.
    pub reason: FailureReason,
    /// What happened, as a phrase that follows the upstream's name.
    pub detail: String,
    /// Whether the request may have reached the upstream.
    pub sent: bool,
    /// The error behind it, which is neither redacted nor shown to clients. The box keeps the pointer one word long.
    #[source]
    pub(crate) source: Option<Arc<BoxError>>,
}

impl UpstreamFailure {
    /// A failure with no source. `sent` says whether the request may have reached the upstream.
    #[cold]
    pub fn new(upstream: &Arc<str>, reason: FailureReason, detail: impl Into<String>, sent: bool) -> Self {
        Self { upstream: Arc::clone(upstream), reason, detail: detail.into(), sent, source: None }
    }

    /// Keeps the error that caused the failure, as its [`source`](std::error::Error::source).
    #[must_use]
    pub fn with_source(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(Arc::new(source.into())), ..self }
    }
}

/// The kinds of [`UpstreamFailure`], as clients see them in `data.reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FailureReason {
    /// It is not running, or cannot be reached.
    Unavailable,
    /// It does not accept the gateway's credentials.
    Unauthorized,
    /// A person has to sign in to it.
    NeedsSignIn,
    /// It exited or hung up.
    Disconnected,
    /// It took too long.
    Timeout,
    /// What it sent is not MCP.
    BadResponse,
    /// What it sent is over `message_limit`.
    MessageTooLarge,
    /// It has all the work, instances or subscriptions that it may have.
    Overloaded,
    /// It has made a task of the call, or may have, and can no longer be asked about it.
    TaskLost,
    /// It says that it does not have the task that it made of the call.
    TaskUnknown,
}

impl FailureReason {
    /// The name used on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unavailable => "upstream_unavailable",
            Self::Unauthorized => "upstream_unauthorized",
            Self::NeedsSignIn => "upstream_needs_sign_in",
            Self::Disconnected => "upstream_disconnected",
            Self::Timeout => "timeout",
            Self::BadResponse => "bad_response",
            Self::MessageTooLarge => "message_too_large",
            Self::Overloaded => "overloaded",
            Self::TaskLost => "task_lost",
            Self::TaskUnknown => "task_unknown",
        }
    }
}

impl CallError {
    /// The answer to a handle under which no truncated result is kept for this caller.
    pub fn unknown_handle() -> Self {
        Self::Unknown(RpcError::invalid_params("Unknown or expired handle; call the tool again"))
    }

    /// The error for a name that is not there, and so also for one that the caller may not use.
    pub fn unknown(kind: ListKind, name: &str) -> Self {
        let shown = printable(name, 200);
        Self::Unknown(match kind {
            ListKind::Tools => RpcError::invalid_params(format_args!("Unknown tool: {shown}")),
            ListKind::Prompts => RpcError::invalid_params(format_args!("Unknown prompt: {shown}")),
            ListKind::Resources | ListKind::Templates => {
                RpcError::new(code::RESOURCE_NOT_FOUND, format_args!("Resource not found: {shown}"))
                    .with_data(Object::new().with("uri", name))
            }
        })
    }

    /// The error for a parameter that is missing or wrong.
    pub fn invalid_params(message: impl fmt::Display) -> Self {
        Self::Invalid(RpcError::invalid_params(message))
    }

    /// The error as a client of this era must see it.
    #[cold]
    pub fn into_rpc(self, era: Era) -> RpcError {
        match self {
            Self::Invalid(error) | Self::Unknown(error) | Self::Upstream(error) => match error.code() {
                // The modern era retired both codes.
                code::RESOURCE_NOT_FOUND if era == Era::Modern => error.with_code(code::INVALID_PARAMS),
                code::URL_ELICITATION_REQUIRED if era == Era::Modern => error.with_code(code::INTERNAL_ERROR),
                _ => error,
            },
            Self::Cancelled => RpcError::new(code::INTERNAL_ERROR, Self::Cancelled),
            Self::Refused(refusal) => {
                RpcError::new(code::REFUSED, &refusal).with_data(refusal.data().with("retryable", false))
            }
            Self::Limited(exceeded) => {
                let data = Object::new()
                    .with("retryable", true)
                    .with("reason", exceeded.limit.name())
                    .with("retryAfterMs", exceeded.millis());
                RpcError::new(if era == Era::Modern { code::LIMITED } else { code::LEGACY_LIMITED }, exceeded)
                    .with_data(data)
            }
            Self::Failed(failure) => RpcError::new(code::INTERNAL_ERROR, &failure).with_data(
                Object::new().with("reason", failure.reason.name()).with("retryable", !failure.sent),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{error::Error, io};

    use super::*;
    use crate::redact::Redactor;

    #[test]
    fn a_failure_keeps_its_source_until_it_is_redacted_for_a_client() {
        let failure = UpstreamFailure::new(&"up".into(), FailureReason::Unavailable, "is away", false);
        let error = CallError::from(failure.with_source(io::Error::other("hunter2"))).clone();
        assert_eq!(error.to_string(), "Upstream up is away");
        assert!(error.source().unwrap().is::<io::Error>());
        assert!(Redactor::default().error(error).source().is_none());
    }
}
