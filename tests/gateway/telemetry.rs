//! The log, request ids, metrics and traces.

use std::collections::HashSet;

use http::Method;
use serde_json::{Value, json};

use crate::{
    fixture::{Collector, Script, ServerTransport, Step},
    harness::{
        Client, Era, Gateway, Launch, Profile, Transport, assert_has, assert_mentions, assert_omits, column,
        entry, sample, token, until,
    },
};

const TRACE: u128 = 0x0af7_6519_16cd_43dd_8448_eb21_1c80_319c;
const CLIENT_SPAN: u64 = 0xb7ad_6b71_6920_3331;

fn parent(span: u64) -> String {
    format!("00-{TRACE:032x}-{span:016x}-01")
}

#[tokio::test]
async fn a_log_entry_is_one_line_of_text_or_of_json() {
    for format in ["text", "json"] {
        let up = Script::child("up").start().await;
        let launch = Launch::new(json!({"log_format": format, "upstreams": [up.upstream()]}));
        let (mut gateway, client) = launch.connect(Profile::LEGACY).await;
        client.run("up__run", &[Step::Stderr("said \u{1b}[2J\r\"this\"".into(), 1)]).await.result().await;
        let line = gateway.logged("said").await;
        assert!(!line.contains(char::is_control), "{line:?}");
        gateway.stop().await;
        if format == "text" {
            assert_mentions(line, "upstream=up");
            continue;
        }
        assert_has(&serde_json::from_str(&line).unwrap(), json!({"level": "info", "upstream": "up"}));
        for line in gateway.whole_log().await.lines() {
            let entry: Value = serde_json::from_str(line).unwrap();
            assert!(entry["time"].is_string() && entry["message"].is_string(), "{line}");
        }
    }
}

#[tokio::test]
async fn every_response_has_a_request_id_of_its_own() {
    let gateway = Gateway::start(json!({"auth_token": token("ada")})).await;
    let open = gateway.endpoint("/mcp");
    let signed_in = gateway.endpoint("/mcp").with_bearer(&token("ada"));
    let mut ids = HashSet::new();
    for (endpoint, status) in [
        (gateway.endpoint("/healthz"), 200),
        (open.with("origin", "https://stranger.example.com"), 403),
        (open.with("x-request-id", "not a plain one"), 401),
        (gateway.endpoint("/absent").with_bearer(&token("ada")), 404),
        (signed_in, 200),
    ] {
        let response = endpoint.send(Method::GET).await;
        let id = response.headers()["x-request-id"].to_str().unwrap();
        assert_eq!(response.status(), status);
        assert!(!id.contains(' ') && ids.insert(id.to_owned()), "{id}");
    }
}

#[tokio::test]
async fn a_calls_journal_line_has_the_id_of_the_request_that_brought_it() {
    let mut gateway = Gateway::of(&[]).await;
    let call = Profile::LEGACY.request(1, "tools/call", json!({"name": "absent"}));
    let mut ids = Vec::new();
    for transport in [Transport::Http, Transport::Sse] {
        let client =
            gateway.client(Profile { revision: "2025-03-26", ..Profile::LEGACY.over(transport) }).await;
        for (endpoint, body) in [
            (client.endpoint().clone(), call.clone()),
            (client.endpoint().with("x-request-id", "ingress-1"), call.clone()),
            (client.endpoint().clone(), json!([call])),
        ] {
            ids.push(endpoint.post(body).await.headers()["x-request-id"].to_str().unwrap().to_owned());
            gateway.journaled(ids.len()).await;
        }
    }
    assert_eq!(ids[1], "ingress-1");
    assert_eq!(column(&gateway.final_calls().await.into(), "request_id"), ids);
}

#[tokio::test]
async fn metrics_are_for_unrestricted_callers_and_those_allowed_to_read_them() {
    let gateway = Gateway::start(json!({"clients": [
        entry("free", json!({"max_concurrent": 1})),
        entry("allowed", json!({"allow": ["*"]})),
        entry("denied", json!({"deny": ["up"]})),
        entry("scraper", json!({"allow": [], "metrics": true})),
    ]}))
    .await;
    for (caller, status) in
        [("free", 200), ("allowed", 403), ("denied", 403), ("scraper", 200), ("nobody", 401)]
    {
        let response = gateway.endpoint("/metrics").with_bearer(&token(caller)).send(Method::GET).await;
        assert_eq!(response.status(), status, "{caller}");
    }
    let metrics = gateway.metrics("scraper").await;
    assert_eq!(sample(&metrics, r#"portico_refusals_total{reason="unauthenticated"}"#), 1.0);
    assert_eq!(sample(&metrics, r#"portico_refusals_total{reason="forbidden"}"#), 2.0);
    assert_eq!(sample(&metrics, r#"portico_http_responses_total{code="403"}"#), 2.0);
}

#[tokio::test]
async fn the_metrics_listener_is_open_and_serves_metrics_and_probes_alone() {
    let config = json!({"auth_token": token("ada"), "metrics": {"listen_addr": "127.0.0.1:0"}});
    let gateway = Gateway::start(config).await;
    for (path, status) in
        [("/metrics", 200), ("/healthz", 200), ("/readyz", 200), ("/mcp", 404), ("/sse", 404)]
    {
        assert_eq!(gateway.metrics_endpoint(path).await.send(Method::GET).await.status(), status, "{path}");
    }
    let metrics = gateway.metrics_endpoint("/metrics").await;
    assert!(sample(&metrics.page().await, "process_resident_memory_bytes") > 0.0);
    assert_eq!(metrics.with("host", "stranger.example.com").send(Method::GET).await.status(), 403);
    assert_eq!(gateway.status_of("/metrics").await, 401);
}

#[tokio::test]
async fn metrics_follow_calls_and_upstreams_and_take_no_label_from_a_request() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({
        "auth_token": token("ada"),
        "restart": {"initial_backoff": "10ms"},
        "upstreams": [up.with(json!({"rate_limit": {"rps": 0.0001, "burst": 6}})), {"name": "down", "command": "./absent"}],
    }))
    .await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    client.result("resources/read", json!({"uri": "up://items/invented"})).await;
    for tool in ["invented", "up__invented", "down__invented"] {
        client.invoke(tool, json!({})).await;
    }
    let held = client.run("up__run", &[Step::hang()]).await;
    gateway.has_in_flight("ada", 1).await;
    held.cancel().await;
    gateway.has_in_flight("ada", 0).await;
    for (outcome, steps) in [
        ("cancelled", None),
        ("ok", Some(vec![])),
        ("tool_error", Some(vec![Step::Return(json!({"content": [], "isError": true}))])),
        ("upstream_error", Some(vec![Step::Fail(json!({"code": 7, "message": "Sorry"}))])),
        ("failed", Some(vec![Step::Crash, Step::hang()])),
        ("refused", Some(vec![])),
    ] {
        if let Some(steps) = steps {
            client.run("up__run", &steps).await.response().await;
        }
        let series = format!(
            r#"portico_calls_total{{upstream="up",method="tools/call",tool="run",outcome="{outcome}"}}"#
        );
        until(&series, async || gateway.metrics("ada").await.contains(&format!("{series} 1\n"))).await;
    }
    up.process(2).await;
    let is_up =
        async || sample(&gateway.metrics("ada").await, r#"portico_upstream_up{upstream="up"}"#) == 1.0;
    until("the restart", is_up).await;
    let metrics = gateway.metrics("ada").await;
    for (series, value) in [
        (r#"portico_call_duration_seconds_bucket{upstream="up",method="tools/call",le="+Inf"}"#, 6.0),
        (r#"portico_refusals_total{reason="rate_limit"}"#, 1.0),
        (r#"portico_upstream_restarts_total{upstream="up"}"#, 1.0),
        (r#"portico_upstream_up{upstream="down"}"#, 0.0),
    ] {
        assert_eq!(sample(&metrics, series), value, "{series}");
    }
    assert_omits(metrics, "invented");
}

#[tokio::test]
async fn trace_context_passes_upstream_from_meta_or_else_from_headers() {
    for (server_transport, era) in [
        (ServerTransport::Json, Era::Legacy),
        (ServerTransport::Json, Era::Modern),
        (ServerTransport::Stdio, Era::Legacy),
    ] {
        let up = Script::new("up", server_transport, &[era]).start().await;
        let gateway = Gateway::of(&[&up]).await;
        let endpoint = gateway.endpoint("/mcp").with("traceparent", &parent(1)).with("tracestate", "a=1");
        let client = Client::over_http(endpoint, Profile::LEGACY).await;
        client.call("up__run").await;
        client.result("tools/call", json!({"name": "up__run", "_meta": {"traceparent": parent(2)}})).await;
        let expected = [
            json!({"traceparent": parent(1), "tracestate": "a=1"}),
            json!({"traceparent": parent(2), "tracestate": null}),
        ];
        for (call, context) in up.got("tools/call").iter().zip(expected) {
            if server_transport == ServerTransport::Json {
                assert_eq!(call.headers["traceparent"], context["traceparent"].as_str().unwrap());
            }
            assert_has(&call.message["params"]["_meta"], context);
        }
    }
}

#[tokio::test]
async fn a_span_between_the_clients_and_the_upstreams_is_exported_unless_that_is_switched_off() {
    for is_off in [false, true] {
        let up = Script::remote("up").start().await;
        let collector = Collector::start().await;
        let launch = Launch::new(json!({"upstreams": [up.upstream()]}))
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
            .env("OTEL_SERVICE_NAME", "edge-gateway")
            .env("OTEL_SDK_DISABLED", is_off.to_string());
        let (mut gateway, client) = launch.connect(Profile::MODERN).await;
        client
            .result("tools/call", json!({"name": "up__run", "_meta": {"traceparent": parent(CLIENT_SPAN)}}))
            .await;
        gateway.stop().await;

        let onward = up.got("tools/call")[0].headers["traceparent"].to_str().unwrap().to_owned();
        let span = u64::from_str_radix(&onward[36..52], 16).unwrap();
        assert_eq!((onward, span == CLIENT_SPAN), (parent(span), is_off));
        let ids = [&TRACE.to_be_bytes()[..], &CLIENT_SPAN.to_be_bytes(), &span.to_be_bytes()];
        for part in ids.into_iter().chain([&b"tools/call run"[..], b"edge-gateway"]) {
            assert_eq!(collector.has(part), !is_off, "{}", part.escape_ascii());
        }
        assert!(collector.exports.all().iter().all(|(headers, _)| headers["x-team"] == "blue"));
    }
}

/// The spans of what `act` does as a client.
async fn spans_of(profile: Profile, act: impl AsyncFnOnce(&Client)) -> Collector {
    let up = Script::remote("up").start().await;
    let collector = Collector::start().await;
    let upstream = up.with(json!({"headers": {"X-Api-Key": "hunter2-hunter2"}}));
    let launch =
        Launch::new(json!({"upstreams": [upstream]})).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let (mut gateway, client) = launch.connect(profile).await;
    act(&client).await;
    gateway.stop().await;
    collector
}

#[track_caller]
fn assert_attributes(spans: &Collector, expected: &[(&str, &str)]) {
    for (key, value) in expected {
        assert!(spans.has_attribute(key, value), "no {key} of {value}");
    }
}

#[tokio::test]
async fn spans_have_the_attributes_of_the_conventions_for_mcp() {
    let mut session = String::new();
    let spans = spans_of(Profile::LEGACY, async |client| {
        let request = client.endpoint().request(Method::POST).build().unwrap();
        session = request.headers()["mcp-session-id"].to_str().unwrap().to_owned();
        let call =
            json!({"jsonrpc": "2.0", "id": "call-7", "method": "tools/call", "params": {"name": "up__run"}});
        assert_eq!(client.endpoint().exchange(call).await.0, 200);
    })
    .await;
    assert_attributes(
        &spans,
        &[
            ("jsonrpc.request.id", "call-7"),
            ("gen_ai.operation.name", "execute_tool"),
            ("gen_ai.tool.name", "run"),
            ("mcp.session.id", session.rsplit_once('.').unwrap().1),
            ("network.transport", "tcp"),
            ("network.protocol.name", "http"),
            ("network.protocol.version", "1.1"),
        ],
    );
    assert!(!spans.has(b"error.type") && !spans.has(session.as_bytes()));

    let spans = spans_of(Profile { transport: Transport::Stdio, ..Profile::MODERN }, async |client| {
        client
            .begin("resources/read", json!({"uri": "notes://a?key=hunter2-hunter2"}))
            .await
            .response()
            .await;
    })
    .await;
    assert_attributes(&spans, &[("network.transport", "pipe")]);
    assert!(spans.has(b"mcp.resource.uri") && spans.has(b"notes://a?key="));
    assert!(!spans.has(b"hunter2") && !spans.has(b"gen_ai.") && !spans.has(b"network.protocol"));
}

#[tokio::test]
async fn a_spans_error_is_its_code_unless_the_caller_is_at_fault() {
    let spans = spans_of(Profile::MODERN, async |client| {
        let refusal = Step::Fail(json!({"code": 7, "message": "no key like hunter2-hunter2"}));
        client.run("up__run", &[refusal]).await.error().await;
        client.run("up__run", &[Step::Return(json!({"content": [], "isError": true}))]).await.result().await;
        client.run("up__unknown", &[]).await.error().await;
    })
    .await;
    assert_attributes(
        &spans,
        &[
            ("error.type", "7"),
            ("error.type", "tool_error"),
            ("rpc.status_code", "-32602"),
            ("rpc.response.status_code", "7"),
            ("portico.outcome", "invalid"),
        ],
    );
    assert!(spans.has(b"no key like") && !spans.has(b"hunter2"));
    assert!(!spans.has_attribute("error.type", "-32602") && !spans.has_attribute("error.type", "invalid"));
}

#[tokio::test]
async fn the_debug_log_says_why_a_request_was_rejected_without_quoting_it() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({"log_level": "debug", "upstreams": [up.upstream()]})).await;
    assert_eq!(gateway.status_of("/mcp/private-name").await, 404);
    let line = gateway.logged("reason=Unknown upstream").await;
    assert!(line.contains("request_id=") && !line.contains("private-name"), "{line}");
}
