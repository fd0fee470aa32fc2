//! Reaching servers through what stands in between: proxies, balancers, CDNs and private certificates.
//!
//! A host under `.invalid` is known only to the test's proxy. `0.0.0.0` reaches this machine without being
//! loopback, so it shows whether a request went through the proxy or around it.

mod balancers;
mod certificates;
mod connections;
pub mod middlebox;
mod proxies;
pub mod proxy;
mod responses;

use serde_json::{Value, json};

use crate::{
    fixture::Received,
    harness::{Gateway, Profile},
};

fn is_call(received: &Received) -> bool {
    received.message["method"] == "tools/call"
}

/// The response to a request, with this text as its result.
fn answer(request: &Value, text: &str) -> String {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": {"content": [{"type": "text", "text": text}]}})
        .to_string()
}

/// The message of the error that a call to `up__run` ends in.
async fn call_error(gateway: &Gateway) -> String {
    let error = gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.error().await;
    error["message"].as_str().unwrap().to_owned()
}

async fn assert_works(gateway: &Gateway) {
    assert_eq!(gateway.client(Profile::LEGACY).await.call("up__run").await["upstream"], "up");
}
