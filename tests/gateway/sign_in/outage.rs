//! Access tokens at a gateway that cannot read its store.

use serde_json::json;
use tokio::net::TcpListener;

use super::flow::{App, config, start};
use crate::harness::{Profile, token};

#[tokio::test]
async fn a_gateway_that_has_never_read_the_revoked_grants_admits_no_access_token() {
    let mut settings =
        config(json!({"secret_key": "0123456789abcdef".repeat(3), "auth_token": token("ops")}));
    let mut gateway = start(settings.clone()).await;
    let access = App::new(&gateway).await.sign_in("ada").await.access;
    assert_eq!(gateway.admits(&access).await, 200);
    gateway.stop().await;

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    settings["redis_url"] = format!("redis://{}", silent.local_addr().unwrap()).into();
    let gateway = gateway.launch.clone().file("portico.yaml", settings.to_string()).listening().await;
    let refusal = gateway.endpoint("/mcp").bearing(&access).post(Profile::LEGACY.greeting()).await;
    assert_eq!(refusal.status(), 503);
    assert!(refusal.headers().contains_key("retry-after"));
    gateway.reported("auth_failed", "which grants are revoked").await;
    assert_eq!(gateway.admits(&token("ops")).await, 200);
}
