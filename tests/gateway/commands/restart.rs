use serde_json::json;

use super::printed::Printed;
use crate::{
    fixture::{Fixture, Script, Step, tool},
    harness::{Gateway, Profile, assert_mentions, entry},
};

#[tokio::test]
async fn it_returns_once_the_new_process_is_up_and_mentions_settings_that_wait_for_a_reload() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    assert_eq!(
        Printed::beside(&gateway.launch, &["restart", "up"]).await.success(),
        "up is up, with 1 tool\n"
    );
    assert_eq!(up.processes.all().len(), 2);
    gateway.reported("admin_action", "restarted the upstream").await;

    let changed = json!({"upstreams": [up.with(json!({"env": {"MODE": "new"}}))]});
    let launch = gateway.launch.clone().file("portico.yaml", changed.to_string());
    assert_mentions(Printed::beside(&launch, &["restart", "up"]).await.success(), "until `portico reload`");
}

#[tokio::test]
async fn a_failed_start_or_an_unknown_name_is_a_failure() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    Printed::beside(&gateway.launch, &["restart", "upp"]).await.assert_fails(1, "named `upp`; it has up");
    up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
    Printed::beside(&gateway.launch, &["restart", "up"]).await.assert_fails(1, "up exited (exit status: 3)");
}

/// A gateway at which each caller gets a child of their own, once it has the tools of `up`.
async fn with_two_callers(up: &Fixture, have_called: bool) -> Gateway {
    let clients = [entry("ada", json!({})), entry("bob", json!({}))];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": [up.upstream()]})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    assert_eq!(ada.tools().await, ["up__run"]);
    if have_called {
        tokio::join!(ada.call("up__run"), bob.call("up__run"));
    }
    gateway
}

#[tokio::test]
async fn with_two_callers_it_reports_the_tools_of_the_new_start() {
    for have_called in [false, true] {
        let up = Script::child("up").start().await;
        let gateway = with_two_callers(&up, have_called).await;
        up.script.lock().tools.push(tool("walk"));
        let printed = Printed::beside(&gateway.launch, &["restart", "up"]).await;
        assert_eq!(printed.success(), "up is up, with 2 tools\n");
        let status = Printed::beside(&gateway.launch, &["status", "--json"]).await.json();
        assert_eq!(status["gateways"][0]["upstreams"][0]["instances"], if have_called { 2 } else { 0 });
    }
}

#[tokio::test]
async fn with_two_callers_it_reports_each_start_whatever_became_of_the_one_before() {
    for have_called in [false, true] {
        let up = Script::child("up").start().await;
        let gateway = with_two_callers(&up, have_called).await;
        let restart = async || Printed::beside(&gateway.launch, &["restart", "up"]).await;
        up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
        restart().await.assert_fails(1, "exited (exit status: 3)");
        up.script.lock().preludes.clear();
        assert_eq!(restart().await.success(), "up is up, with 1 tool\n");
        up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
        restart().await.assert_fails(1, "exited (exit status: 3)");
    }
}
