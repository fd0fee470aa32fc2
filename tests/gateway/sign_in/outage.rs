//! Access tokens at a gateway that cannot read or write its store.

use std::fs;

use serde_json::json;
use tokio::net::TcpListener;

use super::flow::{App, CALLBACK, config, register, start};
use crate::harness::{Endpoint, Launch, Profile, binary, http_client, token, until};

#[tokio::test]
async fn a_gateway_that_has_never_read_the_revoked_grants_admits_no_access_token() {
    let mut settings =
        config(json!({"secret_key": "0123456789abcdef".repeat(3), "auth_token": token("ops")}));
    let mut gateway = start(settings.clone()).await;
    let access = App::new(&gateway).await.sign_in("ada").await.access;
    assert_eq!(gateway.status_for_token(&access).await, 200);
    gateway.stop().await;

    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    settings["redis_url"] = format!("redis://{}", silent.local_addr().unwrap()).into();
    let gateway = gateway.launch.clone().file("portico.yaml", settings.to_string()).listening().await;
    let refusal = gateway.endpoint("/mcp").with_bearer(&access).post(Profile::LEGACY.opening_request()).await;
    assert_eq!(refusal.status(), 503);
    assert!(refusal.headers().contains_key("retry-after"));
    gateway.reported("auth_failed", "which grants are revoked").await;
    assert_eq!(gateway.status_for_token(&token("ops")).await, 200);
}

#[tokio::test]
async fn a_read_only_store_stops_only_signing_in_and_only_while_it_lasts() {
    let mut gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let tokens = app.sign_in("ada").await;
    gateway.stop().await;
    // File modes do not bind root, but SQLite only reads a file whose header has a later write version.
    let path = gateway.launch.path("state/state.db");
    let writable = fs::read(&path).unwrap();
    fs::write(&path, [&writable[..18], &[3], &writable[19..]].concat()).unwrap();

    let gateway = gateway.launch.start().await;
    gateway.logged("nobody can sign in").await;
    let app = App { origin: gateway.url(""), ..app };
    assert_eq!(gateway.status_for_token(&tokens.access).await, 200);
    assert_eq!(app.refresh(&tokens.refresh, json!({})).await.0, 503);
    assert_eq!(register(&gateway, json!({})).await.0, 503);

    fs::write(&path, writable).unwrap();
    until("a refresh", async || app.refresh(&tokens.refresh, json!({})).await.0 == 200).await;
}

#[tokio::test]
async fn a_full_disk_at_the_first_start_stops_only_signing_in() {
    let launch =
        Launch::command(&[]).file("portico.yaml", config(json!({"auth_token": token("ops")})).to_string());
    let gateway = launch.run("sh", &["-c", "ulimit -f 0; exec \"$0\" serve", binary().to_str().unwrap()]);
    let line = gateway.logged("listening on").await;
    let origin = format!("http://{}", line.split('/').nth(2).unwrap());
    assert_eq!(
        Endpoint::new(format!("{origin}/mcp")).with_bearer(&token("ops")).initialize_status().await,
        200
    );
    let registering =
        http_client().post(format!("{origin}/oauth/register")).json(&json!({"redirect_uris": [CALLBACK]}));
    assert_eq!(registering.send().await.unwrap().status(), 503);
}
