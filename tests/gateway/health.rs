//! An upstream is up only while it answers.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use axum::response::IntoResponse;
use http::StatusCode;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Received, Script, ServerTransport, Step},
    harness::{Client, Era, Gateway, Profile, assert_has, assert_mentions, is_running, sample, until},
};

/// Settings with which health checks are frequent, and an unanswered one fails at once.
fn frequent_checks() -> Value {
    json!({"interval": "20ms", "timeout": "50ms"})
}

fn config(up: &Fixture, settings: Value) -> Value {
    json!({"restart": {"initial_backoff": "10ms"}, "upstreams": [up.with(settings)]})
}

/// Makes the fixture read these requests and never answer them.
fn ignore(up: &Fixture, methods: &[&'static str]) {
    up.script.lock().preludes.extend(methods.iter().map(|method| (*method, vec![Step::hang()])));
}

const CHECKS: [&str; 3] = ["ping", "server/discover", "tools/list"];

/// The metric and the status in `/mcps`.
async fn views(gateway: &Gateway) -> (f64, Value) {
    let metrics = gateway.endpoint("/metrics").page().await;
    let directory = gateway.endpoint("/mcps").with("accept", "application/json").page().await;
    let mut directory: Value = serde_json::from_str(&directory).unwrap();
    (sample(&metrics, r#"portico_upstream_up{upstream="up"}"#), directory["mcps"][0]["status"].take())
}

async fn recovered(client: &Client) -> Value {
    let answers = async || client.invoke("up__run", json!({})).await["result"].is_object();
    until("a call to succeed", answers).await;
    client.call("up__run").await
}

#[tokio::test]
async fn a_child_that_is_stopped_while_idle_is_replaced() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(config(&up, json!({"health": {"interval": "50ms", "timeout": "2s"}}))).await;
    let pid = up.process(1).await.pid;
    kill_process(Pid::from_raw(pid).unwrap(), Signal::STOP).unwrap();
    assert_eq!(gateway.reported("upstream_unresponsive", "health.timeout").await["upstream"], "up");
    assert_ne!(recovered(&gateway.client(Profile::LEGACY).await).await["pid"], pid);
    assert!(!is_running(pid));
}

#[tokio::test]
async fn a_timeout_brings_a_check_and_a_silent_upstream_is_down_everywhere_until_it_answers() {
    let check = async |(server_transport, era)| {
        let up = Script::new("up", server_transport, &[era]).start().await;
        // Neither an idle check nor the end of a start may be what finds the failure here.
        let settings =
            json!({"health": {"interval": 0, "timeout": "50ms"}, "call_timeout": "2s", "startup_timeout": 0});
        let gateway = Gateway::start(config(&up, settings)).await;
        let client = gateway.client(Profile::LEGACY).await;
        assert_eq!(views(&gateway).await, (1.0, Value::Null));

        ignore(&up, &["ping", "tools/list"]);
        let greetings = ["initialize", "server/discover"].map(|method| (method, vec![Step::wait("back")]));
        up.script.lock().preludes.extend(greetings);
        assert_eq!(client.run("up__run", &[Step::hang()]).await.error().await["data"]["reason"], "timeout");
        gateway.reported("upstream_unresponsive", "did not answer").await;

        let error = client.run("up__run", &[]).await.error().await;
        assert_has(&error["data"], json!({"reason": "upstream_unavailable", "retryable": true}));
        assert_mentions(&error["message"], "health check");
        assert_eq!(views(&gateway).await, (0.0, json!("down")));
        assert_mentions(
            gateway.endpoint("/mcps").with("accept", "text/markdown").page().await,
            "Status: down",
        );
        assert_eq!(client.tools().await, ["up__run"]);

        up.script.lock().preludes.clear();
        up.open("back");
        recovered(&client).await;
        assert_eq!(views(&gateway).await, (1.0, Value::Null));
    };
    let upstreams = [
        (ServerTransport::Stdio, Era::Legacy),
        (ServerTransport::Sse, Era::Legacy),
        (ServerTransport::Json, Era::Legacy),
        (ServerTransport::Json, Era::Modern),
    ];
    futures_util::future::join_all(upstreams.map(check)).await;
}

#[tokio::test]
async fn an_idle_http_upstream_that_has_died_is_found_out() {
    let up = Script::remote("up").start().await;
    let gateway = Gateway::start(config(&up, json!({"health": {"interval": "20ms", "timeout": "4s"}}))).await;
    drop(up);
    gateway.reported("upstream_unresponsive", "failed its health check").await;
    until("it to be down", async || views(&gateway).await == (0.0, json!("down"))).await;
}

#[tokio::test]
async fn an_upstream_that_never_started_is_marked_down_in_the_directory() {
    let gateway = Gateway::start(json!({"upstreams": [{"name": "up", "command": "/no/such/program"}]})).await;
    until("it to be down", async || views(&gateway).await == (0.0, json!("down"))).await;
}

#[tokio::test]
async fn a_steady_flow_of_calls_does_not_keep_a_silent_upstream_up() {
    let up = Script::child("up").start().await;
    let gateway =
        Gateway::start(config(&up, json!({"call_timeout": "500ms", "health": {"timeout": "50ms"}}))).await;
    let client = gateway.client(Profile::LEGACY).await;
    ignore(&up, &CHECKS);
    let mut calls = Vec::new();
    until("the verdict", async || {
        calls.push(client.run("up__run", &[Step::hang()]).await);
        !gateway.launch.events("upstream_unresponsive").is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_server_that_answers_nothing_while_it_works_on_a_call_is_left_alone() {
    // A remote server is as busy for its other links, and for other callers' sessions, as for the one
    // with the call.
    let both = Script::new("up", ServerTransport::Json, &[Era::Legacy, Era::Modern]);
    for script in [Script::child("up"), both] {
        let up = script.start().await;
        let gateway = Gateway::start(config(&up, json!({}))).await;
        let client = gateway.client(Profile::LEGACY).await;
        let call = client.run("up__run", &[Step::wait("checked"), Step::Sleep(300)]).await;
        up.wait_for(1, "tools/call").await;
        ignore(&up, &CHECKS);
        gateway.reload(config(&up, json!({"health": frequent_checks()}))).await;
        up.wait_for(1, "ping").await;
        up.open("checked");
        assert_eq!(call.call_info().await["tool"], "run");
        assert_eq!(gateway.launch.events("upstream_unresponsive"), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn a_server_that_may_still_be_working_on_a_cancelled_call_is_left_alone() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(config(&up, json!({}))).await;
    let client = gateway.client(Profile::LEGACY).await;
    let call = client.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;
    call.cancel().await;
    up.wait_for_cancellation("tools/call").await;
    ignore(&up, &CHECKS);
    up.script
        .lock()
        .preludes
        .insert("ping", vec![Step::Sleep(400), Step::Note("overdue".into()), Step::hang()]);
    gateway.reload(config(&up, json!({"health": frequent_checks()}))).await;
    up.notes.take("the check to be overdue", |note| note == "overdue").await;
    assert_eq!(client.call("up__run").await["pid"], up.process(1).await.pid);
}

#[tokio::test]
async fn a_server_that_ignores_pings_but_lists_its_tools_stays_up() {
    let up = Script::child("up").before("ping", &[Step::hang()]).start().await;
    let gateway = Gateway::start(config(&up, json!({"health": {"interval": "20ms", "timeout": "4s"}}))).await;
    up.wait_for(2, "ping").await;
    assert_eq!((up.processes.all().len(), views(&gateway).await), (1, (1.0, Value::Null)));
}

#[tokio::test]
async fn a_server_that_goes_from_one_call_to_the_next_is_left_alone_on_its_idle_link_too() {
    let up = Script::new("up", ServerTransport::Json, &[Era::Legacy, Era::Modern]).start().await;
    let gateway = Gateway::start(config(&up, json!({"call_timeout": "3s"}))).await;
    let client = gateway.client(Profile::MODERN).await;
    let first = client.run("up__run", &[Step::wait("checked"), Step::Sleep(600)]).await;
    up.wait_for(1, "tools/call").await;
    ignore(&up, &CHECKS);
    gateway.reload(config(&up, json!({"call_timeout": "3s", "health": frequent_checks()}))).await;
    up.wait_for(1, "ping").await;
    up.open("checked");
    first.call_info().await;
    // Together they outlast the time that the first call had.
    for _ in 0..4 {
        client.run("up__run", &[Step::Sleep(800)]).await.call_info().await;
    }
    assert_eq!(gateway.launch.events("upstream_unresponsive"), [] as [Value; 0]);
}

#[tokio::test]
async fn a_balancers_passing_failure_during_a_check_does_not_cost_the_session() {
    let is_failing = AtomicBool::new(false);
    let pings = AtomicUsize::new(0);
    let balancer = move |_: &_, received: &Received| {
        if received.message["method"] == "ping" {
            is_failing.store(pings.fetch_add(1, Relaxed) == 0, Relaxed);
        }
        is_failing.load(Relaxed).then(|| StatusCode::BAD_GATEWAY.into_response())
    };
    let up = Script::new("up", ServerTransport::Json, &[Era::Legacy]).intercepting(balancer).start().await;
    let gateway = Gateway::start(config(&up, json!({"health": {"interval": "20ms"}}))).await;
    let is_settled = async || up.got("ping").len() > 2 || up.got("initialize").len() > 1;
    until("further checks", is_settled).await;
    assert_eq!((up.got("initialize").len(), gateway.launch.events("upstream_unresponsive").len()), (1, 0));
}
