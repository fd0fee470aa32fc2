//! Whatever an upstream lists, what the gateway lists is valid. `tests/interop/lists.test.mjs` asks the
//! other SDKs.

use axum::response::IntoResponse;
use http::StatusCode;
use rmcp::model::{ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult};
use serde_json::{Value, from_value, json};

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step, tool},
    harness::{Era, Gateway, Launch, Profile, assert_mentions, column, merged, until},
};

fn with_input(name: &str, keywords: Value) -> Value {
    json!({"name": name, "inputSchema": merged(json!({"type": "object"}), keywords)})
}

fn with_output(name: &str, keywords: Value) -> Value {
    merged(tool(name), json!({"outputSchema": merged(json!({"type": "object"}), keywords)}))
}

/// The script's entries keep their names here.
async fn unprefixed(script: Script) -> (Fixture, Gateway) {
    let up = script.start().await;
    let gateway = Gateway::start(json!({"upstreams": [up.with(json!({"prefix": ""}))]})).await;
    (up, gateway)
}

fn raw_list(list: &str) -> [Step; 2] {
    [Step::raw_result(list), Step::hang()]
}

#[tokio::test]
async fn a_tool_is_repaired_if_its_meaning_is_plain_and_else_withheld() {
    let hinted = |hints| merged(tool("hints"), json!({"annotations": hints}));
    let (given, repaired): (Vec<_>, Vec<_>) = [
        (
            with_input("any", json!({"properties": {"x": true}})),
            with_input("any", json!({"properties": {"x": {}}})),
        ),
        (with_input("null", json!({"required": null, "properties": []})), tool("null")),
        (with_input("one", json!({"required": "x"})), with_input("one", json!({"required": ["x"]}))),
        (hinted(json!({"title": null, "readOnlyHint": "true"})), hinted(json!({"readOnlyHint": true}))),
        (with_output("dangling", json!({"properties": {"x": {"$ref": "#/$defs/x"}}})), tool("dangling")),
        (with_output("python", json!({"properties": {"x": {"pattern": "(?P<x>a)"}}})), tool("python")),
    ]
    .into_iter()
    .unzip();
    let tools = [given, vec![with_input("senseless", json!({"required": [1]}))]].concat();
    let (_up, gateway) = unprefixed(Script { tools: tools.clone(), ..Script::child("up") }).await;

    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.result("tools/list", json!({})).await["tools"], json!(repaired));
    assert_eq!(client.call("dangling").await["tool"], "dangling");
    let modern = gateway.client(Profile::MODERN).await.result("tools/list", json!({})).await;
    assert_eq!(modern["tools"][0], tools[0], "the modern era allows a boolean schema");
    assert_eq!(gateway.reported("entry_repaired", "#/$defs/x").await["subject"], "dangling");
    assert_eq!(gateway.reported("tool_withheld", "`required`").await["subject"], "senseless");
}

#[tokio::test]
async fn prompts_resources_and_templates_are_repaired_or_withheld_and_doctor_warns() {
    let script = Script {
        prompts: vec![
            json!({"name": "plain", "arguments": null}),
            json!({"name": "odd", "arguments": [{"a": 1}]}),
        ],
        resources: vec![json!({
            "uri": "up://a",
            "size": "12",
            "annotations": {"audience": "user", "priority": 5, "lastModified": "2026-01-02T03:04:05"},
        })],
        templates: vec![json!({"name": 7, "uriTemplate": "up://{id}", "mimeType": null})],
        ..Script::child("up")
    };
    let (up, gateway) = unprefixed(script).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.result("prompts/list", json!({})).await["prompts"], json!([{"name": "plain"}]));
    assert_eq!(
        client.result("resources/list", json!({})).await["resources"],
        json!([{"uri": "up://a", "name": "up://a", "size": 12, "annotations": {"audience": ["user"]}}])
    );
    assert_eq!(
        client.result("resources/templates/list", json!({})).await["resourceTemplates"],
        json!([{"name": "7", "uriTemplate": "up://{id}"}])
    );

    let config = json!({"upstreams": [up.upstream()]}).to_string();
    let report =
        Launch::command(&["doctor", "-c", "portico.yaml"]).file("portico.yaml", config).success().await;
    assert_mentions(&report, "entry_repaired `plain`");
    assert_mentions(&report, "entry_withheld `odd`");
}

#[tokio::test]
async fn a_relative_uri_is_left_out_of_the_merged_legacy_list_alone() {
    let resources = ["notes/today.md", "up://a"].map(|uri| json!({"name": "n", "uri": uri})).to_vec();
    let up = Script { resources: resources.clone(), ..Script::child("up") }.start().await;
    let other = Script { resources: Vec::new(), ..Script::child("other") }.start().await;
    let gateway = Gateway::of(&[&other, &up]).await;
    let legacy = gateway.client(Profile::LEGACY).await;
    let modern = gateway.client(Profile::MODERN).await;
    assert_eq!(legacy.result("resources/list", json!({})).await["resources"], json!(resources[1..]));
    assert_eq!(gateway.reported("entry_withheld", "absolute URI").await["subject"], "notes/today.md");
    let read = legacy.result("resources/read", json!({"uri": "notes/today.md"})).await;
    assert_eq!(read["contents"][0]["text"], "up");

    assert_eq!(modern.result("resources/list", json!({})).await["resources"], json!(resources));
    let request = Profile::LEGACY.request(1, "resources/list", json!({}));
    assert_eq!(
        gateway.endpoint("/mcp/up").exchange(request).await.1["result"]["resources"],
        json!(resources)
    );
}

#[tokio::test]
async fn a_valid_entry_keeps_its_bytes_and_raises_no_event() {
    let members = r##""annotations":{ "title" : "\u00e9\ud83d\ude00", "x":null },"icons":[ {"src":"a:b", "sizes":[ "any" ]} ],"inputSchema":{ "type":"object", "properties":{ "a":{ "maximum":1.50 } }, "required":[ "a" ] },"outputSchema":{ "$id":"urn:example:a", "type":"object", "properties":{ "a":{ "$ref":"#/$defs/a" } }, "$defs":{ "a":{ "pattern":"^(?!-)\\p{L}$" } } },"_meta":{ "ui":{ "resourceUri":"ui://a" } }"##;
    let list = raw_list(&format!(r#"{{"tools":[{{"name":"run",{members}}}]}}"#));
    let (_up, mut gateway) = unprefixed(Script::child("up").before("tools/list", &list)).await;
    for profile in Profile::BOTH {
        let request = profile.request(1, "tools/list", json!({}));
        let reply = gateway.endpoint("/mcp").mirroring(&request).post(request.to_string()).await;
        assert_mentions(reply.text().await.unwrap(), members);
    }
    gateway.stop().await;
    assert_eq!(gateway.launch.events("entry_repaired"), [Value::Null; 0]);
}

#[tokio::test]
async fn json_that_a_strict_parser_refuses_costs_one_entry_at_most() {
    let deep = format!("{}{}", "[".repeat(150), "]".repeat(150));
    let tools = format!(r#"[{{"name":"cut","description":"a \ud83d"}},{{"name":"deep","x":{deep}}}]"#);
    let list = raw_list(&format!(r#"{{"tools":{tools}}}"#));
    let (_up, gateway) = unprefixed(Script::child("up").before("tools/list", &list)).await;
    let request = Profile::LEGACY.request(1, "tools/list", json!({}));
    let text = gateway.endpoint("/mcp").post(request.to_string()).await.text().await.unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&text).unwrap()["result"]["tools"],
        json!([merged(tool("cut"), json!({"description": "a \u{fffd}"}))])
    );
}

#[tokio::test]
async fn a_dangling_reference_does_not_reach_the_openapi_description() {
    let referring =
        |name, to| with_input(name, json!({"properties": {"a": {"$ref": to}}, "$defs": {"b": {}}}));
    let tools = vec![referring("sound", "#/$defs/b"), referring("dangling", "#/$defs/c")];
    let (_up, gateway) = unprefixed(Script { tools, ..Script::child("up") }).await;
    let description: Value = serde_json::from_str(&gateway.endpoint("/openapi.json").page().await).unwrap();
    let schemas = &description["components"]["schemas"];
    assert_eq!(schemas["up__sound"]["properties"]["a"]["$ref"], "#/components/schemas/up__sound/$defs/b");
    assert_eq!(schemas["up__dangling"], json!({"type": "object"}));
}

#[tokio::test]
async fn two_output_schemas_cannot_share_an_id() {
    let schema =
        |name, required| with_output(name, json!({"$id": "urn:example:output", "required": [required]}));
    let tools = vec![schema("first", "a"), schema("same", "a"), schema("other", "b")];
    let (_up, gateway) = unprefixed(Script { tools, ..Script::child("up") }).await;
    let listed = gateway.client(Profile::LEGACY).await.result("tools/list", json!({})).await;
    assert_eq!(listed["tools"], json!([schema("first", "a"), schema("same", "a"), tool("other")]));
    assert_eq!(gateway.reported("catalog_collision", "$id").await["subject"], "other");
}

#[tokio::test]
async fn what_an_upstream_adds_to_the_greeting_and_to_a_lists_lifetime_is_valid() {
    let capabilities = json!({"tools": {}, "extensions": {"io.modelcontextprotocol/ui": true}});
    let list = [Step::Return(json!({"tools": [], "ttlMs": u64::MAX}))];
    let script = Script { capabilities, ..Script::new("up", ServerTransport::Stdio, &[Era::Modern]) };
    let (_up, gateway) = unprefixed(script.before("tools/list", &list)).await;
    let client = gateway.client(Profile::MODERN).await;
    assert_eq!(client.server["capabilities"]["extensions"]["io.modelcontextprotocol/ui"], json!({}));
    assert_eq!(client.result("tools/list", json!({})).await["ttlMs"], (1_u64 << 53) - 1);
}

#[tokio::test]
async fn a_server_that_declares_no_capabilities_has_its_lists_all_the_same() {
    let (up, gateway) = unprefixed(Script { capabilities: json!({}), ..Script::child("up") }).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.tools().await, ["run"]);
    assert_eq!(column(&client.result("prompts/list", json!({})).await["prompts"], "name"), ["greet"]);
    up.script.lock().tools.push(tool("later"));
    client.call("run").await;
    until("the new tool", async || client.tools().await == ["run", "later"]).await;
}

#[tokio::test]
async fn a_server_that_has_no_tools_may_refuse_or_ignore_the_question() {
    for answer in [Step::Fail(json!({"code": -32603, "message": "Unknown method"})), Step::hang()] {
        let script = Script { capabilities: json!({"prompts": {}}), ..Script::child("up") };
        let (_up, gateway) = unprefixed(script.before("tools/list", &[answer])).await;
        let client = gateway.client(Profile::LEGACY).await;
        assert_eq!(client.result("prompts/get", json!({"name": "greet"})).await["description"], "greet");
        assert!(client.tools().await.is_empty());
    }
}

#[tokio::test]
async fn a_remote_server_that_has_no_tools_may_answer_the_question_with_a_bare_status() {
    let script = Script { capabilities: json!({"prompts": {}}), ..Script::remote("up") }.intercepting(
        |_, received| {
            (received.message["method"] == "tools/list").then(|| StatusCode::BAD_REQUEST.into_response())
        },
    );
    let (up, gateway) = unprefixed(script).await;
    gateway.client(Profile::LEGACY).await.result("prompts/get", json!({"name": "greet"})).await;
    assert_eq!(up.got("initialize").len(), 1);
}

/// Replaces or removes one value somewhere in an entry.
fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
    let odd = [
        json!(null),
        json!(true),
        json!(-1),
        json!(0.5),
        json!("x"),
        json!([]),
        json!([1]),
        json!({"a": null}),
    ];
    match value {
        Value::Object(members) if !members.is_empty() && random.u8(..5) > 0 => {
            let key = random.choice(members.keys()).unwrap().clone();
            match random.u8(..8) {
                0 => drop(members.remove(&key)),
                _ => mutate(&mut members[&key], random),
            }
        }
        Value::Array(items) if !items.is_empty() && random.bool() => {
            mutate(random.choice(items).unwrap(), random)
        }
        _ => *value = random.choice(odd).unwrap(),
    }
}

#[tokio::test]
async fn the_rust_sdk_reads_every_list_however_its_entries_are_mutated() {
    let mut random = fastrand::Rng::with_seed(0x706f_7274);
    let mut mutants = |key: &str, own: Value| -> Vec<Value> {
        let icon = json!({"src": "a:b", "mimeType": "image/png", "sizes": ["any"], "theme": "dark"});
        let common =
            json!({"name": "n", "title": "t", "description": "d", "icons": [icon], "_meta": {"a": 1}});
        let mutant = |number: usize| {
            let mut entry = merged(merged(common.clone(), own.clone()), json!({key: format!("up:{number}")}));
            // The first entry is not mutated.
            (0..number.min(1 + number % 3)).for_each(|_| mutate(&mut entry, &mut random));
            entry
        };
        (0..500).map(mutant).collect()
    };
    let schema = json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]});
    let hints = json!({"title": "t", "readOnlyHint": true, "destructiveHint": false, "openWorldHint": true});
    let notes = json!({"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-02T03:04:05Z"});
    let script = Script {
        tools: mutants("name", json!({"inputSchema": schema, "outputSchema": schema, "annotations": hints})),
        prompts: mutants("name", json!({"arguments": [{"name": "a", "description": "d", "required": true}]})),
        resources: mutants("uri", json!({"mimeType": "text/plain", "size": 1, "annotations": notes})),
        templates: mutants("uriTemplate", json!({"mimeType": "text/plain", "annotations": notes})),
        ..Script::child("up")
    };
    let whole =
        [&script.tools, &script.prompts, &script.resources, &script.templates].map(|list| list[0].clone());
    let (_up, gateway) = unprefixed(script).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        let list = async |method, member: &str, whole: &Value| {
            let result = client.result(method, json!({})).await;
            assert_eq!(result[member][0], *whole);
            assert!(result[member].as_array().unwrap().len() > 200, "most {member} can be repaired");
            result
        };
        from_value::<ListToolsResult>(list("tools/list", "tools", &whole[0]).await).unwrap();
        from_value::<ListPromptsResult>(list("prompts/list", "prompts", &whole[1]).await).unwrap();
        from_value::<ListResourcesResult>(list("resources/list", "resources", &whole[2]).await).unwrap();
        let templates = list("resources/templates/list", "resourceTemplates", &whole[3]).await;
        from_value::<ListResourceTemplatesResult>(templates).unwrap();
    }
}
