//! Writes one journal line for each call, whatever its fate, and never its arguments or its result.
//!
//! ```
//! use std::sync::Arc;
//!
//! use portico_middleware::{audit::AuditLayer, journal::Journal};
//! use tower::ServiceBuilder;
//!
//! let (journal, _writer) = Journal::open(None, u64::MAX)?;
//! let stack = ServiceBuilder::new().layer(AuditLayer::new(journal, Arc::default()));
//! # Ok::<(), std::io::Error>(())
//! ```

use std::{borrow::Cow, sync::Arc, time::SystemTime};

use portico_protocol::{Call, CallError, Json, Method, Object, Outcome, code, redact::Redactor};
use portico_telemetry::journal::{Journal, Time};
use serde::Serialize;
use tower::ServiceExt;

use crate::{CallFuture, CallLayer, Concern, Inner, layer::observed};

/// Stands as the upstream of a call that has none.
pub(crate) const UNROUTED: &str = "(unrouted)";
const MAX_NAME: usize = 200;
const MAX_ERROR: usize = 1000;

/// Applies [`Audit`].
pub type AuditLayer = CallLayer<Audit>;

/// The journal, and what to keep out of it.
#[derive(Debug)]
pub struct Audit {
    journal: Journal,
    redactor: Arc<Redactor>,
}

impl AuditLayer {
    /// A layer that writes to this journal.
    pub fn new(journal: Journal, redactor: Arc<Redactor>) -> Self {
        Audit { journal, redactor }.into()
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: Time,
    upstream: &'a str,
    method: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<Cow<'a, str>>,
    caller: &'a str,
    via: &'a str,
    request_id: Cow<'a, str>,
    duration_ns: u64,
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u16>,
    request_bytes: u64,
    result_bytes: u64,
}

impl Concern for Audit {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let (audit, request_bytes, facts) = (Arc::clone(self), call.params.size(), call.without_payload());
        let transfer = call.relayed.as_ref().map(|relayed| Arc::clone(&relayed.transfer));
        let record = move |outcome: &Outcome| {
            let of_messages =
                || [request_bytes, outcome.as_ref().map_or(0, Object::size)].map(|size| size as u64);
            audit.record(&facts, transfer.map_or_else(of_messages, |transfer| transfer.bytes()), outcome);
        };
        // A call that a cap has refused holds no place, so any number of them could pile up here.
        if !self.journal.is_behind() || matches!(call.target, Err(CallError::Limited(_))) {
            return observed(inner.call(call), record);
        }
        let (journal, inner) = (self.journal.clone(), inner.clone());
        let patiently = async move {
            journal.caught_up().await;
            inner.oneshot(call).await
        };
        observed(patiently, record)
    }
}

impl Audit {
    /// Redacted first, so that no secret is cut beyond recognition.
    fn bounded<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        let text = self.redactor.text(text);
        if text.len() <= limit {
            text
        } else {
            format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
        }
    }

    fn record(&self, call: &Call, [request_bytes, result_bytes]: [u64; 2], outcome: &Outcome) {
        // A resource's URI is an argument in all but name, so it stays out.
        let asked_for =
            call.asked_for.as_ref().filter(|_| matches!(call.method, Method::CallTool | Method::GetPrompt));
        let tool = call.listed_name().map(Cow::Borrowed).or_else(|| asked_for.and_then(Json::string));
        let status = outcome
            .as_ref()
            .ok()
            .filter(|_| call.method == Method::Relay)
            .and_then(|result| result.get("status")?.read());
        let error = match outcome {
            Ok(result) => result.flag("isError").then(|| {
                status.map_or("The tool reported an error".into(), |status| format!("HTTP {status}"))
            }),
            Err(CallError::Unknown(error)) if error.code() == code::RESOURCE_NOT_FOUND => {
                Some("Resource not found".into())
            }
            Err(error) => Some(error.to_string()),
        };
        let (client, duration) = (call.client.label(), call.received.elapsed());
        self.journal.append(&Line {
            time: Time(SystemTime::now()),
            upstream: call.upstream().map_or(UNROUTED, |upstream| upstream),
            method: call.method.name(),
            tool: tool.as_deref().map(|tool| self.bounded(tool, MAX_NAME)),
            client: client.as_deref().map(|client| self.bounded(client, MAX_NAME)),
            caller: call.caller.name(),
            via: call.via.name(),
            request_id: self.redactor.text(call.request_id.as_str()),
            duration_ns: u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX),
            ok: error.is_none(),
            error: error.as_deref().map(|error| self.bounded(error, MAX_ERROR)),
            request_bytes,
            result_bytes,
            status,
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use portico_protocol::ListKind;
    use portico_runtime::Quota;
    use portico_telemetry::journal::MAX_BACKLOG;
    use serde_json::json;
    use tower::Layer;

    use super::*;
    use crate::{stub, stub::recorded};

    fn layer(journal: Journal) -> AuditLayer {
        AuditLayer::new(journal, Arc::new(Redactor::new(&["hunter2".into()], &[], &[], true).unwrap()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_streamed_call_gets_one_line_when_it_ends_or_is_dropped() {
        let lines = recorded(|journal| async {
            let service = layer(journal).layer(stub::streaming(2));
            stub::outcome(service.clone().oneshot(Call::example("up", "tool")).await).await.unwrap();
            drop(service.oneshot(Call::example("up", "tool")).await);
        });
        let [done, dropped] = &lines.await[..] else { panic!("not two lines") };
        let keys: Vec<_> = done.as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(
            keys.join(" "),
            "time upstream method tool caller via request_id duration_ns ok request_bytes result_bytes"
        );
        assert_eq!(
            (&done["ok"], &done["duration_ns"], &done["result_bytes"]),
            (&json!(true), &json!(2_000_000_000), &json!(2))
        );
        assert_eq!((&dropped["ok"], &dropped["error"]), (&json!(false), &json!("The call was cancelled")));
    }

    #[test]
    fn a_call_waits_for_a_journal_that_is_behind_unless_it_has_been_refused() {
        let journal = Journal::unwritten();
        journal.append_line(&vec![b'\n'; MAX_BACKLOG + 1]);
        let service = layer(journal).layer(stub::answering(|call| call.target.map(|_| Object::new())));
        let call = Call::example("up", "tool");
        let refused = Call { target: Err(Quota::new("max_calls", 0).refuse().into()), ..call.clone() };
        let has_ended = |call| service.clone().oneshot(call).now_or_never().is_some();
        assert_eq!([has_ended(call), has_ended(refused)], [false, true]);
    }

    #[tokio::test]
    async fn an_unknown_resources_uri_stays_out() {
        let missing = stub::answering(|_| Err(CallError::unknown(ListKind::Resources, "file:///diary")));
        let lines = recorded(|journal| async {
            drop(layer(journal).layer(missing).oneshot(Call::example("up", "tool")).await)
        });
        assert_eq!(lines.await[0]["error"], "Resource not found");
    }

    #[tokio::test]
    async fn a_clients_text_can_neither_forge_nor_bloat_a_line() {
        let name = format!("hunter2\"}}\n{{\"ok\":true,\"x\":\"{}", "é".repeat(100_000));
        let mut call = Call {
            target: Err(CallError::unknown(ListKind::Tools, &name)),
            asked_for: Some(name.as_str().into()),
            ..Call::example("up", "tool")
        };
        call.client.info = Some(Json::of(&json!({"name": name})));
        let lines = recorded(|journal| async {
            drop(
                layer(journal)
                    .layer(stub::answering(|call| Err(call.target.unwrap_err())))
                    .oneshot(call)
                    .await,
            )
        });
        let [line] = &lines.await[..] else { panic!("not one line") };
        assert_eq!((&line["upstream"], &line["ok"]), (&json!(UNROUTED), &json!(false)));
        assert!(line.to_string().len() < 2000 && !line.to_string().contains("hunter2"), "{line}");
    }
}
