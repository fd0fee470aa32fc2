//! What must not get into the store.

use std::fs;

use serde_json::{Value, json};

use super::{STDIO, TOOLS_CHANGED, hold_starts, reconfigured, run_once};
use crate::{
    fixture::{Fixture, Script, Step, tool},
    harness::{Client, Launch, Profile, assert_omits, entry, merged, until},
};

/// Has a server add a tool, as if for this client, and waits until the client sees it.
async fn add_private_tool(up: &Fixture, client: &Client) {
    up.script.lock().tools.push(tool("private"));
    up.announce(TOOLS_CHANGED, json!({}));
    until("the added tool", async || client.tools().await.contains(&"up__private".into())).await;
}

#[tokio::test]
async fn what_is_listed_after_a_call_is_not_saved() {
    for (script, settings, profile) in [
        (Script::child("up"), json!({}), STDIO),
        (Script::child("up"), json!({"instance": "shared"}), Profile::LEGACY),
        (Script::child("up"), json!({"instance": "per_caller"}), Profile::LEGACY),
        (Script::remote("up"), json!({"instance": "shared"}), Profile::LEGACY),
    ] {
        let up = script.start().await;
        let launch = Launch::new(json!({"upstreams": [up.with(settings)]}));
        let (mut gateway, client) = launch.connect(profile).await;
        client.call("up__run").await;
        add_private_tool(&up, &client).await;
        gateway.stop().await;

        hold_starts(&up, "never");
        assert_eq!(run_once(&launch, profile).await, ["up__run"]);
    }
}

#[tokio::test]
async fn what_is_listed_after_a_client_has_given_its_roots_is_not_saved() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let (mut gateway, client) = launch.connect(STDIO).await;
    client.tools().await;
    up.ask("roots", Step::roots());
    answer_roots(&client).await;
    up.received.nth(0, "the answer", |received| received.message["id"] == "roots").await;
    add_private_tool(&up, &client).await;
    gateway.stop().await;

    hold_starts(&up, "never");
    assert_eq!(run_once(&launch, STDIO).await, ["up__run"]);
}

#[tokio::test]
async fn a_first_list_that_waited_for_the_clients_roots_is_not_saved() {
    let up = Script::child("up").before("tools/list", &[Step::roots()]).start().await;
    let launch = Launch::new(json!({"startup_wait": "0s", "upstreams": [up.upstream()]}));
    let (mut gateway, client) = launch.connect(STDIO).await;
    answer_roots(&client).await;
    client.notified(TOOLS_CHANGED).await;
    gateway.stop().await;

    hold_starts(&up, "never");
    assert!(run_once(&launch, STDIO).await.is_empty());
}

#[tokio::test]
async fn the_lists_of_a_gateways_only_caller_are_not_shown_to_the_next() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({}));
    let list = async |caller, wait| {
        let config = json!({"startup_wait": wait, "clients": [entry(caller, json!({}))], "upstreams": [up.upstream()]});
        let mut gateway = reconfigured(&launch, config).listening().await;
        let tools = gateway.caller(caller, Profile::LEGACY).await.tools().await;
        gateway.stop().await;
        tools
    };
    list("ada", "1m").await;
    hold_starts(&up, "never");
    assert!(list("bob", "0s").await.is_empty());
    assert_eq!(list("ada", "0s").await, ["up__run"]);
}

async fn answer_roots(client: &Client) {
    let question = client.inbox.take("a question", |message| message["method"] == "roots/list").await;
    let roots = json!({"roots": [{"uri": "file:///home/ada"}]});
    client.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": roots})).await;
}

#[tokio::test]
async fn the_store_shows_no_list_and_its_keys_are_of_no_use_without_the_secret_key() {
    let described = merged(tool("run"), json!({"description": "The password is hunter2-hunter2."}));
    let up = Script { tools: vec![described], ..Script::child("up") }.start().await;
    let config = |wait: &str| -> Value { json!({"startup_wait": wait, "upstreams": [up.upstream()]}) };
    let launch = Launch::new(config("1m")).env("PORTICO_SECRET_KEY", "a".repeat(32));
    run_once(&launch, Profile::LEGACY).await;
    assert_omits(String::from_utf8_lossy(&fs::read(launch.path("state/state.db")).unwrap()), "hunter2");

    // Under another secret key the same upstream has another record, so it does not overwrite the first.
    run_once(&launch.clone().env("PORTICO_SECRET_KEY", "b".repeat(32)), Profile::LEGACY).await;
    hold_starts(&up, "never");
    assert_eq!(run_once(&reconfigured(&launch, config("0s")), Profile::LEGACY).await, ["up__run"]);
}
