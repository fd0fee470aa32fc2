//! `call_timeout`. The layer's own tests check its arithmetic on paused time.

use serde_json::json;

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Profile, assert_mentions, assert_omits},
};

#[tokio::test]
async fn a_silent_call_times_out_and_is_cancelled_upstream() {
    let check = async |(server_transport, era)| {
        let up = Script::new("up", server_transport, &[era]).start().await;
        let gateway = Gateway::start(json!({"upstreams": [up.with(json!({"call_timeout": "1s"}))]})).await;
        let client = gateway.client(Profile::LEGACY).await;
        let error = client.run("up__run", &[Step::hang()]).await.error().await;
        assert_eq!(error["data"], json!({"reason": "timeout", "retryable": false}));
        assert_mentions(&error["message"], "call_timeout");
        up.wait_for_cancellation("tools/call").await;
    };
    let upstreams = [
        (ServerTransport::Stdio, Era::Legacy),
        (ServerTransport::Json, Era::Legacy),
        (ServerTransport::Json, Era::Modern),
        (ServerTransport::Sse, Era::Legacy),
    ];
    futures_util::future::join_all(upstreams.map(check)).await;
}

#[tokio::test]
async fn a_call_that_waits_on_a_person_outlasts_one_that_began_later() {
    let check = async |profile| {
        let up = Script::child("up").start().await;
        let gateway = Gateway::start(json!({"call_timeout": "2s", "upstreams": [up.upstream()]})).await;
        let client = gateway.client(profile).await;
        let mut asking = client.run("up__run", &[Step::form()]).await;
        let question = asking.question().await;
        assert_eq!(client.run("up__run", &[Step::hang()]).await.error().await["data"]["reason"], "timeout");
        asking.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(asking.call_info().await["answers"], json!([{"action": "accept"}]));
    };
    futures_util::future::join_all(Profile::BOTH.map(check)).await;
}

#[tokio::test]
async fn a_call_that_reports_progress_outlasts_a_silent_one_that_began_later() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({"call_timeout": "2s", "upstreams": [up.upstream()]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    let working = client.run("up__run", &[Step::ProgressUntil("done".into())]).await;
    client.notified("notifications/progress").await;
    assert_eq!(client.run("up__run", &[Step::hang()]).await.error().await["data"]["reason"], "timeout");
    up.open("done");
    working.call_info().await;
}

#[tokio::test]
async fn a_timeout_of_zero_is_off() {
    let up = Script::child("up").start().await;
    let gateway =
        Gateway::start(json!({"call_timeout": "0s", "startup_timeout": "0s", "upstreams": [up.upstream()]}))
            .await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.run("up__run", &[Step::Progress(1)]).await.call_info().await["tool"], "run");
}

#[tokio::test]
async fn a_call_that_times_out_while_its_upstream_starts_has_not_run_and_says_so() {
    let up = Script::child("up").start().await;
    let config =
        |round| json!({"call_timeout": "200ms", "upstreams": [up.with(json!({"env": {"ROUND": round}}))]});
    let gateway = Gateway::start(config(1)).await;
    up.script.lock().preludes.insert("initialize", vec![Step::hang()]);
    gateway.reload(config(2)).await;
    let error = gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.error().await;
    assert_eq!(error["data"], json!({"reason": "timeout", "retryable": true}));
    assert_omits(&error["message"], "may have run");
}
