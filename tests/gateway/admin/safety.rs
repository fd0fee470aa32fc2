//! Who gets in, and from where.

use http::Method;
use serde_json::{Value, json};

use super::{Browser, PASSWORD, between, with_admin};
use crate::{
    fixture::Script,
    harness::{Gateway, Launch, assert_has, assert_mentions, assert_omits, merged, token},
    sign_in::flow,
};

/// Every route behind the login.
const ROUTES: &[(Method, &str)] = &[
    (Method::GET, ""),
    (Method::GET, "/absent"),
    (Method::GET, "/install"),
    (Method::GET, "/install/events"),
    (Method::POST, "/install/up/start"),
    (Method::POST, "/install/up/cancel"),
    (Method::GET, "/terminal"),
    (Method::GET, "/terminal/socket"),
    (Method::GET, "/upstreams"),
    (Method::GET, "/upstreams/-/new"),
    (Method::GET, "/upstreams/-/paste"),
    (Method::GET, "/upstreams/-/signed-in"),
    (Method::GET, "/upstreams/up"),
    (Method::GET, "/upstreams/up/edit"),
    (Method::GET, "/tools"),
    (Method::GET, "/tools/up"),
    (Method::GET, "/accounts"),
    (Method::POST, "/accounts/disconnect"),
    (Method::GET, "/approvals"),
    (Method::GET, "/approvals/0"),
    (Method::POST, "/approvals/0"),
    (Method::GET, "/pins"),
    (Method::POST, "/pins/accept"),
    (Method::GET, "/usage"),
    (Method::GET, "/activity"),
    (Method::GET, "/activity/stream"),
    (Method::GET, "/connect"),
    (Method::POST, "/logout"),
    (Method::POST, "/reload"),
    (Method::POST, "/upstreams/-/new"),
    (Method::POST, "/upstreams/-/paste"),
    (Method::POST, "/upstreams/-/try"),
    (Method::POST, "/upstreams/up/edit"),
    (Method::POST, "/upstreams/up/test"),
    (Method::POST, "/upstreams/up/enable"),
    (Method::POST, "/upstreams/up/restart"),
    (Method::POST, "/upstreams/up/delete"),
    (Method::POST, "/upstreams/up/sign-in"),
    (Method::POST, "/upstreams/up/sign-out"),
    (Method::POST, "/tools/up/switch"),
    (Method::POST, "/tools/up/present"),
    (Method::POST, "/tools/up/call"),
    (Method::POST, "/connect/revoke"),
];

async fn gateway() -> Gateway {
    Gateway::start(with_admin(json!({}))).await
}

#[tokio::test]
async fn it_is_off_by_default_and_does_not_start_without_a_password() {
    let gateway = Launch::new(json!({})).env("ADMIN_PASSWORD", PASSWORD).start().await;
    for path in ["/admin", "/admin/login"] {
        assert_eq!(gateway.status_of(path).await, 404);
    }
    for launch in [
        Launch::new(json!({"admin": {"enabled": true}})),
        Launch::new(json!({"admin": {"enabled": true, "password": "${ABSENT:-}"}})),
        Launch::new(json!({})).env("ENABLE_ADMIN_UI", "true").env("ADMIN_PASSWORD", ""),
    ] {
        assert_mentions(launch.failure().await, "the admin UI is on but has no password");
    }
    let unhashed = Launch::new(json!({"admin": {"enabled": true, "password_hash": PASSWORD}}));
    assert_mentions(unhashed.failure().await, "`password_hash` must be");
}

#[tokio::test]
async fn the_environment_sets_the_account() {
    let launch = Launch::new(with_admin(json!({})))
        .env("ADMIN_USERNAME", "ada")
        .env("ADMIN_PASSWORD", "her own words");
    let gateway = launch.start().await;
    let mut browser = Browser::at(&gateway);
    assert_eq!(browser.log_in("admin", "her own words").await.status(), 403);
    assert_eq!(browser.log_in("ada", PASSWORD).await.status(), 403);
    assert_eq!(browser.log_in("ada", "her own words").await.status(), 303);
    assert_eq!(launch.env("ENABLE_ADMIN_UI", "false").start().await.status_of("/admin/login").await, 404);
}

#[tokio::test]
async fn a_hash_admits_its_password_and_not_itself() {
    let hash = flow::user("admin", json!({}))["password_hash"].take();
    let gateway = Gateway::start(json!({"admin": {"enabled": true, "password_hash": hash}})).await;
    let mut browser = Browser::at(&gateway);
    assert_eq!(browser.log_in("admin", hash.as_str().unwrap()).await.status(), 403);
    assert_eq!(browser.log_in("admin", flow::PASSWORD).await.status(), 303);
}

#[tokio::test]
async fn a_client_token_is_no_admin_login_nor_the_other_way_round() {
    let gateway = Gateway::start(with_admin(json!({"auth_token": token("ada")}))).await;
    let mut stranger = Browser::at(&gateway);
    stranger.cookies = format!("portico_admin={}", token("ada"));
    for (method, path) in ROUTES {
        let request = stranger.request(method.clone(), path).bearer_auth(token("ada"));
        assert_eq!(request.send().await.unwrap().status(), 401, "{method} {path}");
    }
    assert_eq!(
        stranger.navigate("/tools?q=a").await.headers()["location"],
        "/admin/login?next=%2Ftools%3Fq%3Da"
    );
    assert_eq!(stranger.log_in("admin", &token("ada")).await.status(), 403);

    let cookies = Browser::logged_in(&gateway).await.cookies;
    assert_eq!(gateway.endpoint("/mcps").with("cookie", &cookies).send(Method::GET).await.status(), 401);
}

#[tokio::test]
async fn every_change_needs_the_token_of_its_own_login() {
    let gateway = gateway().await;
    let browser = Browser::logged_in(&gateway).await;
    let other = Browser::logged_in(&gateway).await;
    for (_, path) in ROUTES.iter().filter(|(method, _)| method == Method::POST) {
        assert_eq!(browser.request(Method::POST, path).send().await.unwrap().status(), 403, "{path}");
        let mixed = Browser { csrf: other.csrf.clone(), ..browser.clone() };
        assert_eq!(mixed.post(path, &[]).await.status(), 403, "{path}");
    }
}

#[tokio::test]
async fn only_its_own_origin_is_admitted_whatever_others_the_gateway_trusts() {
    let settings = json!({"auth_token": token("ada"), "allowed_origins": ["https://app.example.com"]});
    let gateway = Gateway::start(with_admin(settings)).await;
    let browser = Browser::at(&gateway);
    let attempt = async |headers: &[(&str, &str)]| {
        let form = browser.form("/login", &[("username", "admin"), ("password", PASSWORD)]);
        headers.iter().fold(form, |form, (name, value)| form.header(*name, *value)).send().await.unwrap()
    };
    // `null` is what a page from an upstream's relay sends.
    for origin in ["https://app.example.com", "http://127.0.0.1:1", "null"] {
        let refused = attempt(&[("origin", origin)]).await;
        assert_eq!(refused.status(), 403, "{origin}");
        assert!(!refused.headers().contains_key("access-control-allow-origin"));
    }
    assert_eq!(
        attempt(&[("origin", &gateway.url("")), ("sec-fetch-site", "cross-site")]).await.status(),
        403
    );
    assert_eq!(attempt(&[("origin", &gateway.url(""))]).await.status(), 303);
    assert_eq!(attempt(&[("origin", "http://gw.lan:81"), ("host", "gw.lan:81")]).await.status(), 303);
    // This is a request through a proxy that sets another `Host`.
    assert_eq!(
        attempt(&[("origin", "https://gw.lan"), ("sec-fetch-site", "same-origin")]).await.status(),
        303
    );
}

#[tokio::test]
async fn a_rebound_name_does_not_reach_an_open_gateways_login() {
    let gateway = gateway().await;
    let request = Browser::at(&gateway).request(Method::GET, "/login").header("host", "rebound.example");
    assert_eq!(request.send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn the_cookie_is_confined_and_the_page_may_run_only_its_own_scripts() {
    let plain = gateway().await;
    let settings = json!({"auth_token": token("ada"), "public_url": "https://gw.example.com/gw"});
    let proxied = Gateway::start(with_admin(settings)).await;
    for (gateway, attributes) in [
        (&plain, "HttpOnly; SameSite=Strict; Path=/admin; Max-Age=43200"),
        (&proxied, "HttpOnly; SameSite=Strict; Secure; Path=/gw/admin; Max-Age=43200"),
    ] {
        let response = Browser::at(gateway).log_in("admin", PASSWORD).await;
        assert_eq!(
            response.headers()["set-cookie"].to_str().unwrap().split_once("; ").unwrap().1,
            attributes
        );
    }
    let response = Browser::logged_in(&plain).await.navigate("").await;
    let policy = response.headers()["content-security-policy"].to_str().unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    assert_eq!(response.headers()["cache-control"], "no-store");
    let page = response.text().await.unwrap();
    assert_eq!(between(&policy, "script-src ", ";"), format!("'nonce-{}'", between(&page, "nonce=\"", "\"")));
}

#[tokio::test]
async fn a_login_leads_only_to_a_page_of_the_ui() {
    let gateway = gateway().await;
    let browser = Browser::at(&gateway);
    for (next, location) in [
        ("/tools?q=a.b", "/admin/tools?q=a.b"),
        ("https://example.com", "/admin"),
        ("/../up/http", "/admin"),
        ("/%2e%2e/up", "/admin"),
        ("/a\r\nb", "/admin"),
    ] {
        let response =
            browser.post("/login", &[("username", "admin"), ("password", PASSWORD), ("next", next)]).await;
        assert_eq!(response.headers()["location"], location);
    }
}

#[tokio::test]
async fn guessing_is_throttled_without_locking_out_a_known_browser() {
    let mut gateway = gateway().await;
    let mut known = Browser::logged_in(&gateway).await;
    let mut stranger = Browser::at(&gateway);
    for guess in 0..5 {
        assert_eq!(stranger.log_in(&format!("name-{guess}"), "a guess").await.status(), 403);
    }
    assert_eq!(stranger.log_in("admin", PASSWORD).await.status(), 429);
    assert_eq!(known.log_in("admin", PASSWORD).await.status(), 303);
    gateway.stop().await;
    let journal = gateway.launch.records("state/calls.jsonl");
    assert_has(&journal[0], json!({"event": "admin_action", "subject": "admin", "detail": "logged in"}));
    assert_has(&journal[1], json!({"event": "auth_failed", "subject": "admin"}));
    assert_omits(json!(journal), "name-0");
}

#[tokio::test]
async fn a_login_survives_a_restart_and_ends_with_logout_or_a_new_password() {
    let up = Script::child("up").start().await;
    let mut first = Gateway::start(with_admin(json!({"upstreams": [up.upstream()]}))).await;
    let leaving = Browser::logged_in(&first).await;
    let staying = Browser::logged_in(&first).await;
    assert_eq!(leaving.post("/logout", &[]).await.status(), 200);
    first.stop().await;

    let gateway = first.launch.start().await;
    let [leaving, staying] =
        [leaving, staying].map(|browser| Browser { base: gateway.url("/admin"), ..browser });
    let is_in = async |browser: &Browser| browser.navigate("").await.status() != 303;
    assert!(!is_in(&leaving).await && is_in(&staying).await);

    let changed =
        json!({"admin": {"enabled": true, "password": "another password"}, "upstreams": [up.upstream()]});
    assert_mentions(gateway.reload(changed).await, "config_reloaded");
    assert!(!is_in(&staying).await);
}

/// Each of these differs from the usual settings in a way that ends every login.
fn other_settings() -> [Value; 4] {
    [
        json!({"enabled": false}),
        json!({"password": "another password"}),
        json!({"username": "ada"}),
        json!({"terminal": true}),
    ]
}

#[tokio::test]
async fn a_login_stays_ended_when_a_reload_brings_the_earlier_settings_back() {
    let up = Script::child("up").start().await;
    let usual = with_admin(json!({"upstreams": [up.upstream()]}));
    let gateway = Gateway::start(usual.clone()).await;
    for other in other_settings() {
        let browser = Browser::logged_in(&gateway).await;
        assert_mentions(
            gateway.reload(merged(usual.clone(), json!({"page_size": 7}))).await,
            "config_reloaded",
        );
        assert_eq!(browser.navigate("").await.status(), 200);
        for config in [merged(usual.clone(), json!({"admin": other})), usual.clone()] {
            assert_mentions(gateway.reload(config).await, "config_reloaded");
        }
        assert_eq!(browser.navigate("").await.status(), 303, "{other}");
    }
}

#[tokio::test]
async fn a_login_stays_ended_when_a_restart_brings_the_earlier_settings_back() {
    let usual = with_admin(json!({}));
    let mut gateway = Gateway::start(usual.clone()).await;
    for other in other_settings() {
        let browser = Browser::logged_in(&gateway).await;
        for config in [merged(usual.clone(), json!({"admin": other})), usual.clone()] {
            gateway.stop().await;
            gateway = gateway.launch.clone().file("portico.yaml", config.to_string()).start().await;
        }
        let browser = Browser { base: gateway.url("/admin"), ..browser };
        assert_eq!(browser.navigate("").await.status(), 303, "{other}");
    }
}
