//! Negotiating a revision with each side, and translating between them.

use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step, tool},
    harness::{Era, Gateway, Launch, Profile, Transport, column, merged},
};

const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
const TRANSPORTS: [Transport; 3] = [Transport::Http, Transport::Sse, Transport::Stdio];

#[tokio::test]
async fn each_client_keeps_its_revision_and_gets_only_content_that_it_knows() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let content = Step::Return(json!({"content": [
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        {"type": "resource_link", "name": "n", "uri": "up://readme"},
    ]}));
    let kinds = [["text", "text"], ["audio", "text"], ["audio", "resource_link"], ["audio", "resource_link"]];
    for transport in TRANSPORTS {
        for (revision, kinds) in LEGACY.into_iter().zip(kinds) {
            let (_gateway, client) = launch.connect(Profile { revision, transport, ..Profile::LEGACY }).await;
            assert_eq!(client.server["protocolVersion"], revision);
            let result = client.run("up__run", std::slice::from_ref(&content)).await.result().await;
            assert_eq!(column(&result["content"], "type"), kinds, "{revision}");
            assert_eq!(client.result("ping", json!({})).await, json!({}));
        }
        let (_gateway, client) = launch.connect(Profile::MODERN.over(transport)).await;
        assert_eq!(client.server["supportedVersions"], json!(["2026-07-28"]));
        assert_eq!(client.error("ping", json!({})).await["code"], -32601);
    }
}

#[tokio::test]
async fn an_upstream_may_answer_with_any_legacy_revision() {
    for revision in LEGACY {
        let up = Script { revision, ..Script::remote("up") }.start().await;
        let gateway = Gateway::of(&[&up]).await;
        gateway.client(Profile::MODERN).await.call("up__run").await;
        assert_eq!(up.got("tools/call")[0].headers["mcp-protocol-version"], revision);
    }
}

#[tokio::test]
async fn an_unknown_revision_gets_a_counter_offer_or_the_supported_ones() {
    let gateway = Gateway::of(&[]).await;
    let client = gateway.client(Profile { revision: "2031-01-01", ..Profile::LEGACY }).await;
    assert_eq!(client.server["protocolVersion"], "2025-11-25");

    let mut request = Profile::MODERN.opening_request();
    request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2031-01-01".into();
    let endpoint = gateway.endpoint("/mcp").mirroring(&request).with("mcp-protocol-version", "2031-01-01");
    let (status, reply) = endpoint.exchange(&request).await;
    assert_eq!((status, &reply["error"]["code"]), (400, &json!(-32022)));
    assert_eq!(reply["error"]["data"], json!({"supported": ["2026-07-28"], "requested": "2031-01-01"}));
}

#[tokio::test]
async fn only_2025_03_26_may_send_a_batch() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]}));
    let batch = json!([
        Profile::LEGACY.request(71, "tools/call", Step::call("up__run", &[])),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        Profile::LEGACY.request(72, "ping", json!({})),
        7,
    ]);
    for transport in TRANSPORTS {
        for revision in LEGACY {
            let (_gateway, client) = launch.connect(Profile { revision, transport, ..Profile::LEGACY }).await;
            client.send(&batch).await;
            let reply = client
                .inbox
                .take("a reply", |message| message["id"].is_null() && message["method"].is_null())
                .await;
            if revision != "2025-03-26" {
                assert_eq!(reply["error"]["code"], -32600, "{revision}");
                continue;
            }
            let mut outcomes: Vec<_> = reply
                .as_array()
                .unwrap()
                .iter()
                .map(|one| (one["id"].as_u64(), one["error"]["code"].as_i64()))
                .collect();
            outcomes.sort_unstable();
            assert_eq!(outcomes, [(None, Some(-32600)), (Some(71), None), (Some(72), None)]);
        }
    }
}

#[tokio::test]
async fn a_modern_request_whose_headers_disagree_with_it_goes_nowhere() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let request = Profile::MODERN.request(1, "tools/call", json!({"name": "up__run"}));
    let sound = gateway.endpoint("/mcp").mirroring(&request);
    for (name, wrong) in
        [("mcp-name", "other"), ("mcp-method", "tools/list"), ("mcp-protocol-version", "2025-11-25")]
    {
        let mut missing = sound.clone();
        missing.headers.remove(name);
        for endpoint in [missing, sound.with(name, wrong)] {
            let (status, reply) = endpoint.exchange(&request).await;
            assert_eq!((status, &reply["error"]["code"]), (400, &json!(-32020)), "{name}");
        }
    }
    assert!(up.got("tools/call").is_empty());
    assert_eq!(sound.exchange(&request).await.0, 200);
}

#[tokio::test]
async fn arguments_are_mirrored_in_headers_for_a_modern_upstream() {
    let schema =
        json!({"type": "object", "properties": {"city": {"type": "string", "x-mcp-header": "City"}}});
    let tools = vec![json!({"name": "run", "inputSchema": schema})];
    let up = Script { tools, ..Script::new("up", ServerTransport::Json, &[Era::Modern]) }.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let params = json!({"name": "up__run", "arguments": {"city": "zürich"}});
    let encoded = "=?base64?esO8cmljaA==?=";

    gateway.client(Profile::LEGACY).await.result("tools/call", params.clone()).await;
    assert_eq!(up.got("tools/call")[0].headers["mcp-param-city"], encoded);

    let request = Profile::MODERN.request(1, "tools/call", params);
    let endpoint = gateway.endpoint("/mcp").mirroring(&request).with("mcp-param-other", "kept");
    assert_eq!(endpoint.exchange(&request).await.1["error"]["code"], -32020);
    assert_eq!(endpoint.with("mcp-param-city", encoded).exchange(&request).await.0, 200);
    assert_eq!(up.got("tools/call")[1].headers["mcp-param-other"], "kept");
}

#[tokio::test]
async fn structured_output_that_is_no_object_is_wrapped_for_legacy_clients_alone() {
    let tools = vec![merged(tool("run"), json!({"outputSchema": {"type": "array"}}))];
    let up = Script { tools, ..Script::new("up", ServerTransport::Stdio, &[Era::Modern]) }.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let steps = [Step::Return(json!({"content": [], "structuredContent": [1]}))];
    for (profile, kind, value) in
        [(Profile::LEGACY, "object", json!({"result": [1]})), (Profile::MODERN, "array", json!([1]))]
    {
        let client = gateway.client(profile).await;
        assert_eq!(client.result("tools/list", json!({})).await["tools"][0]["outputSchema"]["type"], kind);
        assert_eq!(client.run("up__run", &steps).await.result().await["structuredContent"], value);
    }
}

#[tokio::test]
async fn a_missing_resource_has_the_code_of_the_clients_era() {
    for (era, code) in [(Era::Legacy, -32002), (Era::Modern, -32602)] {
        let missing = [Step::Fail(json!({"code": code, "message": "Gone"}))];
        let up = Script::new("up", ServerTransport::Stdio, &[era])
            .before("resources/read", &missing)
            .start()
            .await;
        let gateway = Gateway::of(&[&up]).await;
        for (profile, code) in Profile::BOTH.into_iter().zip([-32002, -32602]) {
            let error =
                gateway.client(profile).await.error("resources/read", json!({"uri": "up://readme"})).await;
            assert_eq!(error, json!({"code": code, "message": "Gone"}));
        }
    }
}

#[tokio::test]
async fn nothing_is_advertised_in_either_direction_that_is_not_relayed() {
    let extensions = json!({"com.example/other": {}, "io.modelcontextprotocol/ui": {}});
    let capabilities = json!({"tools": {}, "experimental": {"x": {}}, "extensions": extensions});
    let up =
        Script { capabilities, ..Script::new("up", ServerTransport::Stdio, &[Era::Modern]) }.start().await;
    let gateway = Gateway::of(&[&up]).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile.declaring(r#"{"extensions":{"com.example/other":{}}}"#)).await;
        let advertised = &client.server["capabilities"];
        assert_eq!(advertised["extensions"]["io.modelcontextprotocol/ui"], json!({}));
        assert_eq!(
            [&advertised["extensions"]["com.example/other"], &advertised["experimental"]],
            [&Value::Null; 2]
        );
        client.call("up__run").await;
        let sent = up.got("tools/call").pop().unwrap().message;
        assert_eq!(sent["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"], json!({}));
    }
}
