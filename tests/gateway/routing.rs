//! Which upstream a name or a URI leads to.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, Step},
    harness::{Gateway, Launch, Profile, Transport, assert_mentions},
};

#[tokio::test]
async fn a_bare_name_resolves_only_when_it_is_unambiguous() {
    let a = Script::child("a").tools(&["run", "only"]).start().await;
    let b = Script::child("b").start().await;
    let gateway = Gateway::of(&[&a, &b]).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.call("only").await["upstream"], "a");
    assert_eq!(client.run("run", &[]).await.error().await["code"], -32602);
}

#[tokio::test]
async fn a_bare_name_or_an_unlisted_uri_waits_for_an_upstream_that_is_still_starting() {
    let slow = Script::child("slow").before("initialize", &[Step::wait("go")]).start().await;
    let quick = Script::child("quick").start().await;
    let gateway = Launch::new(json!({"upstreams": [slow.upstream(), quick.upstream()]})).listening().await;
    // On this transport a request has been taken by the time that its POST is answered.
    let client = gateway.client(Profile::MODERN.over(Transport::Sse)).await;
    client.call("quick__run").await;
    let call = client.run("run", &[]).await;
    let read = client.begin("resources/read", json!({"uri": "slow://readme"})).await;
    client.call("quick__run").await;
    slow.open("go");
    assert_eq!(call.error().await["code"], -32602, "both have a tool of that name");
    assert_eq!(read.result().await["contents"][0]["text"], "slow");
}

#[tokio::test]
async fn a_hidden_tool_looks_unknown_by_every_name_and_path() {
    let up = Script::child("up").tools(&["run", "hidden"]).start().await;
    let upstream = up.with(json!({"tools": {"deny": ["hidden"], "rename": {"hidden": "alias_hidden"}}}));
    let attempts = [
        ("normal", "/mcp", json!({"name": "up__hidden"})),
        ("normal", "/mcp", json!({"name": "hidden"})),
        ("normal", "/mcp", json!({"name": "alias_hidden"})),
        ("normal", "/mcp/up", json!({"name": "hidden"})),
        ("lazy", "/mcp", json!({"name": "gate_call", "arguments": {"name": "up__hidden"}})),
        ("lazy", "/mcp", json!({"name": "gate_describe", "arguments": {"name": "up__hidden"}})),
        (
            "discovery",
            "/mcp",
            json!({"name": "call_tool", "arguments": {"route": "/up", "tool_name": "hidden"}}),
        ),
    ];
    for (mode, path, params) in attempts {
        let gateway = Gateway::start(json!({"catalog_mode": mode, "upstreams": [upstream]})).await;
        let request = Profile::LEGACY.request(1, "tools/call", params).to_string();
        let (_, hidden) = gateway.endpoint(path).exchange(&request).await;
        let (_, unknown) = gateway.endpoint(path).exchange(request.replace("hidden", "absent")).await;
        assert_eq!(hidden["error"]["code"], -32602, "{request}");
        assert_eq!(hidden.to_string().replace("hidden", "absent"), unknown.to_string());
    }
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn a_denied_tool_of_an_upstream_that_is_down_fares_like_any_other_name() {
    let upstream = json!({"name": "up", "command": "./absent", "tools": {"deny": ["secret"]}});
    let gateway = Gateway::start(json!({"upstreams": [upstream]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    for name in ["up__secret", "up__other"] {
        assert_eq!(
            client.run(name, &[]).await.error().await["data"]["reason"],
            "upstream_unavailable",
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_second_spelling_of_the_name_does_not_reach_the_upstream() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let request =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x","name":"up__run","Name":"x"}}"#;
    gateway.endpoint("/mcp").exchange(request).await;
    assert_mentions(&up.got("tools/call")[0].text, r#""params":{"name":"run"}"#);
}

#[tokio::test]
async fn a_read_goes_by_listed_uri_then_template_then_link() {
    let templated = Script::child("a").start().await;
    let listing =
        Script { resources: vec![json!({"name": "n", "uri": "a://items/listed"})], ..Script::child("b") }
            .start()
            .await;
    let gateway = Gateway::of(&[&templated, &listing]).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.error("resources/read", json!({"uri": "x://linked"})).await["code"], -32002);

    let links =
        ["x://linked", "a://items/7"].map(|uri| json!({"type": "resource_link", "name": "n", "uri": uri}));
    client.run("b__run", &[Step::Return(json!({"content": links}))]).await.result().await;
    for (uri, upstream) in [("a://items/listed", "b"), ("a://items/7", "a"), ("x://linked", "b")] {
        assert_eq!(
            client.result("resources/read", json!({"uri": uri})).await["contents"][0]["text"],
            upstream,
            "{uri}"
        );
    }
}

#[tokio::test]
async fn a_link_that_its_upstream_could_serve_outranks_anothers_template_for_that_caller() {
    let with_templates = |name, templates: &[&str]| {
        let templates = templates.iter().map(|uri| json!({"name": "n", "uriTemplate": uri})).collect();
        Script { templates, ..Script::child(name) }.start()
    };
    let a = with_templates("a", &["file:///{+path}", "note://{id}"]).await;
    let b = with_templates("b", &["note://{id}"]).await;
    let clients = ["ada", "bob"].map(|name| crate::harness::entry(name, json!({})));
    let gateway =
        Gateway::start(json!({"clients": clients, "upstreams": [a.upstream(), b.upstream()]})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    for uri in ["file:///report.txt", "note://7"] {
        let link = json!({"type": "resource_link", "name": "n", "uri": uri});
        ada.run("b__run", &[Step::Return(json!({"content": [link]}))]).await.result().await;
        for (client, upstream) in [(&ada, "b"), (&bob, "a")] {
            let read = client.result("resources/read", json!({"uri": uri})).await;
            assert_eq!(read["contents"][0]["text"], upstream, "{uri}");
        }
    }
}

#[tokio::test]
async fn a_uri_that_two_upstreams_list_is_read_from_the_one_that_last_linked_to_it_for_that_caller() {
    let uri = "file:///README.md";
    let listing = |name| Script { resources: vec![json!({"name": "n", "uri": uri})], ..Script::child(name) };
    let a = listing("a").start().await;
    let b = listing("b").start().await;
    let unlisted = Script::child("c").start().await;
    let clients = ["ada", "bob"].map(|name| crate::harness::entry(name, json!({})));
    let upstreams = [a.upstream(), b.upstream(), unlisted.upstream()];
    let gateway = Gateway::start(json!({"clients": clients, "upstreams": upstreams})).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let link = json!({"content": [{"type": "resource_link", "name": "n", "uri": uri}]});
    for (tool, owner) in [("b__run", "b"), ("a__run", "a"), ("c__run", "a")] {
        ada.run(tool, &[Step::Return(link.clone())]).await.result().await;
        for (client, upstream) in [(&ada, owner), (&bob, "a")] {
            let read = client.result("resources/read", json!({"uri": uri})).await;
            assert_eq!(read["contents"][0]["text"], upstream, "after {tool}");
        }
    }
}

#[tokio::test]
async fn completion_goes_to_the_owner_of_the_prompt_or_template() {
    let a = Script::child("a").start().await;
    let b = Script::child("b").start().await;
    let gateway = Gateway::of(&[&a, &b]).await;
    let client = gateway.client(Profile::LEGACY).await;
    let template = json!({"type": "ref/resource", "uri": "b://items/{id}"});
    for reference in [&json!({"type": "ref/prompt", "name": "b__greet"}), &template] {
        client
            .result("completion/complete", json!({"ref": reference, "argument": {"name": "id", "value": ""}}))
            .await;
    }
    let references: Vec<Value> =
        b.got("completion/complete").iter().map(|got| got.message["params"]["ref"].clone()).collect();
    assert_eq!(references, [json!({"type": "ref/prompt", "name": "greet"}), template]);
}
