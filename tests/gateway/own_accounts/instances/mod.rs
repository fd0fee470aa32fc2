//! Each call goes out as its caller, through an instance that acts as nobody else.

mod children;
mod lists;
mod no_fallback;
mod sessions;
mod signed_in;

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Received, Script, ServerTransport, tool},
    harness::{Client, Gateway, entry, merged, sample},
};

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

fn key_of(caller: &str) -> String {
    format!("key-0123456789-of-{caller}")
}

/// An upstream that is given each caller's key and name.
fn keyed(up: &Fixture, more: Value) -> Value {
    let is_child = up.script.lock().server_transport == ServerTransport::Stdio;
    let values = json!({"KEY": "${caller.secrets.key}", "WHO": "${caller.name}"});
    let place = if is_child { "env" } else { "headers" };
    up.with(merged(json!({"caller_secrets": {"key": "Your key"}, place: values}), more))
}

/// A configuration in which these of `ada`, `bob` and `eve` have the key that is named after someone.
fn team(keys: &[(&str, &str)], upstream: Value) -> Value {
    let client = |name| match keys.iter().find(|(caller, _)| *caller == name) {
        Some((_, owner)) => entry(name, json!({"secrets": {"key": key_of(owner)}})),
        None => entry(name, json!({})),
    };
    json!({"clients": (["ada", "bob", "eve"].map(client)), "upstreams": [upstream]})
}

/// `ada` and `bob` have their keys, and `eve` has none.
const USUAL: &[(&str, &str)] = &[("ada", "ada"), ("bob", "bob")];

fn header(got: &Received, name: &str) -> String {
    got.headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned()
}

/// A server that takes only keys other than `revoked`'s, and lists a tool that is named after the key's owner.
fn guarded() -> Script {
    Script::remote("up").intercepting(|_, got| {
        let key = header(got, "key");
        let Some((_, owner)) = key.split_once("-of-").filter(|(_, owner)| *owner != "revoked") else {
            return Some(StatusCode::UNAUTHORIZED.into_response());
        };
        let list = json!({"jsonrpc": "2.0", "id": got.message["id"], "result": {"tools": [tool(owner)]}});
        (got.message["method"] == "tools/list").then(|| axum::Json(list).into_response())
    })
}

/// The reason for which a call of this tool is refused.
async fn refusal(client: &Client, tool: &str) -> Value {
    let mut response = client.invoke(tool, json!({})).await;
    assert_eq!(response["result"]["isError"], true, "{response}");
    response["result"]["_meta"]["portico/refusal"]["reason"].take()
}

/// The upstream's own tools, without the gateway's for connecting to it.
async fn tools(client: &Client) -> Vec<String> {
    client.tools().await.into_iter().filter(|name| name != "up__connect").collect()
}

async fn is_up(gateway: &Gateway) -> bool {
    sample(&gateway.metrics("ada").await, r#"portico_upstream_up{upstream="up"}"#) == 1.0
}
