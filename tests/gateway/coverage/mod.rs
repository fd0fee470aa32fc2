//! No route is unguarded, and no way in goes around a layer.
//!
//! A new route is a row in [`GUARDED`] or [`OPEN`], and a new way in is a row in [`entry_points`]. The
//! relay carries no tool calls, so it meets the policy and the limits in `relay` and `relay_streams`.

mod entry_points;

use axum::Router;
use http::Method;
use serde_json::json;

use self::entry_points::{TRACE_PARENT, on_every_entry_point};
use crate::{
    admin::{Browser, with_admin},
    fixture::{Collector, RelayTarget, Script, Step, host},
    harness::{
        Endpoint, Gateway, Launch, MARKER, Relay, assert_has, assert_mentions, merged, sample, text_of, token,
    },
};

/// Each route, with a method that it serves.
const GUARDED: &[(Method, &str)] = &[
    (Method::POST, "/mcp"),
    (Method::GET, "/mcp"),
    (Method::DELETE, "/mcp"),
    (Method::POST, "/mcp/"),
    (Method::POST, "/mcp/up"),
    (Method::GET, "/mcp/up"),
    (Method::DELETE, "/mcp/up"),
    (Method::POST, "/mcp/up/"),
    (Method::GET, "/sse"),
    (Method::POST, "/message"),
    (Method::GET, "/metrics"),
    (Method::GET, "/mcps"),
    (Method::GET, "/mcp-definitions"),
    (Method::GET, "/startup-exposition"),
    (Method::GET, "/openapi.json"),
    (Method::GET, "/results/absent"),
    (Method::GET, "/up/tools"),
    (Method::POST, "/up/tools/run"),
    (Method::GET, "/up/http"),
    (Method::POST, "/up/http/x"),
    (Method::OPTIONS, "/up/http/x"),
];

/// What a GET reaches with no credential, and its status while OAuth is off.
const OPEN: &[(&str, u16)] = &[
    ("/healthz", 200),
    ("/readyz", 200),
    // The admin UI has a login of its own, behind which `admin::safety` has a row for each route.
    ("/admin", 404),
    ("/.well-known/oauth-authorization-server", 404),
    ("/oauth/authorize", 404),
    ("/oauth/token", 404),
    ("/.well-known/oauth-protected-resource", 404),
    ("/.well-known/oauth-protected-resource/mcp/up", 404),
];

fn plain() -> Script {
    Script::child("up").tools(&["run", "forbidden"])
}

#[tokio::test]
async fn every_route_refuses_an_anonymous_caller() {
    let up = plain().start().await;
    let (relay_url, _target) = host(Router::new().fallback(async || ())).await;
    let config = json!({"auth_token": token("ada"), "upstreams": [up.with(json!({"relay_url": relay_url}))]});
    let gateway = Gateway::start(merged(config, json!({"public_url": "https://gw.example.com/tools"}))).await;
    for prefix in ["", "/tools"] {
        for (method, path) in GUARDED {
            let anonymous = gateway.endpoint(&format!("{prefix}{path}"));
            let status = async |endpoint: &Endpoint| endpoint.send(method.clone()).await.status();
            assert_eq!(status(&anonymous).await, 401, "{method} {prefix}{path}");
            assert_eq!(status(&anonymous.with_bearer("wrong")).await, 401, "{method} {prefix}{path}");
            // Without this check, a row would also pass for a route that does not exist.
            let admitted = anonymous.with_bearer(&token("ada")).send(method.clone()).await;
            match admitted.status().as_u16() {
                404 => assert_mentions(admitted.text().await.unwrap(), "Unknown or expired handle"),
                status => assert!(![401, 403, 405].contains(&status), "{method} {prefix}{path}: {status}"),
            }
        }
        for (path, status) in OPEN {
            assert_eq!(gateway.status_of(&format!("{prefix}{path}")).await, *status, "{prefix}{path}");
        }
    }
    for path in ["/", "/mcp/absent", "/healthz/x", "//healthz", "/toolshealthz", "/tools/tools/healthz"] {
        assert_eq!(gateway.status_of(path).await, 401, "{path}");
    }
}

#[tokio::test]
async fn every_way_in_is_journaled_counted_and_traced() {
    on_every_entry_point(plain, json!({}), async |scenario| {
        scenario.call("run", &[]).await.unwrap();
        let metrics = scenario.gateway.metrics_endpoint("/metrics").await.page().await;
        let series = r#"portico_calls_total{upstream="up",method="tools/call",tool="run",outcome="ok"}"#;
        assert_eq!(sample(&metrics, series), 1.0);

        let [line] = &scenario.gateway.final_calls().await[..] else { panic!("not one line") };
        let caller = if scenario.entry_point.path.is_some() { "ada" } else { "anonymous" };
        let via = scenario.entry_point.via;
        assert_has(line, json!({"upstream": "up", "tool": "run", "caller": caller, "via": via, "ok": true}));
        assert_eq!(scenario.gateway.launch.records("payloads.jsonl")[0]["request_id"], line["request_id"]);
        assert!(scenario.collector.has(b"tools/call run"));
        let onward = scenario.up.got("tools/call")[0].message["params"]["_meta"]["traceparent"].take();
        assert_mentions(onward, &TRACE_PARENT[..36]);
    })
    .await;
}

#[tokio::test]
async fn every_way_in_meets_the_policy() {
    on_every_entry_point(plain, json!({}), async |scenario| {
        let forbidden = scenario.call("forbidden", &[]).await;
        if scenario.entry_point.path.is_none() {
            return assert!(forbidden.is_ok(), "whoever starts the process is under no policy");
        }
        let unknown = scenario.call("unheard", &[]).await.unwrap_err().to_string();
        assert_eq!(forbidden.unwrap_err().to_string(), unknown.replace("unheard", "forbidden"));
        assert!(scenario.up.got("tools/call").is_empty());

        let [forbidden, unknown] = &scenario.gateway.final_calls().await[..] else { panic!("not two lines") };
        assert_has(forbidden, json!({"upstream": "up", "tool": "forbidden", "decision": "forbidden"}));
        assert_has(unknown, json!({"upstream": "(unrouted)", "decision": null}));
    })
    .await;
}

#[tokio::test]
async fn every_way_in_meets_the_rules() {
    on_every_entry_point(plain, json!({}), async |scenario| {
        let rule =
            json!({"name": "short", "tools": ["up/run"], "when": "size(args.steps) > 0", "action": "deny"});
        scenario.apply_rules(json!([rule])).await;
        let refused = scenario.call("run", &[Step::say("no")]).await.unwrap();
        assert_eq!(refused["_meta"]["portico/refusal"]["reason"], "rule");
        assert!(scenario.up.got("tools/call").is_empty());
        assert_has(&scenario.gateway.journaled(1).await, json!({"rule": "short", "decision": "denied"}));
        assert_eq!(text_of(&scenario.call("run", &[]).await.unwrap()), "up");
    })
    .await;
}

#[tokio::test]
async fn every_way_in_needs_an_approval_for_each_call() {
    on_every_entry_point(plain, json!({}), async |scenario| {
        scenario.apply_rules(json!([{"name": "all", "action": "approve"}])).await;
        let refusal = async || scenario.call("run", &[]).await.unwrap()["_meta"]["portico/refusal"].take();
        let first = refusal().await;
        assert_eq!(first["reason"], "needs_approval");
        let id = first["request"].as_str().unwrap();
        // Whoever starts the process cannot approve its calls from their shell, so the admin of another gateway does.
        let approver = if scenario.entry_point.path.is_none() {
            let config =
                with_admin(json!({"rules": [{"name": "all", "action": "approve"}], "log_file": "-"}));
            let other = scenario.gateway.launch.instead(&["serve", "-c", "other.yaml"]);
            let other = other.file("other.yaml", config.to_string()).start().await;
            Browser::logged_in(&other).await.act(&format!("/approvals/{id}"), &[("answer", "yes")]).await;
            "admin:admin"
        } else {
            scenario.gateway.launch.instead(&["approvals", id, "--approve"]).success().await;
            "operator:shell"
        };

        assert!(refusal().await.is_null());
        assert_eq!(refusal().await["reason"], "needs_approval");
        assert_eq!(scenario.up.got("tools/call").len(), 1);
        let line = json!({"rule": "all", "decision": "approved", "approver": approver, "ok": true});
        assert_has(&scenario.gateway.journaled(2).await, line);
    })
    .await;
}

#[tokio::test]
async fn every_way_in_reaches_the_callers_own_child() {
    on_every_entry_point(plain, json!({}), async |scenario| {
        // Whoever starts the process is its only caller.
        if scenario.entry_point.path.is_none() {
            return;
        }
        scenario.admit_bob().await;
        let reached = scenario.call("run", &[]).await.unwrap()["structuredContent"]["pid"].take();
        for (caller, is_same) in [("ada", true), ("bob", false)] {
            let endpoint = scenario.gateway.endpoint("/up/tools/run").with_bearer(&token(caller));
            let pid = endpoint.exchange(json!({})).await.1["structuredContent"]["pid"].take();
            assert!(pid.is_number() && (pid == reached) == is_same, "{caller}: {pid} and {reached}");
        }
    })
    .await;
}

#[tokio::test]
async fn every_way_in_meets_the_rate_limit() {
    on_every_entry_point(plain, json!({"rate_limit": {"rps": 0.0001}}), async |scenario| {
        scenario.call("run", &[]).await.unwrap();
        assert_eq!(scenario.call("run", &[]).await.unwrap_err()["data"]["reason"], "rate_limit");
        assert_eq!(scenario.up.got("tools/call").len(), 1);
    })
    .await;
}

#[tokio::test]
async fn every_way_in_meets_the_concurrency_cap() {
    on_every_entry_point(plain, json!({"max_concurrent": 1}), async |scenario| {
        let second = async {
            scenario.up.wait_for(1, "tools/call").await;
            let outcome = scenario.call("run", &[]).await;
            scenario.up.open("go");
            outcome
        };
        let steps = [Step::wait("go")];
        let (first, second) = tokio::join!(scenario.call("run", &steps), second);
        assert_eq!(text_of(&first.unwrap()), "up");
        assert_eq!(second.unwrap_err()["data"]["reason"], "concurrency_limit");
    })
    .await;
}

#[tokio::test]
async fn every_way_in_is_redacted_and_truncated() {
    let settings = json!({"max_result_bytes": 1000, "env": {"API_KEY": "key-of-the-upstream"}});
    on_every_entry_point(plain, settings, async |scenario| {
        let result = scenario.call("run", &[Step::say(&"key-of-the-upstream, ".repeat(500))]).await.unwrap();
        assert!(
            result.to_string().len() <= 1000 && text_of(&result).starts_with(&format!("{MARKER}, {MARKER}")),
            "{result}"
        );
        assert_has(&result["_meta"], json!({"portico/truncated": true, "portico/redacted": true}));
    })
    .await;
}

#[tokio::test]
async fn every_way_in_meets_the_timeout() {
    on_every_entry_point(plain, json!({"call_timeout": "200ms"}), async |scenario| {
        assert_eq!(scenario.call("run", &[Step::hang()]).await.unwrap_err()["data"]["reason"], "timeout");
    })
    .await;
}

#[tokio::test]
async fn every_way_in_is_retried() {
    let script = || Script::remote("up").with_hint("readOnlyHint").failing_first_calls(1);
    on_every_entry_point(script, json!({"retry": {"base_delay": "10ms"}}), async |scenario| {
        assert_eq!(text_of(&scenario.call("run", &[]).await.unwrap()), "up");
        assert_eq!(scenario.up.got("tools/call").len(), 2);
    })
    .await;
}

#[tokio::test]
async fn the_relay_is_counted_and_traced() {
    let collector = Collector::start().await;
    let launch = |config| Launch::new(config).env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let mut relay = Relay::to(RelayTarget::start(None).await, json!({}), launch).await;
    relay.answered(()).await;
    let series = r#"portico_calls_total{upstream="up",method="relay",tool="",outcome="ok"}"#;
    assert_eq!(sample(&relay.gateway.metrics("ada").await, series), 1.0);
    relay.gateway.stop().await;
    assert!(collector.has(b"relay"));
}
