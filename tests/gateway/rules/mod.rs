//! `rules`: conditions on a call, and the people and services that they ask.

mod approving;
mod arguments;
mod commands;
mod confirming;
mod deciding;
mod notify;
mod service;
mod webhook;

use serde_json::{Value, json};

use crate::{
    fixture::Fixture,
    harness::{Client, Gateway, Launch, Profile, entry, merged, text_of},
    sign_in::flow::Page,
};

/// A client that declares no elicitation, as Claude.ai does.
fn plain() -> Profile {
    Profile::LEGACY.declaring("{}")
}

/// A configuration with these rules, for the callers `ada`, `bob` and `eve`.
fn config(up: &Fixture, rules: Value) -> Value {
    let clients = ["ada", "bob", "eve"].map(|name| entry(name, json!({})));
    json!({"clients": clients, "rules": rules, "upstreams": [up.upstream()]})
}

async fn start(up: &Fixture, rules: Value, settings: Value) -> Gateway {
    Launch::new(merged(config(up, rules), settings)).start().await
}

/// The result of a call of `up__run`.
async fn run(client: &Client, arguments: Value) -> Value {
    client.result("tools/call", json!({"name": "up__run", "arguments": arguments})).await
}

#[track_caller]
fn assert_ran(result: &Value) {
    assert_eq!(text_of(result), "up");
}

/// The data of a refusal, which must have this reason.
#[track_caller]
fn refusal<'a>(result: &'a Value, reason: &str) -> &'a Value {
    let refusal = &result["_meta"]["portico/refusal"];
    assert_eq!((&result["isError"], &refusal["reason"]), (&json!(true), &json!(reason)), "{result}");
    refusal
}

/// The text of a refusal by a rule.
#[track_caller]
fn stopped(result: &Value) -> &str {
    refusal(result, "rule");
    text_of(result)
}

/// The id of the request that a call has left.
#[track_caller]
fn request_in(result: &Value, reason: &str) -> String {
    refusal(result, reason)["request"].as_str().unwrap().to_owned()
}

impl Page {
    /// The page of a request, in a new browser in which this caller has signed in.
    async fn of_request(gateway: &Gateway, caller: &str, id: &str) -> Self {
        Self::of_caller(gateway, caller).await.open(&gateway.url(&format!("/account/requests/{id}"))).await
    }

    /// Sends the form of a request's page, whichever buttons that has.
    async fn answer_request(&self, answer: &str) -> Self {
        let id = self.url.rsplit('/').next().unwrap();
        self.press(&format!("requests/{id}"), json!({"answer": answer})).await
    }
}
