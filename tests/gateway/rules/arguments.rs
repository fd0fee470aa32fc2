//! What a rule saw is what the upstream gets.

use serde_json::{Value, json};

use super::{assert_ran, start, stopped};
use crate::{
    fixture::{Script, ServerTransport},
    harness::{Era, Gateway, Profile, assert_mentions, token},
};

fn rules() -> Value {
    json!([{"name": "gentle", "tools": ["up/run"], "when": "args.?force.orValue(false)", "action": "deny"}])
}

/// Sends parameters exactly as they are written.
async fn call(gateway: &Gateway, params: &str) -> Value {
    let request = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    gateway.endpoint("/mcp").with_bearer(&token("ada")).exchange(request).await.1["result"].take()
}

#[tokio::test]
async fn arguments_that_two_parsers_could_read_differently_are_refused() {
    let up = Script::child("up").start().await;
    let gateway = start(&up, rules(), json!({"catalog_mode": "lazy"})).await;
    let padding = "x".repeat(100_000);
    for (arguments, why) in [
        (r#"{"force":true,"force":false}"#, "twice"),
        (r#"{"force":true,"f\u006frce":false}"#, "twice"),
        (r#"{"force":false,"FORCE":true}"#, "twice"),
        (r#"{"deep":[{"task":1,"ta\u017fk":2}]}"#, "twice"),
        (&format!(r#"{{"force":true,"text":"{padding}","force":false}}"#), "twice"),
        (r#"{"Force":true}"#, "differs only in case"),
    ] {
        let direct = format!(r#"{{"name":"up__run","arguments":{arguments}}}"#);
        let as_text = format!(r#"{{"name":"up__run","arguments":{}}}"#, json!(arguments));
        for wrapped in [&direct, &as_text] {
            let params = format!(r#"{{"name":"gate_call","arguments":{wrapped}}}"#);
            assert_mentions(stopped(&call(&gateway, &params).await), why);
        }
        assert_mentions(stopped(&call(&gateway, &direct).await), why);
        let rest = gateway.endpoint("/up/tools/run").with_bearer(&token("ada")).exchange(arguments).await.1;
        assert_mentions(stopped(&rest), why);
    }
    for params in [
        r#"{"name":"up__run","arguments":{"force":true},"arguments":{}}"#,
        r#"{"name":"up__run","Arguments":{"force":true}}"#,
        r#"{"name":"up__run","arguments":{},"argument\u017f":{"force":true}}"#,
        r#"{"name":"gate_call","arguments":{"name":"up__run"},"ARGUMENTS":{"force":true}}"#,
        r#"{"name":"up__run","arguments":"{\"force\":true}"}"#,
    ] {
        stopped(&call(&gateway, params).await);
    }
    assert!(up.got("tools/call").is_empty());
}

#[tokio::test]
async fn arguments_that_pass_keep_their_bytes_and_those_of_a_tool_without_a_rule_are_not_read() {
    let up = Script::child("up").tools(&["run", "free"]).start().await;
    let gateway = start(&up, rules(), json!({})).await;
    for (tool, arguments) in [
        ("run", r#"{"f\u006frce": false, "id": 18446744073709551617, "price": 1.10}"#),
        ("free", r#"{"force":true,"force":false,"Force":1}"#),
    ] {
        assert_ran(&call(&gateway, &format!(r#"{{"name":"up__{tool}","arguments":{arguments}}}"#)).await);
        assert_mentions(up.got("tools/call").pop().unwrap().text, arguments);
    }
    assert_ran(&call(&gateway, r#"{"name":"up__run"}"#).await);
}

#[tokio::test]
async fn a_header_of_a_ruled_call_must_repeat_one_of_its_arguments() {
    let schema =
        json!({"type": "object", "properties": {"force": {"type": "boolean", "x-mcp-header": "Force"}}});
    let tools = vec![json!({"name": "run", "inputSchema": schema})];
    let up = Script { tools, ..Script::new("up", ServerTransport::Json, &[Era::Modern]) }.start().await;
    let gateway = start(&up, rules(), json!({})).await;
    let request =
        Profile::MODERN.request(1, "tools/call", json!({"name": "up__run", "arguments": {"force": false}}));
    let endpoint = gateway.endpoint("/mcp").with_bearer(&token("ada")).mirroring(&request);
    assert_eq!(endpoint.with("mcp-param-force", "true").exchange(&request).await.1["error"]["code"], -32020);

    let agreeing = endpoint.with("mcp-param-force", "false");
    let unexplained = agreeing.with("mcp-param-region", "eu").exchange(&request).await.1;
    assert_mentions(stopped(&unexplained["result"]), "mcp-param-region stands for no argument");
    assert_ran(&agreeing.exchange(&request).await.1["result"]);
    let [sent] = &up.got("tools/call")[..] else { panic!("not one call") };
    assert_eq!(sent.headers["mcp-param-force"], "false");
}
