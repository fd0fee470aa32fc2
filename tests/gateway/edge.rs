//! The HTTP edge: who may connect, and at which addresses.

use http::Method;
use serde_json::json;

use crate::harness::{Client, Gateway, Profile, Transport, assert_mentions};

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_with_the_setting_that_would_admit_it() {
    let gateway = Gateway::start(json!({
        "allow_unauthenticated": true,
        "public_url": "https://gw.example.com",
        "allowed_hosts": ["inside.example.com"],
        "allowed_origins": ["https://app.example.com"],
    }))
    .await;
    let greet = async |name, value| {
        gateway.endpoint("/mcp").with(name, value).exchange(Profile::LEGACY.opening_request()).await
    };
    for (name, value) in [
        ("host", "gw.example.com"),
        ("host", "inside.example.com:8080"),
        ("host", "localhost"),
        ("origin", "https://gw.example.com"),
        ("origin", "https://app.example.com"),
        ("origin", "http://localhost:6274"),
    ] {
        assert_eq!(greet(name, value).await.0, 200, "{value}");
    }
    for (name, value, setting) in [
        ("host", "stranger.example.com", "allowed_hosts"),
        ("origin", "https://stranger.example.com", "allowed_origins"),
        ("origin", "null", "allowed_origins"),
    ] {
        let (status, reply) = greet(name, value).await;
        assert_eq!(status, 403, "{value}");
        assert_mentions(reply, setting);
    }
}

#[tokio::test]
async fn only_the_probes_answer_to_any_host() {
    let gateway = Gateway::of(&[]).await;
    for (path, status) in
        [("/healthz", 200), ("/readyz", 200), ("/sse", 403), ("/message", 403), ("/mcp/up", 403)]
    {
        let response = gateway.endpoint(path).with("host", "stranger.example.com").send(Method::GET).await;
        assert_eq!(response.status(), status, "{path}");
    }
}

#[tokio::test]
async fn an_allowed_page_may_send_and_read_the_session_header() {
    let gateway = Gateway::of(&[]).await;
    let page = gateway.endpoint("/mcp").with("origin", "http://localhost:6274");
    let preflight = page
        .with("access-control-request-method", "POST")
        .with("access-control-request-headers", "mcp-session-id");
    let approval = preflight.send(Method::OPTIONS).await;
    assert_eq!(approval.headers()["access-control-allow-origin"], "http://localhost:6274");
    assert_eq!(approval.headers()["access-control-allow-headers"], "mcp-session-id");
    let response = page.post(Profile::LEGACY.opening_request()).await;
    assert_mentions(response.headers()["access-control-expose-headers"].to_str().unwrap(), "mcp-session-id");

    let refusal = preflight.with("origin", "https://stranger.example.com").send(Method::OPTIONS).await;
    assert_eq!(
        (refusal.status().as_u16(), refusal.headers().get("access-control-allow-origin")),
        (403, None)
    );
}

#[tokio::test]
async fn routes_answer_with_or_without_a_trailing_slash_and_the_public_prefix() {
    let gateway = Gateway::start(
        json!({"public_url": "https://gw.example.com/tools/mcp", "allow_unauthenticated": true}),
    )
    .await;
    for path in ["/mcp", "/mcp/", "/tools/mcp", "/tools/mcp/"] {
        assert_eq!(gateway.endpoint(path).initialize_status().await, 200, "{path}");
    }
    for path in ["/sse", "/tools/sse"] {
        let client = Client::over_http(gateway.endpoint(path), Profile::LEGACY.over(Transport::Sse)).await;
        assert_mentions(&client.endpoint().url, "/tools/message?");
    }
    assert_eq!([gateway.status_of("/tools/healthz").await, gateway.status_of("/other").await], [200, 404]);
}
