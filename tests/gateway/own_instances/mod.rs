//! `instance: auto` with several callers: each has its own child, or its own session at a remote upstream.

mod children;
mod many_callers;
mod reloading;
mod sessions;

use serde_json::{Value, json};

use crate::harness::{Client, Gateway, entry, is_running, sample, until};

/// A configuration with these unrestricted callers.
fn team(callers: &[&str], upstream: Value) -> Value {
    let clients: Vec<_> = callers.iter().map(|name| entry(name, json!({}))).collect();
    json!({"clients": clients, "upstreams": [upstream]})
}

/// The child that takes this client's calls.
async fn pid_of(client: &Client) -> i32 {
    serde_json::from_value(client.call("up__run").await["pid"].take()).unwrap()
}

async fn stopped(pid: i32) {
    until("a child to stop", async || !is_running(pid)).await;
}

/// One of the upstream's metrics. `labels` are those that follow its name.
async fn metric(gateway: &Gateway, name: &str, labels: &str) -> f64 {
    sample(&gateway.metrics("ada").await, &format!(r#"portico_upstream_{name}{{upstream="up"{labels}}}"#))
}

fn tools_changed() -> Value {
    json!({"method": "notifications/tools/list_changed"})
}
