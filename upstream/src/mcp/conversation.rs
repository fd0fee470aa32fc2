//! One call as its upstream sees it, which may be several requests. This is the upstream edge of the
//! bridge between the eras.

use std::{sync::Arc, time::Duration};

use async_stream::stream;
use futures_util::Stream;
use portico_protocol::{
    Answer, Call, CallError, Capabilities, Era, Event, FailureReason, Incident, Json, Object, Outcome,
    Question, QuestionKind, RpcError, Target, UpstreamFailure, code, printable, translate,
};

use crate::mcp::{
    errors,
    link::{Link, Outgoing},
    progress::Progress,
};

/// How often a modern upstream may come back for more input during one legacy call.
const MAX_ROUNDS: usize = 32;
/// Between rounds that ask nothing, in which the upstream only wants to be called again.
const POLL_PAUSE: Duration = Duration::from_millis(250);

const CLIENT_LACKS_CAPABILITY: &str = "refused: the client lacks this capability; with `instance: per_caller` an upstream is offered only what its client has";

/// What a conversation needs of the running upstream that it is held with.
pub trait LinkSource: Send + Sync {
    /// The upstream's name.
    fn name(&self) -> &Arc<str>;
    /// What the configuration lets the upstream ask of clients.
    fn permitted(&self) -> Capabilities;
    fn serves_one_caller(&self) -> bool;
    /// The link for a call, after one attempt to start the upstream if that is what it takes.
    fn link(&self, call: &Call) -> impl Future<Output = Result<Arc<Link>, CallError>> + Send;
    /// Notes that the upstream's tools are no longer as they were listed.
    fn tools_are_stale(&self);
    fn call_ended(&self, call: &Call, outcome: &Outcome);
}

/// The events of a call, ending in [`Event::Done`].
pub fn converse(
    instance: impl LinkSource,
    mut call: Call,
    target: Arc<Target>,
) -> impl Stream<Item = Event> + Send {
    stream! {
        let capabilities = instance.permitted().and(call.client.capabilities);
        let (mut rounds, mut resent) = (0, false);
        let mut progress = Progress::default();
        let mut outcome = loop {
            let link = match instance.link(&call).await {
                Ok(link) => link,
                Err(error) => break Err(error),
            };
            if instance.serves_one_caller() && call.method.takes_input() {
                for question in link.take_held().into_iter().filter(|question| capabilities.has(question.needs())) {
                    let settled = question.settled();
                    yield Event::Question(question);
                    settled.await;
                    Box::pin(link.let_answers_settle()).await;
                }
            }
            if let Some(level) = call.client.log_level {
                Box::pin(link.lower_log_level(level)).await;
            }
            if link.era() == Era::Legacy {
                call.params.take("inputResponses");
                call.params.take("requestState");
            }

            let mut refused = None;
            let outcome = match link.request(Outgoing::relayed(link.era(), &call, &target, capabilities)) {
                Ok(mut exchange) => loop {
                    match exchange.next().await {
                        Event::Done(outcome) => break outcome,
                        Event::Progress(_) if !call.wants_progress => {}
                        Event::Progress(params) => yield Event::Progress(progress.carry_on(params)),
                        Event::Question(question) if !capabilities.has(question.needs()) => {
                            Incident::ServerRequestDropped.report(instance.name(), question.kind.method(), CLIENT_LACKS_CAPABILITY);
                            refused = undeclared(question.kind, &question.params, &call).or(refused);
                        }
                        Event::Log(params) if !call.client.wants_log(&params) => {}
                        event => yield event,
                    }
                },
                Err(error) => Err(error),
            };

            let mut asking = match judge(outcome, &instance, &link, &call, capabilities, refused) {
                Step::Finish(outcome) => break outcome,
                Step::Resend(error) if resent => break Err(error),
                Step::Resend(_) => {
                    resent = true;
                    continue;
                }
                Step::QuestionKind(_) if rounds == MAX_ROUNDS => break Err(bad_response(&instance, format!("still asks for input after {MAX_ROUNDS} rounds"))),
                Step::QuestionKind(asking) => asking,
            };
            rounds += 1;
            progress.begin_round();
            let mut responses = Object::new();
            let mut requests = std::mem::take(&mut asking.requests).into_iter();
            let refused = loop {
                let Some((key, ask, params)) = requests.next() else { break None };
                let (question, answered) = Question::new(ask, params);
                if capabilities.has(question.needs()) {
                    yield Event::Question(question);
                } else {
                    Incident::ServerRequestDropped.report(instance.name(), ask.method(), "refused: it was not offered this capability");
                    drop(question);
                }
                let answer: Answer = answered.await;
                match answer {
                    Ok(answer) => responses.push(&key, answer),
                    // A retry has no way to carry an error.
                    Err(error) => break Some(bad_response(&instance, format!("needs {}, which the client refused: {error}", ask.method()))),
                }
            };
            if let Some(error) = refused {
                break Err(error);
            }
            if responses.is_empty() {
                tokio::time::sleep(POLL_PAUSE).await;
            }
            asking.prepare_retry(&mut call.params, responses);
        };
        if let Err(CallError::Failed(failure)) = &mut outcome {
            // Whatever became of this request, an earlier round of the call has run.
            failure.sent |= rounds > 0;
        }
        instance.call_ended(&call, &outcome);
        yield Event::Done(outcome);
    }
}

enum Step {
    Finish(Outcome),
    /// The link went away before the upstream took the request, so it can go on the next.
    Resend(CallError),
    /// The gateway has to gather input and repeat the request.
    QuestionKind(InputRequired),
}

/// `refused` is the capability for want of which a legacy upstream's question was refused during this request.
fn judge(
    outcome: Outcome,
    instance: &impl LinkSource,
    link: &Link,
    call: &Call,
    capabilities: Capabilities,
    refused: Option<Capabilities>,
) -> Step {
    let mut result = match outcome {
        Err(error @ CallError::Failed(UpstreamFailure { sent: false, .. })) if link.is_closed() => {
            return Step::Resend(error);
        }
        Err(CallError::Upstream(error)) => {
            if error.code() == code::HEADER_MISMATCH && link.era() == Era::Modern {
                instance.tools_are_stale();
            }
            // A server that cannot do without the answer fails in general terms, or repeats the refusal.
            if let (Some(needed), code::INTERNAL_ERROR | code::METHOD_NOT_FOUND) = (refused, error.code()) {
                return Step::Finish(Err(missing_capability(needed)));
            }
            return Step::Finish(errors::outcome(error, link.server(), call));
        }
        Ok(result) if link.era() == Era::Legacy => return Step::Finish(Ok(without_result_type(result))),
        Err(error) => return Step::Finish(Err(error)),
        Ok(result) => result,
    };
    let is_modern_client = call.client.revision.era() == Era::Modern;
    let kind = result.string("resultType").filter(|kind| kind != "complete").map(|kind| kind.into_owned());
    match kind.as_deref() {
        None => {
            if !is_modern_client {
                translate::from_modern(&mut result);
            }
            Step::Finish(Ok(result))
        }
        Some("input_required") if call.method.takes_input() => match InputRequired::parse(&result) {
            // A modern client takes its own turns, so long as it is asked nothing that it should not be.
            Some(asking) if is_modern_client && asking.is_within(capabilities) => Step::Finish(Ok(result)),
            Some(asking) => match asking.undeclared(call) {
                Some(needed) => {
                    Incident::ServerRequestDropped.report(
                        instance.name(),
                        "",
                        "refused: the client lacks this capability",
                    );
                    Step::Finish(Err(missing_capability(needed)))
                }
                None => Step::QuestionKind(asking),
            },
            None => Step::Finish(Err(bad_response(instance, "asked for input of an unknown kind".into()))),
        },
        Some(other) => Step::Finish(Err(bad_response(
            instance,
            format!("answered with the resultType {}", printable(other, 50)),
        ))),
    }
}

/// To a legacy server the member means nothing, but a modern client would obey it.
fn without_result_type(mut result: Object) -> Object {
    result.take("resultType");
    result
}

fn bad_response(instance: &impl LinkSource, detail: String) -> CallError {
    UpstreamFailure::new(instance.name(), FailureReason::BadResponse, detail, true).into()
}

/// The capability that a modern client has not declared for a question, unless the gateway can decline that in its place.
fn undeclared(ask: QuestionKind, params: &Object, call: &Call) -> Option<Capabilities> {
    let needed = Capabilities::needed_for(ask, params);
    let could_be_asked = call.client.revision.era() == Era::Modern && call.method.takes_input();
    (could_be_asked && ask.refusal().is_err() && !call.client.capabilities.has(needed)).then_some(needed)
}

fn missing_capability(needed: Capabilities) -> CallError {
    let error = RpcError::new(
        code::MISSING_CAPABILITY,
        "This request needs a capability that the client did not declare",
    );
    CallError::Upstream(error.with_data(Object::new().with("requiredCapabilities", needed.to_json())))
}

struct InputRequired {
    requests: Vec<(String, QuestionKind, Object)>,
    state: Option<Json>,
}

impl InputRequired {
    fn parse(result: &Object) -> Option<Self> {
        let requests = result.object("inputRequests").unwrap_or_default();
        let requests = requests.iter().map(|(key, request)| {
            let request = request.object()?;
            Some((
                key.to_owned(),
                QuestionKind::parse(&request.string("method")?)?,
                request.object("params").unwrap_or_default(),
            ))
        });
        Some(Self {
            requests: requests.collect::<Option<_>>()?,
            state: result.get("requestState").filter(|state| **state != Json::NULL).cloned(),
        })
    }

    fn is_within(&self, capabilities: Capabilities) -> bool {
        self.requests.iter().all(|(_, ask, params)| capabilities.has(Capabilities::needed_for(*ask, params)))
    }

    fn undeclared(&self, call: &Call) -> Option<Capabilities> {
        self.requests
            .iter()
            .filter_map(|(_, ask, params)| undeclared(*ask, params, call))
            .reduce(Capabilities::or)
    }

    fn prepare_retry(self, params: &mut Object, responses: Object) {
        params.take("inputResponses");
        params.take("requestState");
        params.set_unless_empty("inputResponses", responses);
        if let Some(state) = self.state {
            params.set("requestState", state);
        }
    }
}
