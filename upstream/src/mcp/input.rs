//! The questions that a call asks its client one at a time, while it has no request in flight.

use std::{collections::VecDeque, sync::Arc, time::Duration, vec};

use futures_util::{FutureExt, future::BoxFuture};
use portico_protocol::{Answer, Call, Capabilities, Era, Json, Object, Question, QuestionKind, RpcError};
use tokio::time::{sleep, timeout};

use super::link::{DELIVERY_TIMEOUT, Link};

/// How long an upstream gets to act on an answer, once it has certainly read it.
const ANSWER_DELAY: Duration = Duration::from_millis(100);

/// The questions that an upstream asked before its one caller could be reached, as a file server asks for roots.
pub struct HeldQuestions {
    pub link: Arc<Link>,
    questions: vec::IntoIter<Question>,
    last_settled: Option<BoxFuture<'static, ()>>,
}

impl HeldQuestions {
    /// Takes a link's held questions, if it has any and the call can carry them. Any that the client cannot answer
    /// are refused.
    pub fn take(link: &Arc<Link>, call: &Call, capabilities: Capabilities) -> Option<Box<Self>> {
        let mut questions =
            (link.has_owner() && call.method.takes_input()).then(|| link.questions.take_held())?;
        questions.retain(|question| capabilities.contains(question.needs()));
        (!questions.is_empty()).then(|| {
            Box::new(Self { link: Arc::clone(link), questions: questions.into_iter(), last_settled: None })
        })
    }

    /// The next question, once the upstream has had time to act on the last answer. Nothing says when it has, and a
    /// file server that has not would serve the call from the wrong folders.
    pub async fn next_question(&mut self) -> Option<Question> {
        if let Some(settled) = self.last_settled.take() {
            settled.await;
            // The first round trip lets the answer leave, and the second follows it.
            for _ in 0..2 {
                drop(timeout(DELIVERY_TIMEOUT, self.link.request("ping", Object::new())).await);
            }
            sleep(ANSWER_DELAY).await;
        }
        self.questions.next().inspect(|question| self.last_settled = Some(question.settled().boxed()))
    }
}

/// A modern upstream's `input_required` result, with the answers that have been gathered for it.
pub struct InputRequired {
    pub requests: VecDeque<(String, QuestionKind, Object)>,
    /// The key, the kind and the coming answer of the question that was asked last.
    awaited: Option<(String, QuestionKind, BoxFuture<'static, Answer>)>,
    pub answers: Object,
    state: Option<Json>,
}

impl InputRequired {
    /// Returns `None` if the result asks for something of an unknown kind.
    pub fn parse(result: &Object) -> Option<Self> {
        let requests = result.object("inputRequests").unwrap_or_default();
        let requests = requests.iter().map(|(key, request)| {
            let request = request.object()?;
            let kind = QuestionKind::parse(&request.string("method")?)?;
            Some((key.to_owned(), kind, request.object("params").unwrap_or_default()))
        });
        let state = result.get("requestState").filter(|state| **state != Json::NULL).cloned();
        let requests = requests.collect::<Option<_>>()?;
        Some(Self { requests, awaited: None, answers: Object::new(), state })
    }

    pub fn is_within(&self, capabilities: Capabilities) -> bool {
        self.requests
            .iter()
            .all(|(_, kind, params)| capabilities.contains(Capabilities::needed_for(*kind, params)))
    }

    pub fn undeclared_capabilities(&self, call: &Call) -> Option<Capabilities> {
        let each =
            self.requests.iter().filter_map(|(_, kind, params)| undeclared_capability(*kind, params, call));
        each.reduce(Capabilities::union)
    }

    /// Waits for the last question's answer, and returns the next question. The error says what the client refused.
    pub async fn next_question(&mut self) -> Result<Option<Question>, String> {
        if let Some((key, kind, answer)) = self.awaited.take() {
            self.answers.push(&key, answer.await.map_err(|error| refused(kind, &error))?);
        }
        let Some((key, kind, params)) = self.requests.pop_front() else { return Ok(None) };
        let (question, answer) = Question::new(kind, params);
        self.awaited = Some((key, kind, answer.boxed()));
        Ok(Some(question))
    }

    /// Puts the answers and the upstream's state in the parameters of the repeated request.
    pub fn move_into(&mut self, params: &mut Object) {
        Self::clear(params);
        params.set_unless_empty("inputResponses", std::mem::take(&mut self.answers));
        if let Some(state) = self.state.take() {
            params.set("requestState", state);
        }
    }

    /// Whether a request's parameters hold the input of an earlier round.
    pub fn is_answered_in(params: &Object) -> bool {
        params.get("inputResponses").or(params.get("requestState")).is_some()
    }

    /// Removes the input of an earlier round from a request's parameters.
    pub fn clear(params: &mut Object) {
        params.take("inputResponses");
        params.take("requestState");
    }
}

/// Says why a call cannot go on. A modern upstream has no way to be told of an error in place of an answer.
pub fn refused(kind: QuestionKind, error: &RpcError) -> String {
    format!("needs {}, which the client refused: {error}", kind.method())
}

/// The capability that a question needs and a modern client has not declared, unless the gateway can decline the
/// question in the client's place.
pub fn undeclared_capability(kind: QuestionKind, params: &Object, call: &Call) -> Option<Capabilities> {
    let needed = Capabilities::needed_for(kind, params);
    let could_be_asked = call.client.revision.era() == Era::Modern && call.method.takes_input();
    (could_be_asked && kind.refusal().is_err() && !call.client.capabilities.contains(needed))
        .then_some(needed)
}
