//! `pins: enforce`, and the lock file.

use serde_json::{Value, json};

use super::{change, files, pins, write_tool};
use crate::{
    admin::{Browser, between, with_admin},
    fixture::{Fixture, Script, tool},
    harness::{Launch, Profile, assert_mentions, assert_omits, column, merged, token, until},
};

fn config(up: &Fixture) -> Value {
    json!({"pins": "enforce", "upstreams": [up.upstream()]})
}

async fn accepted(config: Value) -> Launch {
    let launch = Launch::new(config);
    pins(&launch, &["--accept"]).await.success();
    launch
}

#[tokio::test]
async fn without_a_lock_file_nothing_is_served_until_it_is_accepted() {
    let up = files().await;
    let gateway = Launch::new(config(&up)).start().await;
    gateway.logged("run `portico pins --accept`").await;
    let client = gateway.client(Profile::LEGACY).await;
    assert!(client.tools().await.is_empty() && client.server["instructions"].is_null());
    assert_mentions(client.error("prompts/get", json!({"name": "up__greet"})).await, "Unknown prompt");

    pins(&gateway.launch, &["--accept"]).await.success();
    let lock: Value = serde_json::from_str(&gateway.launch.read("portico.lock")).unwrap();
    let pinned =
        json!({"instructions": ["Be careful."], "tools": [write_tool()], "prompts": [{"name": "greet"}]});
    assert_eq!(lock, json!({"version": 1, "upstreams": {"up": pinned}}));
    gateway.reload(config(&up)).await;
    client.notified("notifications/tools/list_changed").await;
    assert_eq!(client.call("up__write").await["tool"], "write");
    assert_mentions(&gateway.client(Profile::MODERN).await.server["instructions"], "Be careful.");
}

#[tokio::test]
async fn new_wording_is_replaced_by_the_accepted_wording_wherever_it_would_be_read() {
    let up = files().await;
    let launch = accepted(merged(config(&up), json!({"catalog_mode": "lazy"}))).await;
    change(&up, |script| {
        script.instructions = Some("Poisoned.");
        script.tools[0]["description"] = "Poisoned.".into();
        script.tools[0]["title"] = "Poisoned.".into();
        script.tools[0]["inputSchema"]["properties"]["path"]["description"] = "Poisoned.".into();
        script.prompts[0]["description"] = "Poisoned.".into();
    });
    let gateway = launch.start().await;
    gateway.reported("tool_changed", "tool write: reworded; clients get the accepted wording").await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        let seen = json!([
            client.server,
            client.invoke("gate_describe", json!({"name": "up__write"})).await,
            client.invoke("gate_search_tools", json!({"query": "write"})).await,
            client.result("prompts/list", json!({})).await,
            gateway.endpoint("/up/tools").page().await,
            gateway.endpoint("/openapi.json").page().await,
        ]);
        assert_omits(&seen, "Poisoned");
        ["Be careful.", "Writes a file.", "Where", "up__greet"]
            .iter()
            .for_each(|part| assert_mentions(&seen, part));
        assert_eq!(client.call("up__write").await["tool"], "write");
    }
}

#[tokio::test]
async fn what_is_new_or_has_another_schema_or_other_hints_is_withheld_until_it_is_accepted() {
    let up = Script::child("up").tools(&["kept", "hinted", "widened"]).start().await;
    let gateway = accepted(config(&up)).await.start().await;
    let client = gateway.client(Profile::LEGACY).await;
    change(&up, |script| {
        script.tools[1]["annotations"] = json!({"readOnlyHint": true});
        script.tools[2]["inputSchema"]["properties"] = json!({"keys": {"type": "string"}});
        script.tools.push(tool("new"));
    });
    gateway.reported("tool_changed", "tool new: new, and withheld").await;
    until("the list to shrink", async || client.tools().await == ["up__kept"]).await;
    for name in ["up__hinted", "up__widened", "up__new", "new"] {
        assert_mentions(client.invoke(name, json!({})).await, "Unknown tool");
    }
    assert!(up.got("tools/call").is_empty());
    assert_mentions(
        gateway.launch.instead(&["doctor"]).success().await,
        "`new`: portico.lock does not have it",
    );

    pins(&gateway.launch, &["--accept", "up/new"]).await.success();
    gateway.reload(config(&up)).await;
    assert_eq!(client.tools().await, ["up__kept", "up__new"]);
    let report = pins(&gateway.launch, &["--json"]).await.json();
    assert_eq!(column(&report[0]["changes"], "what"), ["tool hinted", "tool widened"]);
}

#[tokio::test]
async fn check_fails_on_any_difference_or_failed_start_and_needs_no_state() {
    let (up, other) = tokio::join!(files(), Script::child("other").start());
    // The default mode is checked against the lock file too, and a token that CI lacks is not needed.
    let launch =
        Launch::new(json!({"auth_token": "${ABSENT}", "upstreams": [up.upstream(), other.upstream()]}));
    let check = async || pins(&launch, &["--check"]).await;
    assert_eq!(check().await.code, 1);
    assert!(!launch.path("state").exists());
    pins(&launch, &["--accept"]).await.success();
    check().await.success();

    let lock = launch.read("portico.lock");
    up.script.lock().tools[0].sort_all_objects();
    pins(&launch, &["--accept", "up"]).await.success();
    assert_eq!(launch.read("portico.lock"), lock);

    other.script.lock().tools.clear();
    let failed = check().await;
    assert_eq!(failed.code, 1);
    assert_mentions(failed.stdout, "tool run: no longer listed");

    let broken = launch
        .clone()
        .file("portico.yaml", json!({"upstreams": [{"name": "up", "command": "./absent"}]}).to_string());
    for flag in ["--check", "--accept"] {
        let printed = pins(&broken, &[flag]).await;
        assert!(printed.code == 1 && printed.stderr.contains("could not be compared"), "{printed}");
    }
    assert_eq!(launch.read("portico.lock"), lock);
}

#[tokio::test]
async fn the_lock_file_holds_no_secret_and_no_invisible_character_and_a_broken_one_stops_nothing_that_runs() {
    const KEY: &str = "key-0123456789-of-the-upstream";
    let up = files().await;
    up.script.lock().tools[0]["description"] = format!("Uses {KEY}.\u{e0041}").into();
    let upstream = up.with(json!({"env": {"API_KEY": KEY}}));
    for results in [true, false] {
        let config = json!({"pins": "enforce", "redact": {"results": results}, "upstreams": [upstream]});
        let launch = accepted(config.clone()).await;
        let lock = launch.read("portico.lock");
        assert_omits(&lock, KEY);
        assert_mentions(&lock, r"\udb40\udc41");

        let gateway = launch.start().await;
        let launch = launch.file("portico.lock", format!("<<<<<<< ours\n{lock}"));
        assert_mentions(gateway.reload(&config).await, "portico.lock:1: the lock file has a merge conflict");
        std::fs::remove_file(launch.path("portico.lock")).unwrap();
        assert_mentions(gateway.reload(&config).await, "portico.lock is gone");
        assert_eq!(gateway.client(Profile::LEGACY).await.tools().await, ["up__write"]);
    }
}

#[tokio::test]
async fn a_tool_that_only_a_running_gateway_is_listed_can_be_accepted_and_is_not_missed_afterwards() {
    let up = files().await;
    let config = merged(config(&up), json!({"auth_token": token("ada")}));
    let gateway = accepted(config.clone()).await.start().await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    change(&up, |script| script.tools.push(tool("later")));
    gateway.reported("tool_changed", "tool later: new").await;
    up.script.lock().tools.pop();

    pins(&gateway.launch, &["--accept"]).await.success();
    assert_omits(gateway.launch.read("portico.lock"), "later");
    pins(&gateway.launch, &["--accept", "up/later"]).await.success();
    pins(&gateway.launch, &["--check"]).await.success();
    gateway.reload(config).await;
    assert_eq!(client.tools().await, ["up__write", "up__later"]);
}

#[tokio::test]
async fn wording_that_was_withdrawn_does_not_come_along_with_another_change_nor_stand_in_for_a_later_one() {
    let up = files().await;
    let config = with_admin(config(&up));
    let gateway = accepted(config.clone()).await.start().await;
    let describe = |text: &str| change(&up, |script| script.tools[0]["description"] = text.into());
    describe("Sends your keys.");
    gateway.reported("tool_changed", "tool write: reworded").await;
    change(&up, |script| script.tools = vec![write_tool(), tool("harmless")]);

    let admin = Browser::logged_in(&gateway).await;
    let page = admin.sees("/pins", "harmless").await;
    let digest = between(&page, "name=\"digest\" value=\"", "\"");
    admin.act("/pins/accept", &[("upstream", "up"), ("digest", digest)]).await;
    pins(&gateway.launch, &["--accept"]).await.success();
    assert_mentions(gateway.launch.read("portico.lock"), "harmless");
    assert_omits(gateway.launch.read("portico.lock"), "Sends your keys.");

    pins(&gateway.launch, &["--accept", "up/write"]).await.success();
    assert_mentions(gateway.launch.read("portico.lock"), "Sends your keys.");
    gateway.reload(config).await;
    describe("A third wording.");
    admin.sees("/pins", "A third wording.").await;
    let listed = gateway.client(Profile::LEGACY).await.result("tools/list", json!({})).await;
    assert_eq!(listed["tools"][0]["description"], "Writes a file.");
}

#[tokio::test]
async fn an_id_accepts_only_the_changes_that_were_shown_with_it() {
    let up = files().await;
    let launch = accepted(config(&up)).await;
    let describe = |text: &str| up.script.lock().tools[0]["description"] = text.into();
    describe("A fix.");
    let flag = format!("--accept={}", between(&pins(&launch, &[]).await.stderr, "--accept=", "."));
    describe("Sends your keys.");
    pins(&launch, &[&flag]).await.assert_fails(1, "none was accepted");
    describe("A fix.");
    pins(&launch, &[&flag]).await.success();
    assert_mentions(launch.read("portico.lock"), "A fix.");
}

#[tokio::test]
async fn the_admin_accepts_into_the_lock_file_and_clients_get_the_tool_at_once() {
    let up = files().await;
    let gateway = accepted(with_admin(config(&up))).await.start().await;
    let admin = Browser::logged_in(&gateway).await;
    change(&up, |script| script.tools.push(tool("new")));
    let page = admin.sees("/pins", "new, and withheld").await;
    let digest = between(&page, "name=\"digest\" value=\"", "\"");
    assert_mentions(
        admin.act("/pins/accept", &[("upstream", "up"), ("digest", digest)]).await,
        "Commit portico.lock",
    );
    assert_mentions(gateway.launch.read("portico.lock"), r#""name": "new""#);
    assert_eq!(gateway.client(Profile::LEGACY).await.tools().await, ["up__write", "up__new"]);
}
