//! Starting children, keeping them up, and what they are given.

use serde_json::json;

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Launch, Profile, Transport, assert_mentions, is_running, merged, until},
};

#[tokio::test]
async fn a_missing_or_silent_upstream_is_reported_and_does_not_hide_the_rest() {
    let silent = Script::child("silent")
        .before("initialize", &[Step::Stderr("loading".into(), 1), Step::hang()])
        .start()
        .await;
    let good = Script::child("good").start().await;
    let upstreams = [
        silent.with(json!({"startup_timeout": "2s"})),
        json!({"name": "missing", "command": "./no-such-program"}),
        json!({"name": "unset", "command": "${NO_SUCH_VARIABLE}"}),
        good.upstream(),
    ];
    let gateway = Launch::new(json!({"upstreams": upstreams})).listening().await;
    let client = gateway.client(Profile::LEGACY).await;
    client.call("good__run").await;
    assert_eq!(client.tools().await, ["good__run"]);
    for (tool, cause) in [("missing__run", "no-such-program"), ("unset__run", "NO_SUCH_VARIABLE")] {
        let error = client.run(tool, &[]).await.error().await;
        assert_eq!(error["data"], json!({"reason": "upstream_unavailable", "retryable": true}));
        assert_mentions(&error["message"], cause);
    }
    assert_mentions(gateway.logged("did not start within startup_timeout").await, "loading");
}

#[tokio::test]
async fn a_slow_starting_upstream_is_waited_for_by_calls_after_lists_have_given_up_and_is_announced() {
    let late = Script::child("late").before("initialize", &[Step::wait("go")]).start().await;
    let upstream = late.with(json!({"startup_timeout": "10m"}));
    let gateway = Launch::new(json!({"startup_wait": "100ms", "upstreams": [upstream]})).listening().await;
    let (legacy, modern) = tokio::join!(gateway.client(Profile::LEGACY), gateway.client(Profile::MODERN));
    let _watching = modern.watch(&[]).await;
    let calls = [legacy.run("late__run", &[]).await, modern.run("late__run", &[]).await];
    assert!(legacy.tools().await.is_empty());
    assert_eq!([gateway.status_of("/healthz").await, gateway.status_of("/readyz").await], [200, 503]);

    late.open("go");
    for (client, call) in [&legacy, &modern].into_iter().zip(calls) {
        call.call_info().await;
        client.notified("notifications/tools/list_changed").await;
        assert_eq!(client.tools().await, ["late__run"]);
    }
    assert_eq!(gateway.status_of("/readyz").await, 200);
    assert_eq!(late.processes.all().len(), 1);
}

#[tokio::test]
async fn a_banner_on_stdout_and_a_flood_on_stderr_are_logged_and_harm_nothing() {
    let up = Script::child("up")
        .before("initialize", &[Step::Raw("Server v1 \u{1b}[31mready".into())])
        .start()
        .await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.run("up__run", &[Step::Stderr("noise ".repeat(20), 10_000)]).await.call_info().await;
    assert!(!gateway.logged("Server v1").await.contains('\u{1b}'));
    assert_mentions(gateway.logged("stderr: noise").await, "upstream=up");
}

#[tokio::test]
async fn a_crash_fails_the_call_with_the_end_of_stderr_and_the_child_comes_back_subscribed() {
    for (era, subscription, renewed) in
        [(Era::Legacy, "resources/subscribe", 2), (Era::Modern, "subscriptions/listen", 4)]
    {
        let up = Script::new("up", ServerTransport::Stdio, &[era]).start().await;
        let gateway =
            Gateway::start(json!({"restart": {"initial_backoff": "10ms"}, "upstreams": [up.upstream()]}))
                .await;
        let client = gateway.client(Profile::LEGACY).await;
        client.watch(&["up://readme"]).await;
        let error = client
            .run("up__run", &[Step::Stderr("out of cheese".into(), 1), Step::Crash])
            .await
            .error()
            .await;
        assert_eq!(error["data"], json!({"reason": "upstream_disconnected", "retryable": false}));
        assert_mentions(&error["message"], "exit status: 3");
        assert_mentions(&error["message"], "out of cheese");

        assert_eq!(client.call("up__run").await["pid"], up.process(2).await.pid);
        assert_eq!(up.got("tools/call").len(), 2);
        up.wait_for(renewed, subscription).await;
        up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
        client.notified("notifications/resources/updated").await;
    }
}

#[tokio::test]
async fn a_child_that_keeps_failing_is_withdrawn_and_then_tried_again_on_demand() {
    let up = Script::child("up").start().await;
    let restart = json!({"initial_backoff": "10ms", "max_backoff": "100ms", "max_attempts": 2});
    let gateway = Gateway::start(json!({"restart": restart, "upstreams": [up.upstream()]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
    client.run("up__run", &[Step::Crash]).await.error().await;
    gateway.logged("upstream_gave_up").await;
    client.notified("notifications/tools/list_changed").await;
    assert_eq!(up.processes.all().len(), 3);
    assert!(client.tools().await.is_empty());

    up.script.lock().preludes.clear();
    until("a call to succeed", async || client.run("up__run", &[]).await.response().await["error"].is_null())
        .await;
    assert_eq!(client.tools().await, ["up__run"]);
}

#[tokio::test]
async fn during_a_long_backoff_or_with_restarts_off_calls_fail_at_once_as_retryable() {
    for restart in [json!({"initial_backoff": "1h", "max_backoff": "1h"}), json!({"enabled": false})] {
        let up = Script::child("up").start().await;
        let gateway = Gateway::start(json!({"restart": restart, "upstreams": [up.upstream()]})).await;
        let client = gateway.client(Profile::LEGACY).await;
        client.run("up__run", &[Step::Crash]).await.error().await;
        let error = client.run("up__run", &[]).await.error().await;
        assert_eq!(error["data"], json!({"reason": "upstream_unavailable", "retryable": true}));
        assert_eq!(up.processes.all().len(), 1);
    }
}

#[tokio::test]
async fn a_child_gets_a_base_environment_or_all_but_the_credentials() {
    let up = Script::child("up").start().await;
    let names = ["PATH", "HOME", "NO_PROXY", "OWN", "UNRELATED", "PORTICO_SECRET_KEY"];
    for (count, settings, present) in [(1, json!({}), 4), (2, json!({"env_isolation": "inherit"}), 5)] {
        let upstream = merged(up.with(settings), json!({"env": {"OWN": "${UNRELATED}"}}));
        let launch =
            Launch::new(json!({"upstreams": [upstream]})).env("UNRELATED", "value").env("NO_PROXY", "*");
        let _gateway = launch.env("PORTICO_SECRET_KEY", "k".repeat(32)).start().await;
        let env = up.process(count).await.env;
        assert_eq!(
            names.into_iter().filter(|name| env[name].is_string()).collect::<Vec<_>>(),
            names[..present]
        );
        assert_eq!(env["OWN"], "value");
    }
}

#[tokio::test]
async fn an_unset_variable_in_env_is_empty_and_named_in_a_warning() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({"upstreams": [up.with(json!({"env": {"KEY": "${ABSENT}"}}))]})).await;
    assert_mentions(gateway.logged("ABSENT").await, "WARN");
    assert_eq!(up.process(1).await.env["KEY"], "");
}

#[tokio::test]
async fn a_callers_own_child_starts_at_its_first_call_and_stops_only_when_idle() {
    let up = Script::child("up").start().await;
    let upstream = up.with(json!({"instance": "per_caller", "idle_timeout": "200ms"}));
    let gateway = Gateway::start(json!({"upstreams": [upstream]})).await;
    let probe = up.process(1).await.pid;
    until("the child that listed to stop", async || !is_running(probe)).await;

    let client = gateway.client(Profile::LEGACY).await;
    let held = client.run("up__run", &[Step::wait("go")]).await;
    up.wait_for(1, "tools/call").await;
    let own = client.call("up__run").await["pid"].take();
    up.open("go");
    assert_eq!(held.call_info().await["pid"], own);
    until("the idle child to stop", async || !is_running(serde_json::from_value(own.clone()).unwrap())).await;
    assert_eq!(client.tools().await, ["up__run"]);
    assert_ne!(client.call("up__run").await["pid"], own);
}

#[tokio::test]
async fn a_callers_own_remote_session_is_deleted_when_idle() {
    let up = Script::remote("up").start().await;
    let upstream = up.with(json!({"instance": "per_caller", "idle_timeout": "200ms"}));
    let gateway = Gateway::start(json!({"upstreams": [upstream]})).await;
    gateway.client(Profile::LEGACY).await.call("up__run").await;
    let session_of = |method| up.got(method)[0].headers["mcp-session-id"].clone();
    let own = session_of("tools/call");
    assert_ne!(own, session_of("tools/list"));
    up.received.nth(0, "DELETE", |got| got.verb == "DELETE" && got.headers["mcp-session-id"] == own).await;
}

#[tokio::test]
async fn a_flood_of_noise_on_stdout_does_not_flood_the_log() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let noise = vec![Step::Raw("noise".into()); 20_000];
    assert_eq!(
        gateway.client(Profile::LEGACY).await.run("up__run", &noise).await.call_info().await["tool"],
        "run"
    );
    gateway.stop().await;
    let log = gateway.whole_log().await;
    assert_mentions(&log, "flooding");
    assert!((1..noise.len()).contains(&log.matches("not MCP: noise").count()));
}

#[tokio::test]
async fn the_start_ends_with_a_line_of_totals() {
    let up = Script::child("up").tools(&["run", "other"]).start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream(), {"name": "down", "command": "false"}]}));
    let gateway = launch.start().await;
    gateway.logged(&format!("ready: 1 of 2 upstreams up, 2 tools, at {}", gateway.url("/mcp"))).await;
    let (gateway, _client) = launch.connect(Profile { transport: Transport::Stdio, ..Profile::LEGACY }).await;
    gateway.logged("ready: 1 of 2 upstreams up, 2 tools, on standard input and output").await;
}

#[tokio::test]
async fn a_traceback_is_logged_again_only_when_it_changes() {
    let script = r#"echo >>tries; n=$(wc -l <tries); echo "try $n: Traceback" >&2
        if [ $n -lt 4 ]; then echo KeyError >&2; else echo OSError >&2; fi; exit 1"#;
    let restart = json!({"initial_backoff": "1ms", "max_attempts": 5});
    let upstream = json!({"name": "up", "command": "sh", "args": ["-c", script]});
    let mut gateway = Gateway::start(json!({"restart": restart, "upstreams": [upstream]})).await;
    gateway.logged("gave up").await;
    gateway.stop().await;
    let log = gateway.whole_log().await;
    assert!(gateway.launch.read("tries").len() >= 5);
    // Each of the two is in the log as the child wrote it, and in the event about its first failure.
    assert_eq!(
        ["Traceback", "KeyError", "OSError"].map(|text| log.matches(text).count()),
        [4, 2, 2],
        "{log}"
    );
    assert_mentions(log, "with the same output as before");
}
