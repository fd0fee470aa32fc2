//! What is sent again, and what never is.

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step},
    harness::{Client, Era, Gateway, Launch, Profile, assert_mentions},
};

async fn with_fast_retries(up: &Fixture, max_retries: u32) -> (Gateway, Client) {
    let config = json!({
        "retry": {"max_retries": max_retries, "base_delay": "10ms"},
        "restart": {"initial_backoff": "10ms"},
        "upstreams": [up.upstream()],
    });
    Launch::new(config).connect(Profile::LEGACY).await
}

#[track_caller]
fn assert_may_have_run(error: &Value) {
    assert_eq!((&error["code"], &error["data"]["retryable"]), (&json!(-32603), &json!(false)), "{error}");
    assert_mentions(&error["message"], "may have run");
}

#[tokio::test]
async fn an_ordinary_tool_runs_at_most_once_and_its_error_says_that_it_may_have() {
    let crashing = [ServerTransport::Stdio, ServerTransport::Events, ServerTransport::Sse]
        .map(|server_transport| Script::new("up", server_transport, &[Era::Legacy]));
    for script in crashing.into_iter().chain([Script::remote("up").failing_first_calls(1)]) {
        let up = script.with_hint("destructiveHint").start().await;
        let (_gateway, client) = with_fast_retries(&up, 2).await;
        assert_may_have_run(&client.run("up__run", &[Step::Crash, Step::hang()]).await.error().await);
        assert_eq!(up.got("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_repeatable_tool_is_sent_again_up_to_max_retries_under_one_journal_line() {
    for hint in ["readOnlyHint", "idempotentHint"] {
        for (max_retries, succeeds) in [(2, true), (1, false), (0, false)] {
            let up = Script::remote("up").with_hint(hint).failing_first_calls(2).start().await;
            let (mut gateway, client) = with_fast_retries(&up, max_retries).await;
            assert_eq!(client.invoke("up__run", json!({})).await["result"].is_object(), succeeds);
            assert_eq!(up.got("tools/call").len(), 1 + max_retries as usize);
            assert_eq!(gateway.final_calls().await.len(), 1);
        }
    }
}

#[tokio::test]
async fn a_child_is_restarted_before_a_read_is_sent_again() {
    for (method, params) in [
        ("tools/call", json!({"name": "up__run"})),
        ("prompts/get", json!({"name": "up__greet"})),
        ("resources/read", json!({"uri": "up://readme"})),
    ] {
        let steps = [Step::Stderr("begun".into(), 1), Step::wait("crash"), Step::Crash, Step::hang()];
        let up = Script::child("up").with_hint("readOnlyHint").before(method, &steps).start().await;
        let (gateway, client) = with_fast_retries(&up, 2).await;
        let call = client.begin(method, params).await;
        gateway.logged("begun").await;
        up.script.lock().preludes.clear();
        up.open("crash");
        call.result().await;
        assert_eq!([up.got(method).len(), up.processes.all().len()], [2, 2], "{method}");
    }
}

#[tokio::test]
async fn a_remote_is_reconnected_before_a_repeatable_call_is_sent_again() {
    for server_transport in [ServerTransport::Events, ServerTransport::Sse] {
        let mut up =
            Script::new("up", server_transport, &[Era::Legacy]).with_hint("idempotentHint").start().await;
        let (_gateway, client) = with_fast_retries(&up, 5).await;
        let call = client.run("up__run", &[Step::Progress(1), Step::wait("go")]).await;
        client.notified("notifications/progress").await;
        up.restart().await;
        up.wait_for(2, "initialize").await;
        up.open("go");
        assert_eq!(call.call_info().await["tool"], "run");
        assert_eq!(client.notified_values("notifications/progress", "progress"), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn any_call_is_tried_again_if_it_never_reached_its_upstream() {
    let up = Script::child("up").start().await;
    let (_gateway, client) = with_fast_retries(&up, 8).await;
    up.script.lock().preludes.insert("initialize", vec![Step::Crash, Step::hang()]);
    client.run("up__run", &[Step::Crash, Step::hang()]).await.error().await;
    let call = client.run("up__run", &[]).await;
    up.process(3).await;
    up.script.lock().preludes.clear();
    assert_eq!(call.call_info().await["tool"], "run");
    assert_eq!(up.got("tools/call").len(), 2);
}

#[tokio::test]
async fn neither_an_upstreams_own_error_nor_a_call_that_asked_a_question_is_repeated() {
    let up = Script::child("up").with_hint("readOnlyHint").start().await;
    let (_gateway, client) = with_fast_retries(&up, 2).await;
    let own = json!({"code": -32603, "message": "Busy", "data": {"retryable": true}});
    assert_eq!(client.run("up__run", &[Step::Fail(own.clone())]).await.error().await, own);
    let mut call = client.run("up__run", &[Step::form(), Step::Crash, Step::hang()]).await;
    let question = call.question().await;
    call.answer(&question, &json!({"action": "accept"})).await;
    assert_may_have_run(&call.error().await);
    assert_eq!(up.got("tools/call").len(), 2);
}
