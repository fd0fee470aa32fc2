//! How a wire fails, and whether the upstream may have acted on the message all the same.

use std::{error::Error, fmt::Display, sync::Arc};

use hyper_util::client::legacy;
use portico_net::{causes, explain};
use portico_protocol::{CallError, FailureReason, UpstreamFailure};

use super::socket::Answered;

/// A wire's failure to carry a message or its reply.
#[derive(Clone, Debug)]
pub struct TransportError {
    pub reason: FailureReason,
    /// A phrase that follows the upstream's name.
    pub detail: String,
    /// Whether the upstream may have acted on the message.
    pub sent: bool,
    pub extent: Extent,
    /// Whether no response came on a connection that had been used before, which its server may have been closing.
    pub on_reused_connection: bool,
}

/// What a fault says about other messages on the same wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Nothing.
    Message,
    /// The server may have been replaced by one that speaks another era.
    Doubt,
    /// The session is over.
    Session,
}

impl TransportError {
    #[cold]
    pub fn unsent(reason: FailureReason, detail: impl Display) -> Self {
        Self {
            reason,
            detail: detail.to_string(),
            sent: false,
            extent: Extent::Message,
            on_reused_connection: false,
        }
    }

    pub fn sent(reason: FailureReason, detail: impl Display) -> Self {
        Self { sent: true, ..Self::unsent(reason, detail) }
    }

    /// The error of a call that met this fault at an upstream.
    #[cold]
    pub fn of(self, upstream: &Arc<str>) -> CallError {
        UpstreamFailure::new(upstream, self.reason, self.detail, self.sent).into()
    }

    pub fn too_large() -> Self {
        Self::sent(FailureReason::MessageTooLarge, "sent a message larger than message_limit")
    }

    pub fn no_room() -> Self {
        Self::sent(
            FailureReason::Overloaded,
            "sent a reply that does not fit in buffer_limit, since earlier ones are not being read",
        )
    }

    /// A request that got no response. It cannot have run if it found no connection, or was turned away.
    pub fn of_request(error: &legacy::Error) -> Self {
        match error {
            _ if error.is_connect() => Self::unreachable(error),
            _ if causes(error).any(was_not_processed) => Self::unsent(
                FailureReason::Disconnected,
                format_args!("did not take the request: {}", explain(error)),
            ),
            _ => Self { on_reused_connection: Answered::was_before(error), ..Self::hung_up(error) },
        }
    }

    pub fn unreachable(error: &(dyn Error + 'static)) -> Self {
        Self::unsent(FailureReason::Unavailable, format_args!("cannot be reached: {}", explain(error)))
    }

    pub fn hung_up(error: &(dyn Error + 'static)) -> Self {
        Self::sent(FailureReason::Disconnected, format_args!("dropped the connection: {}", explain(error)))
    }
}

/// A balancer that retires a connection, or has too many streams on it, turns requests away like this
/// (RFC 9113, section 8.7). hyper then cancels those that were waiting for a stream, whose bodies it has not sent.
fn was_not_processed(error: &(dyn Error + 'static)) -> bool {
    let Some(error) = error.downcast_ref::<h2::Error>() else {
        return error.downcast_ref().is_some_and(hyper::Error::is_canceled);
    };
    let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(reason)
}
