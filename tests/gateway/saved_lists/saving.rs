//! What is saved, under which key, and what a store that fails costs.

use std::fs;

use serde_json::{Value, json};

use super::{STDIO, TOOLS_CHANGED, connect, hold_starts, reconfigured, resources, run_once};
use crate::{
    admin::{Browser, with_admin},
    fixture::{Fixture, Script, ServerTransport, Step, tool},
    harness::{Era, Launch, MARKER, Profile, assert_mentions, column, merged, until},
};

/// A config under which a list has only what was saved, so long as the upstream's start is held.
fn without_wait(upstream: Value) -> Value {
    json!({"startup_wait": "0s", "upstreams": [upstream]})
}

#[tokio::test]
async fn saved_lists_and_instructions_are_served_at_once_and_a_call_waits_for_the_start() {
    let both_eras = || Script::new("up", ServerTransport::Json, &[Era::Legacy, Era::Modern]);
    for (script, profile) in
        [(Script::child("up"), Profile::LEGACY), (Script::child("up"), STDIO), (both_eras(), Profile::MODERN)]
    {
        let up = Script { instructions: Some("Be brief."), ..script }.start().await;
        let launch =
            Launch::new(json!({"startup_wait": "1h", "startup_timeout": "1h", "upstreams": [up.upstream()]}));
        run_once(&launch, profile).await;

        hold_starts(&up, "go");
        let (_gateway, client) = connect(&launch, profile).await;
        assert_mentions(&client.server["instructions"], "Be brief.");
        assert_eq!(client.tools().await, ["up__run"]);
        assert_eq!(resources(&client).await, ["up://readme"]);
        assert_eq!(column(&client.result("prompts/list", json!({})).await["prompts"], "name"), ["up__greet"]);
        let call = client.run("up__run", &[]).await;
        up.open("go");
        assert_eq!(call.call_info().await["tool"], "run");
    }
}

#[tokio::test]
async fn only_the_list_that_differs_from_the_saved_one_is_announced_and_it_is_saved_in_turn() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    run_once(&launch, Profile::LEGACY).await;

    up.script.lock().tools.push(tool("new"));
    hold_starts(&up, "go");
    let (mut gateway, client) = connect(&launch, Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["up__run"]);
    up.open("go");
    client.notified(TOOLS_CHANGED).await;
    assert_eq!(client.tools().await, ["up__run", "up__new"]);
    // Notices keep their order, so any other would have come before this one.
    client.watch(&["up://readme"]).await;
    up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
    client.notified("notifications/resources/updated").await;
    assert_eq!(client.inbox.matching(|message| message["method"].is_string()), [] as [Value; 0]);
    gateway.stop().await;

    hold_starts(&up, "never");
    assert_eq!(run_once(&launch, Profile::LEGACY).await, ["up__run", "up__new"]);
}

#[tokio::test]
async fn a_tool_that_a_server_adds_by_itself_after_its_start_is_saved() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let (mut gateway, client) = launch.connect(Profile::LEGACY).await;
    up.script.lock().tools.push(tool("late"));
    up.announce(TOOLS_CHANGED, json!({}));
    client.notified(TOOLS_CHANGED).await;
    gateway.stop().await;

    hold_starts(&up, "never");
    assert_eq!(run_once(&launch, Profile::LEGACY).await, ["up__run", "up__late"]);
}

#[tokio::test]
async fn a_tool_that_a_server_adds_by_itself_stays_saved_when_a_call_comes_before_it() {
    let up = Script::child("up").tools(&["run", "late"]).start().await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"idle_timeout": "1h"}))]}));
    run_once(&launch, STDIO).await;

    up.script.lock().tools.pop();
    let (mut gateway, client) = connect(&launch, STDIO).await;
    client.call("up__run").await;
    up.script.lock().tools.push(tool("late"));
    up.announce(TOOLS_CHANGED, json!({}));
    until("the late tool", async || client.tools().await.len() == 2).await;
    gateway.stop().await;
    assert_eq!(run_once(&launch, STDIO).await, ["up__run", "up__late"]);
}

#[tokio::test]
async fn a_list_that_is_late_at_a_start_keeps_its_saved_entries() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"idle_timeout": "1h"}))]}));
    run_once(&launch, STDIO).await;

    up.script.lock().preludes.insert("resources/list", vec![Step::wait("never")]);
    let (mut gateway, client) = connect(&launch, STDIO).await;
    client.call("up__run").await;
    assert_eq!(resources(&client).await, ["up://readme"]);
    gateway.stop().await;
    let (_gateway, client) = connect(&launch, STDIO).await;
    assert_eq!(resources(&client).await, ["up://readme"]);
}

#[tokio::test]
async fn gateways_that_start_together_on_one_state_dir_each_save_their_lists() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"idle_timeout": "1h"}))]}));
    // The first two write the same record, and the third one of its own.
    let profiles = [STDIO, STDIO, STDIO.declaring("{}")];
    let run_all = || futures_util::future::join_all(profiles.map(|profile| run_once(&launch, profile)));
    assert_eq!(run_all().await, [["up__run"]; 3]);
    let starts = up.processes.all().len();
    assert_eq!(run_all().await, [["up__run"]; 3]);
    assert_eq!(up.processes.all().len(), starts);
}

/// Saves a server's lists, and checks that none of these changes to its settings finds them.
async fn assert_not_found_with(up: &Fixture, changes: &[Value]) {
    let launch = Launch::new(json!({"upstreams": [up.upstream()]})).file("other/file", "");
    run_once(&launch, Profile::LEGACY).await;
    hold_starts(up, "never");
    for change in changes {
        let changed = reconfigured(&launch, without_wait(up.with(change.clone())));
        assert!(run_once(&changed, Profile::LEGACY).await.is_empty(), "{change}");
    }
    assert_eq!(
        run_once(&reconfigured(&launch, without_wait(up.upstream())), Profile::LEGACY).await,
        ["up__run"]
    );
}

#[tokio::test]
async fn a_change_to_what_launches_an_upstream_finds_no_saved_list() {
    let child = Script::child("up").start().await;
    let changes = [
        json!({"command": "env", "args": [Fixture::program(), child.address]}),
        json!({"args": [child.address, "--more"]}),
        json!({"env": {"HOSTNAME": "other"}}),
        json!({"cwd": "other"}),
        json!({"protocol": "legacy"}),
        json!({"client_capabilities": []}),
        json!({"instance": "per_caller"}),
    ];
    assert_not_found_with(&child, &changes).await;

    let remote = Script::remote("up").start().await;
    let url = format!("http://{}/mcp?team=b", remote.address);
    assert_not_found_with(&remote, &[json!({"url": url}), json!({"headers": {"X-Team": "b"}})]).await;
}

#[tokio::test]
async fn a_stdio_client_that_offers_something_else_finds_no_saved_list() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    run_once(&launch, STDIO).await;
    hold_starts(&up, "never");
    let launch = reconfigured(&launch, without_wait(up.upstream()));
    assert!(run_once(&launch, STDIO.declaring("{}")).await.is_empty());
    assert_eq!(run_once(&launch, STDIO).await, ["up__run"]);
}

#[tokio::test]
async fn of_the_inherited_variables_a_terminals_and_a_pods_do_not_count_and_the_others_do() {
    let up = Script::child("up").start().await;
    let upstream = up.with(json!({"env_isolation": "inherit"}));
    let launch = Launch::new(json!({"upstreams": [upstream]})).file("tools/node", "");
    let in_shell = |number: u8| {
        let link = launch.path(&format!("shell-{number}"));
        std::os::unix::fs::symlink(launch.path("tools"), &link).unwrap();
        let names =
            ["TERM_SESSION_ID", "SSH_CONNECTION", "SHLVL", "HOSTNAME", "INVOCATION_ID", "DB_SERVICE_HOST"];
        let launch = names.iter().fold(launch.clone(), |launch, name| launch.env(name, number.to_string()));
        launch.env("DB_PORT", format!("tcp://db-{number}:5432")).env("PATH", link)
    };
    run_once(&in_shell(1), Profile::LEGACY).await;

    hold_starts(&up, "never");
    let second = reconfigured(&in_shell(2), without_wait(upstream));
    assert_eq!(run_once(&second, Profile::LEGACY).await, ["up__run"]);
    assert!(run_once(&second.env("TOOLSETS", "all"), Profile::LEGACY).await.is_empty());
}

#[tokio::test]
async fn tool_rules_and_redaction_are_those_of_the_present_config() {
    let described = merged(tool("run"), json!({"description": "Runs on host-7731."}));
    let script = Script {
        tools: vec![described, tool("hidden")],
        instructions: Some("Use host-7731."),
        ..Script::child("up")
    };
    let up = script.start().await;
    let launch = Launch::new(json!({"upstreams": [up.with(json!({"tools": {"deny": ["run"]}}))]}));
    assert_eq!(run_once(&launch, Profile::LEGACY).await, ["up__hidden"]);

    hold_starts(&up, "never");
    let upstream = up.with(json!({"tools": {"deny": ["hidden"], "rename": {"run": "go"}}}));
    let config = json!({"redact": {"patterns": ["host-[0-9]+"]}, "upstreams": [upstream]});
    let (_gateway, client) = connect(&reconfigured(&launch, config), Profile::LEGACY).await;
    let tools = client.result("tools/list", json!({})).await["tools"].take();
    assert_eq!(column(&tools, "name"), ["go"]);
    assert_mentions(&tools[0]["description"], MARKER);
    assert_mentions(&client.server["instructions"], MARKER);
}

#[tokio::test]
async fn a_store_that_cannot_be_used_costs_only_the_wait() {
    let up = Script::child("up").start().await;
    let config = json!({"upstreams": [up.with(json!({"idle_timeout": "1h"}))]});
    let damaged = Launch::new(config.clone()).file("state/state.db", "not a database ".repeat(100));
    let in_a_file = Launch::new(config.clone()).file("state", "");
    let with_another_key = Launch::new(config);
    run_once(&with_another_key, Profile::LEGACY).await;
    fs::remove_file(with_another_key.path("state/secret_key")).unwrap();
    for launch in [damaged, in_a_file, with_another_key] {
        let started = up.processes.all().len();
        assert_eq!(run_once(&launch, STDIO).await, ["up__run"]);
        assert_eq!(up.processes.all().len(), started + 1);
    }
}

#[tokio::test]
async fn readiness_goes_by_a_real_start_and_an_upstream_that_gives_up_is_withdrawn() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"restart": {"enabled": false}, "upstreams": [up.upstream()]}));
    run_once(&launch, Profile::LEGACY).await;

    up.script.lock().preludes.insert("initialize", vec![Step::wait("go"), Step::Crash]);
    let (gateway, client) = connect(&launch, Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["up__run"]);
    assert_eq!(gateway.status_of("/readyz").await, 503);
    up.open("go");
    client.notified(TOOLS_CHANGED).await;
    assert!(client.tools().await.is_empty());
    until("readiness", async || gateway.status_of("/readyz").await == 200).await;
}

#[tokio::test]
async fn the_commands_and_the_admin_uis_test_start_a_server_that_has_saved_lists() {
    let up = Script::child("up").start().await;
    let config = with_admin(json!({"upstreams": [up.with(json!({"idle_timeout": "1h"}))]}));
    let portico = reconfigured(&Launch::command(&[]), config);
    let serve = portico.clone().args(&["serve"]);
    run_once(&serve, Profile::LEGACY).await;

    up.script.lock().preludes.insert("initialize", vec![Step::Crash]);
    for command in ["doctor", "catalog"] {
        let output = portico.clone().args(&[command]).output().await;
        assert_mentions(
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            "exit status: 3",
        );
    }
    let gateway = serve.start().await;
    let browser = Browser::logged_in(&gateway).await;
    let version = browser.version().await;
    let program = Fixture::program().display().to_string();
    let address = up.address.to_string();
    let fields = [
        ("version", &*version),
        ("name", "up"),
        ("kind", "stdio"),
        ("command", &program),
        ("args", &address),
    ];
    assert_mentions(browser.act("/upstreams/up/test", &fields).await, "exit status: 3");
    assert_eq!(gateway.client(Profile::LEGACY).await.tools().await, ["up__run"]);
}
