//! What a caller is told when a call lacks their account, and what the operator sees of accounts.

mod admin;
mod connect_tool;
mod elicitation;
mod links;
mod wrong_keys;

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script},
    harness::{Gateway, Profile, entry, merged, text_of},
    sign_in::flow::Page,
};

const KEY: &str = "key-0123456789-of-a-person";

/// Clients that declare no elicitation, as Claude.ai does.
fn plain_clients() -> [Profile; 2] {
    Profile::BOTH.map(|profile| profile.declaring("{}"))
}

/// A server that lists nothing without the key.
fn guarded(script: Script) -> Script {
    script.intercepting(|_, got| {
        got.headers
            .get("x-key")
            .is_none_or(|key| key != KEY)
            .then(|| StatusCode::UNAUTHORIZED.into_response())
    })
}

fn keyed(up: &Fixture) -> Value {
    up.with(json!({"caller_secrets": {"key": "Your key"}, "headers": {"X-Key": "${caller.secrets.key}"}}))
}

/// A gateway for `ada` and `bob`, neither of whom has stored a key.
async fn gateway_of(up: &Fixture, settings: Value) -> Gateway {
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    Gateway::start(merged(json!({"clients": clients, "upstreams": [keyed(up)]}), settings)).await
}

async fn store_key(gateway: &Gateway, caller: &str) {
    assert_eq!(Page::of_caller(gateway, caller).await.save("up", "key", KEY).await.badge("up"), "Connected");
}

/// The link in a tool's result, which must be a refusal for want of an account.
#[track_caller]
fn link_in(result: &Value) -> String {
    let refusal = &result["_meta"]["portico/refusal"];
    assert_eq!((&result["isError"], &refusal["reason"]), (&json!(true), &json!("needs_account")), "{result}");
    let link = refusal["url"].as_str().unwrap();
    assert!(text_of(result).ends_with(&format!(" {link}")), "{result}");
    link.to_owned()
}
