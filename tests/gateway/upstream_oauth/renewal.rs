//! Getting the next token, with a refresh token that works once.

use std::fs;

use axum::response::{IntoResponse, Redirect};
use futures_util::future::join_all;
use http::StatusCode;
use rustix::process::Signal;
use serde_json::json;

use super::{ADVICE, assert_needs_sign_in, failure, rig::Rig};
use crate::harness::{Client, Gateway, Profile, assert_mentions, until};

async fn signed_in() -> (Rig, Gateway, Client) {
    let rig = Rig::start().await;
    rig.sign_in().await;
    let (gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    (rig, gateway, client)
}

#[tokio::test]
async fn calls_at_two_gateways_share_one_refresh_which_is_stored_before_use() {
    let (rig, first, one) = signed_in().await;
    let (second, other) = rig.command(&["serve"]).connect(Profile::MODERN).await;
    let response_gate = rig.issuer.response_gate.write().await;
    rig.state().access.clear();
    let calls = join_all([&one, &other].repeat(5).into_iter().map(|client| client.call("vault__run")));
    tokio::join!(calls, async {
        rig.upstream.wait_for(10, "tools/call").await;
        drop(response_gate);
    });
    assert_eq!((rig.refreshes(), rig.upstream.got("tools/call").len()), (1, 20));

    [first, second].iter().for_each(|gateway| gateway.signal(Signal::KILL));
    rig.state().access.clear();
    rig.command(&["call", "vault__run"]).success().await;
    assert_eq!(rig.refreshes(), 2);
}

#[tokio::test]
async fn a_token_whose_time_is_up_is_renewed_once_without_a_refusal() {
    let rig = Rig::start().await;
    rig.state().extras = json!({"expires_in": "1"});
    rig.sign_in().await;
    rig.state().extras = json!({});
    let (_gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    // The upstream would take the first token for ever, so only the clock can cause this.
    until("a refresh", async || {
        join_all([0; 5].map(|_| client.call("vault__run"))).await;
        rig.refreshes() > 0
    })
    .await;
    let newest = format!("Bearer {}", rig.state().access.keys().max().unwrap());
    until("the new token to be used", async || {
        client.call("vault__run").await;
        rig.upstream.got("tools/call").pop().unwrap().headers["authorization"] == newest
    })
    .await;
    assert_eq!(rig.refreshes(), 1);
}

#[tokio::test]
async fn neither_a_cancelled_call_nor_a_shutdown_abandons_a_refresh() {
    let (rig, mut gateway, client) = signed_in().await;
    let response_gate = rig.issuer.response_gate.write().await;
    rig.state().access.clear();
    let call = client.run("vault__run", &[]).await;
    until("the refresh", async || rig.refreshes() == 1).await;
    call.cancel().await;
    gateway.journaled(1).await;
    gateway.signal(Signal::TERM);
    gateway.logged("stopping").await;
    drop(response_gate);
    assert!(gateway.exited().await.success());
    rig.command(&["call", "vault__run"]).success().await;
    assert_eq!(rig.refreshes(), 1);
}

#[tokio::test]
async fn tokens_that_the_store_will_not_take_are_used_and_stored_later() {
    let (rig, gateway, client) = signed_in().await;
    let response_gate = rig.issuer.response_gate.write().await;
    rig.state().access.clear();
    // SQLite cannot write while a folder has the name of its journal.
    let obstacle = rig.portico.path("state/state.db-journal");
    tokio::join!(client.call("vault__run"), async {
        until("the refresh", async || rig.refreshes() == 1).await;
        fs::create_dir(&obstacle).unwrap();
        drop(response_gate);
    });
    gateway.logged("in memory alone").await;
    client.call("vault__run").await;

    let state = || fs::read(rig.portico.path("state/state.db")).unwrap();
    let before = state();
    fs::remove_dir(obstacle).unwrap();
    until("the tokens to be stored", async || state() != before).await;
    rig.command(&["call", "vault__run"]).success().await;
    assert_eq!(rig.refreshes(), 1);
}

#[tokio::test]
async fn an_issuer_in_trouble_signs_nobody_out() {
    let (rig, gateway, client) = signed_in().await;
    rig.state().token_override = Some(|| StatusCode::BAD_GATEWAY.into_response());
    rig.state().access.clear();
    let error = failure(&client).await;
    assert_mentions(&error["message"], "cannot get a token: the issuer said HTTP 502");
    assert_eq!(error["data"], json!({"reason": "upstream_unavailable", "retryable": true}));
    gateway.reported("issuer_unavailable", "HTTP 502").await;

    // If the redirect were followed, it would lead to a 404.
    rig.state().token_override = Some(|| Redirect::temporary("/elsewhere").into_response());
    assert_mentions(rig.command(&["doctor"]).failure().await, "the issuer said HTTP 307");
    rig.state().token_override = None;
    until("the recovery", async || client.invoke("vault__run", json!({})).await["result"].is_object()).await;
}

#[tokio::test]
async fn a_dead_refresh_token_is_tried_once_and_then_asks_for_a_login() {
    let (rig, gateway, client) = signed_in().await;
    rig.state().access.clear();
    rig.state().refresh.clear();
    assert_needs_sign_in(&client).await;
    gateway.reported("upstream_needs_sign_in", "invalid_grant").await;
    assert_needs_sign_in(&client).await;
    assert_mentions(rig.command(&["doctor"]).failure().await, ADVICE);
    assert_eq!((rig.refreshes(), client.tools().await), (1, vec!["vault__run".into()]));
    rig.sign_in().await;
    client.call("vault__run").await;
}

#[tokio::test]
async fn a_refresh_token_that_is_not_replaced_is_kept() {
    let (rig, _gateway, client) = signed_in().await;
    let refresh_tokens = rig.state().refresh.clone();
    rig.state().extras = json!({"refresh_token": null});
    for _ in 0..2 {
        rig.state().access.clear();
        rig.state().refresh = refresh_tokens.clone();
        client.call("vault__run").await;
    }
    assert_eq!(rig.refreshes(), 2);
}

#[tokio::test]
async fn without_a_refresh_token_a_refusal_asks_for_a_login_and_loses_nothing() {
    let rig = Rig::start().await;
    rig.state().extras = json!({"refresh_token": null, "expires_in": null});
    rig.sign_in().await;
    let (gateway, client) = rig.command(&["serve"]).connect(Profile::LEGACY).await;
    rig.state().refuses_all = true;
    assert_needs_sign_in(&client).await;
    gateway.reported("upstream_needs_sign_in", "no refresh token").await;
    rig.state().refuses_all = false;
    client.call("vault__run").await;
}

#[tokio::test]
async fn an_upstream_that_refuses_new_tokens_does_not_cause_a_refresh_for_each_call() {
    let (rig, _gateway, client) = signed_in().await;
    rig.state().refuses_all = true;
    for _ in 0..20 {
        assert_mentions(failure(&client).await, "refused the gateway's token (HTTP 401");
    }
    assert!((1..10).contains(&rig.refreshes()), "{}", rig.refreshes());
}
