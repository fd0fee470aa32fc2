//! Calls of several rounds: a modern client is asked for input by a result, and answers by calling again.
//!
//! Whatever `requestState` such a client holds is the gateway's own, signed for that caller and that
//! very request. An upstream sees one identity for all callers, so it could not make this check itself.

use std::time::{Duration, SystemTime};

use portico_protocol::{
    CallError, Capabilities, Json, Method, Object, Outcome, Question, QuestionKind, RpcError, Target, code,
    translate,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Peer, parked::Parked, running::Running};
use crate::signer::seconds;

const STATE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Larger arguments must be repeated byte for byte: as a tree they would take forty times their size.
const MAX_NORMALISED: usize = 256 << 10;
/// A parked call has one question open at a time.
const PARKED_KEY: &str = "question";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    /// A modern upstream's own state, as JSON text.
    Upstream(String),
    /// A legacy upstream is waiting in this parked call.
    Parked(String),
    /// A legacy upstream refused the call until a person has visited this many URLs.
    Visits(usize),
}

/// What to do with a request, given the state that it carries.
pub enum Continuation {
    /// Send it upstream.
    Call,
    /// Go on with a parked call, whose question is now answered.
    Resume(Running),
    /// Answer at once.
    Result(Object),
}

/// The request that every round must repeat.
pub struct Rounds<'a> {
    pub peer: &'a Peer,
    pub method: Method,
    pub target: &'a Target,
    pub arguments: Option<&'a Json>,
}

impl Rounds<'_> {
    fn in_context<T>(&self, act: impl FnOnce(&[&str]) -> T) -> T {
        // A client may serialise the same arguments differently the second time.
        let arguments = self.arguments.map_or("{}".into(), |arguments| {
            match Some(arguments)
                .filter(|arguments| arguments.text().len() <= MAX_NORMALISED)
                .and_then(Json::read::<Value>)
            {
                Some(mut value) => {
                    value.sort_all_objects();
                    value.to_string()
                }
                None => arguments.text().to_owned(),
            }
        });
        act(&[
            "requestState",
            self.peer.caller().name(),
            self.method.name(),
            &self.target.upstream,
            &self.target.name,
            &arguments,
        ])
    }

    fn seal(&self, state: &State) -> Json {
        let expiry = seconds(SystemTime::now() + STATE_LIFETIME);
        let token = self.in_context(|context| self.peer.gateway.signer.sign(context, &(expiry, state)));
        match (state, self.peer.gateway.store.replicas()) {
            (State::Parked(_), Some(replicas)) => replicas.label(&token).into(),
            _ => token.into(),
        }
    }

    fn unseal(&self, token: &Json) -> Option<State> {
        let (token, gateway) = (token.string()?, &self.peer.gateway);
        let token = gateway.store.replicas().map_or(&*token, |replicas| replicas.unlabelled(&token));
        let (expiry, state): (u64, State) =
            self.in_context(|context| gateway.signer.verify(context, token))?;
        (seconds(SystemTime::now()) < expiry).then_some(state)
    }

    pub fn continuation(&self, params: &mut Object) -> Result<Continuation, RpcError> {
        let Some(token) = params.take("requestState").filter(|token| *token != Json::NULL) else {
            return Ok(Continuation::Call);
        };
        let state = self.unseal(&token).ok_or_else(|| {
            RpcError::invalid_params("requestState is altered, expired or from another request")
        })?;
        match state {
            State::Upstream(state) => {
                params.set("requestState", Json::parse(&state).unwrap_or(Json::NULL));
                Ok(Continuation::Call)
            }
            State::Parked(handle) => {
                let Parked { running, question } =
                    self.peer.gateway.parked.take(&handle).ok_or_else(lost_call)?;
                Ok(match params.take_object("inputResponses").object(PARKED_KEY) {
                    Some(answer) => {
                        question.answer(Ok(answer));
                        Continuation::Resume(running)
                    }
                    None => {
                        self.park(running, question).map_or_else(Continuation::Resume, Continuation::Result)
                    }
                })
            }
            State::Visits(count) => {
                let answers = params.take_object("inputResponses");
                let declined = |number| {
                    answers
                        .object(&visit_key(number))
                        .is_some_and(|answer| answer.string("action").as_deref() != Some("accept"))
                };
                if !(0..count).any(declined) {
                    return Ok(Continuation::Call);
                }
                const DECLINED: &str =
                    "The server needs a person to visit a URL first, and that was declined";
                match self.method {
                    Method::CallTool => {
                        Ok(Continuation::Result(translate::text_result(DECLINED).with("isError", true)))
                    }
                    _ => Err(RpcError::invalid_params(DECLINED)),
                }
            }
        }
    }

    /// Sets a call aside until its question is answered, and returns the result that asks it. If there is
    /// no room, the question is refused and the call comes back.
    pub fn park(&self, running: Running, question: Question) -> Result<Object, Running> {
        let requests = Object::new().with(PARKED_KEY, input_request(question.kind, question.params.clone()));
        let handle = self
            .peer
            .gateway
            .parked
            .put(self.peer.caller(), Parked { running, question }, self.peer.ended())
            .map_err(|parked| parked.running)?;
        Ok(self.input_required(requests, &State::Parked(handle)))
    }

    fn input_required(&self, requests: Object, state: &State) -> Object {
        Object::new()
            .with("resultType", "input_required")
            .with("inputRequests", requests)
            .with("requestState", self.seal(state))
    }

    /// Seals a modern upstream's state, and turns a legacy one's demand for a visit into questions.
    pub fn conclude(&self, outcome: Outcome, client: Capabilities) -> Outcome {
        match outcome {
            Ok(mut result) if translate::asks_for_input(&result) => {
                if let Some(state) = result.take("requestState").filter(|state| *state != Json::NULL) {
                    result.set("requestState", self.seal(&State::Upstream(state.text().to_owned())));
                }
                Ok(result)
            }
            Err(CallError::Upstream(error)) if error.code() == code::URL_ELICITATION_REQUIRED => {
                let visits = error
                    .members()
                    .object("data")
                    .and_then(|data| data.get("elicitations")?.items())
                    .unwrap_or_default();
                let visits: Vec<_> =
                    visits.iter().filter_map(Json::object).map(|visit| visit.with("mode", "url")).collect();
                let Some(needs) =
                    visits.first().map(|visit| Capabilities::needed_for(QuestionKind::Elicitation, visit))
                else {
                    return Err(CallError::Upstream(error));
                };
                if !client.has(needs) {
                    let data = Object::new().with("requiredCapabilities", needs.to_json());
                    return Err(CallError::Upstream(
                        error.with_code(code::MISSING_CAPABILITY).with_data(data),
                    ));
                }
                let mut requests = Object::new();
                for (number, visit) in visits.iter().enumerate() {
                    requests
                        .push(&visit_key(number), input_request(QuestionKind::Elicitation, visit.clone()));
                }
                Ok(self.input_required(requests, &State::Visits(visits.len())))
            }
            outcome => outcome,
        }
    }
}

pub fn lost_call() -> RpcError {
    RpcError::invalid_params(
        "The call that this requestState belongs to has been answered, has expired or was lost in a restart",
    )
}

fn visit_key(number: usize) -> String {
    format!("visit-{number}")
}

fn input_request(ask: QuestionKind, mut params: Object) -> Object {
    params.take("elicitationId");
    Object::new().with("method", ask.method()).with("params", params)
}
