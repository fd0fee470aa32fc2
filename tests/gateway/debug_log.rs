//! Following one request through the debug log.

use serde_json::json;

use crate::{
    fixture::{Script, Step},
    harness::{Gateway, Launch, Profile, assert_mentions, assert_omits, entry, token},
};

#[tokio::test]
async fn a_request_id_leads_from_authentication_to_the_reply_and_shows_no_secret_or_payload() {
    let script = Script::remote("up").with_hint("readOnlyHint").failing_first_calls(1);
    let up = script.before("prompts/get", &[Step::wait("slot")]).start().await;
    let upstream = up.with(json!({
        "instance": "per_caller",
        "max_concurrent": 1,
        "headers": {"X-Plain": "private-header"},
    }));
    let launch = Launch::new(json!({
        "log_level": "debug",
        "queue_timeout": "60s",
        "retry": {"base_delay": "10ms"},
        "clients": [entry("ada", json!({})), entry("bob", json!({}))],
        "upstreams": [upstream],
    }));
    let mut gateway = launch.start().await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let holding_the_slot = bob.begin("prompts/get", json!({"name": "up__greet"})).await;
    up.wait_for(1, "prompts/get").await;
    let call = ada.run("up__run", &[Step::say("private-result")]).await;
    gateway.logged("waiting for a limit").await;
    up.open("slot");
    holding_the_slot.result().await;
    call.result().await;
    let calls = gateway.final_calls().await;

    let id = calls.iter().find(|call| call["caller"] == "ada").unwrap()["request_id"].as_str().unwrap();
    let log = gateway.whole_log().await;
    let mut lines = log.lines().filter(|line| line.contains(id));
    for step in [
        "a request arrived",
        "the caller is authenticated",
        "resolved the name",
        "waiting for a limit",
        "the wait has ended",
        "waiting for the upstream to start",
        "the wait for the upstream has ended",
        "sending a request",
        "retrying",
        "sending a request",
        "replying to the client",
    ] {
        assert!(lines.any(|line| line.contains(step)), "{step} is missing or out of order in:\n{log}");
    }
    for hidden in ["private-", &token("ada"), "***"] {
        assert_omits(&log, hidden);
    }
}

#[tokio::test]
async fn a_tool_that_the_policy_forbids_is_told_from_one_that_does_not_exist() {
    let up = Script::child("up").start().await;
    let clients = [entry("ada", json!({"deny": ["up/run"]}))];
    let config = json!({"log_level": "debug", "clients": clients, "upstreams": [up.upstream()]});
    let mut gateway = Gateway::start(config).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    for tool in ["up__run", "up__typo"] {
        ada.run(tool, &[]).await.error().await;
    }
    gateway.stop().await;

    let log = gateway.whole_log().await;
    let unresolved = log.lines().filter(|line| line.contains("the name does not resolve"));
    let forbidden: Vec<_> = unresolved.map(|line| line.contains("forbidden_by_policy=true")).collect();
    assert_eq!(forbidden, [true, false], "{log}");
}

#[tokio::test]
async fn without_debug_the_log_has_no_line_about_a_request() {
    let up = Script::child("up").start().await;
    let (mut gateway, client) =
        Launch::new(json!({"upstreams": [up.upstream()]})).connect(Profile::LEGACY).await;
    client.call("up__run").await;
    gateway.stop().await;
    assert_omits(gateway.whole_log().await, "request_id");
}

#[tokio::test]
async fn a_request_id_leads_through_a_question_to_the_response_or_the_cancellation() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"log_level": "debug", "upstreams": [up.upstream()]}));
    let (mut gateway, client) = launch.connect(Profile::LEGACY).await;
    let ask = Step::Ask(json!({"method": "elicitation/create", "params": {"message": "private-question"}}));
    let mut call = client.run("up__run", &[ask, Step::say("private-result")]).await;
    let question = call.question().await;
    call.answer(&question, &json!({"action": "accept"})).await;
    call.result().await;
    let cancelled = client.run("up__run", &[Step::wait("never")]).await;
    up.wait_for(2, "tools/call").await;
    cancelled.cancel().await;
    gateway.logged("cancelling the request").await;
    gateway.stop().await;

    let log = gateway.whole_log().await;
    let lines_of = |call: usize| {
        let id = launch.calls()[call]["request_id"].as_str().unwrap().to_owned();
        log.lines().filter(|line| line.contains(&id)).collect::<Vec<_>>().join("\n")
    };
    for step in ["sending a request", "rpc_id", "passing a question", "the request has ended"] {
        assert_mentions(lines_of(0), step);
    }
    assert_mentions(lines_of(1), "cancelling the request");
    assert_omits(lines_of(0), "cancelling the request");
    assert_mentions(&log, "the handshake is done");
    assert_omits(&log, "private-");
}
