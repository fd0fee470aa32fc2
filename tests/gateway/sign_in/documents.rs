//! Clients that are known by a metadata document. Every address here is this test's own, on loopback.

use std::sync::Arc;

use axum::{Router, response::IntoResponse};
use http::{StatusCode, Uri};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::flow::{App, CALLBACK, config, user};
use crate::{
    fixture::{Authority, serve},
    harness::{Gateway, Launch, Record, merged},
};

struct Publisher {
    port: u16,
    asked: Record<String>,
    gateway: Gateway,
    _serving: AbortOnDropHandle<()>,
}

impl Publisher {
    async fn start(trusted: &[&str]) -> Self {
        let authority = Authority::new();
        let asked = Record::default();
        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").await.unwrap());
        let port = listener.local_addr().unwrap().port();
        let record = asked.clone();
        let handler = async move |uri: Uri| {
            record.push(uri.path().to_owned());
            let changes = match uri.path() {
                "/moved" => return (StatusCode::FOUND, [("location", "/good")]).into_response(),
                "/stalled" => std::future::pending().await,
                "/large" => json!({"logo_uri": "x".repeat(20_000)}),
                "/borrowed" => json!({"client_id": "https://claude.ai/client"}),
                "/secretive" => json!({"token_endpoint_auth_method": "client_secret_post"}),
                "/scripted" => json!({"redirect_uris": [CALLBACK, "javascript:alert(1)"]}),
                _ => json!({}),
            };
            let id = format!("https://localhost:{port}{}", uri.path());
            merged(json!({"client_id": id, "client_name": "Notes", "redirect_uris": [CALLBACK]}), changes)
                .to_string()
                .into_response()
        };
        let serving = serve(
            listener,
            Router::new().fallback(handler),
            Some(authority.acceptor("localhost", "http/1.1")),
        );
        let login = json!({"users": [user("ada", json!({}))], "trusted_client_hosts": trusted});
        let launch = Launch::new(config(json!({"login": login}))).trusting(&authority);
        Self {
            port,
            asked,
            _serving: AbortOnDropHandle::new(tokio::spawn(serving)),
            gateway: launch.start().await,
        }
    }

    fn app(&self, host: &str, path: &str) -> App {
        App { origin: self.gateway.url(""), id: format!("https://{host}:{}{path}", self.port) }
    }
}

#[tokio::test]
async fn a_document_at_a_private_address_is_never_asked_for() {
    let publisher = Publisher::start(&[]).await;
    for host in ["localhost", "127.0.0.1", "[::ffff:7f00:1]"] {
        let app = publisher.app(host, "/good");
        app.authorize(json!({})).await.assert_says(400, "cannot be fetched");
        publisher
            .gateway
            .reported("auth_failed", &format!("{} was refused: its host is not at a public address", app.id))
            .await;
    }
    assert!(publisher.asked.all().is_empty());
}

#[tokio::test]
async fn a_document_stands_in_for_registration_and_is_fetched_once() {
    let publisher = Publisher::start(&["localhost"]).await;
    let app = publisher.app("localhost", "/good");
    app.authorize(json!({})).await.assert_says(200, "published at <strong>localhost</strong>");
    app.authorize(json!({"redirect_uri": "https://evil.example/"}))
        .await
        .assert_says(400, "not one that the client");
    let tokens = app.sign_in("ada").await;
    assert_eq!(publisher.gateway.status_for_token(&tokens.access).await, 200);
    assert_eq!(app.refresh(&tokens.refresh, json!({})).await.0, 200);
    assert_eq!(publisher.asked.all(), ["/good"]);
}

#[tokio::test]
async fn a_document_must_be_prompt_small_in_its_place_and_about_itself() {
    let publisher = Publisher::start(&["localhost"]).await;
    let refuses = async |path, words| {
        publisher.app("localhost", path).authorize(json!({})).await.assert_says(400, words)
    };
    for (path, cause) in [("/moved", "HTTP 302"), ("/large", "over 16384 bytes"), ("/stalled", "within 5s")] {
        refuses(path, "cannot be fetched").await;
        publisher.gateway.reported("auth_failed", cause).await;
    }
    refuses("/borrowed", "another client_id").await;
    refuses("/secretive", "hold no secret").await;
    refuses("/scripted", "A redirect URI must").await;
    assert!(!publisher.asked.all().contains(&"/good".to_owned()));
}

#[tokio::test]
async fn a_flood_of_new_documents_is_refused_without_shutting_out_one_that_is_in_use() {
    let mut publisher = Publisher::start(&["localhost"]).await;
    publisher.app("localhost", "/good").sign_in("ada").await;
    // A restart forgets the document itself.
    publisher.gateway.stop().await;
    publisher.gateway = publisher.gateway.launch.start().await;
    let flood = publisher.app("127.0.0.1", "/flood");
    let mut tries = 0;
    while flood.authorize(json!({})).await.status != 429 {
        tries += 1;
        assert!(tries < 500, "there is no limit");
    }
    publisher.app("localhost", "/good").authorize(json!({})).await.assert_says(200, "Notes");
}
