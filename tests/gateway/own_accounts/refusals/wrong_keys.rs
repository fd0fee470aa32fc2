//! A key that is stored, and that the upstream does not take.

use serde_json::json;

use super::{KEY, gateway_of, guarded, link_in, plain_clients, store_key};
use crate::{
    fixture::Script,
    harness::{Profile, assert_mentions, token},
    sign_in::flow::Page,
};

#[tokio::test]
async fn the_page_behind_the_link_says_that_the_key_was_not_accepted_until_it_is_replaced() {
    let up = guarded(Script::remote("up")).start().await;
    let gateway = gateway_of(&up, json!({})).await;
    Page::of_caller(&gateway, "ada").await.save("up", "key", "a-mistyped-key").await;
    let ada = gateway.caller("ada", plain_clients()[0]).await;
    let link = link_in(&ada.invoke("up__connect", json!({})).await["result"]);

    let page = Page::default().open(&link).await.with_token(&token("ada")).await;
    page.assert_says(200, "up did not accept what is stored");
    assert_eq!(page.badge("up"), "Not accepted");
    page.save("up", "key", KEY).await.assert_says(200, "up is connected");
}

#[tokio::test]
async fn a_modern_call_waits_for_another_key() {
    let up = guarded(Script::remote("up")).start().await;
    let gateway = gateway_of(&up, json!({"log_level": "debug"})).await;
    Page::of_caller(&gateway, "ada").await.save("up", "key", "a-mistyped-key").await;
    let ada = gateway.caller("ada", Profile::MODERN).await;
    let mut call = ada.begin("tools/call", json!({"name": "up__run", "arguments": {}})).await;
    call.answer(&call.question().await, &json!({"action": "accept"})).await;
    gateway.logged("waiting for the person to connect").await;
    store_key(&gateway, "ada").await;
    assert_eq!(call.call_info().await["tool"], "run");
}

#[tokio::test]
async fn the_error_of_a_child_that_exits_with_a_stored_key_has_the_link() {
    let up = Script::remote("unused").start().await;
    let child = json!({
        "name": "up", "command": "false", "caller_secrets": {"key": ""}, "env": {"KEY": "${caller.secrets.key}"},
    });
    let gateway = gateway_of(&up, json!({"upstreams": [child]})).await;
    store_key(&gateway, "ada").await;
    let response = gateway.caller("ada", plain_clients()[0]).await.invoke("up__connect", json!({})).await;
    assert_mentions(
        &response["error"]["message"],
        &format!("replace it at {}", gateway.url("/account/connect/up")),
    );
}
