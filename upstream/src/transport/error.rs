//! How a transport fails, and whether the upstream may have acted on the message all the same.

use std::{error::Error, fmt::Display, sync::Arc};

use http::StatusCode;
use hyper_util::client::legacy;
use portico_net::{causes, explain};
use portico_protocol::{CallError, FailureReason, UpstreamFailure};
use tower::BoxError;

use super::dial::ReuseMarker;

/// A transport could not carry a message or its reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{detail}")]
pub struct TransportError {
    pub reason: FailureReason,
    /// A phrase that follows the upstream's name.
    pub detail: String,
    /// Whether the upstream may have acted on the message.
    pub sent: bool,
    pub extent: Extent,
    /// Whether no response came on a connection that had been used before, which its server may have been closing.
    pub on_reused_connection: bool,
    /// The upstream's HTTP status, if that is what the error reports.
    pub status: Option<StatusCode>,
    pub source: Option<Arc<dyn Error + Send + Sync>>,
}

/// How much an error affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Only the one message has failed.
    Message,
    /// The server may have been replaced by one that speaks another era.
    EraInDoubt,
    /// The session is over.
    Session,
}

impl TransportError {
    /// An error for a message that the upstream cannot have acted on.
    #[cold]
    pub fn unsent(reason: FailureReason, detail: impl Display) -> Self {
        Self {
            reason,
            detail: detail.to_string(),
            sent: false,
            extent: Extent::Message,
            on_reused_connection: false,
            status: None,
            source: None,
        }
    }

    /// An error for a message that the upstream may have acted on.
    pub fn sent(reason: FailureReason, detail: impl Display) -> Self {
        Self { sent: true, ..Self::unsent(reason, detail) }
    }

    pub fn caused_by(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(source.into().into()), ..self }
    }

    /// The error of a call that met this error at an upstream.
    #[cold]
    pub fn at(self, upstream: &Arc<str>) -> CallError {
        UpstreamFailure::new(upstream, self.reason, self.detail.clone(), self.sent).with_source(self).into()
    }

    /// The transport's error, if that is what a call failed with.
    pub fn behind(error: &CallError) -> Option<&Self> {
        let CallError::Failed(failure) = error else { return None };
        failure.source()?.downcast_ref()
    }

    /// The upstream's HTTP status, if that is what a call failed with.
    pub fn status_of(failure: &UpstreamFailure) -> Option<StatusCode> {
        failure.source()?.downcast_ref::<Self>()?.status
    }

    /// Whether it shows that the server at this URL is down. A session is not given up for one status from a balancer.
    pub fn shows_outage(&self, has_session: bool) -> bool {
        self.reason == FailureReason::Unavailable
            && match self.status {
                None => !self.sent,
                Some(status) => !has_session && matches!(status.as_u16(), 502 | 503),
            }
    }

    pub fn too_large() -> Self {
        Self::sent(FailureReason::MessageTooLarge, "sent a message larger than message_limit")
    }

    pub fn buffer_full() -> Self {
        let detail = "sent a reply that does not fit in buffer_limit, since earlier ones are not being read";
        Self::sent(FailureReason::Overloaded, detail)
    }

    /// A request got no response. It cannot have run if it found no connection, or if the connection turned it away.
    pub fn no_response(error: legacy::Error) -> Self {
        if error.is_connect() {
            Self::unreachable(error)
        } else if causes(&error).any(was_not_processed) {
            let detail = format!("did not take the request: {}", explain(&error));
            Self::unsent(FailureReason::Disconnected, detail).caused_by(error)
        } else {
            Self { on_reused_connection: ReuseMarker::is_set(&error), ..Self::hung_up(error) }
        }
    }

    pub fn unreachable(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let detail = format!("cannot be reached: {}", explain(&*error));
        Self::unsent(FailureReason::Unavailable, detail).caused_by(error)
    }

    pub fn hung_up(error: impl Error + Send + Sync + 'static) -> Self {
        let detail = format!("dropped the connection: {}", explain(&error));
        Self::sent(FailureReason::Disconnected, detail).caused_by(error)
    }
}

/// Whether HTTP/2 turned a request away, as a balancer does when it retires a connection or has too many streams on
/// it (RFC 9113, section 8.7). hyper then cancels the requests that wait for a stream, of which it has sent nothing.
fn was_not_processed(error: &(dyn Error + 'static)) -> bool {
    let Some(error) = error.downcast_ref::<h2::Error>() else {
        return error.downcast_ref().is_some_and(hyper::Error::is_canceled);
    };
    let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(reason)
}
