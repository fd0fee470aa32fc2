//! Changes made in the UI: what reaches the file, the clients and the journal.

use std::fs;

use serde_json::json;

use super::{Browser, PASSWORD, between, with_admin};
use crate::{
    fixture::{Fixture, Script},
    harness::{Gateway, Launch, Profile, assert_mentions, assert_omits, is_running, until},
};

fn actions(gateway: &Gateway) -> Vec<String> {
    let words =
        |event: serde_json::Value| format!("{}: {}", event["upstream"], event["detail"]).replace('"', "");
    gateway.launch.events("admin_action").into_iter().skip(1).map(words).collect()
}

/// A child's program and its arguments, as the form has them.
fn command(child: &Fixture) -> (String, String) {
    let upstream = child.upstream();
    let args: Vec<_> = upstream["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()).collect();
    (upstream["command"].as_str().unwrap().into(), args.join("\n"))
}

#[tokio::test]
async fn an_upstream_is_added_switched_restarted_and_deleted_and_each_step_is_journaled() {
    let up = Script::child("up").start().await;
    let mut gateway = Gateway::start(with_admin(json!({}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let client = gateway.client(Profile::LEGACY).await;
    let (program, args) = command(&up);
    let fields = [("name", "up"), ("kind", "stdio"), ("command", &program), ("args", &args)];
    assert_mentions(browser.act("/upstreams/-/new", &fields).await, r#""go":"/upstreams/up""#);
    until("the new tool", async || client.tools().await == ["up__run"]).await;

    browser.act("/upstreams/up/restart", &[]).await;
    let first = up.process(1).await;
    let second = up.process(2).await;
    until("the first child to end", async || !is_running(first.pid)).await;
    browser.act("/upstreams/up/enable", &[("on", "false")]).await;
    assert!(client.tools().await.is_empty());
    until("the second child to end", async || !is_running(second.pid)).await;
    assert_mentions(browser.page("/upstreams/up").await, ">Off<");

    browser.act("/upstreams/up/enable", &[("on", "true")]).await;
    browser.sees("/upstreams/up", ">Up<").await;
    browser.act("/upstreams/up/delete", &[]).await;
    assert_eq!(browser.navigate("/upstreams/up").await.status(), 404);
    gateway.stop().await;
    let expected = [
        "up: added the upstream",
        "up: restarted the upstream",
        "up: switched the upstream off",
        "up: switched the upstream on",
        "up: deleted the upstream",
    ];
    assert_eq!(actions(&gateway), expected);
}

#[tokio::test]
async fn the_form_gives_each_person_their_own_sign_in_and_key() {
    let up = Script::remote("up").start().await;
    let url = up.upstream()["url"].as_str().unwrap().to_owned();
    let gateway = Gateway::start(with_admin(json!({}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let fields = [
        ("name", "up"),
        ("kind", "http"),
        ("url", &url),
        ("oauth", "true"),
        ("per_caller", "true"),
        ("header_name", "X-Api-Key"),
        ("header_value", "${caller.secrets.key}"),
        ("caller_secret_name", "key"),
        ("caller_secret_value", "From your profile"),
    ];
    browser.act("/upstreams/-/new", &fields).await;
    let page = browser.page("/upstreams/up/edit").await;
    for shown in
        [r#"name="per_caller" value="true" checked"#, "From your profile", r#""${caller.secrets.key}""#]
    {
        assert_mentions(&page, shown);
    }
}

#[tokio::test]
async fn saving_a_form_keeps_its_secrets_its_references_and_the_comments_around_it() {
    let up = Script::remote("up").start().await;
    let url = up.upstream()["url"].as_str().unwrap().to_owned();
    let written = format!(
        "admin: {{ enabled: true, password: {PASSWORD} }}\nupstreams:\n  # The one server.\n  - name: up\n    \
         description: Before\n    url: {url}\n    call_timeout: 9s # It is slow.\n    headers:\n      \
         X-Api-Key: key-in-the-file\n      X-Team: ${{TEAM}}\n"
    );
    let gateway = Launch::new(json!({})).file("portico.yaml", &written).env("TEAM", "blue").start().await;
    let browser = Browser::logged_in(&gateway).await;
    let page = browser.page("/upstreams/up/edit").await;
    assert_omits(&page, "key-in-the-file");
    let masked = between(&page, "name=\"header_value\" value=\"", "\"");
    let fields = [
        ("name", "up"),
        ("description", "After"),
        ("kind", "remote"),
        ("url", &url),
        ("header_name", "X-Api-Key"),
        ("header_value", masked),
        ("header_name", "X-Team"),
        ("header_value", "${TEAM}"),
    ];
    browser.act("/upstreams/up/edit", &fields).await;
    assert_eq!(gateway.launch.read("portico.yaml"), written.replace("Before", "After"));
}

#[tokio::test]
async fn a_mistake_or_a_file_changed_meanwhile_is_refused_and_nothing_is_written() {
    let up = Script::child("up").tools(&["one", "two"]).start().await;
    let gateway = Gateway::start(with_admin(json!({"upstreams": [up.upstream()]}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let before = gateway.launch.read("portico.yaml");
    for (path, fields, complaint) in [
        ("/upstreams/-/new", &[("name", "up"), ("kind", "stdio"), ("command", "x")][..], "already"),
        ("/upstreams/-/new", &[("name", "b"), ("kind", "http"), ("url", "ftp://x")], "http://"),
        ("/upstreams/-/paste", &[("snippet", "{")], "invalid JSON"),
        (
            "/tools/up/present",
            &[("tool", "one"), ("name", "up__two"), ("description", "")],
            "already has that name",
        ),
    ] {
        let (status, words) = browser.submit(path, fields).await;
        assert_eq!(status, 422, "{fields:?}: {words}");
        assert_mentions(words, complaint);
    }
    assert_eq!(gateway.launch.read("portico.yaml"), before);

    let version = browser.version().await;
    let changed = format!("# By hand.\n{before}");
    fs::write(gateway.launch.path("portico.yaml"), &changed).unwrap();
    assert_eq!(browser.post("/upstreams/up/delete", &[("version", &version)]).await.status(), 409);
    assert_eq!(gateway.launch.read("portico.yaml"), changed);
}

#[tokio::test]
async fn a_gateway_that_cannot_save_says_why_and_still_shows_what_runs() {
    let demo =
        Launch::command(&["serve", "--demo"]).env("ENABLE_ADMIN_UI", "1").env("ADMIN_PASSWORD", PASSWORD);
    let up = Script::child("demo").start().await;
    let broken = Gateway::start(with_admin(json!({"upstreams": [up.upstream()]}))).await;
    fs::write(broken.launch.path("portico.yaml"), "upstreams: [").unwrap();
    let locked = Gateway::start(with_admin(json!({"upstreams": [up.upstream()]}))).await;
    let mut permissions = fs::metadata(locked.launch.path("portico.yaml")).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(locked.launch.path("portico.yaml"), permissions).unwrap();
    let toml = format!(
        "[mcp_servers.demo]\ncommand = {}\nargs = {}\n",
        up.upstream()["command"],
        up.upstream()["args"]
    );
    let codex = Launch::command(&["serve", "-c", "config.toml"]).file("config.toml", toml);
    for (gateway, why) in [
        (codex.env("ENABLE_ADMIN_UI", "1").env("ADMIN_PASSWORD", PASSWORD).start().await, "is TOML"),
        (demo.start().await, "without a config file"),
        (broken, "cannot be used"),
        (locked, "is marked read-only"),
    ] {
        let browser = Browser::logged_in(&gateway).await;
        let page = browser.page("/upstreams").await;
        assert_mentions(between(&page, "Read-only.", "</p>"), why);
        assert_mentions(between(&page, "role=\"switch\"", ">"), "disabled");
        assert_eq!(browser.submit("/upstreams/demo/enable", &[("on", "false")]).await.0, 403);
        browser.act("/upstreams/demo/restart", &[]).await;
    }
}

#[tokio::test]
async fn tools_of_a_json_config_are_switched_and_renamed_in_tool_config_json() {
    let up = Script::child("up").tools(&["one", "two"]).start().await;
    let servers =
        json!({"mcpServers": {"up": {"command": up.upstream()["command"], "args": up.upstream()["args"]}}});
    let launch = Launch::command(&["serve", "-c", "mcp.json"]).file("mcp.json", servers.to_string());
    let gateway = launch.env("ENABLE_ADMIN_UI", "true").env("ADMIN_PASSWORD", PASSWORD).start().await;
    let browser = Browser::logged_in(&gateway).await;
    let client = gateway.client(Profile::LEGACY).await;
    browser.act("/tools/up/switch", &[("tool", "one"), ("on", "false")]).await;
    browser
        .act("/tools/up/present", &[("tool", "two"), ("name", "second"), ("description", "Costs ${PRICE}")])
        .await;
    let listed = client.result("tools/list", json!({})).await;
    assert_eq!(
        listed["tools"],
        json!([{"name": "second", "inputSchema": {"type": "object"}, "description": "Costs ${PRICE}"}])
    );
    assert_mentions(browser.page("/tools?show=off").await, "up__one");
    assert_omits(browser.page("/tools?show=on").await, "up__one");
    assert_eq!(gateway.launch.read("mcp.json"), servers.to_string());

    browser.act("/tools/up/switch", &[("tool", "one"), ("on", "true")]).await;
    assert_eq!(client.tools().await, ["up__one", "second"]);
    assert_eq!(up.processes.all().len(), 1);
}

#[tokio::test]
async fn trying_an_upstream_saves_nothing_leaves_no_child_and_tells_no_secret() {
    let up = Script::child("up").tools(&["the_tool"]).start().await;
    let mut gateway = Gateway::start(with_admin(json!({}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let before = gateway.launch.read("portico.yaml");
    let (program, args) = command(&up);
    let fields = [("name", "up"), ("kind", "stdio"), ("command", &program), ("args", &args)];
    let report = browser.act("/upstreams/-/try", &fields).await;
    assert!(report.contains("It works") && report.contains("the_tool"), "{report}");
    let child = up.process(1).await;
    until("the child to end", async || !is_running(child.pid)).await;

    let failing = [
        ("name", "up"),
        ("kind", "stdio"),
        ("command", "sh"),
        ("args", "-c\necho \"bad key $API_KEY\" >&2"),
        ("env_name", "API_KEY"),
        ("env_value", "typed-just-now"),
    ];
    assert_mentions(browser.act("/upstreams/-/try", &failing).await, "bad key ***");
    gateway.stop().await;
    assert_omits(gateway.whole_log().await + &gateway.launch.read("state/calls.jsonl"), "typed-just-now");
    assert_eq!(gateway.launch.read("portico.yaml"), before);
}

#[tokio::test]
async fn nothing_is_saved_that_the_loader_would_refuse() {
    let up = Script::child("up").start().await;
    let gateway =
        Gateway::start(with_admin(json!({"upstreams": [up.with(json!({"tools": {"allow": ["run"]}}))]})))
            .await;
    let browser = Browser::logged_in(&gateway).await;
    let url = "http://127.0.0.1:1/mcp";
    for token in ["***", "[SECRET_REDACTED_BY_PORTICO]"] {
        let snippet = json!({"far": {"url": url, "bearerToken": token}}).to_string();
        let (status, words) = browser.submit("/upstreams/-/paste", &[("snippet", &snippet)]).await;
        assert_eq!(status, 422, "{token}: {words}");
    }
    let shows_none = json!({"none": {"command": "true", "includeTools": []}}).to_string();
    browser.act("/upstreams/-/paste", &[("snippet", &shows_none)]).await;
    browser.sees("/tools", "up__run").await;
    browser.act("/tools/up/switch", &[("tool", "run"), ("on", "false")]).await;
    assert_mentions(browser.act("/reload", &[]).await, "is reloaded");
    assert!(gateway.client(Profile::LEGACY).await.tools().await.is_empty());
}

#[tokio::test]
async fn switching_on_an_upstream_warns_of_a_rename_that_may_collide_with_its_tools() {
    let (first, second) = tokio::join!(Script::child("a").start(), Script::child("b").start());
    let upstreams =
        [first.with(json!({"tools": {"rename": {"run": "b__run"}}})), second.with(json!({"enabled": false}))];
    let gateway = Gateway::start(with_admin(json!({"upstreams": upstreams}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let said = browser.act("/upstreams/b/enable", &[("on", "true")]).await;
    assert_mentions(said, "run of a is renamed to b__run");
}
