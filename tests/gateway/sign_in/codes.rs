//! From discovery to the first token.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::flow::{App, BASE, CALLBACK, PASSWORD, Tokens, assert_refused, claims_of, start, user};
use crate::{
    fixture::{Key, Script},
    harness::{Profile, assert_has, assert_mentions, assert_omits, http_client, until},
};

#[tokio::test]
async fn the_metadata_is_wherever_a_client_looks_and_any_origin_may_read_it() {
    for prefix in ["", "/tools"] {
        let issuer = format!("{BASE}{prefix}");
        let standard = "/.well-known/oauth-authorization-server";
        let gateway = start(json!({"public_url": format!("{issuer}/mcp")})).await;
        let read = async |path: String| {
            let response = http_client()
                .get(gateway.url(&path))
                .header("origin", "https://other.example")
                .send()
                .await
                .unwrap();
            assert_eq!(response.headers()["access-control-allow-origin"], "https://other.example", "{path}");
            response.json::<Value>().await.unwrap()
        };
        let resource = read(format!("{prefix}/.well-known/oauth-protected-resource/mcp")).await;
        assert_eq!(resource["authorization_servers"], json!([issuer]));
        for path in [
            format!("{standard}{prefix}"),
            format!("{prefix}{standard}"),
            format!("{prefix}/.well-known/openid-configuration"),
        ] {
            let expected = json!({
                "issuer": issuer,
                "token_endpoint": format!("{issuer}/oauth/token"),
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none", "client_secret_basic", "client_secret_post"],
                "client_id_metadata_document_supported": true,
                "authorization_response_iss_parameter_supported": true,
            });
            assert_has(&read(path).await, expected);
        }
        assert_eq!(gateway.status_of(&format!("{standard}/other")).await, 404);
        let keys = read(format!("{prefix}/oauth/jwks")).await;
        assert_eq!((&keys["keys"][0]["crv"], &keys["keys"][0]["d"]), (&json!("Ed25519"), &Value::Null));
    }
}

#[tokio::test]
async fn a_person_signs_in_and_calls_under_their_own_name_and_policy() {
    let upstream = Script::child("up").tools(&["read", "write"]).start().await;
    let users =
        [user("Ada", json!({"claims": {"groups": ["eng"]}})), user("bob", json!({})), user("eve", json!({}))];
    let clients = json!([{"name": "eng", "claims": {"groups": "eng"}}, {"name": "bob", "claims": {"sub": "bob"}, "allow": ["up/read"]}]);
    let mut gateway =
        start(json!({"login": {"users": users}, "clients": clients, "upstreams": [upstream.upstream()]}))
            .await;
    let app = App::new(&gateway).await;

    let back = app.authorize(json!({})).await.sign_in(" ada ", PASSWORD).await;
    let answer = back.answer();
    assert!(back.location().starts_with(&format!("{CALLBACK}?code=")));
    assert_eq!((&*answer["state"], &*answer["iss"]), ("a state&=", BASE));
    let ada = Tokens::from(app.redeem(&answer["code"], json!({})).await);
    let claims = claims_of(&ada.access);
    assert_has(
        &claims,
        json!({"iss": BASE, "aud": format!("{BASE}/mcp"), "sub": "user:Ada", "client_id": app.id}),
    );
    assert_eq!(claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap(), 3600);
    gateway.client_with_token(&ada.access, Profile::MODERN).await.call("up__write").await;
    assert_eq!(gateway.journaled(1).await["caller"], "user:Ada");
    assert_eq!(gateway.reported("signed_in", "Notes").await["subject"], "user:Ada");

    assert_eq!(
        gateway.client_with_token(&app.sign_in("bob").await.access, Profile::LEGACY).await.tools().await,
        ["up__read"]
    );
    app.authorize(json!({})).await.sign_in("eve", PASSWORD).await.assert_says(403, "may not use the gateway");
    gateway.reported("auth_failed", "match no entry").await;

    gateway.stop().await;
    let database = std::fs::read(gateway.launch.path("state/state.db")).unwrap();
    let kept = format!(
        "{} {:?} {}",
        gateway.whole_log().await,
        gateway.launch.journal(),
        String::from_utf8_lossy(&database)
    );
    assert_mentions(&kept, "token_hash");
    for secret in ada.refresh.split('.').chain([&ada.access, &answer["code"], PASSWORD]) {
        assert_omits(&kept, secret);
    }
}

#[tokio::test]
async fn a_code_is_used_once_and_its_replay_revokes_what_it_gave() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let code = app.code("ada", json!({})).await;
    let tokens = Tokens::from(app.redeem(&code, json!({})).await);
    assert_eq!(gateway.status_for_token(&tokens.access).await, 200);
    assert_refused(app.redeem(&code, json!({})).await, "invalid_grant");
    assert_refused(app.refresh(&tokens.refresh, json!({})).await, "invalid_grant");
    until("the token to be refused", async || gateway.status_for_token(&tokens.access).await == 401).await;

    let code = app.code("ada", json!({})).await;
    let outcomes = join_all((0..8).map(|_| app.redeem(&code, json!({})))).await;
    assert_eq!(outcomes.iter().filter(|(status, _)| *status == 200).count(), 1);
}

#[tokio::test]
async fn a_code_needs_its_own_verifier_client_and_redirect_uri() {
    let gateway = start(json!({})).await;
    let app = App::register(&gateway, json!({"redirect_uris": [CALLBACK, format!("{CALLBACK}/2")]})).await;
    let code = app.code("ada", json!({})).await;
    for (changes, error) in [
        (json!({"code_verifier": "x".repeat(43)}), "invalid_grant"),
        (json!({"code_verifier": "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"}), "invalid_grant"),
        (json!({"code_verifier": null}), "invalid_request"),
        (json!({"client_id": App::new(&gateway).await.id}), "invalid_grant"),
        (json!({"client_id": "https://app.example.com/client.json"}), "invalid_grant"),
        (json!({"client_id": "unknown"}), "invalid_client"),
        (json!({"redirect_uri": format!("{CALLBACK}/2")}), "invalid_grant"),
        (json!({"code": "made-up"}), "invalid_grant"),
        (json!({"resource": "https://other.example.com/mcp"}), "invalid_target"),
        (json!({"grant_type": "password"}), "unsupported_grant_type"),
    ] {
        assert_refused(app.redeem(&code, changes).await, error);
    }
    // None of those attempts has invalidated the code.
    assert_eq!(app.redeem(&code, json!({})).await.0, 200);
}

#[tokio::test]
async fn an_altered_redirect_uri_or_an_unknown_client_is_sent_nowhere() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    for uri in [
        "https://evil.example/callback",
        "https://app.example.com/callback/",
        "https://app.example.com:444/callback",
        "https://app.example.com/callback?x",
    ] {
        let page = app.authorize(json!({"redirect_uri": uri})).await;
        page.assert_says(400, "not one that the client has registered");
        assert_omits(&page.html, uri);
    }
    app.authorize(json!({"client_id": "unknown"})).await.assert_says(400, "not registered here");
    let twice = format!("{}&redirect_uri=https://evil.example/", app.authorization_url(json!({})));
    super::flow::Page::default().open(&twice).await.assert_says(400, "is repeated");
}

#[tokio::test]
async fn a_faulty_request_goes_back_by_itself_only_to_loopback() {
    let gateway = start(json!({})).await;
    let app = App::register(&gateway, json!({"redirect_uris": [CALLBACK, "http://127.0.0.1/cb?a=b"]})).await;
    for (mut changes, error) in [
        (json!({"code_challenge": null}), "invalid_request"),
        (json!({"code_challenge_method": "plain"}), "invalid_request"),
        (json!({"code_challenge_method": null}), "invalid_request"),
        (json!({"response_type": "token"}), "unsupported_response_type"),
        (json!({"resource": "https://gw.example.com.evil.example/mcp"}), "invalid_target"),
        (json!({"resource": format!("{BASE}/mcp#part")}), "invalid_target"),
    ] {
        app.authorize(changes.clone()).await.assert_says(400, &format!("{CALLBACK}?error={error}"));
        changes["redirect_uri"] = "http://127.0.0.1:49152/cb?a=b".into();
        let answer = app.authorize(changes).await.answer();
        assert_eq!(
            ["a", "error", "state", "iss"].map(|name| &*answer[name]),
            ["b", error, "a state&=", BASE]
        );
    }
}

#[tokio::test]
async fn a_token_for_another_resource_is_refused() {
    let one = Script::child("one").start().await;
    let two = Script::child("two").start().await;
    let gateway = start(json!({"upstreams": [one.upstream(), two.upstream()]})).await;
    let app = App::new(&gateway).await;
    let resource = |path| json!({"resource": format!("{BASE}{path}")});
    let opens = async |token: &str| {
        let endpoints =
            ["/mcp", "/mcp/one", "/mcp/two"].map(|path| gateway.endpoint(path).with_bearer(token));
        join_all(endpoints.iter().map(|endpoint| endpoint.initialize_status())).await
    };
    let code = app.code("ada", resource("/mcp/one/")).await;
    assert_refused(app.redeem(&code, resource("/mcp/two")).await, "invalid_target");
    let narrow = Tokens::from(app.redeem(&code, resource("/mcp/one")).await);
    assert_eq!(opens(&narrow.access).await, [401, 200, 401]);
    for wider in ["/mcp", "/mcp/two"] {
        assert_refused(app.refresh(&narrow.refresh, resource(wider)).await, "invalid_target");
    }
    assert_eq!(
        opens(&Tokens::from(app.refresh(&narrow.refresh, json!({})).await).access).await,
        [401, 200, 401]
    );

    let wide = app.sign_in("ada").await;
    assert_eq!(opens(&wide.access).await, [200; 3]);
    assert_eq!(
        opens(&Tokens::from(app.refresh(&wide.refresh, resource("/mcp/two")).await).access).await,
        [401, 401, 200]
    );

    // Neither another gateway's token, nor these claims under another key or none, nor a refresh token.
    let other = start(json!({})).await;
    let key = Key::new("k", "EdDSA");
    let claims = claims_of(&wide.access);
    for token in [
        App::new(&other).await.sign_in("ada").await.access,
        key.sign(&claims),
        key.sign_as(json!({"alg": "none"}), &claims),
        wide.refresh,
    ] {
        assert_eq!(gateway.status_for_token(&token).await, 401);
    }
}

#[tokio::test]
async fn one_resource_may_be_named_twice_but_not_two() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let resource = format!("{BASE}/mcp/up");
    let asking =
        |also: &str| format!("{}&resource={also}", app.authorization_url(json!({"resource": resource})));
    let browser = super::flow::Page::default();
    browser.open(&asking(&format!("{BASE}/mcp/other"))).await.assert_says(400, "names several");
    let back = browser.open(&asking(&resource)).await.sign_in("ada", super::flow::PASSWORD).await;

    let mut request = app.redeeming(&back.answer()["code"], json!({"resource": resource})).build().unwrap();
    let form =
        [request.body().unwrap().as_bytes().unwrap(), format!("&resource={resource}/").as_bytes()].concat();
    *request.body_mut() = Some(form.into());
    let tokens: serde_json::Value =
        crate::harness::http_client().execute(request).await.unwrap().json().await.unwrap();
    assert_eq!(claims_of(tokens["access_token"].as_str().unwrap())["aud"], resource);
}

#[tokio::test]
async fn a_loopback_root_is_the_same_with_and_without_its_slash() {
    let gateway = start(json!({})).await;
    let app = App::register(&gateway, json!({"redirect_uris": ["http://127.0.0.1:33418"]})).await;
    let slashed = json!({"redirect_uri": "http://127.0.0.1:33418/"});
    assert_eq!(app.redeem(&app.code("ada", slashed.clone()).await, slashed).await.0, 200);
}
