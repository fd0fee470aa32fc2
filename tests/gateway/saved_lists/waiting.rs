//! Who waits for an upstream that has no saved list, and for how long.

use serde_json::{Value, json};

use super::{STDIO, TOOLS_CHANGED, connect, hold_starts, reconfigured, resources, run_once};
use crate::{
    fixture::{Fixture, Script, Step, tool},
    harness::{
        Client, Gateway, Launch, Profile, Transport, assert_mentions, column, entry, merged, text_of, until,
    },
};

async fn held(name: &str) -> Fixture {
    let server = Script::child(name).start().await;
    hold_starts(&server, "go");
    server
}

/// A config under which a request that waits for a held upstream outlasts the test.
fn patient(upstreams: &[&Fixture]) -> Value {
    let upstreams: Vec<_> = upstreams.iter().map(|server| server.upstream()).collect();
    json!({"startup_wait": "1h", "startup_timeout": "1h", "upstreams": upstreams})
}

#[tokio::test]
async fn the_handshake_does_not_wait_for_a_slow_upstream_and_the_list_does() {
    let sse = Profile::LEGACY.over(Transport::Sse);
    let profiles = [Profile::LEGACY, Profile::MODERN, sse, STDIO, Profile::MODERN.over(Transport::Stdio)];
    futures_util::future::join_all(profiles.map(async |profile| {
        let slow = held("slow").await;
        let (_gateway, client) = connect(&Launch::new(patient(&[&slow])), profile).await;
        let capabilities = &client.server["capabilities"];
        for capability in ["tools", "prompts", "resources"] {
            assert_eq!(capabilities[capability]["listChanged"], true);
        }
        for extension in ["io.modelcontextprotocol/ui", "io.modelcontextprotocol/skills"] {
            assert_eq!(capabilities["extensions"][extension], json!({}));
        }

        let list = client.begin("tools/list", json!({})).await;
        client.begin("ping", json!({})).await.response().await;
        slow.open("go");
        assert_eq!(list.result().await["tools"][0]["name"], "slow__run");
    }))
    .await;
}

#[tokio::test]
async fn over_stdio_no_notification_trails_the_list_that_waited() {
    let slow = held("slow").await;
    let (_gateway, client) = connect(&Launch::new(patient(&[&slow])), STDIO).await;
    let list = client.begin("tools/list", json!({})).await;
    client.result("ping", json!({})).await;
    slow.open("go");
    let response = list.response().await;
    client.result("ping", json!({})).await;
    let messages = client.inbox.all();
    assert_eq!(messages[messages.len() - 2], response);
}

#[tokio::test]
async fn a_list_stops_waiting_for_an_upstream_that_a_reload_removes() {
    let slow = held("slow").await;
    let quick = Script::child("quick").start().await;
    let (gateway, client) = connect(&Launch::new(patient(&[&slow, &quick])), Profile::LEGACY).await;
    let list = client.begin("tools/list", json!({})).await;
    client.call("quick__run").await;
    gateway.reload(patient(&[&quick])).await;
    assert_eq!(list.result().await["tools"][0]["name"], "quick__run");
}

#[tokio::test]
async fn searches_and_rest_wait_too_and_a_call_to_another_upstream_does_not() {
    let slow = held("slow").await;
    let quick = Script::child("quick").start().await;
    let config = merged(patient(&[&slow, &quick]), json!({"catalog_mode": "lazy"}));
    let (gateway, client) = connect(&Launch::new(config), Profile::LEGACY).await;
    let page = async |path| gateway.endpoint(path).page().await;
    let search = async { text_of(&client.invoke("gate_search_tools", json!({})).await["result"]).to_owned() };
    let meanwhile = async {
        client.call("quick__run").await;
        client.result("tools/call", json!({"name": "gate_call", "arguments": {"name": "quick__run"}})).await;
        client.result("resources/read", json!({"uri": "quick://readme"})).await;
        slow.open("go");
    };
    let (found, own, openapi, ()) =
        tokio::join!(search, page("/slow/tools"), page("/openapi.json"), meanwhile);
    assert_mentions(found, "slow__run");
    assert_mentions(own, "\"run\"");
    assert_mentions(openapi, "/slow/tools/run");
}

#[tokio::test]
async fn a_list_waits_for_an_upstream_that_a_reload_adds() {
    let gateway = Gateway::start(patient(&[&Script::child("first").start().await])).await;
    let client = gateway.client(Profile::LEGACY).await;
    let added = held("added").await;
    gateway.reload(patient(&[&added])).await;
    let list = client.begin("tools/list", json!({})).await;
    client.result("ping", json!({})).await;
    added.open("go");
    assert_eq!(list.result().await["tools"][0]["name"], "added__run");
}

#[tokio::test]
async fn after_startup_wait_every_list_goes_on_without_the_upstream() {
    let slow = held("slow").await;
    let config = merged(patient(&[&slow]), json!({"startup_wait": "200ms"}));
    let (gateway, client) = connect(&Launch::new(config), Profile::LEGACY).await;
    assert!(client.tools().await.is_empty());
    assert_eq!(gateway.status_of("/slow/tools").await, 503);
    slow.open("go");
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["slow__run"]);
}

#[tokio::test]
async fn no_list_waits_for_an_upstream_whose_last_start_failed_even_in_another_process() {
    let up = Script::child("up").before("initialize", &[Step::Crash]).start().await;
    let launch = Launch::new(patient(&[&up]));
    assert!(run_once(&launch, STDIO).await.is_empty());

    hold_starts(&up, "go");
    let (mut gateway, client) = connect(&launch, STDIO).await;
    assert!(client.tools().await.is_empty());
    up.open("go");
    client.notified(TOOLS_CHANGED).await;
    gateway.stop().await;

    hold_starts(&up, "never");
    assert_eq!(run_once(&launch, STDIO).await, ["up__run"]);
}

#[tokio::test]
async fn a_start_that_outlasts_startup_wait_counts_as_failed_until_that_is_raised() {
    let slow = held("slow").await;
    let launch = Launch::new(merged(patient(&[&slow]), json!({"startup_wait": "200ms"})));
    assert!(run_once(&launch, STDIO).await.is_empty());
    let (mut gateway, _client) = connect(&launch, STDIO).await;
    gateway.logged("its last start gave no lists, so lists do not wait for it").await;
    gateway.stop().await;

    let (_gateway, client) = connect(&reconfigured(&launch, patient(&[&slow])), STDIO).await;
    let list = client.begin("tools/list", json!({})).await;
    client.result("ping", json!({})).await;
    slow.open("go");
    assert_eq!(list.result().await["tools"][0]["name"], "slow__run");
}

#[tokio::test]
async fn no_list_waits_for_an_upstream_that_cannot_start() {
    let upstreams =
        [json!({"name": "unset", "command": "${UNSET}"}), json!({"name": "missing", "command": "./missing"})];
    let launch = Launch::new(json!({"startup_wait": "1h", "upstreams": upstreams}));
    assert!(run_once(&launch, STDIO).await.is_empty());
}

#[tokio::test]
async fn the_python_sdk_gets_what_is_ready_and_a_cursor_for_the_rest() {
    let slow = held("slow").await;
    let quick = Script::child("quick").start().await;
    let launch = Launch::new(patient(&[&slow, &quick]));
    let (_gateway, client) = connect(&launch, Profile { name: "mcp", ..STDIO }).await;
    client.call("quick__run").await;
    let page_after =
        async |page: &Value| client.result("tools/list", json!({"cursor": page["nextCursor"]})).await;
    let first = client.result("tools/list", json!({})).await;
    assert_eq!(column(&first["tools"], "name"), ["quick__run"]);
    let second = page_after(&first).await;
    assert_eq!(second["tools"], json!([]));
    assert_ne!(second["nextCursor"], first["nextCursor"]);

    slow.open("go");
    client.call("slow__run").await;
    let last = page_after(&second).await;
    assert_eq!(column(&last["tools"], "name"), ["slow__run"]);
    assert_eq!(last["nextCursor"], Value::Null);
}

#[tokio::test]
async fn after_a_reload_a_list_waits_for_the_server_that_replaces_another() {
    let gateway = Gateway::start(patient(&[&Script::child("up").start().await])).await;
    let client = gateway.client(Profile::LEGACY).await;
    let other = Script { tools: vec![tool("other")], ..Script::child("up") }.start().await;
    hold_starts(&other, "go");
    gateway.reload(patient(&[&other])).await;
    let list = client.begin("tools/list", json!({})).await;
    other.process(1).await;
    client.result("ping", json!({})).await;
    other.open("go");
    assert_eq!(column(&list.result().await["tools"], "name"), ["up__other"]);
}

/// A gateway for two callers, whose child has been asked for its resources again, since it did not answer at its start.
async fn with_late_resources() -> (Fixture, Gateway, Client) {
    let up = Script::child("up").before("resources/list", &[Step::wait("go")]).start().await;
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    let gateway = Gateway::start(merged(patient(&[&up]), json!({"clients": clients}))).await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    up.wait_for(2, "resources/list").await;
    (up, gateway, client)
}

#[tokio::test]
async fn a_child_that_only_lists_stays_for_a_list_that_is_late() {
    let (up, _gateway, client) = with_late_resources().await;
    assert_eq!(client.tools().await, ["up__run"]);
    up.open("go");
    until("the late list", async || resources(&client).await == ["up://readme"]).await;
    assert_eq!(up.processes.all().len(), 1);
}

#[tokio::test]
async fn a_callers_child_does_not_wait_for_that_list() {
    let (up, _gateway, client) = with_late_resources().await;
    up.script.lock().preludes.clear();
    assert_eq!(client.call("up__run").await["pid"], up.process(2).await.pid);
}
