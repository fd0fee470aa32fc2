//! Stopping: calls are drained, and no child is left.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    fixture::{Fixture, Script, Step},
    harness::{Gateway, Launch, Profile, Transport, assert_omits, http_client, is_running, until},
};

/// A grandchild that ignores both the end of its input and SIGTERM, under a shell that does too.
async fn child_ignoring_sigterm() -> (Fixture, Value) {
    let up = Script { ignores_end_of_input: true, ..Script::child("up") }.start().await;
    let args = json!(["-c", r#"trap '' TERM; "$0" "$1"; exit"#, Fixture::program(), up.address]);
    let config = json!({"upstreams": [up.with(json!({"command": "sh", "args": args}))]});
    (up, config)
}

async fn child_goes(up: &Fixture) {
    let pid = up.process(1).await.pid;
    until("the child to go", async || !is_running(pid)).await;
}

#[tokio::test]
async fn sigterm_lets_calls_finish_even_if_they_must_ask_first() {
    for profile in [
        Profile::LEGACY,
        Profile::MODERN,
        Profile::LEGACY.over(Transport::Sse),
        Profile::LEGACY.over(Transport::Stdio),
    ] {
        let up = Script::child("up").start().await;
        let (mut gateway, client) = Launch::new(json!({"upstreams": [up.upstream()]})).connect(profile).await;
        let _watching = client.watch(&[]).await;
        let mut call = client.run("up__run", &[Step::wait("go"), Step::form()]).await;
        up.wait_for(1, "tools/call").await;
        gateway.signal(Signal::TERM);
        gateway.logged("stopping").await;
        if profile.transport != Transport::Stdio {
            until("readiness to end", async || gateway.status_of("/readyz").await == 503).await;
        }

        up.open("go");
        let question = call.question().await;
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(call.call_info().await["answers"], json!([{"action": "accept"}]));
        exits_without_giving_up(&mut gateway).await;
        child_goes(&up).await;
    }
}

async fn exits_without_giving_up(gateway: &mut Gateway) {
    assert!(gateway.exited().await.success());
    assert_omits(gateway.whole_log().await, "giving up");
}

#[tokio::test]
async fn during_the_drain_delay_it_is_unready_but_serves_and_keeps_no_connection_alive() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::start(json!({"drain_delay": "1h", "upstreams": [up.upstream()]})).await;
    let connection = async || {
        http_client().get(gateway.url("/healthz")).send().await.unwrap().headers().get("connection").cloned()
    };
    assert_eq!(connection().await, None);
    gateway.signal(Signal::TERM);
    until("readiness to end", async || gateway.status_of("/readyz").await == 503).await;
    assert_eq!(connection().await.unwrap(), "close");

    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        let mut call = client.run("up__run", &[Step::form()]).await;
        let question = call.question().await;
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(call.call_info().await["answers"], json!([{"action": "accept"}]));
    }
    gateway.signal(Signal::TERM);
    exits_without_giving_up(&mut gateway).await;
}

#[tokio::test]
async fn a_second_signal_stops_the_wait() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY.over(Transport::Sse)).await;
    client.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;
    gateway.signal(Signal::INT);
    gateway.logged("stopping").await;
    gateway.signal(Signal::INT);
    exits_without_giving_up(&mut gateway).await;
}

#[tokio::test]
async fn the_end_of_input_lets_calls_finish_and_stops_the_children() {
    let up = Script::child("up").start().await;
    let mut gateway = Launch::new(json!({"upstreams": [up.upstream()]})).stdio();
    let (mut output, mut input) = gateway.pipes();
    let call = Profile::LEGACY.request(1, "tools/call", Step::call("up__run", &[Step::wait("go")]));
    input.write_all(format!("{}\n{call}", Profile::LEGACY.opening_request()).as_bytes()).await.unwrap();
    drop(input);
    gateway.logged("the input has ended").await;
    up.open("go");
    exits_without_giving_up(&mut gateway).await;
    child_goes(&up).await;

    let mut written = String::new();
    output.read_to_string(&mut written).await.unwrap();
    let messages = written.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let answered = messages.filter(|message| message["result"].is_object());
    assert_eq!(answered.count(), 2, "{written}");
}

#[tokio::test]
async fn the_end_of_input_does_not_wait_for_an_answer_that_cannot_come() {
    for profile in Profile::BOTH {
        let up = Script::child("up").start().await;
        let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
        let (mut gateway, client) = launch.connect(profile.over(Transport::Stdio)).await;
        client.run("up__run", &[Step::form()]).await.question().await;
        drop(client);
        exits_without_giving_up(&mut gateway).await;
    }
}

#[tokio::test]
async fn a_child_that_is_still_starting_is_stopped_too() {
    let up = Script { ignores_end_of_input: true, ..Script::child("up") }
        .before("initialize", &[Step::hang()])
        .start()
        .await;
    let mut gateway = Launch::new(json!({"upstreams": [up.upstream()]})).listening().await;
    up.wait_for(1, "initialize").await;
    gateway.stop().await;
    child_goes(&up).await;
}

#[tokio::test]
async fn a_whole_process_group_that_ignores_sigterm_is_gone_after_a_stop() {
    let (up, config) = child_ignoring_sigterm().await;
    Gateway::start(config).await.stop().await;
    child_goes(&up).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn not_even_a_grandchild_outlives_sigkill() {
    let (up, config) = child_ignoring_sigterm().await;
    let gateway = Gateway::start(config).await;
    assert!(is_running(up.process(1).await.pid));
    gateway.signal(Signal::KILL);
    child_goes(&up).await;
}
