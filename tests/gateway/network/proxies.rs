//! The proxy variables, for each HTTP client in the program.

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;

use super::{
    assert_works, call_error,
    middlebox::Middlebox,
    proxy::{Proxy, Targets},
};
use crate::{
    fixture::{Authority, Collector, Issuer, RelayTarget, Script},
    harness::{Gateway, Launch, Relay, assert_mentions, assert_omits, text_of, until},
};

/// Each proxy scheme, with what its proxy records for `http://mcp.invalid` and for `https://mcp.invalid`.
const SCHEMES: [(&str, &str, &str); 4] = [
    ("http", "POST http://mcp.invalid/mcp ", "CONNECT mcp.invalid:443 "),
    ("https", "POST http://mcp.invalid/mcp ", "CONNECT mcp.invalid:443 "),
    ("socks5", "SOCKS mcp.invalid:80", "SOCKS mcp.invalid:443"),
    ("socks5h", "SOCKS mcp.invalid:80", "SOCKS mcp.invalid:443"),
];

fn address_of(url: &str) -> std::net::SocketAddr {
    url.split('/').nth(2).unwrap().parse().unwrap()
}

fn upstream_at(url: &str) -> Launch {
    Launch::new(json!({"retry": {"max_retries": 0}, "upstreams": [{"name": "up", "url": url}]}))
}

#[tokio::test]
async fn an_https_upstream_is_reached_through_a_proxy_of_each_scheme() {
    let authority = Authority::new();
    let up = Script::remote("up").start().await;
    let secure = Middlebox::terminating_tls(authority.acceptor("mcp.invalid", "h2"), up.address).await;
    for (scheme, _, request) in SCHEMES.into_iter().rev() {
        let proxy = Proxy::start(scheme, &authority, Targets::all(secure.address)).await;
        let launch = upstream_at("https://mcp.invalid/mcp").trusting(&authority);
        assert_works(&launch.env("HTTPS_PROXY", &proxy.url).start().await).await;
        assert!(proxy.saw(request), "{scheme}");
    }
    assert_omits(format!("{:?}", up.received.all()), "proxy-authorization");
}

#[tokio::test]
async fn an_http_upstream_is_a_plain_proxied_request_and_no_tunnel() {
    let authority = Authority::new();
    let up = Script::remote("up").start().await;
    for (scheme, request, _) in SCHEMES {
        let proxy = Proxy::start(scheme, &authority, Targets::all(up.address)).await;
        let launch = upstream_at("http://mcp.invalid/mcp").trusting(&authority);
        assert_works(&launch.env("HTTP_PROXY", "").env("all_proxy", &proxy.url).start().await).await;
        assert!(proxy.saw(request) && !proxy.saw("CONNECT"), "{scheme}");
    }
    assert!(up.received.all().iter().all(|received| received.headers["host"] == "mcp.invalid"));
}

#[tokio::test]
async fn a_proxy_that_cannot_be_used_is_named_and_not_bypassed() {
    let up = Script::remote("up").start().await;
    let url = format!("http://0.0.0.0:{}/mcp", up.address.port());
    for scheme in ["ftp", "socks4"] {
        let proxy = format!("{scheme}://ada:hunter2@{}", up.address);
        let mut gateway = upstream_at(&url).env("HTTP_PROXY", &proxy).start().await;
        let error = call_error(&gateway).await;
        gateway.stop().await;
        let bridge = Launch::agent(&url).args(&["bridge"]).env("HTTP_PROXY", &proxy).failure().await;
        for said in [error, gateway.whole_log().await, bridge] {
            assert_mentions(&said, &format!("HTTP_PROXY has the scheme {scheme}://"));
            assert_omits(said, "hunter2");
        }
    }
    assert!(up.received.all().is_empty());
}

#[tokio::test]
async fn a_proxys_refusal_names_its_variable() {
    let up = Script::remote("up").start().await;
    let proxy = Proxy::start("http", &Authority::new(), Targets::all(up.address)).await;
    for (variable, url) in
        [("HTTP_PROXY", "http://mcp.invalid/mcp"), ("HTTPS_PROXY", "https://mcp.invalid/mcp")]
    {
        let gateway = upstream_at(url).env(variable, proxy.url.replace("hunter2", "wrong")).start().await;
        assert_mentions(call_error(&gateway).await, variable);
    }
}

#[tokio::test]
async fn no_proxy_may_name_a_port_and_be_separated_by_spaces() {
    let up = Script::remote("up").start().await;
    let port = up.address.port();
    let authority = Authority::new();
    for (list, is_exempt) in [
        (format!("a.invalid 0.0.0.0:{port}"), true),
        ("a.invalid,0.0.0.0/8".into(), true),
        (format!("0.0.0.0:{}", port - 1), false),
    ] {
        let proxy = Proxy::start("http", &authority, Targets::all(up.address)).await;
        let launch = upstream_at(&format!("http://0.0.0.0:{port}/mcp")).env("http_proxy", &proxy.url);
        assert_works(&launch.env("no_proxy", &list).start().await).await;
        assert_eq!(proxy.requests.all().is_empty(), is_exempt, "{list}");
    }
}

#[tokio::test]
async fn a_site_may_send_http_on_to_https_and_is_never_followed_back() {
    let redirecting = |location: &'static str| {
        Script::remote("up").intercepting(move |uri, _| {
            (uri.path() == "/mcp")
                .then(|| (StatusCode::PERMANENT_REDIRECT, [("location", location)]).into_response())
        })
    };
    let plain = redirecting("https://mcp.invalid/mcp").start().await;
    // This is what a server says that does not know that a balancer ends TLS for it.
    let behind = redirecting("http://mcp.invalid/mcp/").start().await;
    let authority = Authority::new();
    let secure = Middlebox::terminating_tls(authority.acceptor("mcp.invalid", "h2"), behind.address).await;
    let proxy =
        Proxy::start("http", &authority, Targets { port_443: secure.address, other_ports: plain.address })
            .await;
    let launch = upstream_at("http://mcp.invalid/mcp").trusting(&authority).env("ALL_PROXY", &proxy.url);
    assert_works(&launch.start().await).await;
    assert_eq!([plain.got("tools/call").len(), behind.got("tools/call").len()], [0, 1]);
}

#[tokio::test]
async fn the_relay_uses_the_proxy_with_the_proxys_own_credentials() {
    let target = RelayTarget::start(None).await;
    let proxy = Proxy::start("http", &Authority::new(), Targets::all(address_of(&target.url))).await;
    let settings = json!({"relay_url": "http://forge.invalid/base"});
    let relay = Relay::to(target, settings, |config| Launch::new(config).env("HTTP_PROXY", &proxy.url)).await;
    let request = Relay::request("GET", "/a?b").header("proxy-authorization", "Basic forged");
    let serving = async { relay.target.next().await.reply.send("through") };
    tokio::select! {
        response = relay.send(request, ()) => assert_eq!(response.status(), 200),
        () = async { serving.await; std::future::pending().await } => {}
    }
    assert!(proxy.saw("GET http://forge.invalid/base/a?b "));
}

#[tokio::test]
async fn an_issuer_the_bridge_and_doctor_use_a_proxy_of_each_scheme() {
    let authority = Authority::new();
    let issuer = Issuer::start().await;
    let name = "https://mcp.invalid";
    issuer.published.lock().name = name.into();
    let up = Script::remote("up").start().await;
    let far = Gateway::start(json!({"allowed_hosts": ["mcp.invalid"], "allow_unauthenticated": true, "upstreams": [up.upstream()]})).await;
    let secure = |address| Middlebox::terminating_tls(authority.acceptor("mcp.invalid", "http/1.1"), address);
    let secure_issuer = secure(address_of(&issuer.url)).await;
    let secure_gateway = secure(far.address.parse().unwrap()).await;
    for (scheme, _, request) in SCHEMES {
        let proxy = Proxy::start(scheme, &authority, Targets::all(secure_issuer.address)).await;
        let launch = issuer.trusted(json!({"issuer": name}), json!({})).trusting(&authority);
        let gateway = launch.env("HTTPS_PROXY", &proxy.url).start().await;
        assert_eq!(gateway.status_for_token(&issuer.token(json!({"iss": name}))).await, 200, "{scheme}");

        let proxy = Proxy::start(scheme, &authority, Targets::all(secure_gateway.address)).await;
        let agent = Launch::agent(name).trusting(&authority).env("HTTPS_PROXY", &proxy.url);
        assert_mentions(text_of(&agent.bridge().await.tool("list_mcps", json!({})).await), "/up");
        assert!(proxy.saw(request), "{scheme}");
    }
    // It looks the host up too, so it gets an address rather than a name.
    let secure =
        Middlebox::terminating_tls(authority.acceptor("0.0.0.0", "http/1.1"), far.address.parse().unwrap())
            .await;
    let proxy = Proxy::start("https", &authority, Targets::all(secure.address)).await;
    let doctor = Launch::command(&["doctor", "--url", "https://0.0.0.0/mcp"]).trusting(&authority);
    assert_mentions(doctor.env("HTTPS_PROXY", &proxy.url).failure().await, "the certificate is trusted");
}

#[tokio::test]
async fn spans_for_a_collector_on_loopback_go_around_the_proxy() {
    let collector = Collector::start().await;
    let up = Script::remote("up").start().await;
    let proxy = Proxy::start("http", &Authority::new(), Targets::all(address_of(&collector.url))).await;
    let launch = Launch::new(json!({"upstreams": [up.upstream()]})).env("HTTP_PROXY", &proxy.url);
    let launch =
        launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url).env("OTEL_BSP_SCHEDULE_DELAY", "10");
    let gateway = launch.start().await;
    assert_works(&gateway).await;
    until("an export", async || collector.has(b"tools/call")).await;
    assert!(proxy.requests.all().is_empty());
}
