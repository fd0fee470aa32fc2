//! Connecting during the gateway's own sign-in.

use serde_json::json;

use super::{keyed, with_vault};
use crate::{
    harness::{Profile, assert_omits},
    sign_in::flow::{self, App, BASE, PASSWORD, Page, Tokens, user},
    upstream_oauth::rig::Rig,
};

async fn consent(app: &App, browser: &Page, name: &str) -> Page {
    browser.open(&app.authorization_url(json!({}))).await.sign_in(name, PASSWORD).await.follow().await
}

#[tokio::test]
async fn what_is_connected_in_the_step_is_listed_at_once_and_the_step_then_stays_away() {
    let rig = Rig::start().await;
    let gateway = with_vault(&rig, flow::config(json!({}))).await;
    let app = App::new(&gateway).await;
    let step = consent(&app, &Page::default(), "ada").await;
    step.assert_says(200, "Skip for now");
    let step = step.connect("vault").await.save("crm", "api_key", "key-of-ada-0123").await;
    step.assert_says(200, ">Continue<");

    let answer = step.press("continue", json!({})).await.answer();
    assert_eq!(answer["state"], "a state&=");
    let tokens = Tokens::from(app.redeem(&answer["code"], json!({})).await);
    let client = gateway.client_with_token(&tokens.access, Profile::MODERN).await;
    assert!(client.tools().await.contains(&"vault__run".to_owned()));
    step.press("continue", json!({})).await.assert_says(404, "This sign-in is over");

    assert!(consent(&app, &Page::default(), "ada").await.answer().contains_key("code"));
}

#[tokio::test]
async fn the_step_can_be_skipped_and_has_only_what_the_client_and_the_person_may_use() {
    let users = [user("ada", json!({"claims": {"team": "sales"}})), user("bob", json!({}))];
    let clients =
        json!([{"name": "sales", "claims": {"team": "sales"}}, {"name": "rest", "claims": {}, "allow": []}]);
    let upstreams = [keyed("crm"), keyed("payroll")];
    let gateway =
        flow::start(json!({"login": {"users": users}, "clients": clients, "upstreams": upstreams})).await;
    let app = App::new(&gateway).await;
    assert!(consent(&app, &Page::default(), "bob").await.answer().contains_key("code"));

    let for_crm = app.authorize(json!({"resource": format!("{BASE}/mcp/crm")})).await;
    let step = for_crm.sign_in("ada", PASSWORD).await.follow().await;
    assert_eq!(step.badge("crm"), "Not connected");
    assert_omits(&step.html, "payroll");
    let code = &step.press("continue", json!({})).await.answer()["code"];
    let tokens = Tokens::from(app.redeem(code, json!({})).await);
    assert_eq!(flow::claims_of(&tokens.access)["aud"], format!("{BASE}/mcp/crm"));
}

#[tokio::test]
async fn a_waiting_request_is_for_one_person_in_one_browser_and_outlasts_a_second_sign_in_there() {
    let gateway = flow::start(json!({"upstreams": [keyed("crm")]})).await;
    let app = App::new(&gateway).await;
    let first = consent(&app, &Page::default(), "ada").await;
    let elsewhere = Page::default().open(&first.url).await.with_password("ada").await;
    let another = consent(&app, &first, "bob").await.open(&first.url).await;
    for page in [&elsewhere, &another] {
        page.assert_says(404, "This sign-in is over, or was not begun here");
        page.press("continue", json!({})).await.assert_says(404, "This sign-in is over");
    }
    let second = consent(&app, &another, "ada").await;
    for tab in [&first, &second] {
        assert!(second.load(tab.form("continue", json!({}))).await.answer().contains_key("code"));
    }
}

#[tokio::test]
async fn every_key_that_was_typed_is_stored_whichever_button_is_pressed() {
    let gateway = flow::start(json!({"upstreams": (["crm", "wiki", "mail"].map(keyed))})).await;
    let step = consent(&App::new(&gateway).await, &Page::default(), "ada").await;
    assert_eq!(
        step.html.matches("<form").count(),
        2,
        "the cards share one form, and signing out has the other"
    );
    let two =
        json!({"action": "save", "secret.crm.api_key": "key-for-crm", "secret.wiki.api_key": "key-for-wiki"});
    let step = step.press("connect/crm", two).await;
    step.assert_says(200, "Saved for crm and wiki.");
    assert!(
        step.press("continue", json!({"secret.mail.api_key": "key-for-mail"}))
            .await
            .answer()
            .contains_key("code")
    );
    let page = step.open(&gateway.url("/account")).await;
    assert_eq!(["crm", "wiki", "mail"].map(|name| page.badge(name)), ["Connected"; 3]);
}
