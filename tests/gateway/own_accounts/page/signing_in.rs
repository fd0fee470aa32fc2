//! Proving who you are, how long that holds, and a person's grants.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Form, Json, Router,
    routing::{get, post},
};
use futures_util::future::join_all;
use http::HeaderMap;
use serde_json::{Value, json};

use super::{keyed, with_tokens};
use crate::{
    fixture::{Issuer, Key, RESOURCE, host, in_seconds},
    harness::{Gateway, Launch, Record, assert_omits, entry, merged, token, until},
    sign_in::flow::{self, App, BASE, PASSWORD, Page, assert_refused, user},
};

async fn sign_in_page(gateway: &Gateway) -> Page {
    let page = Page::default().open(&gateway.url("/account")).await;
    page.assert_asks_who();
    page
}

#[tokio::test]
async fn a_session_ends_with_its_static_token_with_signing_out_and_after_twenty_newer_ones() {
    let gateway = Gateway::start(with_tokens(json!({}))).await;
    let form = sign_in_page(&gateway).await;
    for wrong in ["", "not-a-t0ken", "two\nlines"] {
        let refused = form.with_token(wrong).await;
        refused.assert_says(403, "The token was refused");
        assert_omits(&refused.html, "t0ken");
    }
    let left = Page::of_caller(&gateway, "ada").await;
    left.press("sign-out", json!({})).await.assert_asks_who();
    left.reloaded().await.assert_asks_who();

    let oldest = Page::of_caller(&gateway, "ada").await;
    let ada = Page::of_caller(&gateway, "ada").await;
    for _ in 0..19 {
        form.load(form.form("sign-in", json!({"token": token("ada")}))).await;
    }
    oldest.reloaded().await.assert_asks_who();
    ada.reloaded().await.assert_says(200, "Your connections");

    let bob = Page::of_caller(&gateway, "bob").await;
    let clients = [entry("ada", json!({"token": "another-token-0123456789"})), entry("bob", json!({}))];
    gateway.reload(with_tokens(json!({"clients": clients}))).await;
    ada.reloaded().await.assert_asks_who();
    ada.save("crm", "api_key", "key-0123456").await.assert_says(403, "no longer signed in");
    bob.reloaded().await.assert_says(200, "Your connections");
}

#[tokio::test]
async fn a_user_signs_in_with_their_password_until_they_are_removed_or_revoked() {
    let gateway = flow::start(json!({})).await;
    let form = sign_in_page(&gateway).await;
    let app = App::new(&gateway).await;
    // A client's token calls tools, and does not open the pages.
    form.with_token(&app.sign_in("ada").await.access).await.assert_says(403, "The token was refused");

    let file = gateway.launch.path("portico.yaml");
    for command in [&["grants", "--revoke", "user:Ada"][..], &["forget", "user:ada"]] {
        app.sign_in("ada").await;
        let ada = form.with_password("ADA").await;
        ada.assert_says(200, "id=\"person\">ada<");
        let command = Launch::command(command).args(&["-c", file.to_str().unwrap()]);
        command.env("PORTICO_STATE_DIR", gateway.launch.path("state")).success().await;
        ada.reloaded().await.assert_asks_who();
    }

    let bob = form.with_password("bob").await;
    bob.assert_says(200, "id=\"person\">bob<");
    let without_bob = json!({"login": {"users": [user("ada", json!({}))]}, "upstreams": [keyed("crm")]});
    gateway.reload(flow::config(without_bob)).await;
    bob.reloaded().await.assert_asks_who();
}

#[tokio::test]
async fn guesses_count_together_with_those_at_the_consent_page() {
    let gateway = flow::start(json!({})).await;
    let form = sign_in_page(&gateway).await;
    let guess = || form.press("sign-in", json!({"by": "password", "name": "ada", "password": "guess"}));
    let consent = App::new(&gateway).await.authorize(json!({})).await;
    let tries = join_all((0..8).map(|_| guess())).await;
    assert!(tries.iter().all(|page| [403, 429].contains(&page.status)));
    consent.sign_in("ada", PASSWORD).await.assert_says(429, "too many tries");
    form.with_password("ada").await.assert_says(429, "too many tries");
}

#[tokio::test]
async fn a_person_sees_and_revokes_their_own_grants_and_nobody_elses() {
    let gateway = flow::start(json!({})).await;
    let adas = App::register(&gateway, json!({"client_name": "<i>Notes</i>"})).await;
    let tokens = adas.sign_in("ada").await;
    let bobs = App::register(&gateway, json!({"client_name": "Diary"})).await.sign_in("bob").await;
    let form = sign_in_page(&gateway).await;
    let ada = form.with_password("ada").await;
    let bob = form.with_password("bob").await;
    ada.assert_says(200, "&#60;i&#62;Notes");
    assert_omits(&ada.html, "Diary");

    let grant_of = |page: &Page| json!({"grant": page.between("name=\"grant\" value=\"", "\"")});
    ada.press("revoke", grant_of(&bob)).await.assert_says(404, "no access any more");
    ada.press("revoke", grant_of(&ada)).await.assert_says(200, "No app has access");
    until("the token to stop", async || gateway.status_for_token(&tokens.access).await == 401).await;
    assert_refused(adas.refresh(&tokens.refresh, json!({})).await, "invalid_grant");
    assert_eq!(gateway.status_for_token(&bobs.access).await, 200);
    assert_eq!(gateway.reported("grant_revoked", "its person revoked it").await["subject"], "user:ada");
}

#[tokio::test]
async fn a_pasted_jwt_must_be_for_the_whole_gateway_and_holds_while_its_key_does() {
    let issuer = Issuer::start().await;
    issuer.published.lock().max_age = 1;
    let gateway = issuer.trusted(json!({}), json!({"upstreams": [keyed("crm")]})).start().await;
    let form = sign_in_page(&gateway).await;
    for claims in [json!({"aud": format!("{RESOURCE}/crm")}), json!({"exp": in_seconds(-5)})] {
        form.with_token(&issuer.token(claims)).await.assert_says(403, "The token was refused");
    }
    let ada = form.with_token(&issuer.token(json!({}))).await;
    ada.assert_says(200, "id=\"person\">oauth:ada<");
    assert_omits(&ada.html, "Your apps");
    issuer.published.lock().keys = vec![Key::new("second", "ES256").jwk()];
    until("the session to end", async || ada.reloaded().await.html.contains("<title>Sign in")).await;
}

#[tokio::test]
async fn with_a_client_at_the_outside_issuer_a_person_signs_in_there() {
    let key = Arc::new(Key::new("k", "ES256"));
    let signer = Arc::clone(&key);
    let keys = json!({"keys": [key.jwk()]});
    let redeemed = Record::<HashMap<String, String>>::default();
    let record = redeemed.clone();
    let name = |headers: &HeaderMap| format!("http://{}", headers["host"].to_str().unwrap());
    let metadata = async move |headers: HeaderMap| {
        let url = |path| name(&headers) + path;
        Json(json!({
            "issuer": url(""), "authorization_endpoint": url("/auth"), "token_endpoint": url("/token"),
            "jwks_uri": url("/keys"), "token_endpoint_auth_methods_supported": ["client_secret_post"],
        }))
    };
    // The code says which claims the token has.
    let issue = async move |headers: HeaderMap, Form(form): Form<HashMap<String, String>>| {
        let usual =
            json!({"iss": name(&headers), "sub": "ada", "aud": form["resource"], "exp": in_seconds(600)});
        let claims = merged(usual, json!({"scope": form["code"]}));
        record.push(form);
        Json::<Value>(json!({"access_token": key.sign(&claims)}))
    };
    let router = Router::new()
        .route("/.well-known/oauth-authorization-server", get(metadata))
        .route("/keys", get(async move || Json(keys)))
        .route("/token", post(issue));
    let (url, _serving) = host(router).await;
    let claims = json!({"iss": url, "sub": "ada", "aud": RESOURCE, "exp": in_seconds(600), "scope": "mcp"});
    let clients_token = signer.sign(&claims);
    let client = json!({"client_id": "portico", "client_secret": "the-clients-secret"});
    let oauth = json!({"issuer": url, "scopes": ["mcp"], "sign_in": client});
    let gateway =
        Gateway::start(json!({"public_url": BASE, "oauth": oauth, "upstreams": [keyed("crm")]})).await;

    let form = Page::default().open(&gateway.url("/account/connect/crm")).await;
    form.assert_says(200, "Continue with 127.0.0.1");
    let asked = form.press("sign-in", json!({"by": "provider"})).await.answer();
    let expected = [RESOURCE, "mcp", "S256", &format!("{BASE}/account/signed-in")];
    assert_eq!(
        ["resource", "scope", "code_challenge_method", "redirect_uri"].map(|key| &*asked[key]),
        expected
    );
    let back = |code| gateway.url(&format!("/account/signed-in?code={code}&state={}", asked["state"]));
    sign_in_page(&gateway).await.open(&back("mcp")).await.assert_says(403, "not begun in this browser");
    assert!(redeemed.all().is_empty());
    form.open(&back("other")).await.assert_says(403, "The token was refused");

    let ada = form.open(&back("mcp")).await.follow().await;
    ada.assert_says(200, "Connect crm");
    ada.assert_says(200, "id=\"person\">oauth:ada<");
    assert_eq!(redeemed.all()[1]["client_secret"], "the-clients-secret");

    // The token of one of her clients does not open the page.
    form.with_token(&clients_token).await.assert_says(403, "The token was refused");
    assert_eq!(gateway.status_for_token(&clients_token).await, 200);

    let left = ada.press("sign-out", json!({})).await;
    let again = json!({"by": "provider", "signed_out": left.between("name=\"signed_out\" value=\"", "\"")});
    assert_eq!(left.press("sign-in", again).await.answer()["prompt"], "login");
    assert!(!asked.contains_key("prompt"));
}

#[tokio::test]
async fn revoking_a_caller_who_has_no_grant_ends_their_sessions_and_says_so() {
    let launch = Launch::new(with_tokens(json!({})));
    let gateway = launch.start().await;
    let ada = Page::of_caller(&gateway, "ada").await;
    let revoke =
        Launch::command(&["grants", "--revoke", "ada", "-c", launch.path("portico.yaml").to_str().unwrap()]);
    let said = revoke.env("PORTICO_STATE_DIR", launch.path("state")).success().await;
    assert_eq!(said.trim(), "Ended 1 session at /account.");
    ada.reloaded().await.assert_asks_who();
}
