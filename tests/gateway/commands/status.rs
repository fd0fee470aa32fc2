//! `portico status`, and how each command finds a running gateway.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::printed::Printed;
use crate::{
    fixture::{Script, Step},
    harness::{Gateway, Launch, Profile, Transport, assert_has, assert_mentions, assert_omits, within},
};

pub async fn gateways(launch: &Launch) -> Vec<Value> {
    let report = Printed::beside(launch, &["status", "--json"]).await.json();
    report["gateways"].as_array().unwrap().clone()
}

fn sockets(launch: &Launch) -> Vec<PathBuf> {
    fs::read_dir(launch.path("state/control")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[tokio::test]
async fn it_shows_upstreams_instances_tools_errors_and_calls_without_a_token() {
    let up = Script::child("up").tools(&["run", "other"]).start().await;
    let broken = json!({
        "name": "broken", "command": "sh", "env": {"API_KEY": "hunter2-hunter2"},
        "args": ["-c", r#"printf 'bad key %s \033[2J\n' "$(printenv API_KEY)" >&2; exit 3"#],
    });
    let config = json!({
        "auth_token": "the-token-0123456789", "restart": {"enabled": false}, "upstreams": [up.upstream(), broken],
    });
    let gateway = Gateway::start(config).await;
    let client = gateway.client_with_token("the-token-0123456789", Profile::LEGACY).await;
    let _call = client.run("up__run", &[Step::hang()]).await;
    up.wait_for(1, "tools/call").await;

    let status = &gateways(&gateway.launch).await[0];
    assert_has(status, json!({"pid": gateway.child.id(), "url": gateway.url("/mcp"), "calls_in_flight": 1}));
    let [up, broken] = [0, 1].map(|position| &status["upstreams"][position]);
    assert_has(up, json!({"name": "up", "state": "up", "instances": 1, "tools": 2, "last_error": null}));
    assert_has(broken, json!({"name": "broken", "ok": false, "state": "failed", "instances": 0}));
    assert_omits(status, "hunter2");

    let printed = Printed::beside(&gateway.launch, &["status"]).await;
    assert_mentions(printed.success(), "broken exited (exit status: 3); its stderr ends: bad key");
    assert_mentions(&printed, "1 of 2 upstreams up, 2 tools, 1 call in flight");
    assert_omits(&printed, "hunter2");
    assert_omits(&printed, "\x1b");
}

#[tokio::test]
async fn callers_own_instances_are_counted() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.with(json!({"instance": "per_caller"}))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    tokio::join!(ada.call("up__run"), bob.call("up__run"));
    assert_has(
        &gateways(&gateway.launch).await[0]["upstreams"][0],
        json!({"per_caller": true, "instances": 2}),
    );
}

#[tokio::test]
async fn each_command_says_that_no_gateway_runs_before_a_start_and_after_a_kill() {
    let launch = Launch::new(json!({"upstreams": []}));
    let assert_none_runs = async || {
        for command in [&["status"][..], &["reload"], &["restart", "up"]] {
            let printed = Printed::beside(&launch, command).await;
            printed.assert_fails(1, "no gateway is running with [folder]/portico.yaml");
        }
    };
    assert_none_runs().await;
    launch.start().await.end(Signal::KILL).await;
    assert_eq!(sockets(&launch).len(), 1);
    assert_none_runs().await;

    let mut next = launch.start().await;
    assert_eq!(gateways(&launch).await.len(), 1);
    next.stop().await;
    assert!(sockets(&launch).is_empty());
}

#[tokio::test]
async fn the_config_file_picks_among_gateways_that_share_their_state() {
    let launch = Launch::command(&[]).file("a.yaml", "upstreams: []").file("b.yaml", "upstreams: []");
    let http = launch.instead(&["serve", "-c", "a.yaml"]).start().await;
    let (_stdio, _client) = launch
        .instead(&["serve", "-c", "a.yaml"])
        .connect(Profile { transport: Transport::Stdio, ..Profile::LEGACY })
        .await;
    let other = launch.instead(&["serve", "-c", "b.yaml"]).start().await;
    assert_eq!(gateways(&launch).await.len(), 3);

    let report = Printed::beside(&launch, &["reload", "-c", "a.yaml", "--json"]).await.json();
    let mut urls: Vec<_> =
        report["gateways"].as_array().unwrap().iter().map(|it| it["url"].as_str()).collect();
    urls.sort();
    assert_eq!(urls, [None, Some(&*http.url("/mcp"))]);
    assert!(other.log.matching(|line| line.contains("reload")).is_empty());

    Printed::beside(&launch, &["reload"]).await.assert_fails(1, "several gateways are running");
    Printed::beside(&launch, &["status", "-c", "c.yaml"]).await.assert_fails(1, "[folder]/b.yaml");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_state_dir_may_be_longer_than_a_sockets_address() {
    let launch = Launch::new(json!({"upstreams": []}));
    let deep = launch.path(&"deep/".repeat(40));
    let gateway = launch.env("PORTICO_STATE_DIR", deep).start().await;
    assert_eq!(gateways(&gateway.launch).await.len(), 1);
}

#[tokio::test]
async fn a_gateway_that_can_have_no_socket_says_so_and_serves() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]})).file("state/control", "in the way");
    let gateway = launch.start().await;
    gateway.logged("will not find this gateway").await;
    gateway.client(Profile::LEGACY).await.call("up__run").await;
}

#[tokio::test]
async fn a_gateway_that_does_not_answer_is_not_taken_for_none() {
    let gateway = Gateway::of(&[]).await;
    gateway.signal(Signal::STOP);
    Printed::beside(&gateway.launch, &["status"]).await.assert_fails(1, "does not answer");
}

#[tokio::test]
async fn the_socket_is_private_and_outlasts_bad_requests() {
    let gateway = Gateway::of(&[]).await;
    let socket = &sockets(&gateway.launch)[0];
    for path in [socket, socket.parent().unwrap()] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    let _silent = UnixStream::connect(socket).await.unwrap();
    for request in ["not JSON\n", "\"stop\"\n", &"[".repeat(8192)] {
        let mut stream = UnixStream::connect(socket).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut lines = BufReader::new(stream).lines();
        let mut next = async || within("a line", lines.next_line()).await.unwrap().unwrap();
        assert_mentions(next().await, "pid");
        assert_mentions(next().await, "not understood");
    }
    assert_eq!(gateways(&gateway.launch).await.len(), 1);
}
