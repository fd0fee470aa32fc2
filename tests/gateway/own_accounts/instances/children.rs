//! Children that are given their caller's key.

use serde_json::{Value, json};

use super::{USUAL, is_up, key_of, keyed, refusal, team, tools};
use crate::{
    fixture::{Fixture, Issuer, Script, Step},
    harness::{Client, Era, Gateway, Profile, assert_mentions, assert_omits, is_running, merged, until},
};

/// The process id and the environment of the child that takes this client's calls.
async fn child_of(client: &Client, up: &Fixture) -> (i32, Value) {
    let pid = client.call("up__run").await["pid"].take();
    let child = up.processes.nth(0, "the child", |process| pid == process.pid).await;
    (child.pid, child.env)
}

async fn stopped(pid: i32) {
    until("a child to stop", async || !is_running(pid)).await;
}

/// An upstream whose child exits unless it has a real key.
fn strict(up: &Fixture, more: Value) -> Value {
    let script = r#"case $KEY in key-*) exec "$0" "$1";; esac; echo "bad key" >&2; exit 1"#;
    let command = json!({"command": "sh", "args": ["-c", script, Fixture::program(), up.address]});
    merged(keyed(up, more), command)
}

#[tokio::test]
async fn a_child_has_its_callers_key_and_follows_a_change_of_it() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({})))).await;
    assert_eq!(up.process(1).await.env["KEY"], "placeholder");
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY.declaring("{}")).await;
    let (adas, env) = child_of(&ada, &up).await;
    assert_eq!([&env["KEY"], &env["WHO"]], [&key_of("ada"), "ada"]);
    let (bobs, env) = child_of(&bob, &up).await;
    assert_eq!(env["KEY"], key_of("bob"));

    gateway.reload(team(&[("ada", "new"), ("bob", "bob")], keyed(&up, json!({})))).await;
    stopped(adas).await;
    let (adas, env) = child_of(&ada, &up).await;
    assert_eq!(env["KEY"], key_of("new"));

    // Without a key the child stops, whatever it is doing.
    let _call = ada.run("up__run", &[Step::Note("began".into()), Step::hang()]).await;
    up.notes.take("the call", |_| true).await;
    gateway.reload(team(&[("bob", "bob")], keyed(&up, json!({})))).await;
    stopped(adas).await;
    assert_eq!(refusal(&ada, "up__run").await, "needs_account");
    assert_eq!(child_of(&bob, &up).await.0, bobs);
}

#[tokio::test]
async fn other_claims_start_another_child_once_the_calls_of_the_first_are_done() {
    let issuer = Issuer::start().await;
    let up = Script::child("up").start().await;
    let upstream = up.with(json!({"env": {"TEAM": "${caller.claims.team}"}}));
    let gateway = issuer.trusted(json!({}), json!({"upstreams": [upstream]})).start().await;
    let client = async |claims| gateway.client_with_token(&issuer.token(claims), Profile::MODERN).await;
    let red = client(json!({"team": "red"})).await;
    let (first, env) = child_of(&red, &up).await;
    assert_eq!(env["TEAM"], "red");
    assert_eq!(child_of(&client(json!({"team": "red", "jti": "2"})).await, &up).await.0, first);

    let call = red.run("up__run", &[Step::Note("began".into()), Step::wait("end")]).await;
    up.notes.take("the call", |_| true).await;
    let blue = client(json!({"team": "blue"})).await;
    let next = blue.run("up__run", &[]).await;
    gateway.logged("retiring a caller's instance").await;
    up.open("end");
    assert_eq!(call.call_info().await["pid"], first);
    next.result().await;
    stopped(first).await;
    assert_eq!(child_of(&blue, &up).await.1["TEAM"], "blue");
}

#[tokio::test]
async fn a_child_that_exits_without_a_real_key_is_up_and_lists_once_for_each_caller() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(USUAL, strict(&up, json!({"max_instances": 1})))).await;
    assert!(is_up(&gateway).await);
    assert_eq!(tools(&gateway.caller("eve", Profile::MODERN).await).await, [""; 0]);
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    for client in [&ada, &bob, &ada, &bob] {
        assert_eq!(tools(client).await, ["up__run"]);
    }
    assert_eq!(up.processes.all().len(), 2);
    assert_eq!(child_of(&ada, &up).await.1["KEY"], key_of("ada"));
}

#[tokio::test]
async fn a_program_that_is_not_there_is_down() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({"command": "/no/such/program"})))).await;
    assert!(!is_up(&gateway).await);
}

#[tokio::test]
async fn a_list_evicts_no_child_that_is_in_use_while_there_are_common_lists() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({"max_instances": 1})))).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    let (adas, _) = child_of(&ada, &up).await;
    assert_eq!(tools(&bob).await, ["up__run"]);
    assert_eq!(child_of(&ada, &up).await.0, adas);
}

#[tokio::test]
async fn under_per_caller_the_first_call_decides_the_era_although_a_list_came_before() {
    let up = Script { eras: vec![Era::Legacy, Era::Modern], ..Script::child("up") }.start().await;
    let gateway = Gateway::start(team(USUAL, keyed(&up, json!({"instance": "per_caller"})))).await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    assert_eq!(tools(&ada).await, ["up__run"]);
    assert_eq!(ada.call("up__run").await["era"], "Modern");
}

#[tokio::test]
async fn a_key_that_a_child_prints_reaches_neither_the_log_nor_an_error() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::start(team(USUAL, keyed(&up, json!({})))).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let steps = [Step::Stderr(format!("using {}", key_of("ada")), 1), Step::Crash];
    let error = ada.run("up__run", &steps).await.error().await;
    gateway.logged("stderr: using").await;
    gateway.stop().await;
    assert_mentions(&error, "exited");
    assert_omits(
        format!("{error} {} {:?}", gateway.whole_log().await, gateway.launch.journal()),
        &key_of("ada"),
    );
}
