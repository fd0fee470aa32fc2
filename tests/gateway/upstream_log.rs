//! What the debug log says of a call's requests to its upstream.

use serde_json::json;

use crate::{
    fixture::{Script, Step},
    harness::{Launch, Profile, assert_mentions, assert_omits},
};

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
