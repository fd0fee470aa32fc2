//! MCP Apps of several upstreams behind one endpoint.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, Step, tool},
    harness::{Client, Gateway, Profile, assert_omits, column, entry, merged},
};

const URI: &str = "ui://app/index.html";

fn naming(uri: &str) -> Value {
    json!({"_meta": {"ui": {"resourceUri": uri}, "ui/resourceUri": uri}})
}

/// A server whose tool has an App, which it lists.
fn with_app(name: &str) -> Script {
    let resources = vec![json!({"name": "app", "uri": URI})];
    Script { tools: vec![merged(tool("run"), naming(URI))], resources, ..Script::child(name) }
}

fn app_of(holder: &Value) -> &str {
    assert_eq!(holder["_meta"]["ui/resourceUri"], holder["_meta"]["ui"]["resourceUri"]);
    holder["_meta"]["ui"]["resourceUri"].as_str().unwrap()
}

/// The upstream that answers a read.
async fn reader(client: &Client, uri: &str) -> Value {
    let mut contents = client.result("resources/read", json!({"uri": uri})).await["contents"][0].take();
    assert_eq!(contents["uri"], uri);
    contents["text"].take()
}

async fn result_naming(client: &Client, tool: &str, uri: &str) -> Value {
    client.run(tool, &[Step::Return(merged(json!({"content": []}), naming(uri)))]).await.result().await
}

#[tokio::test]
async fn each_tool_gets_its_own_app_when_upstreams_use_one_uri() {
    let unlisted = Script { resources: Vec::new(), ..with_app("c") };
    let (a, b, c) = tokio::join!(with_app("a").start(), with_app("b").start(), unlisted.start());
    let gateway = Gateway::of(&[&a, &b, &c]).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        let tools = client.result("tools/list", json!({})).await["tools"].take();
        let apps = [0, 1, 2].map(|position| app_of(&tools[position]));
        for (name, app) in ["a", "b", "c"].into_iter().zip(apps) {
            assert_eq!(reader(&client, app).await, name);
            assert_eq!(app_of(&result_naming(&client, &format!("{name}__run"), URI).await), app);
        }
        assert_eq!(apps[..2], [URI, "ui://b.portico/app/index.html"]);
        assert_eq!(column(&client.result("resources/list", json!({})).await["resources"], "uri"), apps[..2]);

        let _listening = client.watch(&[apps[1]]).await;
        b.announce("notifications/resources/updated", json!({"uri": URI}));
        assert_eq!(client.notified("notifications/resources/updated").await["uri"], apps[1]);

        let alone = Client::over_http(gateway.endpoint("/mcp/b"), profile).await;
        assert_eq!(app_of(&alone.result("tools/list", json!({})).await["tools"][0]), URI);
        assert_eq!(app_of(&result_naming(&alone, "run", URI).await), URI);
    }
    assert_eq!(b.got("resources/read")[0].message["params"]["uri"], URI);
}

#[tokio::test]
async fn an_app_that_only_a_result_names_is_read_from_that_upstream() {
    let (a, b) = tokio::join!(Script::child("a").start(), Script::child("b").start());
    let gateway = Gateway::of(&[&a, &b]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let first = result_naming(&client, "b__run", URI).await;
    let second = result_naming(&client, "a__run", URI).await;
    assert_eq!(app_of(&first), URI);
    assert_eq!(reader(&client, URI).await, "b");
    assert_eq!(reader(&client, app_of(&second)).await, "a");
}

#[tokio::test]
async fn clients_hear_of_it_when_another_upstream_takes_an_apps_uri() {
    let (a, b) = tokio::join!(Script::child("a").start(), with_app("b").start());
    let gateway = Gateway::of(&[&a, &b]).await;
    let client = gateway.client(Profile::LEGACY).await;
    a.script.lock().resources.push(json!({"name": "app", "uri": URI}));
    a.announce("notifications/resources/list_changed", json!({}));
    client.notified("notifications/tools/list_changed").await;
    let tools = client.result("tools/list", json!({})).await["tools"].take();
    assert_eq!(reader(&client, app_of(&tools[1])).await, "b");
}

#[tokio::test]
async fn an_alias_opens_nothing_that_the_caller_may_not_read() {
    let (a, b) = tokio::join!(with_app("a").start(), with_app("b").start());
    let clients = [entry("ada", json!({"allow": ["a", "b/run"]}))];
    let gateway =
        Gateway::start(json!({"clients": clients, "upstreams": [a.upstream(), b.upstream()]})).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let tools = ada.result("tools/list", json!({})).await["tools"].take();
    for uri in [app_of(&tools[1]), "ui://absent.portico/app/index.html"] {
        assert_eq!(ada.error("resources/read", json!({"uri": uri})).await["code"], -32002);
    }
    assert!(b.got("resources/read").is_empty());
}

#[tokio::test]
async fn a_domain_that_is_derived_from_the_upstreams_url_is_left_out() {
    let app = |domain: &str| json!({"uri": URI, "name": "app", "text": "", "_meta": {"ui": {"domain": domain, "prefersBorder": true}}});
    let derived = app("0123456789abcdef0123456789abcdef.claudemcpcontent.com");
    let read = [Step::Return(json!({"contents": [derived, app("https://app.example.com")]}))];
    let script = Script { resources: vec![derived.clone()], ..Script::child("up") };
    let up = script.before("resources/read", &read).start().await;
    let gateway = Gateway::of(&[&up]).await;
    for (path, profile) in [("/mcp", Profile::LEGACY), ("/mcp/up", Profile::MODERN)] {
        let client = Client::over_http(gateway.endpoint(path), profile).await;
        let contents = client.result("resources/read", json!({"uri": URI})).await["contents"].take();
        assert_eq!(contents[0]["_meta"], json!({"ui": {"prefersBorder": true}}));
        assert_eq!(contents[1], app("https://app.example.com"));
        assert_omits(client.result("resources/list", json!({})).await, "domain");
        let embedding = [Step::Return(json!({"content": [{"type": "resource", "resource": derived}]}))];
        assert_omits(client.run("run", &embedding).await.result().await, "domain");
    }
}
