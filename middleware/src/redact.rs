//! Takes secrets out of replies: results, errors, and all that comes before them. A call that would write
//! the marker of a secret back in its place is refused.
//!
//! ```
//! use portico_middleware::redact::RedactLayer;
//! use portico_protocol::{Call, CallService, Object, Reply, redact::{MARKER, Redactor}};
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! const SECRET: &str = "ghp_4fJ9x2LmQ7";
//! let redactor = Redactor::new(&[SECRET.into()], &[], &[], true).unwrap();
//! let leaky = CallService::new(service_fn(async |_| Ok(Reply::Result(Object::new().with("token", SECRET)))));
//! let reply = RedactLayer::new(redactor.into()).layer(leaky).oneshot(Call::example("github", "env")).await;
//!
//! assert!(matches!(reply, Ok(Reply::Result(result)) if result.string("token").unwrap() == MARKER));
//! # }
//! ```

use std::sync::Arc;

use futures_util::StreamExt;
use portico_protocol::{
    Call, CallError, Event, Method, Object, Outcome, Refusal, RefusalReason, Reply, RpcError, code, meta,
    redact::{MARKER, Redactor, holds_marker},
};
use portico_runtime::offload_if;

use crate::{CallFuture, CallLayer, Concern, Inner, common::layer::ended};

/// A larger message is redacted on another thread, because that may take milliseconds.
const OFFLOAD_BYTES: usize = 2 << 20;
/// The same where there are patterns. One with `\b` takes tens of nanoseconds for each byte of text that is not ASCII.
const OFFLOAD_BYTES_WITH_PATTERNS: usize = 32 << 10;

/// Applies [`Redact`].
pub type RedactLayer = CallLayer<Redact>;

/// The secrets to look for.
#[derive(Debug)]
pub struct Redact(Arc<Redactor>);

impl RedactLayer {
    /// A layer that applies this redactor.
    pub fn new(redactor: Arc<Redactor>) -> Self {
        Redact(redactor).into()
    }
}

impl Concern for Redact {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let redactor = self.0.for_caller(&call.caller);
        if let Ok(target) = &call.target
            && !target.is_gateways()
            && redactor.marks_content()
            && holds_marker(&call.params)
        {
            tracing::debug!(request_id = %call.request_id, "refused the call: its arguments hold a redaction marker");
            return ended(refuse_marker(call.method, &target.upstream));
        }
        let is_skill_file = call.target.as_ref().is_ok_and(|target| target.is_skill_file);
        let reply = inner.call(call);
        if self.0.is_idle() {
            return reply;
        }
        Box::pin(async move {
            let reply = match reply.await {
                Ok(Reply::Stream(events)) => {
                    let redactor = Arc::new(redactor);
                    Ok(Reply::Stream(
                        events.then(move |event| redact_event(Arc::clone(&redactor), event)).boxed(),
                    ))
                }
                Ok(Reply::Result(result)) => redact_outcome(redactor, Ok(result)).await.map(Reply::Result),
                Err(error) => redact_outcome(redactor, Err(error)).await.map(Reply::Result),
            };
            if is_skill_file { Reply::finally(reply, withhold_if_redacted) } else { reply }
        })
    }
}

async fn redact_outcome(redactor: Redactor, outcome: Outcome) -> Outcome {
    let is_slow = is_slow(&redactor, payload_of(&outcome));
    offload_if(is_slow, move || redactor.outcome(outcome)).await
}

async fn redact_event(redactor: Arc<Redactor>, mut event: Event) -> Event {
    let payload = match &event {
        Event::Progress(params) | Event::Log(params) | Event::Other(_, params) => Some(params),
        Event::Question(question) => Some(&question.params),
        Event::Task(report) => Some(&report.state),
        Event::Done(outcome) => payload_of(outcome),
        Event::Relayed(_) => None,
    };
    let is_slow = is_slow(&redactor, payload);
    let redact = move || {
        redactor.event(&mut event);
        event
    };
    offload_if(is_slow, redact).await
}

/// The part of an outcome that an upstream has written.
fn payload_of(outcome: &Outcome) -> Option<&Object> {
    match outcome {
        Ok(result) => Some(result),
        Err(CallError::Upstream(error)) => Some(error.members()),
        Err(_) => None,
    }
}

fn is_slow(redactor: &Redactor, payload: Option<&Object>) -> bool {
    let bytes = payload.map_or(0, Object::size);
    bytes > OFFLOAD_BYTES || bytes > OFFLOAD_BYTES_WITH_PATTERNS && redactor.has_patterns()
}

/// A client would discard the changed file without being able to say why.
fn withhold_if_redacted(outcome: Outcome) -> Outcome {
    let result = outcome?;
    if result.object("_meta").is_some_and(|own| own.flag(meta::REDACTED)) {
        let why = "This file of a skill is withheld: it holds a secret, and without that it would not match its digest";
        return Err(CallError::Upstream(RpcError::new(code::INTERNAL_ERROR, why)));
    }
    Ok(result)
}

#[cold]
fn refuse_marker(method: Method, upstream: &Arc<str>) -> Outcome {
    let explanation = format!(
        "This call was not made, because its arguments hold {MARKER}. That marker stands for a secret which the \
         gateway took out of an earlier result, and writing it back would destroy the secret. Change only the parts \
         that do not hold the marker, or ask the user to make this change."
    );
    if !method.has_tool_result() {
        return Err(CallError::invalid_params(explanation));
    }
    Ok(Refusal::new(RefusalReason::RedactedArgument, upstream, explanation).to_tool_result())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use portico_protocol::{CallService, Caller, Question, QuestionKind};
    use tower::{Layer, ServiceExt, service_fn};

    use super::*;

    const SECRET: &str = "s3cr3t-s3cr3t";

    #[test]
    fn a_long_search_for_patterns_waits_for_another_thread_and_a_short_one_does_not() {
        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let (release, held) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || held.recv());
        let redactor = Redactor::new(&[], &[], &[r"\bID-\d+\b".into()], true).unwrap();
        let redact = |padding| {
            let result = Object::new().with("message", "ID-7 ".to_owned() + &"é".repeat(padding));
            let redacted = redact_outcome(redactor.for_caller(&Caller::anonymous()), Ok(result));
            redacted.map(|result| result.unwrap().string("message").unwrap().starts_with(MARKER)).boxed()
        };
        runtime.block_on(async {
            let mut long = redact(OFFLOAD_BYTES_WITH_PATTERNS);
            assert_eq!((&mut long).now_or_never(), None);
            assert_eq!(redact(10).now_or_never(), Some(true));
            drop(release);
            assert!(long.await);
        });
    }

    #[tokio::test]
    async fn every_message_of_a_reply_is_redacted_and_the_result_says_so() {
        let stub = CallService::new(service_fn(|_| async {
            let leak = || Object::new().with("message", SECRET);
            let events = [
                Event::Progress(leak()),
                Event::Log(leak()),
                Event::Question(Question::new(QuestionKind::Elicitation, leak()).0),
                Event::Done(Ok(leak())),
            ];
            Ok(Reply::Stream(futures_util::stream::iter(events).boxed()))
        }));
        let layer = RedactLayer::new(Arc::new(Redactor::new(&[SECRET.into()], &[], &[], true).unwrap()));
        let Ok(Reply::Stream(events)) = layer.layer(stub).oneshot(Call::example("up", "tool")).await else {
            panic!("no stream")
        };
        let events: Vec<_> = events.map(|event| format!("{event:?}")).collect().await;
        assert!(
            events.iter().all(|event| event.contains(&format!(r#"{{"message":"{MARKER}""#))),
            "{events:?}"
        );
        assert!(events[3].contains(r#""_meta":{"portico/redacted":true}"#));
    }
}
