//! The bridge's connection to the gateway, and what the agent is told when that fails.

use axum::{
    Router,
    response::Redirect,
    routing::{get, post},
};
use http::{StatusCode, Uri};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::rig::{Rig, TOKEN, assert_fails, saying};
use crate::{
    fixture::{Script, Step, closed_port, host, tool},
    harness::{Gateway, Launch, Profile, Record, assert_mentions, column, http_client, text_of},
};

#[tokio::test]
async fn it_starts_without_the_gateway_and_announces_its_tools_when_that_comes() {
    let rig = Rig::of(tool("run")).await;
    for profile in Profile::BOTH {
        let (closed, socket) = closed_port();
        let machine = Launch::agent(&format!("http://{closed}"));
        let bridge = machine.portico(&["bridge"]).connect(profile).await;
        bridge.client.watch(&[]).await;
        assert_eq!(bridge.client.tools().await, ["list_mcps", "list_tools", "call_tool"]);
        for result in bridge.call_both_ways(json!({})).await {
            assert_fails(&result, "cannot be reached");
        }

        let listener = socket.listen(16).unwrap();
        let address = rig.gateway.address.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(&address).await.unwrap();
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        });
        bridge.client.notified("notifications/tools/list_changed").await;
        assert_eq!(bridge.client.tools().await[3], "up__run");
        assert_eq!(bridge.client.call("up__run").await["tool"], "run");
    }
}

#[tokio::test]
async fn a_missing_token_and_a_refused_one_are_told_apart() {
    let rig = Rig::of(tool("run")).await;
    for (token, why) in [("", "The token is missing"), ("another-token-altogether", "refused the token")] {
        let bridge = rig.machine().env("GATEWAY_TOKEN", token).bridge().await;
        for result in bridge.call_both_ways(json!({})).await {
            assert_fails(&result, why);
        }
    }
}

#[tokio::test]
async fn a_refusal_that_quotes_the_token_or_forges_a_line_does_neither() {
    let body = json!({"error": {"message": format!("not {TOKEN}\nportico: \u{1b}[2J")}}).to_string();
    let (url, _server) = host(Router::new().fallback(async || (StatusCode::FORBIDDEN, body))).await;
    let bridge = Launch::agent(&url).bridge().await;
    assert_fails(
        &bridge.tool("up__run", json!({})).await,
        "refused the token in GATEWAY_TOKEN. It answered 403 Forbidden: not ***",
    );
    assert_mentions(bridge.process.logged("403").await, r"not ***\nportico: \u{1b}[2J");
}

#[tokio::test]
async fn an_upstreams_error_reaches_the_agent_in_its_words() {
    let rig = Rig::of(tool("run")).await;
    let steps = [Step::Fail(json!({"code": -32000, "message": "Out of paper"}))];
    assert_fails(&rig.machine().bridge().await.call(json!({"steps": steps})).await, "Out of paper");
}

#[tokio::test]
async fn the_url_may_have_a_path_prefix() {
    let upstream = Script::remote("up").start().await;
    let config = json!({"auth_token": TOKEN, "public_url": "http://localhost/gate", "upstreams": [upstream.upstream()]});
    let gateway = Gateway::start(config).await;
    let bridge = Launch::agent(&gateway.url("/gate/")).bridge().await;
    assert_eq!(text_of(&bridge.call(json!({})).await), "up");
    let endpoint = Launch::agent(&gateway.url("/gate/mcp")).bridge().await;
    assert_eq!(text_of(&endpoint.call(json!({})).await), "up");
    let misrouted = Launch::agent(&gateway.url("/other")).bridge().await;
    assert_fails(&misrouted.tool("list_mcps", json!({})).await, "404");
}

#[tokio::test]
async fn redirects_are_not_followed_and_loopback_is_not_proxied() {
    let requests = Record::default();
    let seen = requests.clone();
    let (elsewhere, _elsewhere) = host(Router::new().fallback(async move || seen.push(()))).await;
    let redirect = Redirect::temporary(&elsewhere);
    let (url, _server) = host(Router::new().fallback(async || redirect)).await;
    let bridge = Launch::agent(&url).env("HTTP_PROXY", elsewhere).bridge().await;
    assert_fails(&bridge.tool("list_mcps", json!({})).await, "Redirects are not followed");
    assert!(requests.all().is_empty());
}

#[tokio::test]
async fn a_tool_whose_definition_cannot_be_had_is_not_called() {
    let calls = Record::default();
    let seen = calls.clone();
    let router = Router::new()
        .route("/up/tools", get(async || StatusCode::SERVICE_UNAVAILABLE))
        .route("/startup-exposition", get(async || "<html>"))
        .fallback(async move || seen.push(()));
    let (url, _server) = host(router).await;
    let [by_route, direct] = Launch::agent(&url).bridge().await.call_both_ways(json!({})).await;
    assert_fails(&by_route, "503");
    assert_fails(&direct, "no JSON object");
    assert!(calls.all().is_empty());
}

#[tokio::test]
async fn a_call_asks_for_its_own_tool_alone_and_works_with_a_gateway_that_sends_them_all() {
    let requests = Record::default();
    let seen = requests.clone();
    let list = get(async move |uri: Uri| {
        seen.push(uri.to_string());
        let exposed = |name| json!({"name": format!("up__{name}"), "route": "/up", "originalName": name});
        let tools =
            if uri.path() == "/up/tools" { ["a", "run"].map(tool) } else { ["a", "run"].map(exposed) };
        json!({"tools": tools}).to_string()
    });
    let router = Router::new()
        .route("/up/tools", list.clone())
        .route("/startup-exposition", list)
        .route("/up/tools/run", post(async || saying("done").to_string()));
    let (url, _server) = host(router).await;
    let bridge = Launch::agent(&url).bridge().await;
    bridge.call_both_ways(json!({})).await;

    let before = requests.all().len();
    assert_eq!(bridge.call_both_ways(json!({})).await, [saying("done"), saying("done")]);
    assert_eq!(requests.all()[before..], ["/up/tools?name=run", "/startup-exposition?name=up__run"]);
}

#[tokio::test]
async fn a_name_narrows_the_gateways_lists_to_one_tool_that_the_caller_may_use() {
    let upstream = Script::remote("up").tools(&["a", "b &c", "denied"]).start().await;
    let client = json!({"name": "agent", "token": TOKEN, "deny": ["up/denied"]});
    let config = json!({"clients": [client], "upstreams": [upstream.with(json!({"expose": true}))]});
    let gateway = Gateway::start(config).await;
    let tools = async |path: &str| {
        let response = http_client().get(gateway.url(path)).bearer_auth(TOKEN).send().await.unwrap();
        response.json::<Value>().await.unwrap()["tools"].take()
    };
    assert_eq!(column(&tools("/up/tools?name=b%20%26c").await, "name"), ["b &c"]);
    assert_eq!(tools("/startup-exposition?name=up__a").await, json!([tools("/startup-exposition").await[0]]));
    for path in [
        "/up/tools?name=denied",
        "/up/tools?name=",
        "/startup-exposition?name=up__denied",
        "/startup-exposition?name=a",
    ] {
        assert_eq!(tools(path).await, json!([]), "{path}");
    }
}

#[tokio::test]
async fn a_403_is_not_put_down_to_a_missing_token() {
    let body = json!({"error": {"message": "Host not allowed"}}).to_string();
    let (url, _server) = host(Router::new().fallback(async || (StatusCode::FORBIDDEN, body))).await;
    let result = Launch::agent(&url).unset("GATEWAY_TOKEN").bridge().await.call(json!({})).await;
    assert_fails(&result, "The gateway refused access. It answered 403 Forbidden: Host not allowed");
}

#[tokio::test]
async fn a_path_on_a_relay_is_no_route_though_a_route_may_look_like_one() {
    let requests = Record::default();
    let seen = requests.clone();
    let (target, _target) = host(Router::new().fallback(async move || seen.push(()))).await;
    let rig = Rig::start(Script::remote("up"), json!({"route": "/a/http", "relay_url": target})).await;
    let bridge = rig.machine().bridge().await;
    for route in ["/a/http/http", "/a/http/http/x"] {
        let result = bridge.tool("call_tool", json!({"route": route, "tool_name": "run"})).await;
        assert_fails(&result, "Unknown route");
    }
    assert!(requests.all().is_empty());
    assert_mentions(text_of(&bridge.tool("list_tools", json!({"route": "/a/http"})).await), "inputSchema");
}
