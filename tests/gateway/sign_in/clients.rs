//! Registration, and how clients prove who they are.

use serde_json::{Value, json};

use super::flow::{App, CALLBACK, PASSWORD, assert_refused, outcome, register, start};
use crate::harness::{assert_has, http_client};

#[tokio::test]
async fn a_client_with_a_secret_needs_it_in_the_header_or_the_body() {
    let gateway = start(json!({})).await;
    for method in [json!("client_secret_basic"), json!("client_secret_post"), Value::Null] {
        let (_, registered) = register(&gateway, json!({"token_endpoint_auth_method": method})).await;
        assert_has(
            &registered,
            json!({"token_endpoint_auth_method": method.as_str().unwrap_or("client_secret_basic"), "client_secret_expires_at": 0}),
        );
        let [id, secret] = ["client_id", "client_secret"].map(|name| registered[name].as_str().unwrap());
        let app = App { origin: gateway.url(""), id: id.into() };
        let code = app.code("ada", json!({})).await;
        let with_basic = |id, secret| {
            outcome(app.redeeming(&code, json!({"client_id": null})).basic_auth(id, Some(secret)))
        };
        assert_refused(app.redeem(&code, json!({})).await, "invalid_client");
        assert_refused(app.redeem(&code, json!({"client_secret": "wrong"})).await, "invalid_client");
        assert_refused(with_basic(id, "wrong").await, "invalid_client");
        let (status, _) = match method.as_str() {
            Some("client_secret_post") => app.redeem(&code, json!({"client_secret": secret})).await,
            _ => with_basic(id, secret).await,
        };
        assert_eq!(status, 200);
    }
    assert_eq!(register(&gateway, json!({})).await.1["client_secret"], Value::Null);
}

#[tokio::test]
async fn an_app_may_have_its_own_scheme_or_any_loopback_port() {
    let gateway = start(json!({})).await;
    for (registered, asked, shown) in [
        ("cursor://anysphere.cursor-mcp/oauth/callback", None, "<strong>cursor:</strong>"),
        ("http://localhost:1/cb", Some("http://localhost:50000/cb"), "this computer"),
    ] {
        let app = App::register(&gateway, json!({"redirect_uris": [registered]})).await;
        let page = app.authorize(json!({"redirect_uri": asked})).await;
        page.assert_says(200, shown);
        let back = page.sign_in("ada", PASSWORD).await;
        assert!(back.location().starts_with(asked.unwrap_or(registered)));
        assert_eq!(app.redeem(&back.answer()["code"], json!({"redirect_uri": asked})).await.0, 200);
    }
}

#[tokio::test]
async fn registration_is_bounded_in_kind_size_and_rate() {
    let gateway = start(json!({})).await;
    for uris in [
        json!(["javascript:alert(1)"]),
        json!([CALLBACK, "data:text/html,x"]),
        json!(["http://app.example.com/"]),
        json!([]),
        json!([1]),
        json!(vec![CALLBACK; 11]),
    ] {
        assert_refused(register(&gateway, json!({"redirect_uris": uris})).await, "invalid_redirect_uri");
    }
    for changes in [
        json!({"token_endpoint_auth_method": "private_key_jwt"}),
        json!({"grant_types": ["client_credentials"]}),
    ] {
        assert_refused(register(&gateway, changes).await, "invalid_client_metadata");
    }
    assert_refused(
        outcome(http_client().post(gateway.url("/oauth/register")).json(&[1])).await,
        "invalid_client_metadata",
    );
    assert_eq!(register(&gateway, json!({"logo_uri": "x".repeat(20_000)})).await.0, 413);
    let (_, long) = register(&gateway, json!({"client_name": "word ".repeat(1000)})).await;
    assert_eq!(long["client_name"].as_str().unwrap().chars().count(), 81);

    let mut accepted = 1;
    while register(&gateway, json!({})).await.0 == 201 {
        accepted += 1;
        assert!(accepted < 500, "there is no limit");
    }
    assert!(accepted >= 50, "{accepted}");
}

#[tokio::test]
async fn a_registration_lasts_a_day_unless_someone_signs_in_with_it() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let database = gateway.launch.path("state/state.db");
    let days_left = || {
        let query =
            "SELECT round((expires_ms / 1000.0 - unixepoch()) / 86400) FROM records WHERE shelf = 'clients'";
        rusqlite::Connection::open(&database)
            .unwrap()
            .query_row(query, [], |row| row.get::<_, f64>(0))
            .unwrap()
    };
    assert_eq!(days_left(), 1.0);
    app.sign_in("ada").await;
    assert_eq!(days_left(), 180.0);
}
