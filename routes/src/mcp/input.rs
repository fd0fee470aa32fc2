//! Calls of several rounds: a modern client is asked for input by a result, and answers by calling again.
//!
//! Whatever `requestState` such a client holds is the gateway's own, signed for that caller and that
//! exact request. An upstream sees one identity for all callers, so it could not make this check itself.

use std::time::{Duration, SystemTime};

use portico_protocol::{
    CallError, Capabilities, Json, Method, Object, Outcome, Question, QuestionKind, RpcError, Target, code,
    translate,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::debug;

use crate::{context::RequestContext, parked::Parked, running::RunningCall, signer::seconds};

const DECLINED: &str = "The server needs a person to visit a URL first, and that was declined";
const STATE_LIFETIME: Duration = Duration::from_hours(24);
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

/// What has become of a call once it has been started.
pub enum Started {
    /// The stack's outcome, which has yet to be translated for the client.
    Done(Outcome),
    /// The gateway's own result, which needs no translation and whose `requestState` is signed already.
    Answered(Object),
    Running(RunningCall),
}

/// The parts of a request that every round must repeat.
pub struct Rounds<'a> {
    pub context: &'a RequestContext,
    pub method: Method,
    pub target: &'a Target,
    pub arguments: Option<&'a Json>,
}

impl Rounds<'_> {
    /// Gives `act` the values that tie a signature to this request.
    fn with_request<T>(&self, act: impl FnOnce(&[&str]) -> T) -> T {
        let arguments = self.arguments.map_or("{}".into(), normalised);
        let Target { upstream, name, .. } = self.target;
        act(&["requestState", self.context.caller().name(), self.method.name(), upstream, name, &arguments])
    }

    fn sign(&self, state: &State) -> Json {
        let expiry = seconds(SystemTime::now() + STATE_LIFETIME);
        let token = self.with_request(|request| self.context.gateway.signer.sign(request, &(expiry, state)));
        match (state, self.context.gateway.store.replicas()) {
            (State::Parked(_), Some(replicas)) => replicas.label(&token).into(),
            _ => token.into(),
        }
    }

    fn verify(&self, token: &Json) -> Option<State> {
        let token = token.string()?;
        let gateway = &self.context.gateway;
        let token = gateway.store.replicas().map_or(&*token, |replicas| replicas.unlabelled(&token));
        let (expiry, state): (u64, State) =
            self.with_request(|request| gateway.signer.verify(request, token))?;
        (seconds(SystemTime::now()) < expiry).then_some(state)
    }

    /// Acts on the state that a request carries. Returns `None` if the request is to be sent upstream.
    pub fn resume(&self, params: &mut Object) -> Result<Option<Started>, RpcError> {
        let Some(token) = params.take("requestState").filter(|token| *token != Json::NULL) else {
            return Ok(None);
        };
        let invalid = || RpcError::invalid_params("requestState is altered, expired or from another request");
        match self.verify(&token).ok_or_else(invalid)? {
            State::Upstream(state) => {
                params.set("requestState", Json::parse(&state).unwrap_or(Json::NULL));
                Ok(None)
            }
            State::Parked(handle) => {
                let RequestContext { gateway, request_id, .. } = self.context;
                let Parked { running, question } = gateway.parked.take(&handle).ok_or_else(lost_call)?;
                let Some(answer) = params.take_object("inputResponses").object(PARKED_KEY) else {
                    return Ok(Some(
                        self.park(running, question).map_or_else(Started::Running, Started::Answered),
                    ));
                };
                debug!(%request_id, "the answer resumes a parked call");
                question.answer(Ok(answer));
                Ok(Some(Started::Running(running)))
            }
            State::Visits(count) => {
                let answers = params.take_object("inputResponses");
                let mut given = (0..count).filter_map(|number| answers.object(&visit_key(number)));
                if given.all(|answer| is_accepted(&answer)) {
                    return Ok(None);
                }
                if !self.method.has_tool_result() {
                    return Err(RpcError::invalid_params(DECLINED));
                }
                Ok(Some(Started::Answered(translate::text_result(DECLINED).with("isError", true))))
            }
        }
    }

    /// Sets a call aside until its question is answered, and returns the result that asks it. If there is
    /// no room, the question is refused and the call comes back.
    pub fn park(&self, running: RunningCall, question: Question) -> Result<Object, RunningCall> {
        let requests = Object::new().with(PARKED_KEY, input_request(question.kind, question.params.clone()));
        let RequestContext { gateway, request_id, .. } = self.context;
        let put =
            gateway.parked.put(self.context.caller(), Parked { running, question }, self.context.ended());
        let handle = put.map_err(|parked| parked.running)?;
        debug!(%request_id, "parked the call until the client answers");
        Ok(self.input_required(requests, &State::Parked(handle)))
    }

    fn input_required(&self, requests: Object, state: &State) -> Object {
        Object::new()
            .with("resultType", "input_required")
            .with("inputRequests", requests)
            .with("requestState", self.sign(state))
    }

    /// Signs a modern upstream's state, and turns a legacy one's demand to visit URLs into questions.
    pub fn conclude(&self, outcome: Outcome, client: Capabilities) -> Outcome {
        match outcome {
            Ok(mut result) if translate::asks_for_input(&result) => {
                if let Some(state) = result.take("requestState").filter(|state| *state != Json::NULL) {
                    result.set("requestState", self.sign(&State::Upstream(state.text().to_owned())));
                }
                Ok(result)
            }
            Err(CallError::Upstream(error)) if error.code() == code::URL_ELICITATION_REQUIRED => {
                self.ask_for_visits(error, client).map_err(CallError::Upstream)
            }
            outcome => outcome,
        }
    }

    fn ask_for_visits(&self, error: RpcError, client: Capabilities) -> Result<Object, RpcError> {
        let visits = error.members().object("data").and_then(|data| data.get("elicitations")?.items());
        let visits = visits.iter().flatten().filter_map(Json::object);
        let visits: Vec<_> = visits.map(|visit| visit.with("mode", "url")).collect();
        let Some(first) = visits.first() else { return Err(error) };
        let needs = Capabilities::needed_for(QuestionKind::Elicitation, first);
        if !client.contains(needs) {
            let data = Object::new().with("requiredCapabilities", needs.to_json());
            return Err(error.with_code(code::MISSING_CAPABILITY).with_data(data));
        }
        let mut requests = Object::new();
        for (number, visit) in visits.iter().enumerate() {
            requests.push(&visit_key(number), input_request(QuestionKind::Elicitation, visit.clone()));
        }
        Ok(self.input_required(requests, &State::Visits(visits.len())))
    }
}

/// Sorts the members of the arguments, since a client may serialise them differently in the next round.
fn normalised(arguments: &Json) -> String {
    let small = Some(arguments).filter(|arguments| arguments.text().len() <= MAX_NORMALISED);
    let Some(mut value) = small.and_then(Json::read::<Value>) else { return arguments.text().to_owned() };
    value.sort_all_objects();
    value.to_string()
}

pub fn lost_call() -> RpcError {
    RpcError::invalid_params(
        "The call that this requestState belongs to has been answered, has expired or was lost in a restart",
    )
}

fn visit_key(number: usize) -> String {
    format!("visit-{number}")
}

pub fn is_accepted(answer: &Object) -> bool {
    answer.string("action").as_deref() == Some("accept")
}

pub fn input_request(kind: QuestionKind, mut params: Object) -> Object {
    params.take("elicitationId");
    Object::new().with("method", kind.method()).with("params", params)
}
