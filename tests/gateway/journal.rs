//! The journal and the payload log.

use std::{collections::HashSet, fs, os::unix::fs::PermissionsExt};

use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    fixture::{Script, Step},
    harness::{
        Gateway, Launch, Profile, Transport, assert_has, assert_mentions, assert_omits, column, entry,
        sample, token,
    },
};

/// Makes calls that reach no upstream, each of which leaves a journal line.
async fn stray_calls(gateway: &Gateway, count: usize) {
    let client = gateway.client(Profile::MODERN).await;
    let call = async |_| drop(client.invoke("absent", json!({})).await);
    stream::iter(0..count).for_each_concurrent(8, call).await;
}

#[tokio::test]
async fn a_line_says_who_called_what_and_holds_neither_arguments_nor_result() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::shared(up.upstream()).await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    client.tools().await;
    let result = client.run("up__run", &[Step::say("confidential")]).await.result().await;
    client.result("resources/read", json!({"uri": "up://items/confidential"})).await;

    let [call, read] = &gateway.final_calls().await[..] else { panic!("not two lines") };
    let keys: Vec<_> = call.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(
        keys.join(" "),
        "time upstream method tool client caller via request_id duration_ns ok request_bytes result_bytes"
    );
    assert_has(call, json!({"upstream": "up", "method": "tools/call", "tool": "run", "client": "tests/1"}));
    assert_has(call, json!({"caller": "ada", "ok": true, "result_bytes": result.to_string().len()}));
    humantime::parse_rfc3339(call["time"].as_str().unwrap()).unwrap();
    assert_has(read, json!({"method": "resources/read", "upstream": "up", "tool": null}));
    let entries = walkdir::WalkDir::new(gateway.launch.path("state")).into_iter().map(Result::unwrap);
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        assert_omits(String::from_utf8_lossy(&fs::read(file.path()).unwrap()), "confidential");
    }
    assert_omits(gateway.whole_log().await, "confidential");
}

#[tokio::test]
async fn a_call_is_one_line_however_it_ends() {
    let up = Script::child("up").tools(&["run", "denied"]).start().await;
    let slow = Script::child("slow").start().await;
    let mut gateway = Gateway::start(json!({
        "clients": [entry("ada", json!({"deny": ["up/denied"]}))],
        "upstreams": [
            up.upstream(),
            slow.with(json!({"call_timeout": "100ms", "rate_limit": {"rps": 0.0001}})),
            {"name": "down", "command": "./absent"},
        ],
    }))
    .await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    let cancelled = client.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;
    cancelled.cancel().await;
    assert_has(&gateway.journaled(1).await, json!({"upstream": "up", "error": "The call was cancelled"}));

    let endings = [
        ("up__run", vec![Step::Return(json!({"content": [], "isError": true}))], "up", "reported an error"),
        ("up__run", vec![Step::Fail(json!({"code": 7, "message": "Sorry"}))], "up", "Sorry (7)"),
        ("up__absent", vec![], "(unrouted)", "Unknown tool"),
        ("up__denied", vec![], "up", "policy forbids"),
        ("slow__run", vec![Step::hang()], "slow", "call_timeout"),
        ("slow__run", vec![], "slow", "rate limit"),
        ("down__run", vec![], "down", "Upstream down"),
        ("up__run", vec![Step::Crash, Step::hang()], "up", "may have run"),
    ];
    for (count, (tool, steps, upstream, error)) in (2..).zip(&endings) {
        client.run(tool, steps).await.response().await;
        let line = gateway.journaled(count).await;
        assert_has(&line, json!({"upstream": upstream, "ok": false}));
        assert_mentions(&line["error"], error);
    }
    assert_eq!(gateway.final_calls().await.len(), 1 + endings.len());
}

#[tokio::test]
async fn a_call_cancelled_while_its_upstream_is_starting_is_a_line() {
    let up = Script::child("up").before("initialize", &[Step::hang()]).start().await;
    let mut gateway = Launch::new(json!({"upstreams": [up.upstream()]})).listening().await;
    // On this transport a request has been taken by the time that its POST is answered.
    let client = gateway.client(Profile::LEGACY.over(Transport::Sse)).await;
    let call = client.run("up__run", &[]).await;
    client.result("ping", json!({})).await;
    call.cancel().await;
    assert_has(&gateway.journaled(1).await, json!({"tool": "up__run", "error": "The call was cancelled"}));
    assert_eq!(gateway.final_calls().await.len(), 1);
}

#[tokio::test]
async fn calls_in_flight_or_parked_at_a_forced_stop_are_lines() {
    let up = Script::remote("up").start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let profiles = [Profile::MODERN, Profile::LEGACY, Profile::LEGACY.over(Transport::Sse)];
    let clients = join_all(profiles.map(|profile| gateway.client(profile))).await;
    clients[0].run("up__run", &[Step::form()]).await.question().await;
    let steps = [Step::hang()];
    let _calls = join_all(clients.iter().map(|client| client.run("up__run", &steps))).await;
    up.wait_for(4, "tools/call").await;
    gateway.signal(Signal::TERM);
    gateway.logged("stopping").await;
    let endings: Vec<_> = gateway.final_calls().await.iter().map(|line| line["ok"].clone()).collect();
    assert_eq!(endings, [false; 4]);
}

#[tokio::test]
async fn no_line_is_lost_when_sigterm_comes_under_load() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let endpoint = gateway.endpoint("/mcp");
    let call = Step::call("up__run", &[]);
    let call = Profile::LEGACY.request(1, "tools/call", call).to_string();
    let worker = async |_| {
        let mut answered = Vec::new();
        // A gateway goes on serving while it drains, so the load has to end by itself.
        while answered.len() < 100
            && let Ok(response) = endpoint.request(http::Method::POST).body(call.clone()).send().await
        {
            answered.push(response.headers()["x-request-id"].to_str().unwrap().to_owned());
        }
        answered
    };
    let interrupt = async {
        up.wait_for(500, "tools/call").await;
        gateway.signal(Signal::TERM);
    };
    let (answered, ()) = tokio::join!(join_all((0..16).map(worker)), interrupt);
    assert!(gateway.exited().await.success());
    let ids = column(&gateway.launch.calls().into(), "request_id");
    let distinct: HashSet<_> = ids.iter().collect();
    assert!(distinct.len() == ids.len() && ids.len() >= up.got("tools/call").len());
    assert!(answered.concat().iter().all(|id| distinct.contains(id)));
}

#[tokio::test]
async fn repeats_of_an_event_fold_into_a_count_that_is_written_at_shutdown() {
    let mut gateway = Gateway::start(json!({"auth_token": token("ada"), "log_level": "info"})).await;
    for attempt in 0..25 {
        gateway.status_for_token(&format!("guess-{attempt}")).await;
    }
    gateway.stop().await;
    let events = gateway.launch.events("auth_failed");
    assert_has(&events[0], json!({"kind": "event", "count": 1}));
    assert_eq!(events.iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>(), 25);
    assert!(events.len() < 25, "{events:?}");
}

#[tokio::test]
async fn what_goes_wrong_at_the_start_is_an_event() {
    let twins = [Script::child("a").start().await, Script::child("b").start().await];
    let mut upstreams = twins.each_ref().map(|twin| twin.with(json!({"prefix": ""}))).to_vec();
    upstreams.push(json!({"name": "down", "command": "./absent", "env": {"API_KEY": "${MISSING_KEY}"}}));
    let restart = json!({"initial_backoff": "10ms", "max_attempts": 1});
    let gateway = Gateway::start(json!({"restart": restart, "upstreams": upstreams})).await;
    gateway.client(Profile::LEGACY).await.tools().await;
    for (event, upstream) in [
        ("unresolved_secret_var", "down"),
        ("upstream_start_failed", "down"),
        ("upstream_gave_up", "down"),
        ("catalog_collision", "b"),
    ] {
        assert_eq!(gateway.reported(event, "").await["upstream"], upstream, "{event}");
    }
}

#[tokio::test]
async fn a_clients_text_can_neither_forge_nor_bloat_a_line() {
    let mut gateway = Gateway::of(&[]).await;
    let text = "\"}\n{\"kind\":\"event\"}\n\u{1b}[2J".repeat(5000);
    let mut greeting = Profile::LEGACY.opening_request();
    greeting["params"]["clientInfo"] = json!({"name": text, "version": text});
    let greeted = gateway.endpoint("/mcp").post(greeting).await;
    let session = gateway
        .endpoint("/mcp")
        .with("mcp-session-id", greeted.headers()["mcp-session-id"].to_str().unwrap());
    let session = session.with("x-request-id", &"x".repeat(5000));
    session.exchange(Profile::LEGACY.request(1, "tools/call", json!({"name": text}))).await;
    gateway.stop().await;
    let written = fs::read_to_string(gateway.launch.path("state/calls.jsonl")).unwrap();
    assert_eq!((written.lines().count(), gateway.launch.calls().len()), (1, 1));
    assert!(written.len() < 4096, "{written}");
}

#[tokio::test]
async fn two_gateways_share_one_private_file_through_its_rotations() {
    let launch = Launch::new(json!({"log_file": "calls.jsonl", "log_max_bytes": "32KiB"}));
    let mut gateways = [launch.start().await, launch.start().await];
    join_all(gateways.iter().map(|gateway| stray_calls(gateway, 200))).await;
    join_all(gateways.iter_mut().map(Gateway::stop)).await;

    let mut ids = HashSet::new();
    for name in ["", ".1", ".2", ".3", ".4", ".5"].map(|suffix| format!("calls.jsonl{suffix}")) {
        ids.extend(column(&launch.records(&name).into(), "request_id"));
        if let Ok(file) = fs::metadata(launch.path(&name)) {
            assert_eq!(file.permissions().mode() & 0o777, 0o600, "{name}");
            assert!(file.len() < 33 << 10, "{name} has {} bytes", file.len());
        }
    }
    assert_eq!(ids.len(), 400);
}

#[tokio::test]
async fn only_five_rotated_files_are_kept() {
    let mut gateway = Gateway::start(json!({"log_file": "log/calls.jsonl", "log_max_bytes": "4KiB"})).await;
    stray_calls(&gateway, 200).await;
    gateway.stop().await;
    assert_eq!(fs::read_dir(gateway.launch.path("log")).unwrap().count(), 6);
}

#[tokio::test]
async fn lines_that_cannot_be_written_go_to_standard_error_until_they_can() {
    let launch = Launch::new(json!({"log_file": "blocked/calls.jsonl"})).file("blocked", "");
    let mut gateway = launch.start().await;
    stray_calls(&gateway, 1).await;
    gateway.logged("cannot write").await;
    let line: Value = serde_json::from_str(&gateway.logged("(unrouted)").await).unwrap();
    assert_eq!(line["tool"], "absent");
    assert_eq!(sample(&gateway.endpoint("/metrics").page().await, "portico_journal_write_errors_total"), 1.0);

    fs::remove_file(launch.path("blocked")).unwrap();
    stray_calls(&gateway, 1).await;
    gateway.stop().await;
    assert_eq!(launch.records("blocked/calls.jsonl").len(), 1);
}

#[tokio::test]
async fn a_dash_sends_the_journal_to_standard_error() {
    let gateway = Gateway::start(json!({"log_file": "-"})).await;
    stray_calls(&gateway, 1).await;
    assert_mentions(gateway.logged("(unrouted)").await, r#""tool":"absent""#);
    assert!(gateway.launch.journal().is_empty());
}

#[tokio::test]
async fn the_payload_log_is_a_private_file_with_one_line_for_each_call() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"debug_payload_log": "payloads.jsonl", "upstreams": [up.upstream()]}));
    let mut gateway = launch.start().await;
    let endpoint = gateway.endpoint("/mcp");
    let steps = [Step::say("hello")];
    for tool in ["up__run", "absent"] {
        // The JSON has line breaks, which must not reach the file.
        endpoint
            .exchange(format!("{:#}", Profile::LEGACY.request(1, "tools/call", Step::call(tool, &steps))))
            .await;
    }
    gateway.stop().await;
    let [success, failure] = &launch.records("payloads.jsonl")[..] else { panic!("not two lines") };
    assert_eq!(success["params"], Step::call("run", &steps));
    assert_eq!(success["result"]["content"][0]["text"], "hello");
    assert_eq!(failure["error"]["code"], -32602);
    assert_eq!(fs::metadata(launch.path("payloads.jsonl")).unwrap().permissions().mode() & 0o777, 0o600);
}
