//! What comes back from a call.

use std::fmt;

use bytestring::ByteString;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::{CallError, Object, Question, RelayPart, TaskReport};

/// How a call ends.
pub type Outcome = Result<Object, CallError>;

/// The reply to a call. Dropping it, or the future that leads to it, cancels the call upstream.
pub enum Reply {
    /// The result came first, as it nearly always does. This case costs the layers nothing.
    Result(Object),
    /// Events, the last of which is [`Event::Done`].
    Stream(BoxStream<'static, Event>),
}

impl Reply {
    /// The reply that begins with `first` and goes on with `rest`.
    pub fn starting_with(
        first: Event,
        rest: impl FnOnce() -> BoxStream<'static, Event>,
    ) -> Result<Self, CallError> {
        match first {
            Event::Done(outcome) => outcome.map(Self::Result),
            first => Ok(Self::Stream(stream::iter([first]).chain(rest()).boxed())),
        }
    }

    /// Passes a call's outcome through `last`, whether it is here already or at the end of a stream. If the
    /// call is cancelled first, `last` is dropped, so what it owns is held for exactly as long as the call runs.
    pub fn finally(
        reply: Result<Self, CallError>,
        last: impl FnOnce(Outcome) -> Outcome + Send + 'static,
    ) -> Result<Self, CallError> {
        let events = match reply {
            Ok(Self::Stream(events)) => events,
            Ok(Self::Result(result)) => return last(Ok(result)).map(Self::Result),
            Err(error) => return last(Err(error)).map(Self::Result),
        };
        let mut last = Some(last);
        let events = events.map(move |event| match event {
            Event::Done(outcome) if let Some(last) = last.take() => Event::Done(last(outcome)),
            event => event,
        });
        Ok(Self::Stream(events.boxed()))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Result(result) => f.debug_tuple("Result").field(result).finish(),
            Self::Stream(_) => f.write_str("Stream"),
        }
    }
}

/// One step of a reply.
#[derive(Debug)]
pub enum Event {
    /// The parameters of a progress notification. The client edge puts the client's token in.
    Progress(Object),
    /// The parameters of a log message.
    Log(Object),
    /// Any other notification that the call raised: its method and its parameters.
    Other(ByteString, Object),
    /// The upstream needs something from the client.
    Question(Question),
    /// The upstream runs the call as a task. Only a call that [takes one](crate::Call::takes_task) is told, each time
    /// that the upstream reports on it.
    Task(Box<TaskReport>),
    /// A piece of a relayed response.
    Relayed(Box<RelayPart>),
    /// The outcome, which ends the reply.
    Done(Outcome),
}

impl Event {
    /// The bytes that it takes up in a queue if it is a notification, and otherwise 0.
    pub fn notification_size(&self) -> usize {
        match self {
            Self::Progress(params) | Self::Log(params) | Self::Other(_, params) => {
                params.size() + size_of::<Self>()
            }
            _ => 0,
        }
    }
}
