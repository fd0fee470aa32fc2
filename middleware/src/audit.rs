//! Writes one journal line for each call, whatever its fate, and never its arguments or its result. The line ends
//! with the notes that inner layers have left in the call's [`record`](Call::record). Each call is also counted for the
//! daily totals, here so that those have the journal's names and times.
//!
//! ```
//! use portico_middleware::audit::AuditLayer;
//! use portico_protocol::{Call, CallService, Object, Reply};
//! use portico_telemetry::journal::Journal;
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let file = tempfile::NamedTempFile::new().unwrap();
//! let (journal, writer) = Journal::open(Some(file.path().into()), u64::MAX).unwrap();
//! let inner = CallService::new(service_fn(async |call: Call| {
//!     call.record.note("rule", "reads are free");
//!     Ok(Reply::Result(Object::new()))
//! }));
//! let service = AuditLayer::new(journal, Default::default(), Default::default()).layer(inner);
//! service.oneshot(Call::example("github", "search")).await.unwrap();
//!
//! drop(writer);
//! let line = std::fs::read_to_string(file.path()).unwrap();
//! assert!(line.contains(r#""tool":"search""#) && line.contains(r#""rule":"reads are free""#));
//! # }
//! ```

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::SystemTime};

use portico_protocol::{Call, CallError, Json, Object, Outcome, code, redact::Redactor};
use portico_telemetry::journal::{Journal, Time};
use portico_usage::{Counter, Labels};
use serde::Serialize;
use tower::ServiceExt;

use crate::{
    CallFuture, CallLayer, Concern, Inner,
    common::{layer::observed, outcome::OutcomeKind},
};

const MAX_NAME_BYTES: usize = 200;
const MAX_ERROR_BYTES: usize = 1000;

/// Applies [`Audit`].
pub type AuditLayer = CallLayer<Audit>;

/// The journal and the totals, and what to keep out of them.
#[derive(Debug)]
pub struct Audit {
    journal: Journal,
    usage: Counter,
    redactor: Arc<Redactor>,
}

impl AuditLayer {
    /// A layer that writes to this journal.
    pub fn new(journal: Journal, usage: Counter, redactor: Arc<Redactor>) -> Self {
        Audit { journal, usage, redactor }.into()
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
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<&'a str>,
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
    #[serde(flatten)]
    notes: BTreeMap<&'static str, String>,
}

impl Concern for Audit {
    fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
        let audit = Arc::clone(self);
        let request_bytes = call.params.size();
        let summary = call.without_payload();
        let transfer = call.relayed.as_ref().map(|relayed| Arc::clone(&relayed.transfer));
        let record = move |outcome: &Outcome| {
            let of_messages =
                || [request_bytes, outcome.as_ref().map_or(0, Object::size)].map(|size| size as u64);
            audit.record(&summary, transfer.map_or_else(of_messages, |transfer| transfer.bytes()), outcome);
        };
        // A call that a quota has refused holds no permit, so any number of them could pile up if they waited.
        if !self.journal.is_behind() || matches!(call.target, Err(CallError::Limited(_))) {
            return observed(inner.call(call), record);
        }
        tracing::debug!(request_id = %call.request_id, "waiting for the journal to catch up");
        let journal = self.journal.clone();
        let inner = inner.clone();
        let reply = async move {
            journal.caught_up().await;
            inner.oneshot(call).await
        };
        observed(reply, record)
    }
}

impl Audit {
    /// Redacts a text and then shortens it. In the other order, a cut could leave part of a secret unrecognised.
    fn bounded<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        let text = self.redactor.text(text);
        if text.len() <= limit {
            return text;
        }
        format!("{}…", &text[..text.floor_char_boundary(limit)]).into()
    }

    fn record(&self, call: &Call, [request_bytes, result_bytes]: [u64; 2], outcome: &Outcome) {
        // A resource's URI is an argument in all but name, so it stays out.
        let asked_for = call.method.listed_kind().and(call.asked_for.as_ref());
        let forbidden = call.forbidden.as_deref();
        let own_name = call.listed_name().or(call.method.listed_kind().and(forbidden).map(|it| &*it.name));
        let tool = own_name.map(Cow::Borrowed).or_else(|| asked_for.and_then(Json::string));
        let relayed = outcome.as_ref().ok().filter(|_| call.method.is_relayed());
        let status = relayed.and_then(|result| result.get("status")?.read());
        let error = match outcome {
            Ok(result) => result.flag("isError").then(|| {
                status.map_or("The tool reported an error".into(), |status| format!("HTTP {status}"))
            }),
            Err(CallError::Unknown(_) | CallError::Invalid(_)) if forbidden.is_some() => {
                Some("The caller's policy forbids this".into())
            }
            Err(CallError::Unknown(error)) if error.code() == code::RESOURCE_NOT_FOUND => {
                Some("Resource not found".into())
            }
            Err(CallError::Cancelled) if call.record.is_left_running() => {
                Some("The gateway stopped following the task, which goes on".into())
            }
            Err(error) => Some(error.to_string()),
        };
        let mut notes = call.record.notes();
        notes.values_mut().for_each(|note| *note = self.bounded(note, MAX_NAME_BYTES).into_owned());
        if let Err(CallError::Refused(refusal)) = outcome {
            notes.insert("refusal", refusal.reason.name().into());
        }
        if forbidden.is_some() {
            notes.insert("decision", "forbidden".into());
        }
        let client = call.client.label();
        let duration = call.received.elapsed();
        tracing::debug!(
            request_id = %call.request_id,
            upstream = call.upstream_label(),
            outcome = OutcomeKind::of(outcome).name(),
            ?duration,
            "the call ended"
        );
        let line = Line {
            time: Time(SystemTime::now()),
            upstream: forbidden.map_or(call.upstream_label(), |target| &target.upstream),
            method: call.method.name(),
            tool: tool.as_deref().map(|tool| self.bounded(tool, MAX_NAME_BYTES)),
            client: client.as_deref().map(|client| self.bounded(client, MAX_NAME_BYTES)),
            caller: call.caller.name(),
            profile: call.view.profile.as_deref(),
            via: call.via.name(),
            request_id: self.redactor.text(call.request_id.as_str()),
            duration_ns: u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX),
            ok: error.is_none(),
            error: error.as_deref().map(|error| self.bounded(error, MAX_ERROR_BYTES)),
            request_bytes,
            result_bytes,
            status,
            notes,
        };
        self.journal.append(&line);
        let tool = Some(line.tool.as_deref().unwrap_or(line.method));
        let labels = Labels { caller: line.caller, upstream: line.upstream, tool, is_ok: line.ok };
        self.usage.count(labels, line.time.0, duration);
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
    use crate::common::stub::{self, recorded};

    fn layer(journal: Journal) -> AuditLayer {
        AuditLayer::new(
            journal,
            Counter::default(),
            Arc::new(Redactor::new(&["hunter2".into()], &[], &[], true).unwrap()),
        )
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

    #[tokio::test(start_paused = true)]
    async fn an_inner_layers_notes_end_the_line_even_if_the_call_is_cancelled() {
        #[derive(Default)]
        struct Rules;

        impl Concern for Rules {
            fn call(self: &Arc<Self>, call: Call, inner: &mut impl Inner) -> CallFuture {
                call.record.note("rule", format!("hunter2{}", "x".repeat(1000)));
                call.record.note("decision", "ask");
                call.record.note("decision", "allow");
                inner.call(call)
            }
        }

        let lines = recorded(|journal| async {
            let service = (layer(journal), CallLayer::<Rules>::default()).layer(stub::streaming(1));
            stub::outcome(service.clone().oneshot(Call::example("up", "tool")).await).await.unwrap();
            drop(service.oneshot(Call::example("up", "tool")).await);
        });
        let end = format!(r#","decision":"allow","rule":"***{}…"}}"#, "x".repeat(197));
        let lines = lines.await;
        assert!(lines.len() == 2 && lines.iter().all(|line| line.to_string().ends_with(&end)), "{lines:?}");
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
        assert_eq!((&line["upstream"], &line["ok"]), (&json!("(unrouted)"), &json!(false)));
        assert!(line.to_string().len() < 2000 && !line.to_string().contains("hunter2"), "{line}");
    }
}
