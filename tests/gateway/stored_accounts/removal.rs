//! What becomes of a caller's accounts when the caller goes.

use serde_json::{Value, json};

use super::{config, connect, is_refused, keyed, legacy, token_of_call, until_refused, vault};
use crate::{
    fixture::Script,
    harness::{Gateway, Launch, assert_mentions, entry, merged},
    sign_in::flow::{self, App, Page},
    upstream_oauth::rig::Rig,
};

pub fn forget(launch: &Launch, caller: &str) -> Launch {
    let [file, state] = ["portico.yaml", "state"].map(|name| launch.path(name));
    Launch::command(&["forget", caller, "-c", file.to_str().unwrap()]).env("PORTICO_STATE_DIR", state)
}

/// Starts a gateway at which `ada` has this token, or is not a caller.
async fn start_with_ada(launch: &Launch, upstream: &Value, token: Option<&str>) -> Gateway {
    let ada = token.map(|token| json!({"name": "ada", "token": token}));
    let clients: Vec<_> = ada.into_iter().chain([entry("bob", json!({}))]).collect();
    let config = config(upstream.clone(), json!({"clients": clients}));
    launch.clone().file("portico.yaml", config.to_string()).env("PORTICO_LOG_LEVEL", "debug").start().await
}

#[tokio::test]
async fn accounts_outlast_a_new_token_and_a_mistaken_removal_but_not_a_new_caller_of_that_name() {
    let rig = Rig::start().await;
    let upstream = merged(vault(&rig), keyed());
    let launch = Launch::new(config(upstream.clone(), json!({})));
    let mut gateway = launch.start().await;
    Page::of_caller(&gateway, "ada").await.save("vault", "key", "adas-0123456789-key").await;
    let token = connect(&rig, &gateway, "ada").await;
    gateway.stop().await;

    let [rotated, anothers] = ["rotated-0123456789-token", "another-0123456789-token"];
    for (adas, inherits) in [(Some(rotated), true), (None, false), (Some(rotated), true), (None, false)] {
        let mut gateway = start_with_ada(&launch, &upstream, adas).await;
        gateway.logged("has been compared with the callers").await;
        if inherits {
            let ada = gateway.client_with_token(rotated, legacy()).await;
            assert_eq!(token_of_call(&rig, &ada).await, token);
        }
        gateway.stop().await;
    }
    let gateway = start_with_ada(&launch, &upstream, Some(anothers)).await;
    assert!(is_refused(&gateway.client_with_token(anothers, legacy()).await).await);

    // Her own sign-in brings her none of the first one's secrets either.
    let page = Page::default().open(&gateway.url("/account")).await.with_token(anothers).await;
    page.connect("vault").await;
    assert!(is_refused(&gateway.client_with_token(anothers, legacy()).await).await);
}

#[tokio::test]
async fn a_token_that_moves_up_a_list_keeps_its_own_key_and_gets_no_other() {
    let upstream = Script::remote("vault").start().await;
    let settings = json!({"public_url": flow::BASE, "upstreams": [upstream.with(keyed())]});
    let [first, second] = ["first-0123456789-token", "second-0123456789-token"];
    let launch = Launch::new(settings);
    let mut gateway = launch.clone().env("ALLOWED_TOKENS", format!("{first},{second}")).start().await;
    for (token, key) in [(first, "key-of-the-first"), (second, "key-of-the-second")] {
        let page = Page::default().open(&gateway.url("/account")).await.with_token(token).await;
        page.save("vault", "key", key).await;
    }
    gateway.stop().await;

    // The first token's position is the second's now, so that name must delete nothing.
    let refused = forget(&launch, "allowed_tokens-1").env("ALLOWED_TOKENS", second).failure().await;
    assert_mentions(refused, "give `allowed_tokens:` and the first 16 digits");
    let gateway = launch.env("ALLOWED_TOKENS", second).start().await;
    assert!(!is_refused(&gateway.client_with_token(second, legacy()).await).await);
    assert_eq!(upstream.got("tools/call")[0].headers["x-key"], "key-of-the-second");
}

#[tokio::test]
async fn forget_deletes_one_callers_tokens_secrets_and_folders_while_the_gateway_runs() {
    let rig = Rig::start().await;
    let launch = Launch::new(config(merged(vault(&rig), keyed()), json!({})))
        .file("state/children/callers/ada/notes/files/memory", "")
        .file("state/children/callers/bob/notes/files/memory", "");
    let gateway = launch.start().await;
    let mut tokens = Vec::new();
    for name in ["ada", "bob"] {
        Page::of_caller(&gateway, name).await.save("vault", "key", &format!("key-of-{name}")).await;
        tokens.push(connect(&rig, &gateway, name).await);
    }
    let (ada, bob) = gateway.ada_and_bob(legacy()).await;
    token_of_call(&rig, &ada).await;

    let said = forget(&launch, "ada").success().await;
    assert_mentions(said, "Deleted the account and secrets at vault, and revoked its tokens.");
    assert_eq!(Vec::from_iter(rig.state().access.keys()), [&tokens[1]]);
    assert_eq!(rig.state().refresh.len(), 1);
    let has_folder = |name| launch.path(&format!("state/children/callers/{name}")).exists();
    assert_eq!(["ada", "bob"].map(has_folder), [false, true]);
    until_refused(&ada).await;
    assert_eq!(token_of_call(&rig, &bob).await, tokens[1]);
    assert_mentions(forget(&launch, "ada").failure().await, "nothing is stored for `ada`");
}

#[tokio::test]
async fn forget_reaches_a_user_and_an_upstream_that_have_left_the_config() {
    let rig = Rig::start().await;
    let launch = Launch::new(flow::config(json!({"upstreams": [vault(&rig)]})));
    let mut gateway = launch.start().await;
    let page = Page::default().open(&gateway.url("/account")).await.with_password("ada").await;
    page.connect("vault").await;
    App::new(&gateway).await.sign_in("ada").await;
    gateway.stop().await;
    assert_eq!(rig.state().refresh.len(), 1);

    let launch = launch.file("portico.yaml", flow::config(json!({"login": {"users": []}})).to_string());
    let said = forget(&launch, "user:ADA").success().await;
    assert_eq!(said.trim(), "Revoked 1 grant.\nDeleted the account at vault, and revoked its tokens.");
    assert!(rig.state().refresh.is_empty());
}

#[tokio::test]
async fn a_removal_counts_even_while_the_upstream_is_switched_off() {
    let upstream = Script::remote("vault").start().await.with(keyed());
    let launch = Launch::new(config(upstream.clone(), json!({})));
    let mut gateway = launch.start().await;
    Page::of_caller(&gateway, "ada").await.save("vault", "key", "adas-0123456789-key").await;
    gateway.stop().await;

    let mut gateway =
        start_with_ada(&launch, &merged(upstream.clone(), json!({"enabled": false})), None).await;
    gateway.logged("has been compared with the callers").await;
    gateway.stop().await;

    let anothers = "another-0123456789-token";
    let gateway = start_with_ada(&launch, &upstream, Some(anothers)).await;
    let page = Page::default().open(&gateway.url("/account")).await.with_token(anothers).await;
    assert_eq!(page.badge("vault"), "Not connected");
}
