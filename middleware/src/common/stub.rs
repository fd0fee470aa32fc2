//! Services for the layers' tests to wrap.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use portico_protocol::{
    Call, CallError, CallService, CallSettings, Caller, Event, Limits, Object, Outcome, Reply,
};
use portico_telemetry::journal::Journal;
use tower::{Layer, ServiceExt, service_fn};

use super::{
    layer::Concern,
    limiter::{Capacity, LimitScope, Limiters, ScopedLimiters},
};

/// A service that answers each call with what `answer` makes of it.
pub fn answering(answer: impl Fn(Call) -> Outcome + Clone + Send + Sync + 'static) -> CallService {
    CallService::new(service_fn(move |call| std::future::ready(answer(call).map(Reply::Result))))
}

pub fn succeeding() -> CallService {
    answering(|_| Ok(Object::new()))
}

/// A service that reports progress, then takes `seconds` to finish.
pub fn streaming(seconds: u64) -> CallService {
    CallService::new(service_fn(move |_| async move {
        let done = stream::once(async move {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Event::Done(Ok(Object::new()))
        });
        Reply::starting_with(Event::Progress(Object::new()), || done.boxed())
    }))
}

/// A call to the upstream `up` by a caller under the entry `team`.
pub fn call_by(caller: &str) -> Call {
    Call { caller: Caller::with_entry(caller, Some("team")), ..Call::example("up", "tool") }
}

/// `inner` behind the limits of the entry `team`, and then those of the upstream `up`.
pub fn limited<C: Capacity>(
    limiters: &Arc<Limiters<C>>,
    caller: Limits,
    upstream: Limits,
    queue_timeout: Duration,
    inner: CallService,
) -> CallService
where
    ScopedLimiters<C>: Concern,
{
    let callers = LimitScope::Caller {
        by_entry: [("team".into(), caller)].into_iter().collect(),
        queue_timeouts: Default::default(),
        queue_timeout,
    };
    let layers = (limiters.layer(callers), limiters.layer(LimitScope::Upstream));
    let settings = CallSettings { limits: upstream, queue_timeout, ..CallSettings::default() };
    let target = Call::example_with("up", "tool", settings).target;
    CallService::new(layers.layer(inner).map_request(move |call| Call { target: target.clone(), ..call }))
}

pub async fn outcome(reply: Result<Reply, CallError>) -> Outcome {
    match reply? {
        Reply::Result(result) => Ok(result),
        Reply::Stream(events) => match events.collect::<Vec<_>>().await.pop() {
            Some(Event::Done(outcome)) => outcome,
            last => panic!("the stream ended in {last:?}"),
        },
    }
}

/// The lines of a file, once its journal has been used and closed.
pub async fn recorded<F: Future<Output = ()>>(act: impl FnOnce(Journal) -> F) -> Vec<serde_json::Value> {
    let folder = tempfile::tempdir().unwrap();
    let (journal, writer) = Journal::open(Some(folder.path().join("calls.jsonl")), u64::MAX).unwrap();
    act(journal).await;
    drop(writer);
    let text = std::fs::read_to_string(folder.path().join("calls.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
