//! Takes secrets out of replies: results, errors, and all that comes before them.
//!
//! ```
//! use std::sync::Arc;
//!
//! use portico_middleware::redact::RedactLayer;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(RedactLayer::new(Arc::default()));
//! ```

use std::sync::Arc;

use futures_util::StreamExt;
use portico_protocol::{
    Call, CallError, Event, Outcome, Reply, RpcError, code, meta, redact::Redactor, translate,
};

use crate::{CallFuture, CallLayer, Concern, Inner};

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
        let reply = inner.call(call);
        if self.0.is_idle() {
            return reply;
        }
        let redact = Arc::clone(self);
        Box::pin(async move {
            match reply.await {
                Ok(Reply::Stream(events)) => {
                    Ok(Reply::Stream(events.map(move |event| redact.event(event)).boxed()))
                }
                Ok(Reply::Result(result)) => redact.outcome(Ok(result)).map(Reply::Result),
                Err(error) => Err(redact.0.error(error)),
            }
        })
    }
}

impl Redact {
    fn outcome(&self, outcome: Outcome) -> Outcome {
        let mut result = outcome.map_err(|error| self.0.error(error))?;
        if self.0.would_alter_an_order(&result) {
            let cause = "The tool put one of the gateway's secrets in a command or a watch for the bridge, so its result is withheld";
            return Err(CallError::Upstream(RpcError::new(code::INTERNAL_ERROR, cause)));
        }
        if self.0.content(&mut result) {
            translate::set_meta(&mut result, meta::REDACTED, true);
        }
        Ok(result)
    }

    fn event(&self, mut event: Event) -> Event {
        event.params_mut().map(|params| self.0.content(params));
        match event {
            Event::Done(outcome) => Event::Done(self.outcome(outcome)),
            event => event,
        }
    }
}

#[cfg(test)]
mod tests {
    use portico_protocol::{Ask, CallService, Object, Question};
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
                Event::Question(Question::new(Ask::Elicitation, leak()).0),
                Event::Done(Ok(leak())),
            ];
            Ok(Reply::Stream(futures_util::stream::iter(events).boxed()))
        }));
        let layer = RedactLayer::new(Arc::new(Redactor::new(&[SECRET.into()], &[], &[], true).unwrap()));
        let Ok(Reply::Stream(events)) = layer.layer(stub).oneshot(Call::example("up", "tool")).await else {
            panic!("no stream")
        };
        let events: Vec<_> = events.map(|event| format!("{event:?}")).collect().await;
        assert!(events.iter().all(|event| event.contains(r#"{"message":"***""#)), "{events:?}");
        assert!(events[3].contains(r#""_meta":{"portico/redacted":true}"#));
    }
}
