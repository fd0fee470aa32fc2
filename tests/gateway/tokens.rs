//! Static tokens: how they are presented, and what belongs to their caller.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use serde_json::{Value, json};

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{
        Client, Era, Gateway, Launch, Profile, Transport, assert_mentions, assert_omits, column, entry,
        token, until,
    },
};

#[tokio::test]
async fn a_token_is_accepted_whole_in_each_header_form() {
    let good = token("ada");
    let gateway = Gateway::start(json!({"auth_token": good})).await;
    let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
    for (name, value, status) in [
        ("authorization", format!("Bearer {good}"), 200),
        ("authorization", format!("bearer  {good}"), 200),
        ("authorization", basic(format!("anyone:{good}")), 200),
        ("authorization", basic(format!(":{good}")), 200),
        ("x-api-key", good.clone(), 200),
        ("authorization", good.clone(), 401),
        ("authorization", format!("Bearer {good}x"), 401),
        ("authorization", format!("Bearer {}", &good[..good.len() - 1]), 401),
        ("authorization", "Bearer ".into(), 401),
        ("authorization", basic(format!("{good}:")), 401),
        ("x-api-key", String::new(), 401),
        ("cookie", format!("key={good}"), 401),
    ] {
        assert_eq!(
            gateway.endpoint("/mcp").with(name, &value).initialize_status().await,
            status,
            "{name}: {value}"
        );
    }
    let behind_a_proxy = gateway.endpoint("/mcp").with_bearer("the-proxys-own").with("x-api-key", &good);
    assert_eq!(behind_a_proxy.initialize_status().await, 200);
}

#[tokio::test]
async fn a_refusal_has_a_challenge_and_only_a_wrong_token_is_an_event() {
    let mut gateway = Gateway::start(json!({"auth_token": token("ada")})).await;
    let endpoint = gateway.endpoint("/mcp");
    for (endpoint, challenge) in [
        (endpoint.clone(), r#"Bearer realm="portico""#),
        (endpoint.with_bearer("a-guess"), r#"Bearer realm="portico", error="invalid_token""#),
    ] {
        assert_eq!(endpoint.post("{}").await.headers()["www-authenticate"], challenge);
    }
    gateway.stop().await;
    assert_eq!(column(&gateway.launch.journal().into(), "detail"), ["the token is not a configured one"]);
}

#[tokio::test]
async fn tokens_from_every_source_add_up_and_each_is_its_own_caller() {
    let hash = digest(&SHA256, token("hashed").as_bytes());
    let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let clients = [entry("ada", json!({})), json!({"name": "hashed", "token_sha256": hash})];
    let launch = Launch::new(json!({"auth_token": token("default-file"), "clients": clients}))
        .env("PORTICO_AUTH_TOKEN", token("default"))
        .env("ALLOWED_KEYS", format!("{}, {}", token("allowed_keys-1"), token("allowed_keys-2")));
    let mut gateway = launch.start().await;
    let names = ["ada", "hashed", "default", "default-file", "allowed_keys-1", "allowed_keys-2"];
    for name in names {
        gateway.caller(name, Profile::MODERN).await.invoke("anything", json!({})).await;
    }
    assert_eq!(gateway.endpoint("/mcp").with_bearer(&hash).initialize_status().await, 401);
    assert_eq!(column(&gateway.final_calls().await.into(), "caller"), names);
}

#[tokio::test]
async fn a_key_in_the_query_opens_sse_alone_and_is_never_written_down() {
    let up = Script::child("up").start().await;
    let key = token("ada");
    let config = json!({"auth_token": key, "log_level": "trace", "upstreams": [up.upstream()]});
    let mut gateway = Gateway::start(config).await;
    for path in ["/mcp", "/mcp/up", "/metrics", "/message"] {
        assert_eq!(gateway.endpoint(&format!("{path}?key={key}")).initialize_status().await, 401, "{path}");
    }
    assert_eq!(gateway.status_of("/sse?key=a-mistyped-key").await, 401);

    let endpoint = gateway.endpoint(&format!("/sse?key={key}"));
    let client = Client::over_http(endpoint, Profile::LEGACY.over(Transport::Sse)).await;
    assert_eq!(client.call("up__run").await["tool"], "run");
    let posting = client.endpoint().clone();
    assert_omits(&posting.url, &key);
    let mut elsewhere = posting.clone();
    elsewhere.url = posting.url.replace("/message", "/mcp");
    assert_eq!(elsewhere.initialize_status().await, 401);
    drop(client);
    until("the stream's URL to lapse", async || posting.initialize_status().await == 401).await;

    gateway.stop().await;
    let written = gateway.whole_log().await + &Value::from(gateway.launch.journal()).to_string();
    for part in [&key, "a-mistyped-key", "key="] {
        assert_omits(&written, part);
    }
}

#[tokio::test]
async fn a_start_that_would_leave_the_gateway_open_fails_and_names_the_cause() {
    let plain = || Launch::new(json!({}));
    for (launch, cause) in [
        (Launch::new(json!({"auth_token": "${UNSET_TOKEN}"})), "UNSET_TOKEN"),
        (Launch::new(json!({"auth_token": "${BLANK}"})).env("BLANK", ""), "empty"),
        (Launch::new(json!({"clients": [{"name": "ci", "token": "${CI_TOKEN}"}]})), "CI_TOKEN"),
        (plain().env("PORTICO_AUTH_TOKEN", ""), "PORTICO_AUTH_TOKEN"),
        (plain().env("ALLOWED_TOKENS", " , "), "ALLOWED_TOKENS"),
        (plain().env("MCP_OAUTH_ENABLED", "true"), "OAUTH_ISSUER"),
        (Launch::new(json!({"oauth": {}})), "oauth.issuer"),
        (Launch::new(json!({"public_url": "https://gw.example.com"})), "public_url is beyond loopback"),
        (Launch::new(json!({"allowed_hosts": ["tunnel.example.com"]})), "allowed_hosts"),
    ] {
        assert_mentions(launch.failure().await, cause);
    }
}

#[tokio::test]
async fn tokens_that_would_cross_plain_http_earn_a_warning() {
    for (url, is_warned) in [("http://gw.example.com", true), ("https://gw.example.com", false)] {
        let gateway = Gateway::start(json!({"auth_token": token("ada"), "public_url": url})).await;
        assert_eq!(gateway.log.all().concat().contains("over plain HTTP"), is_warned, "{url}");
    }
}

#[tokio::test]
async fn with_authentication_on_any_host_passes_but_no_foreign_origin() {
    let gateway = Gateway::start(json!({"auth_token": token("ada")})).await;
    let endpoint = gateway.endpoint("/mcp").with_bearer(&token("ada"));
    assert_eq!(endpoint.with("host", "tunnel.example.com").initialize_status().await, 200);
    assert_eq!(endpoint.with("origin", "https://stranger.example.com").initialize_status().await, 403);

    let page = gateway.endpoint("/mcp").with("origin", "http://localhost:6274");
    assert_eq!(page.with("access-control-request-method", "POST").send(Method::OPTIONS).await.status(), 200);
    let refusal = page.post("{}").await;
    assert_eq!(refusal.status(), 401);
    assert_mentions(refusal.headers()["access-control-expose-headers"].to_str().unwrap(), "www-authenticate");
}

#[tokio::test]
async fn a_session_or_an_sse_connection_serves_only_the_caller_that_opened_it() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::shared(up.upstream()).await;
    let ping = Profile::LEGACY.request(1, "ping", json!({}));
    for transport in [Transport::Http, Transport::Sse] {
        let ada = gateway.caller("ada", Profile::LEGACY.over(transport)).await;
        let bob = ada.endpoint().with_bearer(&token("bob"));
        let mut anonymous = ada.endpoint().clone();
        anonymous.headers.remove("authorization");
        assert_eq!([bob.exchange(&ping).await.0, anonymous.exchange(&ping).await.0], [404, 401]);
        if transport == Transport::Http {
            assert_eq!(bob.send(Method::GET).await.status(), 404);
            assert_eq!(bob.send(Method::DELETE).await.status(), 404);
        }
        assert_eq!(ada.call("up__run").await["tool"], "run");
    }
}

#[tokio::test]
async fn a_parked_call_or_a_request_state_serves_only_the_caller_that_was_asked() {
    for era in [Era::Legacy, Era::Modern] {
        let up = Script::new("up", ServerTransport::Stdio, &[era]).start().await;
        let gateway = Gateway::shared(up.upstream()).await;
        let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
        let call = ada.run("up__run", &[Step::form()]).await;
        let answer = json!({"action": "accept"});
        let retry = call.retry(&call.question().await, &answer).await;
        assert_eq!(bob.error("tools/call", retry.clone()).await["code"], -32602);
        assert_eq!(up.got("tools/call").len(), 1);
        assert_eq!(ada.begin("tools/call", retry).await.call_info().await["answers"], json!([answer]));
    }
}

#[tokio::test]
async fn a_callers_token_reaches_neither_a_remote_nor_a_child() {
    let remote = Script::remote("remote").start().await;
    let child = Script::child("child").start().await;
    let config = json!({
        "clients": [{"name": "ada", "token": "${ADA}"}],
        "env_isolation": "inherit",
        "upstreams": [remote.upstream(), child.upstream()],
    });
    let launch = Launch::new(config)
        .env("ADA", token("ada"))
        .env("ALLOWED_TOKENS", token("bob"))
        .env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", format!("x-api-key={}", token("collector")));
    let gateway = launch.start().await;
    let client = gateway.caller("ada", Profile::LEGACY).await;
    client.call("remote__run").await;
    client.call("child__run").await;
    let seen =
        format!("{:?} {:?} {}", remote.received.all(), child.received.all(), child.process(1).await.env);
    assert_mentions(&seen, "PORTICO_STATE_DIR");
    assert_omits(seen, &token(""));
}

#[tokio::test]
async fn the_debug_log_says_who_was_authenticated_or_why_not_and_shows_no_token() {
    let good = token("ada");
    let mut gateway = Gateway::start(json!({"auth_token": good, "log_level": "debug"})).await;
    for (id, presented, status) in [("first-id", good.as_str(), 200), ("second-id", "not-the-token", 401)] {
        let endpoint = gateway.endpoint("/mcp").with_bearer(presented).with("x-request-id", id);
        assert_eq!(endpoint.initialize_status().await, status);
    }
    gateway.stop().await;
    let log = gateway.whole_log().await;
    for (id, said) in [("first-id", "static token"), ("second-id", "not a configured one")] {
        assert!(log.lines().any(|line| line.contains(id) && line.contains(said)), "{log}");
    }
    assert_omits(&log, &good);
    assert_omits(&log, "not-the-token");
}
