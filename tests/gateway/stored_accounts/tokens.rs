//! Each caller's own sign-in to an upstream.

use axum::{Json, response::IntoResponse};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::json;

use super::{
    config, connect, database, is_refused, legacy, modern, newest_token, token_of_call, until_refused, vault,
};
use crate::{
    harness::{Launch, assert_has, assert_omits, merged, until},
    sign_in::flow::Page,
    upstream_oauth::rig::{MARK, Rig},
};

#[tokio::test]
async fn each_caller_keeps_their_own_encrypted_tokens_under_one_registration() {
    let rig = Rig::start().await;
    let launch = Launch::new(config(vault(&rig), json!({})));
    let mut gateway = launch.start().await;
    let tokens = [connect(&rig, &gateway, "ada").await, connect(&rig, &gateway, "bob").await];
    assert_has(
        &gateway.reported("account_connected", "signed in").await,
        json!({"upstream": "vault", "subject": "ada"}),
    );
    gateway.stop().await;
    assert_omits(database(&launch), MARK);

    let gateway = launch.start().await;
    let (ada, bob) = gateway.ada_and_bob(legacy()).await;
    assert_eq!([token_of_call(&rig, &ada).await, token_of_call(&rig, &bob).await], tokens);
    assert_eq!((rig.issuer.registrations.all().len(), rig.refreshes()), (1, 0));
}

#[tokio::test]
async fn a_client_that_the_issuer_has_forgotten_is_registered_again() {
    let rig = Rig::start().await;
    let gateway = Launch::new(config(vault(&rig), json!({}))).start().await;
    connect(&rig, &gateway, "ada").await;
    rig.state().token_override =
        Some(|| (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"}))).into_response());
    Page::of_caller(&gateway, "bob").await.callback_of("vault").await;
    assert_eq!(rig.issuer.registrations.all().len(), 2);
}

#[tokio::test]
async fn calls_at_two_gateways_share_one_refresh_of_their_callers_token_alone() {
    let rig = Rig::start().await;
    let launch = Launch::new(config(vault(&rig), json!({})));
    let first = launch.start().await;
    let [adas, bobs] = [connect(&rig, &first, "ada").await, connect(&rig, &first, "bob").await];
    let second = launch.start().await;
    let clients = [first.caller("ada", legacy()).await, second.caller("ada", modern()).await];
    for client in &clients {
        assert_eq!(token_of_call(&rig, client).await, adas);
    }

    let response_gate = rig.issuer.response_gate.write().await;
    rig.state().access.remove(&adas);
    let calls = join_all(clients.each_ref().repeat(5).into_iter().map(|client| client.call("vault__run")));
    tokio::join!(calls, async {
        rig.upstream.wait_for(12, "tools/call").await;
        drop(response_gate);
    });
    assert_eq!(token_of_call(&rig, &clients[1]).await, newest_token(&rig));
    assert_eq!(token_of_call(&rig, &second.caller("bob", modern()).await).await, bobs);
    assert_eq!(rig.refreshes(), 1);
}

#[tokio::test]
async fn a_revocation_at_the_issuer_ends_one_callers_account_until_they_connect_again() {
    let rig = Rig::start().await;
    let gateway = Launch::new(config(vault(&rig), json!({}))).start().await;
    connect(&rig, &gateway, "ada").await;
    let (ada, bob) = gateway.ada_and_bob(legacy()).await;
    token_of_call(&rig, &ada).await;
    rig.state().access.clear();
    rig.state().refresh.clear();
    let bobs = connect(&rig, &gateway, "bob").await;

    assert!(is_refused(&ada).await && is_refused(&ada).await);
    assert_eq!(rig.refreshes(), 1);
    let event = gateway.reported("account_disconnected", "invalid_grant").await;
    assert_eq!(event["subject"], "ada");
    assert_omits(event, MARK);
    assert_eq!(token_of_call(&rig, &bob).await, bobs);
    let again = connect(&rig, &gateway, "ada").await;
    assert_eq!(token_of_call(&rig, &ada).await, again);
}

#[tokio::test]
async fn another_process_follows_connecting_reconnecting_and_disconnecting() {
    let rig = Rig::start().await;
    let launch = Launch::new(config(vault(&rig), json!({})));
    let [first, second] = [launch.start().await, launch.start().await];
    let ada = second.caller("ada", legacy()).await;
    // Without revocation a token goes on working, so only the store can tell the second gateway.
    rig.state().metadata["revocation_endpoint"].take();
    for _ in 0..2 {
        let header = format!("Bearer {}", connect(&rig, &first, "ada").await);
        until("the new sign-in to be used", async || {
            ada.tools().await;
            ada.run("vault__run", &[]).await.response().await;
            rig.upstream.got("tools/call").last().is_some_and(|call| call.headers["authorization"] == header)
        })
        .await;
    }
    Page::of_caller(&first, "ada").await.press("connect/vault", json!({"action": "disconnect"})).await;
    until_refused(&ada).await;
    assert_eq!(rig.state().access.len(), 2);
}

#[tokio::test]
async fn tokens_go_to_no_other_address_and_work_again_at_their_own() {
    let [rig, other] = [Rig::start().await, Rig::start().await];
    let gateway = Launch::new(config(vault(&rig), json!({}))).start().await;
    let token = connect(&rig, &gateway, "ada").await;
    let ada = gateway.caller("ada", legacy()).await;
    token_of_call(&rig, &ada).await;

    let moved = merged(vault(&rig), json!({"url": other.upstream.upstream()["url"]}));
    other.state().access.insert(token.clone(), String::new());
    gateway.reload(config(moved, json!({}))).await;
    assert!(is_refused(&ada).await);
    assert!(other.upstream.got("tools/call").is_empty());
    gateway.reload(config(vault(&rig), json!({}))).await;
    assert_eq!(token_of_call(&rig, &ada).await, token);
}
