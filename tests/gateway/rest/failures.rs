//! The status and the error of each request that fails.

use http::Method;
use serde_json::json;

use super::{LISTS, ada, assert_refused, read, run, serving};
use crate::{
    fixture::{Script, Step},
    harness::{Gateway, assert_has, token},
};

#[tokio::test]
async fn a_bad_request_gets_its_status_and_a_json_error_that_names_the_cause() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(
        json!({"auth_token": token("ada"), "body_limit": "1KiB", "upstreams": [up.upstream()]}),
    )
    .await;
    let call = ada(&gateway, "/up/tools/run");
    for body in ["[]", "null", "a=1", "{", "{} {}"] {
        assert_refused(call.exchange(body).await, 400, "JSON object");
    }
    assert_refused(gateway.endpoint("/up/tools/run").exchange("").await, 401, "token is needed");
    assert_refused(call.with("origin", "https://example.com").exchange("").await, 403, "allowed_origins");
    assert_refused(ada(&gateway, "/up/tools/absent").exchange("").await, 404, "absent");
    assert_refused(ada(&gateway, "/absent/tools/run").exchange("").await, 404, "/mcps");
    assert_refused(call.exchange(json!({"a": "x".repeat(2000)})).await, 413, "body_limit");
    for path in LISTS.iter().chain(&["/up/tools", "/results/x"]) {
        assert_refused(ada(&gateway, path).exchange("").await, 405, "GET");
    }
    assert_eq!(call.send(Method::GET).await.headers()["allow"], "POST");
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn an_upstreams_error_is_400_or_502_its_crash_502_and_its_absence_503() {
    let up = Script::child("up").start().await;
    let config =
        json!({"restart": {"initial_backoff": "1h", "max_backoff": "1h"}, "upstreams": [up.upstream()]});
    let gateway = Gateway::start(config).await;
    for (code, status) in [(-32602, 400), (-32000, 502)] {
        let error = json!({"code": code, "message": "No.", "data": {"why": 1}});
        assert_eq!(run(&gateway, &[Step::Fail(error.clone())]).await, (status, json!({"error": error})));
    }
    for (steps, status, retryable) in [(&[Step::Crash, Step::hang()][..], 502, false), (&[], 503, true)] {
        let answer = run(&gateway, steps).await;
        assert_eq!(answer.1["error"]["data"]["retryable"], retryable);
        assert_refused(answer, status, "up");
    }
}

#[tokio::test]
async fn an_upstream_that_never_started_is_listed_without_tools_and_its_own_list_is_503() {
    let gateway = Gateway::start(json!({"upstreams": [{"name": "up", "command": "./absent"}]})).await;
    assert_eq!(read(gateway.endpoint("/mcps")).await["mcps"][0]["tools"], 0);
    assert_eq!(gateway.status_of("/up/tools").await, 503);
}

#[tokio::test]
async fn a_timeout_is_504_and_a_limit_is_429_with_retry_after() {
    let (gateway, _up) = serving(json!({"call_timeout": "100ms", "rate_limit": {"rps": 0.001}})).await;
    assert_refused(run(&gateway, &[Step::hang()]).await, 504, "call_timeout");
    let response = ada(&gateway, "/up/tools/run").post("").await;
    let seconds: u64 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=1000).contains(&seconds));
    assert_refused((response.status().as_u16(), response.json().await.unwrap()), 429, "rate");
}

#[tokio::test]
async fn hanging_up_cancels_the_call() {
    let (gateway, up) = serving(json!({})).await;
    let steps = [Step::hang()];
    tokio::select! {
        _ = up.wait_for(1, "tools/call") => {}
        answer = run(&gateway, &steps) => panic!("{answer:?}"),
    }
    up.wait_for_cancellation("tools/call").await;
    assert_has(&gateway.journaled(1).await, json!({"via": "rest", "error": "The call was cancelled"}));
}
