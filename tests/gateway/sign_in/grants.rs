//! Staying signed in, and ceasing to be.

use futures_util::{StreamExt, future::join_all};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::flow::{App, Tokens, assert_refused, claims_of, config, outcome, start, user};
use crate::{
    fixture::Script,
    harness::{Gateway, Launch, Profile, assert_has, assert_mentions, assert_omits, until, within},
};

async fn is_cut_off(gateway: &Gateway, app: &App, tokens: &Tokens) {
    assert_refused(app.refresh(&tokens.refresh, json!({})).await, "invalid_grant");
    until("the access token to be refused", async || gateway.status_for_token(&tokens.access).await == 401)
        .await;
}

fn grants(gateway: &Gateway, arguments: &[&str]) -> Launch {
    let file = gateway.launch.path("portico.yaml");
    Launch::command(&["grants", "-c", file.to_str().unwrap()])
        .args(arguments)
        .env("PORTICO_STATE_DIR", gateway.launch.path("state"))
}

#[tokio::test]
async fn refreshes_at_once_all_succeed_and_later_reuse_revokes_the_grant() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let first = app.sign_in("ada").await;
    assert_refused(App::new(&gateway).await.refresh(&first.refresh, json!({})).await, "invalid_grant");
    assert_refused(app.refresh("made.up", json!({})).await, "invalid_grant");

    let mut all: Vec<Tokens> = join_all((0..5).map(|_| app.refresh(&first.refresh, json!({}))))
        .await
        .into_iter()
        .map(Tokens::from)
        .collect();
    let mut latest = all.pop().unwrap();
    assert!(latest.refresh != first.refresh && all.iter().all(|tokens| tokens.refresh == latest.refresh));
    // The grace is for eight tokens at most, however quickly they come.
    for _ in 0..8 {
        latest = app.refresh(&latest.refresh, json!({})).await.into();
    }
    assert_eq!(gateway.status_for_token(&latest.access).await, 200);
    assert_refused(app.refresh(&first.refresh, json!({})).await, "invalid_grant");
    is_cut_off(&gateway, &app, &latest).await;
    gateway.reported("grant_revoked", "used again").await;
}

#[tokio::test]
async fn a_client_revokes_its_own_grant_with_either_token_and_no_other() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let stranger = App::new(&gateway).await;
    let revoke = async |app: &App, token: &str| {
        assert_eq!(outcome(app.post("revoke", json!({"token": token}), json!({}))).await.0, 200)
    };
    for by_access_token in [true, false] {
        let tokens = app.sign_in("ada").await;
        let token = if by_access_token { &tokens.access } else { &tokens.refresh };
        revoke(&stranger, token).await;
        revoke(&app, claims_of(&tokens.access)["sid"].as_str().unwrap()).await;
        let renewed = Tokens::from(app.refresh(&tokens.refresh, json!({})).await);
        revoke(&app, token).await;
        is_cut_off(&gateway, &app, &renewed).await;
    }
}

#[tokio::test]
async fn the_command_lists_and_revokes_and_the_grants_streams_end() {
    let mut gateway = start(json!({})).await;
    assert_eq!(grants(&gateway, &[]).success().await, "Nobody is signed in.\n");
    let app = App::register(&gateway, json!({"client_name": "Notes\u{1b}[2J"})).await;
    let ada = app.sign_in("ada").await;
    let second = app.sign_in("ada").await;
    let bob = app.sign_in("bob").await;
    let listed: Value = serde_json::from_str(&grants(&gateway, &["--json"]).success().await).unwrap();
    assert_has(
        &listed[0],
        json!({"caller": "user:bob", "client_id": app.id, "id": claims_of(&bob.access)["sid"], "suspended": null}),
    );
    let table = grants(&gateway, &[]).success().await;
    assert_eq!(table.lines().count(), 4);
    assert_omits(&table, "\u{1b}");

    let stream = gateway.client_with_token(&bob.access, Profile::LEGACY).await.endpoint().stream().await;
    assert_eq!(
        grants(&gateway, &["--revoke", listed[0]["id"].as_str().unwrap()]).success().await,
        "Revoked 1 grant.\n"
    );
    within("the stream to end", stream.count()).await;
    is_cut_off(&gateway, &app, &bob).await;
    assert_eq!(gateway.status_for_token(&ada.access).await, 200);
    assert_mentions(
        grants(&gateway, &["--revoke", "user:bob"]).failure().await,
        "no grant has that id or caller",
    );

    // What is revoked while the gateway is down is refused from its first request on.
    let code = app.code("ada", json!({})).await;
    gateway.stop().await;
    assert_eq!(grants(&gateway, &["--revoke", "user:ADA"]).success().await, "Revoked 2 grants.\n");
    let gateway = gateway.launch.listening().await;
    assert_eq!(
        [gateway.status_for_token(&ada.access).await, gateway.status_for_token(&second.access).await],
        [401; 2]
    );
    assert_refused(App { origin: gateway.url(""), ..app }.redeem(&code, json!({})).await, "invalid_grant");
}

#[tokio::test]
async fn a_removed_user_or_an_old_password_is_cut_off_and_a_new_policy_applies_at_once() {
    let users = ["ada", "bob", "eve", "kit"].map(|name| user(name, json!({})));
    let upstream = Script::child("up").start().await;
    let settings = |users| json!({"login": {"users": users}, "upstreams": [upstream.upstream()]});
    let gateway = start(settings(json!(users))).await;
    let app = App::new(&gateway).await;
    let [ada, bob, eve, kit] = [
        app.sign_in("ada").await,
        app.sign_in("bob").await,
        app.sign_in("eve").await,
        app.sign_in("kit").await,
    ];
    let stream = gateway.client_with_token(&bob.access, Profile::LEGACY).await.endpoint().stream().await;

    let untouched = gateway.client_with_token(&ada.access, Profile::LEGACY).await;

    let mut regrouped = users[3].clone();
    regrouped["claims"] = json!({"groups": "guests"});
    let mut changed = config(settings(json!([users[0], user("eve", json!({})), regrouped])));
    changed["upstreams"][0]["prefix"] = "renamed".into();
    assert_mentions(gateway.reload(changed).await, "config_reloaded");
    within("the stream to end", stream.count()).await;
    untouched.notified("notifications/tools/list_changed").await;
    is_cut_off(&gateway, &app, &bob).await;
    is_cut_off(&gateway, &app, &eve).await;
    assert_eq!(
        [gateway.status_for_token(&ada.access).await, gateway.status_for_token(&kit.access).await],
        [200, 401]
    );
    assert_eq!(
        gateway.status_for_token(&Tokens::from(app.refresh(&kit.refresh, json!({})).await).access).await,
        200
    );
    assert_mentions(grants(&gateway, &[]).success().await, "the user has been removed");
}

#[tokio::test]
async fn a_kill_signs_nobody_out_even_halfway_through_signing_in() {
    let mut gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let tokens = Tokens::from(app.refresh(&app.sign_in("ada").await.refresh, json!({})).await);
    let code = app.code("bob", json!({})).await;
    let mut page = app.authorize(json!({})).await;
    gateway.signal(Signal::KILL);
    gateway.exited().await;

    let gateway = gateway.launch.start().await;
    let app = App { origin: gateway.url(""), ..app };
    assert_eq!(gateway.status_for_token(&tokens.access).await, 200);
    assert_eq!(
        [app.refresh(&tokens.refresh, json!({})).await.0, app.redeem(&code, json!({})).await.0],
        [200; 2]
    );
    page.url = app.authorization_url(json!({}));
    assert!(page.sign_in("ada", super::flow::PASSWORD).await.answer().contains_key("code"));
}

#[tokio::test]
async fn a_store_that_cannot_be_used_stops_the_start() {
    let launch = Launch::new(config(json!({})))
        .file("state/state.db", "this is not a database, though it is long enough to be");
    assert_mentions(launch.failure().await, "state.db: file is not a database");
}
