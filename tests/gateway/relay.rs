//! What the relay passes on, changes and refuses.

use axum::response::AppendHeaders;
use http::{HeaderMap, Request, StatusCode};
use serde_json::{Value, json};

use crate::{
    fixture::{BodyWriter, RelayTarget, Script, closed_port},
    harness::{
        Gateway, Launch, Relay, VERSIONS, assert_has, assert_mentions, entry, http_client, token, within,
    },
};

fn all<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    headers.get_all(name).iter().map(|value| value.to_str().unwrap()).collect()
}

#[track_caller]
fn assert_lacks(headers: &HeaderMap, names: &[&str]) {
    assert_eq!(names.iter().find(|name| headers.contains_key(**name)), None, "{headers:?}");
}

#[tokio::test]
async fn any_method_passes_with_its_path_query_headers_and_body_and_the_answer_comes_back() {
    let relay = Relay::start(json!({})).await;
    let path = "/a%2Fb//c..d/./%7e?x=../y&z=%20+";
    for version in VERSIONS {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PROPFIND"] {
            let request = Relay::request(method, path).version(version).header("x-a", "1").header("x-a", "2");
            let answer = (StatusCode::IM_A_TEAPOT, AppendHeaders([("x-b", "3"), ("x-b", "4")]), "down");
            let (got, response) = relay.exchange(request, "up", answer).await;
            assert_eq!((got.method().as_str(), got.uri().to_string()), (method, format!("/base{path}")));
            assert_eq!((all(got.headers(), "x-a"), &**got.body()), (vec!["1", "2"], "up"));
            assert_eq!(got.headers()["content-length"], "2");
            assert_eq!(got.headers()["host"], relay.target.url["http://".len()..]);
            assert_eq!((response.status().as_u16(), response.version()), (418, version));
            assert_eq!((all(response.headers(), "x-b"), &**response.body()), (vec!["3", "4"], "down"));
        }
    }
}

#[tokio::test]
async fn a_body_of_unknown_length_passes_with_any_method_and_none_is_made_up() {
    let relay = Relay::start(json!({})).await;
    for method in ["GET", "POST", "DELETE"] {
        for version in VERSIONS {
            let (writer, body) = BodyWriter::open();
            writer.write("query").await;
            drop(writer);
            let request = || Relay::request(method, "").version(version);
            let (got, _) = relay.exchange(request().header("transfer-encoding", "chunked"), body, ()).await;
            assert_eq!((got.uri().path(), &**got.body()), ("/base", "query"), "{method} {version:?}");
            assert_lacks(relay.exchange(request(), (), ()).await.0.headers(), &["transfer-encoding"]);
        }
    }
}

#[tokio::test]
async fn the_gateways_credentials_and_cookies_and_hop_by_hop_headers_stay_behind() {
    let relay = Relay::start(json!({"relay_headers": {"X-Token": "the-targets-own"}})).await;
    let hops = [
        ("connection", "x-hop, x-token"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("upgrade", "websocket"),
    ];
    let own = [("x-api-key", "k"), ("proxy-authorization", "Basic eA=="), ("te", "trailers")];
    let request = hops
        .iter()
        .chain(&own)
        .fold(Relay::request("GET", "/"), |request, (name, value)| request.header(*name, *value));
    let request = request.header("cookie", "a=1; portico_admin=2; b=3").header("x-token", "forged");
    let (got, response) = relay.exchange(request, (), hops).await;
    assert_lacks(got.headers(), &["authorization"]);
    assert_lacks(got.headers(), &own.map(|(name, _)| name));
    for headers in [got.headers(), response.headers()] {
        assert_lacks(headers, &hops.map(|(name, _)| name));
    }
    assert_eq!(
        [all(got.headers(), "cookie"), all(got.headers(), "x-token")],
        [["a=1; b=3"], ["the-targets-own"]]
    );
}

#[tokio::test]
async fn without_authentication_credentials_and_a_401_are_the_targets_own() {
    let open = |config: Value| Launch::new(json!({"upstreams": config["upstreams"]}));
    let relay = Relay::to(RelayTarget::start(None).await, json!({}), open).await;
    let challenge = (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]);
    let (got, response) = relay.exchange(Relay::request("GET", "/"), (), challenge).await;
    assert_mentions(got.headers()["authorization"].to_str().unwrap(), &token("ada"));
    assert_eq!(
        (response.status().as_u16(), all(response.headers(), "www-authenticate")),
        (401, vec!["Basic"])
    );
}

#[tokio::test]
async fn a_relay_port_gets_no_credentials_even_without_authentication() {
    let target = RelayTarget::start(None).await;
    let port: u16 = target.url.rsplit(':').next().unwrap().parse().unwrap();
    let up = Script::child("up").start().await;
    let config = json!({"upstreams": [up.with(json!({"relay_port": port}))]});
    let relay = Relay::to(target, json!({}), |_| Launch::new(config)).await;
    let request = Relay::request("GET", "/").header("x-api-key", "checked-in-front");
    let (got, response) = relay.exchange(request, (), StatusCode::UNAUTHORIZED).await;
    assert_lacks(got.headers(), &["authorization", "x-api-key"]);
    assert_eq!(response.status(), 502);
}

#[tokio::test]
async fn a_path_that_could_climb_and_a_method_that_could_leak_are_refused() {
    let relay = Relay::start(json!({"relay_headers": {"X-Token": "the-targets-own"}})).await;
    for path in ["/..", "/a/../../b", "/%2e%2E/b", "/..%2fb", "/a%5c..%5cb", "/%252e%252e/b", "/..;x/b"] {
        let (status, text) = relay.refusal(Relay::request("GET", path)).await;
        assert!(status == 400 && text.contains("\"..\""), "{path}: {status} {text}");
    }
    for method in ["TRACE", "CONNECT"] {
        assert_eq!(
            relay.refusal(Relay::request(method, "/")).await,
            (400, format!("{method} is not relayed\n"))
        );
    }
    assert!(relay.target.has_no_requests().await);
}

#[tokio::test]
async fn a_redirect_stays_inside_the_relay_under_the_public_path_or_is_502() {
    let relay = Relay::under(json!({"public_url": "https://gw.example.com/gw"}), json!({})).await;
    for location in ["/base/c?d", "../c?d", &format!("{}/base/c?d", relay.target.url)] {
        let response = relay.answered((StatusCode::FOUND, [("location", location)])).await;
        assert_eq!(
            (response.status().as_u16(), all(response.headers(), "location")),
            (302, vec!["/gw/up/http/c?d"])
        );
    }
    for location in ["/admin", "/base/../admin", "/basement", "//example.com/base/c"] {
        let response = relay.answered((StatusCode::FOUND, [("location", location)])).await;
        assert_eq!(
            (response.status().as_u16(), response.headers().get("location")),
            (502, None),
            "{location}"
        );
    }
    let (got, _) = relay.exchange(Relay::request("GET", "").uri("/gw/up/http/c?d"), (), ()).await;
    assert_eq!(got.uri(), "/base/c?d");
}

#[tokio::test]
async fn a_relayed_page_cannot_act_in_the_gateways_origin() {
    let relay = Relay::start(json!({})).await;
    let origin_wide = [
        ("strict-transport-security", "max-age=1"),
        ("clear-site-data", "\"*\""),
        ("access-control-allow-origin", "*"),
        ("service-worker-allowed", "/"),
    ];
    let page = AppendHeaders([
        ("content-security-policy", "sandbox allow-scripts allow-same-origin"),
        ("set-cookie", "a=1; Path=/; Domain=example.com"),
        ("set-cookie", "portico_admin=forged"),
    ]);
    let response = relay.answered((origin_wide, page, "<script></script>")).await;
    let headers = response.headers();
    assert!(all(headers, "content-security-policy").contains(&"sandbox"), "{headers:?}");
    assert_eq!(
        [all(headers, "x-content-type-options"), all(headers, "set-cookie")],
        [["nosniff"], ["a=1; Path=/up/http"]]
    );
    assert_lacks(headers, &origin_wide.map(|(name, _)| name));
    // This is the origin that a sandboxed page has.
    assert_eq!(relay.send(Relay::request("POST", "/").header("origin", "null"), ()).await.status(), 403);
}

#[tokio::test]
async fn a_caller_needs_the_whole_upstream_and_a_forbidden_relay_looks_unknown() {
    let clients = [
        entry("ada", json!({"allow": ["up"], "deny": ["other/push"]})),
        entry("tools", json!({"allow": ["up/*"]})),
        entry("denied", json!({"deny": ["up"]})),
        entry("partly", json!({"deny": ["up/push"]})),
    ];
    let relay = Relay::under(json!({"clients": clients}), json!({})).await;
    let unknown = relay.refusal(Relay::request("GET", "").uri("/absent/http/x")).await;
    assert_eq!(unknown.0, 404);
    for caller in ["tools", "denied", "partly"] {
        assert_eq!(
            relay.refusal(Request::get("/up/http/x").header("x-api-key", token(caller))).await,
            unknown
        );
    }
    let stranger = relay.refusal(Request::get("/up/http/x")).await;
    assert_eq!((stranger.0, &relay.refusal(Request::get("/absent/http/x")).await), (401, &stranger));
    assert!(relay.target.has_no_requests().await);
    assert_eq!(relay.answered("open").await.body(), "open");
}

#[tokio::test]
async fn an_exchange_shares_the_rate_limit_of_its_upstream_or_caller_with_calls() {
    let limit = json!({"rate_limit": {"rps": 0.001}});
    for (caller, upstream) in [(limit.clone(), json!({})), (json!({}), limit)] {
        let relay = Relay::under(json!({"clients": [entry("ada", caller)]}), upstream).await;
        assert_eq!(relay.answered(()).await.status(), 200);
        assert_eq!(relay.refusal(Relay::request("GET", "/")).await.0, 429);
        assert!(relay.send(Relay::request("GET", "/"), ()).await.headers().contains_key("retry-after"));
        assert_eq!(relay.send(Relay::request("POST", "").uri("/up/tools/run"), ()).await.status(), 429);
    }
}

#[tokio::test]
async fn nothing_listening_is_502_and_an_upstream_without_a_relay_is_404() {
    let (address, _held) = closed_port();
    let up = Script::child("up").start().await;
    let plain = Script::child("plain").start().await;
    let upstreams = [up.with(json!({"relay_port": address.port()})), plain.upstream()];
    let gateway = Gateway::start(json!({"upstreams": upstreams})).await;
    let response = http_client().get(gateway.url("/up/http/x")).send().await.unwrap();
    assert_eq!(response.status(), 502);
    assert_mentions(response.text().await.unwrap(), "cannot be reached");
    assert_has(&gateway.journaled(1).await, json!({"via": "relay", "upstream": "up", "ok": false}));
    assert_eq!(gateway.status_of("/plain/http/x").await, 404);
}

#[tokio::test]
async fn body_limit_call_timeout_truncation_redaction_and_retries_do_not_apply() {
    let settings =
        json!({"call_timeout": "1ms", "max_result_bytes": 1000, "env": {"API_KEY": "key-of-the-upstream"}});
    let relay = Relay::under(json!({"body_limit": "1KiB"}), settings).await;
    let text = "key-of-the-upstream ".repeat(200_000);
    let answer = (StatusCode::SERVICE_UNAVAILABLE, text.clone());
    let exchange = relay.exchange(Relay::request("GET", "/"), text.clone(), answer);
    let (got, response) = within("one attempt", exchange).await;
    assert!(*got.body() == text && *response.body() == text && response.status() == 503);
    assert!(relay.target.has_no_requests().await);
}
