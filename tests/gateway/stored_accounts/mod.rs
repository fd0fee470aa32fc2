//! What is stored for each caller: tokens, secrets and exchanged tokens, and how they go.

mod exchange;
mod redaction;
mod removal;
mod tokens;

use std::fs;

use serde_json::{Value, json};

use crate::{
    fixture::Step,
    harness::{Client, Gateway, Launch, Profile, entry, merged, until},
    sign_in::flow::{BASE, Page},
    upstream_oauth::rig::Rig,
};

/// Clients without elicitation, to which a refusal is a result.
fn legacy() -> Profile {
    Profile::LEGACY.declaring("{}")
}

fn modern() -> Profile {
    Profile::MODERN.declaring("{}")
}

/// A configuration with the static callers `ada` and `bob`, and this upstream.
fn config(upstream: Value, settings: Value) -> Value {
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    merged(json!({"public_url": BASE, "clients": clients, "upstreams": [upstream]}), settings)
}

/// The rig's upstream, at which each caller signs in.
fn vault(rig: &Rig) -> Value {
    rig.upstream.with(json!({"oauth": {"per_caller": true}}))
}

/// The settings of an upstream that gets each caller's own key.
fn keyed() -> Value {
    json!({"caller_secrets": {"key": "Your key"}, "headers": {"X-Key": "${caller.secrets.key}"}})
}

fn newest_token(rig: &Rig) -> String {
    rig.state().access.keys().max().unwrap().clone()
}

/// Connects a static caller to `vault`, and returns the access token that they got.
async fn connect(rig: &Rig, gateway: &Gateway, caller: &str) -> String {
    assert_eq!(Page::of_caller(gateway, caller).await.connect("vault").await.badge("vault"), "Connected");
    newest_token(rig)
}

/// Makes a call, and returns the token that it came with.
async fn token_of_call(rig: &Rig, client: &Client) -> String {
    assert!(!is_refused(client).await);
    let call = rig.upstream.got("tools/call").pop().unwrap();
    call.headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap().to_owned()
}

/// Whether a call is refused for want of an account. Any other failure fails the test.
async fn is_refused(client: &Client) -> bool {
    // `connect` stands for the tools while none is known.
    if !client.tools().await.contains(&"vault__run".into()) {
        return true;
    }
    let result = client.run("vault__run", &[Step::say("done")]).await.result().await;
    let is_refused = result["_meta"]["portico/refusal"]["reason"] == "needs_account";
    assert_eq!(result["isError"] == true, is_refused, "{result}");
    is_refused
}

/// Calls until one is refused. A call that is under way as the account goes may fail in another way.
async fn until_refused(client: &Client) {
    until("a refusal", async || {
        let response = client.run("vault__run", &[]).await.response().await;
        response["result"]["_meta"]["portico/refusal"]["reason"] == "needs_account"
    })
    .await;
}

fn database(launch: &Launch) -> String {
    String::from_utf8_lossy(&fs::read(launch.path("state/state.db")).unwrap()).into_owned()
}
