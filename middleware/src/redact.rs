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
    Call, CallError, Method, Outcome, Refusal, RefusalReason, Reply, RpcError, code, meta,
    redact::{MARKER, Redactor, holds_marker},
};

use crate::{CallFuture, CallLayer, Concern, Inner, common::layer::ended};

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
                    let redacted = move |mut event| {
                        redactor.event(&mut event);
                        event
                    };
                    Ok(Reply::Stream(events.map(redacted).boxed()))
                }
                Ok(Reply::Result(result)) => redactor.outcome(Ok(result)).map(Reply::Result),
                Err(error) => Err(redactor.error(error)),
            };
            if is_skill_file { Reply::finally(reply, withhold_if_redacted) } else { reply }
        })
    }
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
    use portico_protocol::{CallService, Event, Object, Question, QuestionKind};
    use tower::{Layer, ServiceExt, service_fn};

    use super::*;

    const SECRET: &str = "s3cr3t-s3cr3t";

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
