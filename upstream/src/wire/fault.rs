//! How a wire fails, and whether the upstream may have acted on the message all the same.

use std::{error::Error, fmt::Display, sync::Arc};

use hyper_util::client::legacy;
use portico_protocol::{CallError, Failure, Reason};

/// A wire's failure to carry a message or its reply.
#[derive(Clone, Debug)]
pub struct Fault {
    pub reason: Reason,
    /// A phrase that follows the upstream's name.
    pub detail: String,
    /// Whether the upstream may have acted on the message.
    pub sent: bool,
    pub extent: Extent,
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

impl Fault {
    #[cold]
    pub fn unsent(reason: Reason, detail: impl Display) -> Self {
        Self { reason, detail: detail.to_string(), sent: false, extent: Extent::Message }
    }

    pub fn sent(reason: Reason, detail: impl Display) -> Self {
        Self { sent: true, ..Self::unsent(reason, detail) }
    }

    /// The error of a call that met this fault at an upstream.
    #[cold]
    pub fn of(self, upstream: &Arc<str>) -> CallError {
        Failure { upstream: Arc::clone(upstream), reason: self.reason, detail: self.detail, sent: self.sent }
            .into()
    }

    pub fn too_large() -> Self {
        Self::sent(Reason::MessageTooLarge, "sent a message larger than message_limit")
    }

    pub fn no_room() -> Self {
        Self::sent(
            Reason::Overloaded,
            "sent a reply that does not fit in buffer_limit, since earlier ones are not being read",
        )
    }

    /// A request that got no response. Only one that found no connection cannot have arrived.
    pub fn of_request(error: &legacy::Error) -> Self {
        if error.is_connect() { Self::unreachable(error) } else { Self::hung_up(error) }
    }

    pub fn unreachable(error: &(dyn Error + 'static)) -> Self {
        Self::unsent(Reason::Unavailable, format_args!("cannot be reached: {}", root_cause(error)))
    }

    pub fn hung_up(error: &(dyn Error + 'static)) -> Self {
        Self::sent(Reason::Disconnected, format_args!("dropped the connection: {}", root_cause(error)))
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}
