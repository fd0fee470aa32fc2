//! One catalog out of many upstreams' lists.

use serde_json::json;

use crate::{
    fixture::{Script, Step, tool},
    harness::{Client, Gateway, Profile, assert_mentions, column, merged, until},
};

#[tokio::test]
async fn lists_are_merged_from_all_pages_in_the_order_of_the_configuration() {
    let paged = Script { page_size: 1, ..Script::child("z").tools(&["c", "a", "b"]) }.start().await;
    let page = Step::Return(json!({"tools": [tool("x"), tool("y")], "nextCursor": "again"}));
    let looping = Script::remote("a").before("tools/list", &[page]).start().await;
    let gateway = Gateway::of(&[&paged, &looping]).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["z__c", "z__a", "z__b", "a__x", "a__y"]);
    assert_eq!(
        column(&client.result("prompts/list", json!({})).await["prompts"], "name"),
        ["z__greet", "a__greet"]
    );
    for (name, upstream) in [("z__b", "z"), ("a__y", "a")] {
        assert_eq!(client.call(name).await["upstream"], upstream);
    }
}

#[tokio::test]
async fn page_size_splits_a_list_and_a_made_up_cursor_is_refused() {
    let up = Script::child("up").tools(&["a", "b", "c"]).start().await;
    let gateway =
        Gateway::start(json!({"page_size": 2, "separator": "--", "upstreams": [up.upstream()]})).await;
    let client = gateway.client(Profile::MODERN).await;
    let first = client.result("tools/list", json!({})).await;
    assert_eq!(column(&first["tools"], "name"), ["up--a", "up--b"]);
    let last = client.result("tools/list", json!({"cursor": first["nextCursor"]})).await;
    assert_eq!((column(&last["tools"], "name"), last.get("nextCursor")), (vec!["up--c".into()], None));
    assert_eq!(client.error("tools/list", json!({"cursor": "made-up"})).await["code"], -32602);
}

#[tokio::test]
async fn tool_rules_filter_rename_redescribe_and_strip_what_is_listed() {
    let extras =
        json!({"description": "A long description", "annotations": {}, "outputSchema": {"type": "object"}});
    let tools = ["get_a", "get_b", "get_secret", "put"].map(|name| merged(tool(name), extras.clone())).into();
    let up = Script { tools, ..Script::child("up") }.start().await;
    let rules = json!({
        "allow": ["get_*"],
        "deny": ["*secret"],
        "rename": {"get_a": "fetch"},
        "describe": {"get_b": "Short"},
        "max_description": 7,
        "strip_annotations": true,
        "strip_output_schema": true,
    });
    let gateway =
        Gateway::start(json!({"upstreams": [up.with(json!({"prefix": "p", "tools": rules}))]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    let expected = [("fetch", "A long…"), ("p__get_b", "Short")]
        .map(|(name, text)| merged(tool(name), json!({"description": text})));
    assert_eq!(client.result("tools/list", json!({})).await["tools"], json!(expected));
    assert_eq!(client.call("fetch").await["tool"], "get_a");
}

#[tokio::test]
async fn a_collision_keeps_the_first_upstream_and_is_reported() {
    let first = Script::child("first").before("initialize", &[Step::wait("go")]).start().await;
    let second = Script::child("second").tools(&["run", "files.read"]).start().await;
    let upstreams = [&first, &second].map(|up| up.with(json!({"prefix": ""})));
    let (gateway, ()) = tokio::join!(Gateway::start(json!({"upstreams": upstreams})), async {
        second.wait_for(1, "tools/list").await;
        first.open("go");
    });
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["run", "files.read"]);
    assert_eq!(client.call("run").await["upstream"], "first");
    assert_mentions(gateway.logged("catalog_collision").await, "upstream=second");
}

#[tokio::test]
async fn awkward_names_become_short_safe_distinct_and_stable() {
    let long = "t".repeat(50);
    let longer = "t".repeat(51);
    let originals = [&*long, &*longer, "files.read", "files/read"];
    let up = Script::child(&"s".repeat(20)).tools(&originals).start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::MODERN).await;
    let names = client.tools().await;
    assert_eq!(names.len(), originals.len());
    for (name, original) in names.iter().zip(originals) {
        assert!(
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
            "{name}"
        );
        assert_eq!(client.call(name).await["tool"], original);
    }
    up.script.lock().tools.remove(0);
    assert_eq!(gateway.launch.start().await.client(Profile::MODERN).await.tools().await, names[1..]);
}

#[tokio::test]
async fn one_upstreams_endpoint_shows_it_alone_under_its_own_names() {
    let a = Script { instructions: Some("Use a."), ..Script::child("a") }.start().await;
    let b = Script { instructions: Some("Use b."), ..Script::child("b") }.start().await;
    let gateway =
        Gateway::start(json!({"catalog_mode": "lazy", "upstreams": [a.upstream(), b.upstream()]})).await;
    for profile in Profile::BOTH {
        assert_eq!(gateway.client(profile).await.server["instructions"], "## a\n\nUse a.\n\n## b\n\nUse b.");
        let client = Client::over_http(gateway.endpoint("/mcp/b"), profile).await;
        assert_eq!(client.server["instructions"], "Use b.");
        assert_eq!(client.tools().await, ["run"]);
        assert_eq!(client.call("run").await["upstream"], "b");
        assert_eq!(client.run("a__run", &[]).await.error().await["code"], -32602);
    }
    assert_eq!(gateway.endpoint("/mcp/c").initialize_status().await, 404);
}

#[tokio::test]
async fn one_bad_schema_does_not_cost_the_other_tools() {
    let tools = vec![
        json!({"name": "untyped", "inputSchema": {}}),
        json!({"name": "wrong", "inputSchema": {"type": "string"}}),
        tool("run"),
    ];
    let up = Script { tools, ..Script::child("up") }.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let listed = gateway.client(Profile::LEGACY).await.result("tools/list", json!({})).await;
    assert_eq!(listed["tools"], json!([tool("up__untyped"), tool("up__run")]));
    assert_mentions(gateway.logged("tool_withheld").await, "wrong");
}

#[tokio::test]
async fn a_tool_for_an_app_alone_is_listed_only_to_clients_that_show_apps() {
    let ui = json!({"_meta": {"ui": {"resourceUri": "ui://chart", "visibility": ["app"]}}});
    let plain = Script::child("plain").start().await;
    let app =
        Script { tools: vec![merged(tool("refresh"), ui.clone())], ..Script::child("app") }.start().await;
    let gateway = Gateway::of(&[&plain, &app]).await;
    for profile in Profile::BOTH {
        assert_eq!(gateway.client(profile).await.tools().await, ["plain__run"]);
        let host =
            gateway.client(profile.declaring(r#"{"extensions":{"io.modelcontextprotocol/ui":{}}}"#)).await;
        assert_eq!(host.result("tools/list", json!({})).await["tools"][1]["_meta"], ui["_meta"]);
        assert_eq!(
            host.result("resources/read", json!({"uri": "ui://chart"})).await["contents"][0]["text"],
            "app"
        );
        assert_eq!(host.call("refresh").await["upstream"], "app");
    }
}

#[tokio::test]
async fn an_upstream_that_announces_nothing_is_listed_again_after_a_call() {
    let up = Script { capabilities: json!({"tools": {}}), ..Script::child("up") }.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    up.script.lock().tools.push(tool("unlocked"));
    client.call("up__run").await;
    until("the new tool", async || client.tools().await == ["up__run", "up__unlocked"]).await;
}

#[tokio::test]
async fn a_list_that_is_reread_is_checked_again_only_if_it_has_changed() {
    let tools = vec![tool("run"), json!({"name": "bad", "inputSchema": {"type": "string"}})];
    let up = Script { tools, capabilities: json!({"tools": {}}), ..Script::child("up") }.start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    for added in [None, None, Some(tool("new")), None] {
        up.script.lock().tools.extend(added);
        client.call("up__run").await;
        client.tools().await;
    }
    gateway.stop().await;
    let checks = gateway.launch.events("tool_withheld").iter().map(|line| line["count"].as_u64()).sum();
    assert_eq!((up.got("tools/list").len(), checks), (5, Some(2)));
}

#[tokio::test]
async fn a_list_that_fails_after_an_announced_change_is_read_again_unasked() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    up.script
        .lock()
        .preludes
        .insert("tools/list", vec![Step::Fail(json!({"code": -32603, "message": "Busy"}))]);
    up.script.lock().tools.push(tool("fresh"));
    up.announce("notifications/tools/list_changed", json!({}));
    gateway.reported("list_failed", "Busy").await;
    up.script.lock().preludes.clear();
    client.notified("notifications/tools/list_changed").await;
    assert_eq!(client.tools().await, ["up__run", "up__fresh"]);
}

#[tokio::test]
async fn resources_are_reread_although_their_server_promises_to_announce_changes() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    up.script.lock().resources.push(json!({"name": "note", "uri": "up://note"}));
    client.call("up__run").await;
    let listed = async || column(&client.result("resources/list", json!({})).await["resources"], "uri");
    until("the new resource", async || listed().await == ["up://readme", "up://note"]).await;
}

#[tokio::test]
async fn a_tool_rule_that_matches_nothing_is_reported() {
    let up = Script::child("up").tools(&["run", "erase"]).start().await;
    let rules = json!({"tools": {"deny": ["erase", "later_*", "up__run"]}});
    let mut gateway = Gateway::start(json!({"upstreams": [up.with(rules)]})).await;
    gateway.reported("tool_rule_unmatched", "without the prefix").await;
    gateway.stop().await;
    assert_eq!(column(&json!(gateway.launch.events("tool_rule_unmatched")), "subject"), ["up__run"]);
}
