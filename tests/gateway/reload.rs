//! Changing the configuration of a running gateway.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::{StreamExt, future::join_all};
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, Step},
    harness::{
        Client, Gateway, Launch, MARKER, Profile, Transport, assert_mentions, is_running, merged, until,
        within,
    },
};

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn of(upstreams: &[Value]) -> Value {
    json!({"upstreams": upstreams})
}

fn versioned(fixture: &Fixture, version: usize) -> Value {
    fixture.with(json!({"env": {"VERSION": version}}))
}

#[tokio::test]
async fn only_what_changed_is_started_restarted_or_stopped() {
    let fixtures =
        join_all(["kept", "changed", "removed", "added"].map(|name| Script::child(name).start())).await;
    let [kept, changed, removed, added] = &fixtures[..] else { unreachable!() };
    let gateway = Gateway::of(&[kept, changed, removed]).await;
    let client = gateway.client(Profile::LEGACY).await;

    let reload_line = gateway.reload(of(&[kept.upstream(), versioned(changed, 2), added.upstream()])).await;
    assert_mentions(reload_line, "started added; restarted changed; stopped removed");
    assert_eq!(gateway.status_of("/readyz").await, 200);
    client.notified(TOOLS_CHANGED).await;
    for tool in ["kept__run", "changed__run", "added__run"] {
        client.call(tool).await;
    }
    assert_eq!(client.tools().await, ["kept__run", "changed__run", "added__run"]);
    assert_eq!(
        (kept.processes.all().len(), changed.process(2).await.env["VERSION"].clone()),
        (1, json!("2"))
    );
    let gone = [changed.process(1).await.pid, removed.process(1).await.pid];
    until("the old children to go", async || !gone.into_iter().any(is_running)).await;
    assert_eq!(gateway.endpoint("/mcp/removed").initialize_status().await, 404);
}

#[tokio::test]
async fn a_call_in_flight_outlives_the_restart_or_removal_of_its_upstream() {
    let changed = Script::child("changed").start().await;
    let removed = Script::child("removed").start().await;
    let gateway = Gateway::of(&[&changed, &removed]).await;
    let client = gateway.client(Profile::MODERN).await;
    let calls = [
        client.run("changed__run", &[Step::wait("go")]).await,
        client.run("removed__run", &[Step::wait("go")]).await,
    ];
    tokio::join!(changed.wait_for(1, "tools/call"), removed.wait_for(1, "tools/call"));

    gateway.reload(of(&[versioned(&changed, 2)])).await;
    // The new process comes up beside the old one, which is still busy.
    client.call("changed__run").await;
    assert_eq!(changed.processes.all().len(), 2);
    [&changed, &removed].iter().for_each(|fixture| fixture.open("go"));
    for call in calls {
        assert!(call.result().await["content"].is_array());
    }
}

#[tokio::test]
async fn a_subscription_follows_its_upstream_into_the_new_process() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.watch(&["up://readme"]).await;
    gateway.reload(of(&[versioned(&up, 2)])).await;
    assert_eq!(up.wait_for(2, "resources/subscribe").await.message["params"]["uri"], "up://readme");
}

#[tokio::test]
async fn filters_and_the_catalog_mode_change_in_place_and_at_once() {
    let up = Script::child("up").tools(&["read", "write"]).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;

    let filtered = up.with(json!({"prefix": "fs", "tools": {"deny": ["write"]}}));
    gateway.reload(of(std::slice::from_ref(&filtered))).await;
    assert_eq!(client.run("write", &[]).await.error().await["code"], -32602);
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["fs__read"]);

    gateway.reload(json!({"catalog_mode": "lazy", "upstreams": [filtered]})).await;
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(
        client.tools().await,
        ["gate_search_tools", "gate_describe", "gate_call", "gate_call_read_only"]
    );
    assert_eq!((up.processes.all().len(), up.got("tools/list").len()), (1, 1));
}

#[tokio::test]
async fn an_unchanged_limit_keeps_its_state_and_a_changed_one_applies() {
    let up = Script::child("up").start().await;
    let limited = |rps: f64, description| {
        of(&[up.with(json!({"rate_limit": {"rps": rps}, "description": description}))])
    };
    let gateway = Gateway::start(limited(0.001, "one")).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.call("up__run").await;
    gateway.reload(limited(0.001, "two")).await;
    assert_eq!(client.run("up__run", &[]).await.error().await["data"]["reason"], "rate_limit");
    gateway.reload(limited(0.0, "two")).await;
    client.call("up__run").await;
}

#[tokio::test]
async fn a_limit_that_is_turned_off_and_on_again_starts_afresh() {
    let up = Script::child("up").start().await;
    let limited = |rps: f64| of(&[up.with(json!({"rate_limit": {"rps": rps}}))]);
    let gateway = Gateway::start(limited(0.001)).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.call("up__run").await;
    gateway.reload(limited(0.0)).await;
    gateway.reload(limited(0.001)).await;
    client.call("up__run").await;
    assert_eq!(client.run("up__run", &[]).await.error().await["data"]["reason"], "rate_limit");
}

#[tokio::test]
async fn a_new_timeout_applies_to_the_next_call_without_a_restart() {
    let up = Script::child("up").start().await;
    let with_timeout = |timeout| of(&[up.with(json!({"call_timeout": timeout}))]);
    let gateway = Gateway::start(with_timeout("1h")).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.call("up__run").await;
    gateway.reload(with_timeout("100ms")).await;
    let error = client.run("up__run", &[Step::hang()]).await.error().await;
    assert_eq!((&error["data"]["reason"], up.processes.all().len()), (&json!("timeout"), 1));
}

#[tokio::test]
async fn a_token_that_is_gone_stops_working_and_its_stream_ends() {
    let up = Script::child("up").start().await;
    let config = json!({"clients": [{"name": "ada", "token": "${ADA}"}, {"name": "bob", "token": "bob-token"}], "upstreams": [up.upstream()]});
    let gateway = Launch::new(config.clone()).file(".env", "ADA=first-token").start().await;
    let with = |token: &str| gateway.endpoint("/mcp").with("x-api-key", token);
    let stream = with("first-token").stream().await;
    let bob = Client::over_http(with("bob-token"), Profile::LEGACY).await;

    fs::write(gateway.launch.path(".env"), "ADA=second-secret-token").unwrap();
    gateway.reload(&config).await;
    assert_eq!(within("the stream to end", stream.count()).await, 0);
    assert_eq!(with("first-token").initialize_status().await, 401);
    assert_eq!(with("second-secret-token").initialize_status().await, 200);

    let leak = Step::say("second-secret-token");
    assert_eq!(bob.run("up__run", &[leak]).await.result().await["content"][0]["text"], MARKER);
    up.announce(TOOLS_CHANGED, json!({}));
    bob.notified(TOOLS_CHANGED).await;
}

#[tokio::test]
async fn a_bad_file_is_rejected_and_the_running_configuration_stays() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let exposed = json!({"allowed_hosts": ["gw.example.com"], "upstreams": [up.upstream()]}).to_string();
    for (text, cause) in [
        ("upstraems: []", "`upstreams`"),
        ("", "no upstreams"),
        ("transport: stdio\nupstreams: [{name: a, command: a}]", "transport"),
        (&exposed, "no authentication"),
    ] {
        let reload_line = gateway.reload(text).await;
        assert!(reload_line.contains("config_rejected") && reload_line.contains(cause), "{reload_line}");
        client.call("up__run").await;
    }
    let reload_line = gateway
        .reload(json!({"log_format": "json", "upstreams": [up.with(json!({"enabled": false}))]}))
        .await;
    assert_mentions(reload_line, "stopped up; a restart is needed for log_format");
    assert!(client.tools().await.is_empty());
}

#[tokio::test]
async fn authentication_ends_only_on_purpose_even_on_loopback() {
    let up = Script::child("up").start().await;
    let open = of(&[up.upstream()]);
    let gateway = Gateway::start(merged(open.clone(), json!({"auth_token": "a-token-of-some-length"}))).await;
    assert_mentions(gateway.reload(&open).await, "config_rejected");
    assert_eq!(gateway.status_of("/mcps").await, 401);
    assert_mentions(
        gateway.reload(merged(open, json!({"allow_unauthenticated": true}))).await,
        "config_reloaded",
    );
    assert_eq!(gateway.status_of("/mcps").await, 200);
}

#[tokio::test]
async fn a_child_that_was_given_up_on_gets_another_try() {
    let up = Script::child("up").start().await;
    let config = json!({"restart": {"enabled": false}, "upstreams": [up.with(json!({"command": "./late"}))]});
    let mut gateway = Launch::new(config.clone()).listening().await;
    gateway.logged("upstream_gave_up").await;
    let client = gateway.client(Profile::LEGACY).await;
    client.run("up__run", &[]).await.error().await;
    std::os::unix::fs::symlink(Fixture::program(), gateway.launch.path("late")).unwrap();
    assert_mentions(gateway.reload(config).await, "restarted up");
    client.call("up__run").await;

    gateway.stop().await;
    let tools: Vec<_> = gateway
        .launch
        .journal()
        .into_iter()
        .filter_map(|mut line| line.get_mut("tool").map(Value::take))
        .collect();
    assert_eq!(tools, ["run", "run"]);
}

#[tokio::test]
async fn watching_follows_a_swapped_link_and_rejects_a_bad_file_once() {
    let up = Script::child("up").tools(&["read", "write"]).start().await;
    let servers = json!({"mcpServers": {"up": {"command": Fixture::program(), "args": [up.address]}}});
    let launch = Launch::command(&["serve", "-c", "mcp.json", "--watch-config=10ms"])
        .file("first", servers.to_string())
        .file("second", "{");
    let point_at = |name| {
        std::os::unix::fs::symlink(name, launch.path("new")).unwrap();
        fs::rename(launch.path("new"), launch.path("mcp.json")).unwrap();
    };
    point_at("first");
    let mut gateway = launch.start().await;
    let client = gateway.client(Profile::LEGACY).await;

    point_at("second");
    assert_mentions(gateway.reload_outcome().await, "config_rejected");
    point_at("first");
    assert_mentions(gateway.reload_outcome().await, "config_reloaded");
    fs::write(launch.path("tool_config.json"), r#"{"tools": {"up__write": {"enabled": false}}}"#).unwrap();
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["up__read"]);

    gateway.stop().await;
    let journal = fs::read_to_string(launch.path("state/calls.jsonl")).unwrap();
    assert_eq!(["config_rejected", "config_reloaded"].map(|event| journal.matches(event).count()), [1, 2]);
}

#[tokio::test]
async fn an_edit_before_a_stdio_client_connects_is_not_lost() {
    let before = Script::child("before").start().await;
    let after = Script::child("after").start().await;
    let mut gateway = Launch::new(of(&[before.upstream()])).args(&["--watch-config=10ms"]).stdio();
    gateway.logged("portico.yaml").await;
    fs::write(gateway.launch.path("portico.yaml"), of(&[after.upstream()]).to_string()).unwrap();
    gateway.reload_outcome().await;
    let client = Client::over_pipes(gateway.pipes(), Profile::LEGACY.over(Transport::Stdio)).await;
    client.call("after__run").await;
    assert_eq!((client.tools().await, before.processes.all().len()), (vec!["after__run".to_owned()], 0));
}

#[tokio::test]
async fn a_hundred_reloads_under_continuous_calls_fail_none_and_leak_no_process() {
    let up = Script::child("up").start().await;
    let extra = Script::child("extra").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let is_done = AtomicBool::new(false);
    let calling = Profile::BOTH.map(async |profile| {
        let client = gateway.client(profile).await;
        let mut calls = 0;
        while !is_done.load(Relaxed) {
            client.call("up__run").await;
            calls += 1;
        }
        calls
    });
    let reloading = async {
        for round in 1..=100 {
            let mut upstreams = vec![versioned(&up, round / 2)];
            upstreams.extend((round % 3 == 0).then(|| extra.upstream()));
            let calls = up.got("tools/call").len();
            assert_mentions(gateway.reload(of(&upstreams)).await, "config_reloaded");
            up.wait_for(calls + 1, "tools/call").await;
        }
        is_done.store(true, Relaxed);
    };
    let (calls, ()) = tokio::join!(join_all(calling), reloading);
    assert_eq!(calls.iter().sum::<usize>(), up.got("tools/call").len());
    let running = || {
        [&up, &extra]
            .iter()
            .flat_map(|fixture| fixture.processes.all())
            .filter(|child| is_running(child.pid))
            .map(|child| child.env["VERSION"].clone())
            .collect::<Vec<_>>()
    };
    until("one child to be left", async || running() == ["50"]).await;
}
