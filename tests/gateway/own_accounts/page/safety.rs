//! What keeps other sites and other people out.

use serde_json::json;

use super::{keyed, with_tokens, with_vault};
use crate::{
    fixture::Script,
    harness::{Gateway, assert_mentions, assert_omits, http_client, token},
    sign_in::flow::Page,
    upstream_oauth::rig::Rig,
};

#[tokio::test]
async fn pages_run_no_script_and_are_neither_framed_nor_cached() {
    let gateway = Gateway::start(with_tokens(json!({}))).await;
    let form = Page::default().open(&gateway.url("/account")).await;
    let signed_in = form.load(form.form("sign-in", json!({"token": token("ada")}))).await;
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.starts_with("__Host-portico_account="), "{cookie}");
    assert!(cookie.ends_with("; HttpOnly; SameSite=Lax; Secure; Path=/"), "{cookie}");
    assert_omits(cookie, &token("ada"));

    let ada = signed_in.follow().await;
    ada.assert_says(200, "Customers &#60;b&#62;and");
    let missing = ada.open(&gateway.url("/account/connect/%22%3E%3Cscript%3E?for=%22%3E%3Cscript%3E")).await;
    let forged = ada.open(&gateway.url("/account?notice=eyJ0ZXh0IjoiaGkiLCJpc193YXJuaW5nIjp0cnVlfQ.x")).await;
    assert_omits(&forged.html, "role=\"status\"");
    for page in [&form, &ada, &missing] {
        assert_omits(&page.html, "<script");
        let header = |name| page.headers[name].to_str().unwrap();
        assert_eq!([header("x-frame-options"), header("cache-control")], ["DENY", "no-store"]);
        let policy =
            "default-src 'none'; style-src 'self'; img-src 'self'; frame-ancestors 'none'; base-uri 'none'";
        assert_eq!(header("content-security-policy"), policy);
    }
}

#[tokio::test]
async fn a_form_works_only_from_its_own_browser_origin_and_person() {
    let gateway = Gateway::start(with_tokens(json!({"allowed_origins": ["https://app.example.com"]}))).await;
    let ada = Page::of_caller(&gateway, "ada").await;
    let bob = Page::of_caller(&gateway, "bob").await;
    let save = |page: &Page| {
        page.form("connect/crm", json!({"action": "save", "secret.crm.api_key": "key-0123456"}))
    };
    let bare = http_client().post(gateway.url("/account/connect/crm")).form(&[("action", "disconnect")]);
    let sign_in_as_bob = bob.form("sign-in", json!({"token": token("bob")}));
    for request in [save(&bob), bare, sign_in_as_bob] {
        ada.load(request).await.assert_says(403, "not loaded in this browser");
    }
    for origin in ["https://app.example.com", "http://127.0.0.1:1", "null"] {
        ada.load(save(&ada).header("origin", origin)).await.assert_says(403, "only from their own pages");
    }
    ada.save("crm", "api_key", &"x".repeat(40_000)).await.assert_says(413, "Payload Too Large");
    assert_eq!(ada.reloaded().await.badge("crm"), "Not connected");

    // Ada's page is still open in one tab, when Bob signs in in another.
    let now_bob = ada.with_token(&token("bob")).await;
    now_bob.load(save(&ada)).await.assert_says(403, "no longer signed in");
    assert_eq!(now_bob.reloaded().await.badge("crm"), "Not connected");
}

#[tokio::test]
async fn without_authentication_the_one_caller_needs_no_sign_in_and_other_sites_stay_out() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, json!({})).await;
    let page = Page::default().open(&gateway.url("/account")).await;
    assert_omits(&page.html, "Sign out");
    let save = || page.form("connect/crm", json!({"action": "save", "secret.crm.api_key": "key-0123456"}));
    Page::default().load(save()).await.assert_says(403, "not loaded in this browser");
    page.load(save().header("origin", "http://localhost:1"))
        .await
        .assert_says(403, "only from their own pages");
    let rebound = http_client().get(gateway.url("/account")).header("host", "rebound.example");
    page.load(rebound).await.assert_says(403, "The host rebound.example is not allowed");
    Page::default()
        .open(&page.callback_of("vault").await)
        .await
        .assert_says(403, "Nothing has been connected");

    let page = page.connect("vault").await;
    assert_eq!([page.badge("vault"), page.badge("crm")], ["Connected", "Not connected"]);
    assert_eq!(rig.issuer.requests.all()[0]["redirect_uri"], gateway.url("/account/callback"));
}

#[tokio::test]
async fn the_pages_exist_only_when_needed_and_leave_an_upstream_named_account_its_routes() {
    let account = Script::remote("account").start().await;
    let gateway = Gateway::start(with_tokens(json!({"upstreams": [account.upstream()]}))).await;
    assert_eq!(gateway.status_of("/account").await, 404);

    gateway.reload(with_tokens(json!({"upstreams": [account.upstream(), keyed("crm")]}))).await;
    let ada = Page::of_caller(&gateway, "ada").await;
    assert_eq!(ada.open(&gateway.url("/account/tools")).await.status, 401);
    let tools = http_client().get(gateway.url("/account/tools")).bearer_auth(token("ada"));
    assert_mentions(Page::default().load(tools).await.html, "\"run\"");
}
