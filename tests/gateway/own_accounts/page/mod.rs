//! The pages at `/account`.

pub mod browser;
mod connecting;
mod safety;
mod signing_in;
mod step;

use serde_json::{Value, json};

use crate::{
    harness::{Gateway, Launch, entry, merged},
    sign_in::flow::BASE,
    upstream_oauth::rig::Rig,
};

/// An upstream for which each person stores a key. Its child exits at once, since these tests do not call it.
fn keyed(name: &str) -> Value {
    json!({
        "name": name, "command": "true", "description": "Customers <b>and</b> deals",
        "caller_secrets": {"api_key": "From Settings > API"}, "env": {"API_KEY": "${caller.secrets.api_key}"},
    })
}

/// A configuration with the static callers `ada` and `bob`.
fn with_tokens(settings: Value) -> Value {
    let clients = ["ada", "bob"].map(|name| entry(name, json!({})));
    merged(json!({"public_url": BASE, "clients": clients, "upstreams": [keyed("crm")]}), settings)
}

/// A gateway whose upstream `vault` has each person sign in at the rig's issuer.
async fn with_vault(rig: &Rig, config: Value) -> Gateway {
    let vault = rig.upstream.with(json!({"oauth": {"per_caller": true}}));
    Launch::new(merged(config, json!({"upstreams": [vault, keyed("crm")]}))).start().await
}
