//! Servers that reject a capability which they do not know, as old versions of the Java SDK do.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    fixture::{Received, Script, ServerTransport, Step},
    harness::{Era, Gateway, Launch, Profile},
};

const COMPLAINT: &str = r#"Unrecognized field "form" (class McpSchema$ClientCapabilities$Elicitation)"#;

/// A child that does `on_form` when it is offered `elicitation.form`.
fn child(on_form: &str) -> Value {
    let script = format!(
        r#"answer() {{ printf '{{"jsonrpc":"2.0","id":%s,%s}}\n' "$id" "$1"; }}
        while read -r line; do
          id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
          case $line in
            *'"form"'*) {on_form} ;;
            *'"initialize"'*) answer '"result":{{"protocolVersion":"2025-06-18","capabilities":{{"tools":{{}}}}}}' ;;
            *'"tools/list"'*) answer '"result":{{"tools":[{{"name":"run","inputSchema":{{"type":"object"}}}}]}}' ;;
            *'"id"'*) answer '"error":{{"code":-32601,"message":"Unknown"}}' ;;
          esac
        done"#
    );
    json!({"name": "up", "command": "sh", "args": ["-c", script], "startup_timeout": "20s"})
}

async fn assert_comes_up(upstream: Value) {
    let config = json!({"restart": {"enabled": false}, "upstreams": [upstream]});
    assert_eq!(Gateway::start(config.clone()).await.client(Profile::LEGACY).await.tools().await, ["up__run"]);
    Launch::command(&["doctor"]).file("portico.yaml", config.to_string()).success().await;
}

#[tokio::test]
async fn a_child_comes_up_whether_it_refuses_falls_silent_or_exits() {
    let log = format!("echo '{COMPLAINT}' >&2");
    let refuse = r#"answer '"error":{"code":-32603,"message":"Internal error"}'"#.to_owned();
    for on_form in [refuse, format!("{log}; cat >/dev/null"), format!("{log}; exit 1")] {
        assert_comes_up(child(&on_form)).await;
    }
}

#[tokio::test]
async fn a_java_child_that_logs_to_a_file_comes_up_too() {
    for on_form in ["cat >/dev/null", "exit 0"] {
        let mut upstream = child(on_form);
        upstream["args"].as_array_mut().unwrap().push("server.jar".into());
        upstream["startup_timeout"] = "3s".into();
        assert_comes_up(upstream).await;
    }
}

#[tokio::test]
async fn a_java_child_that_is_only_slow_has_all_of_its_startup_timeout() {
    let up = Script::child("up").before("initialize", &[Step::Sleep(3500)]).start().await;
    let settings = json!({"args": [up.address, "server.jar"], "startup_timeout": "9s"});
    let _gateway = Gateway::start(json!({"upstreams": [up.with(settings)]})).await;
    assert_eq!(up.processes.all().len(), 1);
}

fn offer(received: &Received) -> &Value {
    &received.message["params"]["capabilities"]
}

#[tokio::test]
async fn a_remote_server_comes_up_and_may_still_ask_for_forms() {
    for server_transport in [ServerTransport::Json, ServerTransport::Sse] {
        let strict = |_: &_, received: &Received| {
            let refusal = (StatusCode::INTERNAL_SERVER_ERROR, COMPLAINT);
            offer(received)["elicitation"].get("form").map(|_| refusal.into_response())
        };
        let up = Script::new("up", server_transport, &[Era::Legacy]).intercepting(strict).start().await;
        assert_comes_up(
            up.with(json!({"kind": if server_transport == ServerTransport::Sse { "sse" } else { "http" }})),
        )
        .await;
        assert_eq!(*offer(up.got("initialize").last().unwrap()), json!({"elicitation": {}, "sampling": {}}));
    }
}

#[tokio::test]
async fn the_doctor_and_the_catalog_offer_what_serve_offers() {
    for instance in ["shared", "per_caller"] {
        let up = Script::child("up").start().await;
        let config = json!({"upstreams": [up.with(json!({"instance": instance}))]});
        Gateway::start(config.clone()).await.stop().await;
        for command in ["doctor", "catalog"] {
            Launch::command(&[command]).file("portico.yaml", config.to_string()).success().await;
        }
        let offers: Vec<_> = up.got("initialize").iter().map(|received| offer(received).clone()).collect();
        assert_eq!(offers, [offers[0].clone(), offers[0].clone(), offers[0].clone()]);
        assert!(offers[0]["elicitation"]["url"].is_object());
    }
}
