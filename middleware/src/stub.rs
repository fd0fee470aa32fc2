//! Services for the layers' tests to wrap.

use futures_util::{StreamExt, stream};
use portico_protocol::{Call, CallError, CallService, Caller, Event, Object, Outcome, Reply};
use tower::service_fn;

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
            tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
            Event::Done(Ok(Object::new()))
        });
        Reply::starting_with(Event::Progress(Object::new()), || done.boxed())
    }))
}

/// A call to the upstream `up` by a caller under the entry `team`.
pub fn call_by(caller: &str) -> Call {
    Call { caller: Caller::under(caller, Some("team")), ..Call::example("up", "tool") }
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
pub async fn recorded<F: Future<Output = ()>>(
    act: impl FnOnce(portico_telemetry::journal::Journal) -> F,
) -> Vec<serde_json::Value> {
    let folder = tempfile::tempdir().unwrap();
    let (journal, writer) =
        portico_telemetry::journal::Journal::open(Some(folder.path().join("calls.jsonl")), u64::MAX).unwrap();
    act(journal).await;
    drop(writer);
    let text = std::fs::read_to_string(folder.path().join("calls.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
