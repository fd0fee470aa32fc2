//! What comes back from a call.

use std::{fmt, time::Duration};

use bytestring::ByteString;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

use crate::{CallError, Capabilities, Json, Object, RelayPart, RpcError, redact};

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
            Event::Done(outcome) => Event::Done(match last.take() {
                Some(last) => last(outcome),
                None => outcome,
            }),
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
    /// A piece of a relayed response.
    Relayed(Box<RelayPart>),
    /// The end.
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

    /// The parameters of a notification or a question.
    pub fn params_mut(&mut self) -> Option<&mut Object> {
        match self {
            Self::Progress(params) | Self::Log(params) | Self::Other(_, params) => Some(params),
            Self::Question(question) => Some(&mut question.params),
            Self::Relayed(_) | Self::Done(_) => None,
        }
    }
}

/// What an upstream can ask of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuestionKind {
    /// Input from a person.
    Elicitation,
    /// A completion from the client's model.
    Sampling,
    /// The client's folders.
    Roots,
}

impl QuestionKind {
    /// The kind of question that a method puts.
    pub fn parse(method: &str) -> Option<Self> {
        [Self::Elicitation, Self::Sampling, Self::Roots].into_iter().find(|ask| ask.method() == method)
    }

    /// The method used on the wire.
    pub fn method(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation/create",
            Self::Sampling => "sampling/createMessage",
            Self::Roots => "roots/list",
        }
    }

    /// What the upstream is told when nobody can be asked.
    pub fn refusal(self) -> Answer {
        match self {
            Self::Elicitation => Ok(Object::new().with("action", Json::literal(r#""decline""#))),
            _ => Err(RpcError::method_not_found(self.method())),
        }
    }
}

/// A client's answer to a question.
pub type Answer = Result<Object, RpcError>;

/// A question on its way to a client. Dropping it unanswered refuses it.
#[derive(Debug)]
pub struct Question {
    /// What kind it is.
    pub ask: QuestionKind,
    /// Its parameters.
    pub params: Object,
    /// Whether an answer that holds the [marker](redact::MARKER) is kept from the upstream.
    pub refuses_marker: bool,
    answer: oneshot::Sender<Answer>,
    open: DropGuard,
}

impl Question {
    /// How long a client has to answer.
    pub const PATIENCE: Duration = Duration::from_secs(10 * 60);

    /// A question, and the future of its answer. Dropping that future withdraws the question.
    pub fn new(ask: QuestionKind, params: Object) -> (Self, impl Future<Output = Answer> + Send + 'static) {
        let (answer, answered) = oneshot::channel();
        let settled = CancellationToken::new();
        let asking = settled.clone().drop_guard();
        let answered = async move {
            let _asking = asking;
            answered.await.unwrap_or_else(|_| ask.refusal())
        };
        (Self { ask, params, refuses_marker: false, answer, open: settled.drop_guard() }, answered)
    }

    /// What a client needs in order to answer it.
    pub fn needs(&self) -> Capabilities {
        Capabilities::needed_for(self.ask, &self.params)
    }

    /// Hands the client's answer to the upstream, unless that would put a marker in the place of a secret.
    pub fn answer(self, mut answer: Answer) {
        if self.refuses_marker && answer.as_ref().is_ok_and(redact::holds_marker) {
            answer = Err(RpcError::invalid_params(
                "The gateway withheld the client's answer, because it holds the marker of a redacted secret",
            ));
        }
        // An upstream that has withdrawn the question has no use for the answer.
        drop(self.answer.send(answer));
    }

    /// Resolves once the question has been answered, refused or withdrawn.
    pub fn settled(&self) -> WaitForCancellationFutureOwned {
        self.open.token().clone().cancelled_owned()
    }
}
