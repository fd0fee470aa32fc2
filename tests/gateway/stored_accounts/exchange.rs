//! `grant: token_exchange`.

use axum::{Json, response::IntoResponse};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use super::{database, modern, newest_token, removal::forget, token_of_call};
use crate::{
    fixture::Issuer,
    harness::{Launch, assert_has, assert_mentions, assert_omits, entry, until},
    upstream_oauth::rig::{MARK, Rig, SECRET},
};

/// A gateway whose callers come from `issuer`, and which trades their tokens at the rig's.
fn launch(rig: &Rig, issuer: &Issuer) -> Launch {
    let oauth = json!({
        "grant": "token_exchange", "issuer": rig.state().metadata["issuer"], "scopes": ["read"],
        "client_id": "robot", "client_secret": SECRET, "authorize_params": {"audience": "vault"},
    });
    let clients = [entry("ci", json!({})), json!({"name": "people", "claims": {"sub": ["ada", "bob"]}})];
    issuer.trusted(
        json!({}),
        json!({"clients": clients, "upstreams": [rig.upstream.with(json!({"oauth": oauth}))]}),
    )
}

fn exchanges(rig: &Rig) -> Vec<Value> {
    rig.issuer.requests.all().into_iter().map(|form| json!(form)).collect()
}

#[tokio::test]
async fn each_callers_token_is_traded_once_for_all_calls_and_gateways() {
    let (rig, issuer) = (Rig::start().await, Issuer::start().await);
    let launch = launch(&rig, &issuer);
    let gateways = [launch.start().await, launch.start().await];
    for (count, name) in [(1, "ada"), (2, "bob")] {
        let subject = issuer.token(json!({"sub": name}));
        let clients = gateways.iter().map(|gateway| gateway.client_with_token(&subject, modern()));
        let clients = join_all(clients).await;
        let used = join_all(clients.iter().cycle().take(8).map(|client| token_of_call(&rig, client))).await;
        assert_eq!(used, vec![newest_token(&rig); 8]);
        assert_eq!(exchanges(&rig).len(), count);
        let expected = json!({
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange", "subject_token": subject,
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "resource": rig.upstream.upstream()["url"], "audience": "vault", "scope": "read",
        });
        assert_has(&exchanges(&rig)[count - 1], expected);
    }
    assert_omits(database(&launch), MARK);
}

#[tokio::test]
async fn a_token_that_expires_is_replaced_by_trading_the_callers_latest() {
    let (rig, issuer) = (Rig::start().await, Issuer::start().await);
    let gateway = launch(&rig, &issuer).start().await;
    rig.state().extras = json!({"expires_in": 2});
    let early = gateway.client_with_token(&issuer.token(json!({"jti": "1"})), modern()).await;
    token_of_call(&rig, &early).await;

    let latest = issuer.token(json!({"jti": "2"}));
    let client = gateway.client_with_token(&latest, modern()).await;
    // The upstream would take the first token for ever, so only the clock can cause this.
    until("another exchange", async || {
        token_of_call(&rig, &client).await;
        exchanges(&rig).last().unwrap()["subject_token"] == latest
    })
    .await;
    assert_eq!(rig.refreshes(), 0);
}

#[tokio::test]
async fn without_an_exchange_nothing_is_sent() {
    let (rig, issuer) = (Rig::start().await, Issuer::start().await);
    let gateway = launch(&rig, &issuer).start().await;
    let ada = gateway.client_with_token(&issuer.token(json!({})), modern()).await;
    token_of_call(&rig, &ada).await;
    rig.state().access.clear();
    rig.state().token_override =
        Some(|| (StatusCode::BAD_REQUEST, Json(json!({"error": "access_denied"}))).into_response());
    let refused = ada.run("vault__run", &[]).await.result().await;
    assert_eq!(refused["_meta"]["portico/refusal"]["reason"], "needs_identity");
    assert_mentions(refused, "access_denied");

    let ci = gateway.caller("ci", modern()).await;
    for tool in ci.tools().await {
        assert_omits(ci.run(&tool, &[]).await.response().await, "access_denied");
    }
    // Only ada's first call, and the one that found her token refused, have reached the upstream.
    assert_eq!((rig.upstream.got("tools/call").len(), exchanges(&rig).len()), (2, 2));
}

#[tokio::test]
async fn forget_ends_the_session_that_an_exchanged_token_opened() {
    let (rig, issuer) = (Rig::start().await, Issuer::start().await);
    let launch = launch(&rig, &issuer);
    let gateway = launch.start().await;
    token_of_call(&rig, &gateway.client_with_token(&issuer.token(json!({})), modern()).await).await;
    assert_mentions(forget(&launch, "oauth:ada").success().await, "Deleted the account at vault");
    gateway.logged("retiring a caller's instance").await;
}
