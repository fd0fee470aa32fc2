//! A child for each caller.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{metric, pid_of, stopped, team, tools_changed};
use crate::{
    admin::{Browser, with_admin},
    fixture::{Fixture, Script, ServerTransport, Step, tool},
    harness::{
        Era, Gateway, Launch, Profile, assert_has, assert_mentions, assert_omits, is_running, merged, until,
    },
};

/// The fixture behind a shell script, which gets `path` as `$0` and the fixture's command as `$@`.
fn behind(script: &str, path: &Path, up: &Fixture) -> Value {
    up.with(json!({"command": "sh", "args": ["-c", script, path, Fixture::program(), up.address]}))
}

/// A server that cannot run twice.
fn locking(lock: &Path, up: &Fixture) -> Value {
    behind(r#"mkdir "$0" || exit 1; "$@"; rmdir "$0""#, lock, up)
}

fn giving_up_soon() -> Value {
    json!({"restart": {"initial_backoff": "10ms", "max_attempts": 1}})
}

#[tokio::test]
async fn each_caller_has_its_own_child_unless_the_upstream_is_shared() {
    let up = Script::child("up").start().await;
    for (settings, is_shared) in [
        (json!({}), false),
        (json!({"instance": "shared"}), true),
        (json!({"relay_port": 9}), true),
        (json!({"relay_url": "http://127.0.0.1:9"}), true),
    ] {
        let gateway = Gateway::shared(up.with(settings)).await;
        let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
        let adas = pid_of(&ada).await;
        assert_eq!(pid_of(&bob).await == adas, is_shared);
        assert_eq!(pid_of(&ada).await, adas);
    }
}

#[tokio::test]
async fn a_sole_caller_shares_the_first_child_with_the_admin_ui() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(with_admin(team(&["ada"], up.upstream()))).await;
    assert_eq!(pid_of(&gateway.caller("ada", Profile::LEGACY).await).await, up.process(1).await.pid);
    assert_mentions(Browser::logged_in(&gateway).await.page("/upstreams/up").await, "One for all callers");
}

#[tokio::test]
async fn a_callers_child_serves_all_of_its_clients_whichever_came_first() {
    let up = Script::new("up", ServerTransport::Stdio, &[Era::Legacy, Era::Modern]).start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    let first = gateway.caller("ada", Profile::MODERN.declaring("{}")).await.call("up__run").await;
    assert_eq!(first["era"], json!(Era::Legacy));
    let offers: Vec<_> = up.got("initialize").iter().map(|got| got.message["params"].clone()).collect();
    assert_eq!(offers, [offers[0].clone(), offers[0].clone()]);

    for profile in Profile::BOTH {
        let client = gateway.caller("ada", profile).await;
        let mut call = client.run("up__run", &[Step::form()]).await;
        let question = call.question().await;
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_has(&call.call_info().await, json!({"pid": first["pid"], "answers": [{"action": "accept"}]}));
    }
}

#[tokio::test]
async fn what_a_callers_child_lists_and_says_reaches_that_caller_alone() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(&["ada", "bob", "eve"], up.upstream())).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let eve = gateway.caller("eve", Profile::LEGACY).await;
    for client in [&ada, &bob] {
        client.watch(&["up://readme"]).await;
    }
    up.script.lock().tools.push(tool("private"));
    let updated = json!({"method": "notifications/resources/updated", "params": {"uri": "up://readme"}});
    let late = [
        Step::raw_result("{}"),
        Step::log("error"),
        Step::send(updated),
        Step::send(tools_changed()),
        Step::hang(),
    ];
    ada.run("up__run", &late).await.result().await;
    for method in ["message", "resources/updated", "tools/list_changed"] {
        ada.notified(&format!("notifications/{method}")).await;
    }
    assert_eq!(ada.tools().await, ["up__run", "up__private"]);
    for other in [bob, eve] {
        assert_eq!(other.tools().await, ["up__run"]);
        assert_eq!(other.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);
    }
}

#[tokio::test]
async fn at_max_instances_the_longest_idle_child_has_gone_before_the_next_one_starts() {
    // Such a child takes a while to stop.
    let up = Script { ignores_end_of_input: true, ..Script::child("up") }.start().await;
    let gateway = Gateway::start(team(&["ada", "bob", "eve"], up.with(json!({"max_instances": 2})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let adas = pid_of(&ada).await;
    let bobs = pid_of(&bob).await;
    pid_of(&ada).await;
    pid_of(&gateway.caller("eve", Profile::LEGACY).await).await;
    assert!(!is_running(bobs));
    assert_eq!(pid_of(&ada).await, adas);
    assert_eq!(metric(&gateway, "evictions_total", "").await, 1.0);
    assert_eq!(metric(&gateway, "instances", r#",state="up""#).await, 2.0);
}

#[tokio::test]
async fn a_child_with_a_call_or_a_subscription_is_not_evicted() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(&["ada", "bob", "eve"], up.with(json!({"max_instances": 2})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let eve = gateway.caller("eve", Profile::LEGACY).await;
    ada.watch(&["up://readme"]).await;
    let call = bob.run("up__run", &[Step::wait("end")]).await;
    up.wait_for(1, "tools/call").await;
    assert_mentions(&eve.run("up__run", &[]).await.error().await["message"], "max_instances");
    up.open("end");
    call.result().await;
    until("room for another", async || eve.invoke("up__run", json!({})).await["error"].is_null()).await;
    assert!(is_running(up.process(2).await.pid));
}

#[tokio::test]
async fn a_child_whose_question_awaits_its_answer_is_not_evicted() {
    for era in [Era::Legacy, Era::Modern] {
        let up = Script::new("up", ServerTransport::Stdio, &[era]).start().await;
        let gateway = Gateway::shared(up.with(json!({"max_instances": 1}))).await;
        let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
        let adas = pid_of(&ada).await;
        let mut call = ada.run("up__run", &[Step::form()]).await;
        let question = call.question().await;
        assert_mentions(&bob.run("up__run", &[]).await.error().await["message"], "max_instances");
        call.answer(&question, &json!({"action": "accept"})).await;
        assert_eq!(call.call_info().await["pid"], adas);
        until("room for another", async || bob.invoke("up__run", json!({})).await["error"].is_null()).await;
    }
}

#[tokio::test]
async fn one_callers_crashes_are_shown_to_the_operator_and_cost_others_nothing() {
    let up = Script::child("up").start().await;
    let config = merged(team(&["ada", "bob", "eve"], up.upstream()), giving_up_soon());
    let gateway = Gateway::start(with_admin(config)).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let bobs = pid_of(&bob).await;
    for _ in 0..2 {
        ada.run("up__run", &[Step::Stderr("ada's diary".into(), 1), Step::Crash, Step::hang()])
            .await
            .error()
            .await;
    }
    gateway.reported("upstream_gave_up", "for ada alone").await;

    let eve = gateway.caller("eve", Profile::LEGACY).await;
    assert_eq!(eve.tools().await, ["up__run"]);
    assert_eq!(bob.tools().await, ["up__run"]);
    assert_eq!(pid_of(&bob).await, bobs);
    assert_eq!(metric(&gateway, "up", "").await, 1.0);
    assert_eq!(metric(&gateway, "restarts_total", "").await, 1.0);
    assert_eq!(gateway.status_of("/readyz").await, 200);
    let page = Browser::logged_in(&gateway).await.sees("/upstreams/up", "1 up, 1 failed").await;
    assert_mentions(page, "failed for ada");
    assert_omits(bob.run("up__run", &[Step::Crash, Step::hang()]).await.error().await, "diary");
}

#[tokio::test]
async fn an_upstream_that_starts_for_nobody_is_down_but_keeps_its_tools() {
    let up = Script::child("up").start().await;
    let folder = TempDir::new().unwrap();
    let broken = folder.path().join("broken");
    let upstream = behind(r#"test ! -e "$0" && exec "$@""#, &broken, &up);
    let gateway = Gateway::start(merged(team(&["ada", "bob"], upstream), giving_up_soon())).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    std::fs::write(&broken, "").unwrap();
    assert_omits(ada.run("up__run", &[]).await.error().await, "instance: shared");
    until("it to be down", async || metric(&gateway, "up", "").await == 0.0).await;
    let has_given_up = |line: &Value| line["detail"].as_str().unwrap().starts_with("gave up");
    until("the probe to give up", async || {
        gateway.launch.events("upstream_gave_up").iter().any(has_given_up)
    })
    .await;
    assert_eq!(bob.tools().await, ["up__run"]);

    std::fs::remove_file(&broken).unwrap();
    pid_of(&bob).await;
    assert_eq!(metric(&gateway, "up", "").await, 1.0);
}

#[tokio::test]
async fn the_error_of_a_server_that_cannot_run_twice_names_the_remedy() {
    let up = Script::child("up").start().await;
    let folder = TempDir::new().unwrap();
    let gateway = Gateway::shared(locking(&folder.path().join("lock"), &up)).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let adas = pid_of(&ada).await;
    assert_mentions(&bob.run("up__run", &[]).await.error().await["message"], "`instance: shared`");
    assert_mentions(gateway.logged("upstream_start_failed").await, "`instance: shared`");
    assert_eq!(pid_of(&ada).await, adas);
    assert_eq!(metric(&gateway, "up", "").await, 1.0);
}

#[tokio::test]
async fn the_child_that_reads_the_lists_is_never_in_a_callers_way() {
    let up = Script::child("up").start().await;
    let folder = TempDir::new().unwrap();
    let upstream = locking(&folder.path().join("lock"), &up);
    let mut gateway = Launch::new(team(&["ada", "bob"], upstream.clone())).listening().await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let before = pid_of(&ada).await;
    gateway.reload(team(&["ada", "bob"], merged(upstream, json!({"env": {"A": "1"}})))).await;
    assert_ne!(pid_of(&ada).await, before);
    stopped(before).await;
    gateway.stop().await;
    assert_eq!(gateway.launch.events("upstream_start_failed"), [] as [Value; 0]);
}

#[tokio::test]
async fn the_doctor_says_which_upstreams_callers_do_not_share() {
    let up = Script::child("up").start().await;
    let mut config = team(&["ada", "bob"], up.upstream());
    config["upstreams"] = json!([up.upstream(), up.with(json!({"name": "common", "instance": "shared"}))]);
    let doctor = Launch::command(&["doctor", "-c", "portico.yaml"]).file("portico.yaml", config.to_string());
    assert_mentions(doctor.success().await, "unless `instance: shared`: up\n");
}
