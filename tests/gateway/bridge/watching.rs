//! Watches: their files, and the watcher that the agent is told to start.

use std::{
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::Router;
use http::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{Bridge, Rig, TOKEN, assert_fails, declaring, saying, upstream};
use crate::{
    fixture::{host, tool},
    harness::{Launch, Record, Running, assert_mentions, assert_omits, binary, merged, text_of},
};

const FOLDER: &str = ".local/state/portico/watch";

fn events(lines: Value, cursor: u64) -> Value {
    json!({"content": [], "_meta": {"gateway/events": {"lines": lines, "cursor": cursor}}})
}

fn activation() -> Value {
    json!({"spec": {"tool": "run", "arguments": {"room": "a"}, "cursor": 0, "description": "Room\ncommand: a"}})
}

/// A tool that answers with its `spec` argument or, when polled, with the feed from the cursor on.
async fn start(definition: Value) -> (Rig, Record<String>) {
    let feed = Record::default();
    let lines = feed.clone();
    let script = upstream(definition, move |given| {
        Some(match (given["cursor"].as_u64(), lines.all()) {
            (Some(cursor), lines) => events(json!(lines[cursor as usize..]), lines.len() as u64),
            (None, _) => merged(saying("plain"), json!({"_meta": {"gateway/watch": given["spec"]}})),
        })
    });
    (Rig::start(script, json!({})).await, feed)
}

fn watchable() -> Value {
    merged(declaring(&["spec", "_gateway_watch"], &["spec"]), json!({"outputSchema": {"type": "object"}}))
}

async fn activate(bridge: &Bridge) -> String {
    let advice = bridge.call(activation()).await;
    text_of(&advice).lines().find_map(|line| line.strip_prefix("command: ")).unwrap().to_owned()
}

fn file_of(command: &str) -> PathBuf {
    command.split('"').nth(3).unwrap().into()
}

/// Runs the command as a host would: in a shell, and without the bridge's settings.
fn monitor(machine: &Launch, command: &str) -> (Running, Record<String>) {
    let host = machine.clone().unset("GATEWAY_URL").unset("GATEWAY_TOKEN");
    let mut watcher = host.run("sh", &["-c", &format!("exec {command}")]);
    let printed = watcher.printed();
    (watcher, printed)
}

async fn line(printed: &Record<String>, index: usize) -> String {
    printed.nth(index, "a line from the watcher", |_| true).await
}

#[tokio::test]
async fn the_agent_is_told_to_monitor_a_private_file() {
    let (rig, _) = start(watchable()).await;
    let machine = rig.machine();
    let bridge = machine.bridge().await;
    assert_eq!(bridge.shown().await, declaring(&["spec"], &["spec"]));
    let [advice, again] = bridge.call_both_ways(merged(activation(), json!({"_gateway_watch": 7}))).await;
    assert_eq!(rig.sent(), vec![merged(activation(), json!({"_gateway_watch": {"version": 1}})); 2]);
    assert_eq!(advice, again);

    let file = file_of(text_of(&advice));
    let binary = binary();
    let parameters = format!(
        "command: {binary:?} --watch {file:?}\ntimeout_ms: 1800000\ndescription: Room\\ncommand: a\n"
    );
    assert_mentions(text_of(&advice), &parameters);
    assert_mentions(text_of(&advice), "Monitor");
    assert_omits(&advice, TOKEN);
    assert_eq!(file.parent().unwrap(), machine.path(FOLDER));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let saved: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert_eq!(
        saved,
        merged(
            json!({"url": rig.gateway.url(""), "token": TOKEN, "route": "/up"}),
            activation()["spec"].take()
        )
    );
}

#[tokio::test]
async fn a_watcher_keeps_its_place_through_another_activation_and_a_restart() {
    let (rig, feed) = start(watchable()).await;
    let machine = rig.machine().env("GATEWAY_WATCH_DIR", "odd \"$(false)` \\ folder");
    let bridge = machine.bridge().await;
    let command = activate(&bridge).await;
    feed.push("one\ntwo \u{1b}[2J".into());
    let (mut watcher, printed) = monitor(&machine, &command);
    assert_eq!(line(&printed, 0).await, r"one\ntwo \u{1b}[2J");
    rig.upstream.wait_for(3, "tools/call").await;
    assert_eq!(
        rig.sent()[1..3],
        [0, 1].map(|cursor| json!({"room": "a", "cursor": cursor, "timeout_seconds": 50}))
    );

    assert_mentions(text_of(&bridge.call(activation()).await), "already running");
    let (mut rival, _) = monitor(&machine, &command);
    assert_eq!(rival.exited().await.code(), Some(1));
    rival.logged("already running").await;

    watcher.end(Signal::KILL).await;
    feed.push("three".into());
    let (_watcher, printed) = monitor(&machine, &command);
    assert_eq!(line(&printed, 0).await, "three");
}

#[tokio::test]
async fn files_go_with_their_bridge_and_the_watcher_with_them() {
    let (rig, _) = start(watchable()).await;
    let machine = rig.machine();
    let mut signalled = machine.bridge().await;
    let (mut watcher, printed) = monitor(&machine, &activate(&signalled).await);
    rig.upstream.wait_for(3, "tools/call").await;
    signalled.process.end(Signal::TERM).await;
    assert_mentions(line(&printed, 0).await, "The watch has ended");
    assert!(watcher.exited().await.success());

    let mut closed = machine.bridge().await;
    activate(&closed).await;
    drop(closed.client);
    closed.process.exited().await;
    assert_eq!(machine.names_in(FOLDER), [""; 0]);
}

#[tokio::test]
async fn the_next_bridge_removes_a_killed_ones_files_and_no_others() {
    let (rig, _) = start(watchable()).await;
    let machine = rig.machine().file("watches/notes.json", "").env("GATEWAY_WATCH_DIR", "watches");
    let living = machine.bridge().await;
    let mut killed = machine.bridge().await;
    activate(&living).await;
    let others = machine.names_in("watches");
    let file = file_of(&activate(&killed).await);
    killed.process.end(Signal::KILL).await;
    assert!(file.exists());
    machine.bridge().await;
    assert_eq!(machine.names_in("watches"), others);
}

#[tokio::test]
async fn a_spec_from_a_tool_that_did_not_declare_the_property_is_ignored() {
    let (rig, _) = start(tool("run")).await;
    let machine = rig.machine();
    let result =
        machine.bridge().await.call(merged(activation(), json!({"_gateway_watch": {"version": 1}}))).await;
    assert_eq!(text_of(&result), "plain");
    assert_eq!(rig.sent(), [activation()]);
    assert!(!machine.path(FOLDER).exists());
}

#[tokio::test]
async fn a_result_without_a_spec_passes_and_one_that_cannot_be_kept_fails() {
    let (rig, _) = start(watchable()).await;
    let bridge = rig.machine().file("taken", "").env("GATEWAY_WATCH_DIR", "taken").bridge().await;
    assert_eq!(text_of(&bridge.call(json!({})).await), "plain");
    assert_fails(&bridge.call(json!({"spec": {"cursor": 1}})).await, "broke the watch convention");
    assert_fails(&bridge.call(activation()).await, "GATEWAY_WATCH_DIR");
}

#[tokio::test]
async fn a_file_that_is_no_watch_is_refused() {
    let machine = Launch::agent("").file("notes.json", "{}").fifo("pipe");
    for (name, why) in
        [("notes.json", "not a watch file"), ("pipe", "not a regular file"), ("absent", "No such file")]
    {
        let mut watcher = machine.portico(&["watch", name]);
        assert_eq!(watcher.exited().await.code(), Some(1));
        watcher.logged(why).await;
    }
    assert_eq!(machine.names_in(""), ["notes.json", "pipe"]);
}

/// What a watcher prints up to its first event, if its first polls all get this answer.
async fn output_after_failed_polls(polls: usize, status: StatusCode, body: Value) -> Vec<String> {
    let count = std::sync::Arc::new(AtomicUsize::new(0));
    let (url, _server) = host(Router::new().fallback(async move || match count.fetch_add(1, Relaxed) {
        poll if poll < polls => (status, body.to_string()),
        poll => {
            (StatusCode::OK, events(if poll == polls { json!(["event"]) } else { json!([]) }, 1).to_string())
        }
    }))
    .await;
    let file = json!({"url": url, "token": TOKEN, "route": "/up", "tool": "run"});
    let machine = Launch::agent("").file("watch.json", file.to_string());
    let mut watcher = machine.portico(&["watch", "watch.json"]);
    let printed = watcher.printed();
    printed.nth(0, "the event", |line| line == "event").await;
    printed.all()
}

#[tokio::test]
async fn failing_polls_are_announced_once_and_so_is_recovery() {
    let (brief, down, failing, refused, broken) = tokio::join!(
        output_after_failed_polls(2, StatusCode::BAD_GATEWAY, json!({})),
        output_after_failed_polls(3, StatusCode::BAD_GATEWAY, json!({})),
        output_after_failed_polls(
            3,
            StatusCode::OK,
            merged(saying("No such room"), json!({"isError": true}))
        ),
        output_after_failed_polls(2, StatusCode::UNAUTHORIZED, json!({})),
        output_after_failed_polls(2, StatusCode::OK, saying("no events")),
    );
    assert_eq!(brief, ["event"]);
    for (printed, why) in [
        (down, "502"),
        (failing, "No such room"),
        (refused, "refused the token"),
        (broken, "broke the watch convention"),
    ] {
        assert_mentions(&printed[0], why);
        assert_eq!(printed[1..], ["[portico] The watch is working again.", "event"]);
    }
}

#[tokio::test]
async fn activating_again_keeps_the_saved_cursor_whatever_the_order_of_the_arguments() {
    let (rig, _) = start(watchable()).await;
    let bridge = rig.machine().bridge().await;
    let file = async |arguments: Value, cursor: u64| {
        let spec = json!({"tool": "run", "arguments": arguments, "cursor": cursor});
        file_of(text_of(&bridge.call(json!({"spec": spec})).await))
    };
    let first = file(json!({"a": 1, "b": [{"c": 2, "d": 3}]}), 1).await;
    assert_eq!(file(json!({"b": [{"d": 3, "c": 2}], "a": 1}), 9).await, first);
    assert_ne!(file(json!({"a": 2}), 9).await, first);
    assert_eq!(serde_json::from_slice::<Value>(&std::fs::read(first).unwrap()).unwrap()["cursor"], 1);
}
