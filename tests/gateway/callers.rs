//! Several callers at one upstream.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Profile, assert_has, assert_mentions, is_running, until},
};

#[tokio::test]
async fn questions_and_log_messages_reach_only_their_caller() {
    // Messages on a reply's own stream belong to that call, even while other calls run.
    let up = Script::remote("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let bobs = bob.run("up__run", &[Step::wait("end")]).await;
    up.wait_for(1, "tools/call").await;
    let mut call = ada.run("up__run", &[Step::log("error"), Step::form()]).await;
    let question = call.question().await;
    let answer = |name| json!({"action": "accept", "content": {"name": name}});
    bob.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": answer("bob")})).await;
    call.answer(&question, &answer("ada")).await;
    assert_eq!(call.call_info().await["answers"], json!([answer("ada")]));
    assert_eq!(ada.notified_values("notifications/message", "level"), ["error"]);
    up.open("end");
    bobs.result().await;
    assert_eq!(bob.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);
}

#[tokio::test]
async fn what_a_child_says_after_one_callers_result_does_not_reach_another_caller() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let late = [
        Step::raw_result(r#"{"content":[]}"#),
        Step::wait("late"),
        Step::log("error"),
        Step::form(),
        Step::Note("asked".into()),
        Step::hang(),
    ];
    ada.run("up__run", &late).await.result().await;
    let bobs = bob.run("up__run", &[Step::wait("end")]).await;
    up.wait_for(2, "tools/call").await;
    up.open("late");
    tokio::select! {
        _ = up.notes.take("the question's refusal", |_| true) => {}
        question = bobs.question() => panic!("bob was asked {question}"),
    }
    up.open("end");
    bobs.result().await;
    assert_eq!(bob.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);
}

#[tokio::test]
async fn what_could_be_either_callers_reaches_neither_and_is_reported() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let bobs = bob.run("up__run", &[Step::wait("end")]).await;
    up.wait_for(1, "tools/call").await;
    let call_info = ada.run("up__run", &[Step::log("error"), Step::form()]).await.call_info().await;
    assert_eq!(call_info["answers"], json!([{"action": "decline"}]));
    up.open("end");
    bobs.result().await;
    for client in [ada, bob] {
        assert_eq!(client.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);
    }
    for event in ["server_request_dropped", "notification_dropped"] {
        assert_eq!(gateway.reported(event, "instance: per_caller").await["upstream"], "up");
    }
}

#[tokio::test]
async fn a_cancelled_calls_question_does_not_go_to_the_next_caller() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let abandoned = ada.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;
    abandoned.cancel().await;
    up.wait_for_cancellation("tools/call").await;
    assert_eq!(
        bob.run("up__run", &[Step::form()]).await.call_info().await["answers"][0]["action"],
        "decline"
    );
}

#[tokio::test]
async fn each_caller_has_one_instance_of_its_own_where_questions_are_never_in_doubt() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "per_caller"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let bobs = bob.run("up__run", &[Step::wait("end")]).await;
    up.wait_for(1, "tools/call").await;
    let mut call = ada.run("up__run", &[Step::form()]).await;
    let question = call.question().await;
    call.answer(&question, &json!({"action": "accept"})).await;
    up.open("end");
    let pid = call.call_info().await["pid"].take();
    assert_ne!(bobs.call_info().await["pid"], pid);
    assert_eq!(gateway.caller("ada", Profile::MODERN).await.call("up__run").await["pid"], pid);
}

#[tokio::test]
async fn past_max_instances_a_caller_is_refused_until_one_is_idle() {
    let up = Script::child("up").start().await;
    let settings = json!({"instance": "per_caller", "max_instances": 1, "idle_timeout": "200ms"});
    let gateway = Gateway::shared(up.with(settings)).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let call = ada.run("up__run", &[Step::wait("end")]).await;
    up.wait_for(1, "tools/call").await;
    let refusal = bob.run("up__run", &[]).await.error().await;
    assert_has(&refusal["data"], json!({"reason": "overloaded", "retryable": true}));
    assert_mentions(&refusal["message"], "max_instances");
    up.open("end");
    let pid = serde_json::from_value(call.call_info().await["pid"].take()).unwrap();
    until("the idle instance to stop", async || !is_running(pid)).await;
    assert_eq!(bob.call("up__run").await["tool"], "run");
}

#[tokio::test]
async fn the_question_of_a_call_that_broke_on_the_wire_does_not_go_to_the_next_caller() {
    let up = Script::new("up", ServerTransport::Events, &[Era::Legacy]).start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "shared"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    ada.run("up__run", &[Step::Crash, Step::hang()]).await.error().await;
    let _bobs = bob.run("up__run", &[Step::hang()]).await;
    up.wait_for(2, "tools/call").await;
    up.ask("late", Step::form());
    let answer = up.received.nth(0, "an answer", |received| received.message["id"] == "late").await;
    assert_eq!(answer.message["result"], json!({"action": "decline"}));
    assert_eq!(bob.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);
}
