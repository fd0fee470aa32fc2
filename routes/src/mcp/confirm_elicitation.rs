//! Asking a person to confirm a call, through a client that declares form elicitation.
//!
//! The refused call has ended by then and has left a request in the store, so nothing that waits here holds a slot or an
//! upstream. The answer is recorded as one at `/account` would be, and the call is then made again.

use futures_util::{StreamExt, future::BoxFuture, stream::BoxStream};
use portico_approvals::{Answerer, ApprovalError};
use portico_protocol::{
    Answer, CallError, Capabilities, Era, Json, Message, Method, Object, Outcome, PendingRequest, Question,
    QuestionKind, RefusalReason, RpcError, code, server::ClientRequest,
};
use portico_runtime::Charge;
use tracing::debug;

use super::input::{input_request, is_accepted};
use crate::context::RequestContext;

const INPUT_KEY: &str = "confirm";
/// The dialog's own buttons are the answer, so the form has no field.
const EMPTY_FORM: Json = Json::literal(r#"{"type":"object","properties":{}}"#);

/// Whether this request could come to need a confirmation that its client can ask for.
pub fn can_ask(context: &RequestContext, request: &ClientRequest, method: Method) -> bool {
    method.has_tool_result()
        && request.client.capabilities.contains(Capabilities::FORM)
        && context.gateway.asks_people()
}

/// The request that a call has left, if it needs its own person's confirmation.
pub fn pending_in(outcome: &Outcome) -> Option<&PendingRequest> {
    match outcome {
        Err(CallError::Refused(refusal)) if refusal.reason == RefusalReason::NeedsConfirmation => {
            refusal.pending.as_ref()
        }
        _ => None,
    }
}

fn form(context: &RequestContext, pending: &PendingRequest) -> Object {
    debug!(request_id = %context.request_id, "asking the person to confirm the call");
    Object::new().with("message", pending.question.as_str()).with("requestedSchema", EMPTY_FORM)
}

async fn record(context: &RequestContext, id: &str, answer: &Object) -> Result<(), RpcError> {
    let person = Answerer::Caller(context.caller());
    match context.gateway.approvals.answer(id, &person, is_accepted(answer), &[]).await {
        Err(ApprovalError::Store(cause)) => {
            tracing::warn!("a person's answer was lost: {cause}");
            Err(RpcError::new(
                code::INTERNAL_ERROR,
                "The gateway cannot reach its state, so the call was not made",
            ))
        }
        // Making the call again would only ask the same question.
        Err(ApprovalError::Unknown) if !is_accepted(answer) => {
            Err(RpcError::invalid_request("The user did not confirm this call, so it was not made"))
        }
        // If the request has lapsed or has been answered elsewhere, the call finds that out for itself.
        _ => Ok(()),
    }
}

/// The `requestState` of a modern client that was asked to confirm. It names the request, which is good for one call.
pub struct Asked(String);

impl Asked {
    fn signed_for(context: &RequestContext) -> [&str; 2] {
        ["confirm requestState", context.caller().name()]
    }

    /// The result that has a modern client ask its person, and call again.
    pub fn input_required(context: &RequestContext, pending: &PendingRequest) -> Object {
        let request = input_request(QuestionKind::Elicitation, form(context, pending).with("mode", "form"));
        Object::new()
            .with("resultType", "input_required")
            .with("inputRequests", Object::new().with(INPUT_KEY, request))
            .with("requestState", context.gateway.signer.sign(&Self::signed_for(context), &pending.id))
    }

    /// The state that a request carries, if it is of this kind.
    pub fn of(context: &RequestContext, request: &ClientRequest) -> Option<Self> {
        let token = request.params.string("requestState").filter(|_| request.era() == Era::Modern)?;
        context.gateway.signer.verify(&Self::signed_for(context), &token).map(Self)
    }

    /// Records the answer that a request carries, and leaves `params` as they were in the first call.
    pub async fn record(self, context: &RequestContext, params: &mut Object) -> Result<(), RpcError> {
        params.take("requestState");
        match params.take_object("inputResponses").object(INPUT_KEY) {
            Some(answer) => record(context, &self.0, &answer).await,
            None => Ok(()),
        }
    }
}

/// The question to a legacy client, whose request stays open meanwhile.
pub struct Dialog {
    id: String,
    messages: BoxStream<'static, Message>,
    answer: BoxFuture<'static, Answer>,
    is_withdrawn: bool,
    _charge: Charge,
}

impl Dialog {
    /// Returns `None` if the client has no session, or too many are waiting. The link still works then.
    pub fn open(context: &RequestContext, pending: &PendingRequest) -> Option<Box<Self>> {
        let session = context.session.as_ref()?;
        let _charge = context.gateway.waits_for_people.take(context.caller(), 1).ok()?;
        let (question, answer) = Question::new(QuestionKind::Elicitation, form(context, pending));
        let messages = session.ask(question);
        Some(Box::new(Self {
            id: pending.id.clone(),
            messages,
            answer: Box::pin(answer),
            is_withdrawn: false,
            _charge,
        }))
    }

    /// The question, and then its cancellation if no answer comes. It returns `None` once the question is settled.
    pub async fn next_message(&mut self) -> Option<Message> {
        let message = self.messages.next().await?;
        self.is_withdrawn = matches!(message, Message::Notification { .. });
        Some(message)
    }

    /// Records the answer, and returns whether there was one. Without one the request stays open at `/account`.
    pub async fn record(self, context: &RequestContext) -> Result<bool, RpcError> {
        match self.answer.await {
            Ok(answer) if !self.is_withdrawn => record(context, &self.id, &answer).await.map(|()| true),
            _ => Ok(false),
        }
    }
}
