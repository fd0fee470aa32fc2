//! An upstream's request to a client.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard, WaitForCancellationFutureOwned};

use crate::{Capabilities, Object, QuestionKind, RpcError};

/// A client's answer to a question.
pub type Answer = Result<Object, RpcError>;

/// A question on its way to a client. Dropping it unanswered refuses it.
#[derive(Debug)]
pub struct Question {
    /// What kind it is.
    pub kind: QuestionKind,
    /// Its parameters.
    pub params: Object,
    /// What the answer passes through. The redactor sets this, to keep its marker from the upstream.
    pub(crate) filter: fn(Answer) -> Answer,
    answer: oneshot::Sender<Answer>,
    open: DropGuard,
}

impl Question {
    /// How long a client has to answer.
    pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10 * 60);

    /// A question, and the future of its answer. Dropping that future withdraws the question.
    pub fn new(kind: QuestionKind, params: Object) -> (Self, impl Future<Output = Answer> + Send + 'static) {
        let (answer, answered) = oneshot::channel();
        let settled = CancellationToken::new();
        let asking = settled.clone().drop_guard();
        let answered = async move {
            let _asking = asking;
            answered.await.unwrap_or_else(|_| kind.refusal())
        };
        (Self { kind, params, filter: |answer| answer, answer, open: settled.drop_guard() }, answered)
    }

    /// What a client needs in order to answer it.
    pub fn needs(&self) -> Capabilities {
        Capabilities::needed_for(self.kind, &self.params)
    }

    /// Hands the client's answer to the upstream.
    pub fn answer(self, answer: Answer) {
        // An upstream that has withdrawn the question has no use for the answer.
        drop(self.answer.send((self.filter)(answer)));
    }

    /// Resolves once the question has been answered, refused or withdrawn.
    pub fn settled(&self) -> WaitForCancellationFutureOwned {
        self.open.token().clone().cancelled_owned()
    }
}
