//! Tools that an upstream runs only as tasks.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::response::IntoResponse;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step, tool},
    harness::{Era, Gateway, MARKER, Profile, assert_has, assert_mentions, merged, text_of},
};

const EXTENSION: &str = "io.modelcontextprotocol/tasks";
const RELATED: &str = "io.modelcontextprotocol/related-task";
const SECRET: &str = "a-secret-of-the-config-0123";

fn said(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// A server of 2025-11-25 whose `tasks/result` takes these steps.
async fn legacy(transport: ServerTransport, steps: &[Step]) -> Fixture {
    let task = json!({"taskId": "t1", "status": "working", "pollInterval": 1});
    let mut script = Script::new("up", transport, &[Era::Legacy])
        .before("tools/call", &[Step::Return(json!({"task": task}))])
        .before("tasks/get", &[Step::Return(merged(task, json!({"statusMessage": "Reading"})))])
        .before("tasks/result", steps);
    script.tools = vec![merged(tool("run"), json!({"execution": {"taskSupport": "required"}}))];
    script.capabilities["tasks"] = json!({"requests": {"tools": {"call": {}}}});
    script.with_hint("idempotentHint").start().await
}

/// A server of 2026-07-28 whose task is as the test sets it.
async fn modern(state: Value) -> (Fixture, Arc<Mutex<Value>>) {
    let state = Arc::new(Mutex::new(state));
    let shown = Arc::clone(&state);
    let script = Script::new("up", ServerTransport::Json, &[Era::Modern]).intercepting(move |_, received| {
        let Value::Object(message) = &received.message else { return None };
        let capabilities = &message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        let task = json!({"taskId": "t1", "status": "working", "ttlMs": null, "pollIntervalMs": 1});
        let method =
            message["method"].as_str().filter(|it| *it == "tools/call" || it.starts_with("tasks/"))?;
        let body = match method {
            _ if capabilities["extensions"][EXTENSION].is_null() => {
                let data = json!({"requiredCapabilities": {"extensions": {EXTENSION: {}}}});
                json!({"error": {"code": -32021, "message": "Needs tasks", "data": data}})
            }
            "tools/call" => json!({"result": merged(task, json!({"resultType": "task"}))}),
            _ if received.headers["mcp-name"] != "t1" => {
                return Some(StatusCode::BAD_REQUEST.into_response());
            }
            "tasks/get" => json!({"result": merged(task, shown.lock().clone())}),
            _ => json!({"result": {}}),
        };
        Some(axum::Json(merged(json!({"jsonrpc": "2.0", "id": message["id"]}), body)).into_response())
    });
    (script.with_hint("idempotentHint").start().await, state)
}

async fn start(up: &Fixture) -> Gateway {
    Gateway::start(json!({"redact": {"values": [SECRET]}, "upstreams": [up.upstream()]})).await
}

#[tokio::test]
async fn a_legacy_task_is_run_for_the_client_with_its_questions_and_its_result_meets_the_layers() {
    for transport in [ServerTransport::Stdio, ServerTransport::Json] {
        let result = merged(said(SECRET), json!({"_meta": {RELATED: {"taskId": "t1"}}}));
        let up = legacy(transport, &[Step::form(), Step::Return(result)]).await;
        let mut gateway = start(&up).await;
        for profile in Profile::BOTH {
            let client = gateway.client(profile).await;
            let mut call = client.run("up__run", &[]).await;
            call.answer(&call.question().await, &json!({"action": "accept", "content": {}})).await;
            let result = call.result().await;
            assert_eq!(text_of(&result), MARKER);
            assert!(result["_meta"][RELATED].is_null());
        }
        assert!(up.got("tools/call").iter().map(|call| &call.message["params"]["task"]).eq([&json!({}); 2]));
        assert!(up.got("tasks/cancel").is_empty());
        let lines = gateway.final_calls().await;
        assert!(lines.len() == 2 && lines.iter().all(|line| line["ok"] == true), "{lines:?}");
    }
}

#[tokio::test]
async fn a_task_that_is_still_there_outlasts_call_timeout_and_its_status_is_progress() {
    let up = legacy(ServerTransport::Stdio, &[Step::wait("end"), Step::say("done")]).await;
    let gateway = Gateway::start(json!({"call_timeout": "3s", "upstreams": [up.upstream()]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    let call = client.run("up__run", &[]).await;
    // The gateway leaves at least 50 ms between two of these.
    up.wait_for(70, "tasks/get").await;
    up.open("end");
    assert_eq!(text_of(&call.result().await), "done");
    assert_eq!(client.notified_values("notifications/progress", "message"), ["Reading"]);
}

#[tokio::test]
async fn cancelling_the_call_cancels_its_task() {
    let (modern, _) = modern(json!({})).await;
    for up in [legacy(ServerTransport::Stdio, &[Step::hang()]).await, modern] {
        let gateway = start(&up).await;
        let client = gateway.client(Profile::LEGACY).await;
        let call = client.run("up__run", &[]).await;
        up.wait_for(1, "tasks/get").await;
        call.cancel().await;
        assert_eq!(up.wait_for(1, "tasks/cancel").await.message["params"]["taskId"], "t1");
    }
}

#[tokio::test]
async fn a_modern_task_is_asked_for_only_if_it_is_needed_and_each_question_is_asked_once() {
    for profile in Profile::BOTH {
        let schema = json!({"type": "object", "properties": {}});
        let question = json!({"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": schema}});
        let (up, state) = modern(json!({"status": "input_required", "inputRequests": {"q": question}})).await;
        let gateway = start(&up).await;
        let client = gateway.client(profile).await;
        let mut call = client.run("up__run", &[]).await;
        let answer = json!({"action": "accept", "content": {}});
        let question = call.question().await;
        let finishing = async {
            assert_eq!(
                up.wait_for(1, "tasks/update").await.message["params"]["inputResponses"],
                json!({"q": answer})
            );
            up.wait_for(3, "tasks/get").await;
            *state.lock() = json!({"status": "completed", "result": said("done")});
        };
        tokio::join!(call.answer(&question, &answer), finishing);
        assert_eq!(text_of(&call.result().await), "done");
        assert_eq!(["tools/call", "tasks/update", "tasks/cancel"].map(|it| up.got(it).len()), [2, 1, 0]);
    }
}

#[tokio::test]
async fn a_task_that_fails_or_is_cancelled_upstream_is_the_calls_error() {
    let (up, state) =
        modern(json!({"status": "failed", "error": {"code": 7, "message": "Out of paper"}})).await;
    let gateway = start(&up).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_has(
        &client.run("up__run", &[]).await.error().await,
        json!({"code": 7, "message": "Out of paper"}),
    );
    assert_has(&gateway.journaled(1).await, json!({"ok": false}));
    *state.lock() = json!({"status": "cancelled", "statusMessage": "By its owner"});
    assert_mentions(client.run("up__run", &[]).await.error().await, "The task is cancelled: By its owner");
}

#[tokio::test]
async fn a_task_outlasts_a_passing_failure_and_no_retry_makes_a_second_one() {
    let (up, _) = modern(json!({"status": "completed", "result": said("done")})).await;
    let usual = up.script.lock().intercept.clone().unwrap();
    let failures_left = Arc::new(AtomicUsize::new(2));
    let left = Arc::clone(&failures_left);
    up.script.lock().intercept = Some(Arc::new(move |uri, received| {
        let fails = received.message["method"] == "tasks/get"
            && left.try_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
        if fails { Some(StatusCode::BAD_GATEWAY.into_response()) } else { usual(uri, received) }
    }));
    let gateway = start(&up).await;
    let client = gateway.client(Profile::MODERN).await;
    assert_eq!(text_of(&client.run("up__run", &[]).await.result().await), "done");

    up.received.drain();
    failures_left.store(usize::MAX, Relaxed);
    let lost = json!({"reason": "task_lost", "retryable": false});
    assert_has(&client.run("up__run", &[]).await.error().await["data"], lost.clone());
    assert_eq!(up.got("tools/call").len(), 2, "one was refused, and one made the task");

    let up = legacy(ServerTransport::Stdio, &[Step::Crash]).await;
    let gateway = start(&up).await;
    assert_has(&gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.error().await["data"], lost);
    assert_eq!(up.got("tools/call").len(), 1);
}
