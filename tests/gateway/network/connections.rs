//! Connections that are used again, and that a server closes just then.

use axum::response::IntoResponse;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::middlebox::{Middlebox, header, pass_on, read_head};
use crate::{
    fixture::{Authority, Issuer, Script},
    harness::{Launch, Profile, Record, entry},
};

/// A middlebox that closes a connection on reading its second request, and records those requests.
async fn closing_on_reuse(
    tls: Option<tokio_rustls::TlsAcceptor>,
    target: std::net::SocketAddr,
) -> (Middlebox, Record<String>) {
    let dropped = Record::default();
    let record = dropped.clone();
    let middlebox = Middlebox::start(tls, move |mut socket| {
        let record = record.clone();
        async move {
            let mut server = BufReader::new(TcpStream::connect(target).await?);
            let mut is_first = true;
            loop {
                tokio::select! {
                    arrived = socket.fill_buf() => {
                        arrived?;
                        let head = read_head(&mut socket).await?;
                        let mut body = vec![0; header(&head, "content-length").map_or(0, |it| it.parse().unwrap())];
                        socket.read_exact(&mut body).await?;
                        if !std::mem::take(&mut is_first) {
                            let message: Value = serde_json::from_slice(&body).unwrap_or_default();
                            record.push(message["method"].as_str().unwrap_or_default().to_owned());
                            return Ok(());
                        }
                        server.write_all(&[head.as_bytes(), b"\r\n", &body].concat()).await?;
                    }
                    reply = server.fill_buf() => {
                        let reply = reply?.to_vec();
                        if reply.is_empty() {
                            return Ok(());
                        }
                        server.consume(reply.len());
                        socket.write_all(&reply).await?;
                        socket.flush().await?;
                    }
                }
            }
        }
    })
    .await;
    (middlebox, dropped)
}

#[tokio::test]
async fn callers_sessions_share_one_pool_of_connections() {
    const CALLERS: usize = 24;
    let names: Vec<_> = (0..CALLERS).map(|number| format!("caller{number}")).collect();
    let clients: Vec<_> = names.iter().map(|name| entry(name, json!({}))).collect();
    for is_secure in [false, true] {
        // A session's stream would hold a connection of its own.
        let script = Script::remote("up").intercepting(|_, got| {
            (got.verb == Method::GET).then(|| StatusCode::METHOD_NOT_ALLOWED.into_response())
        });
        let up = script.start().await;
        let authority = Authority::new();
        let tls = is_secure.then(|| authority.acceptor("127.0.0.1", "http/1.1"));
        let connections = Record::default();
        let record = connections.clone();
        let target = up.address;
        let middlebox = Middlebox::start(tls, move |socket| {
            record.push(());
            pass_on(socket, String::new(), target)
        })
        .await;
        let config = json!({"clients": clients, "upstreams": [{"name": "up", "url": middlebox.url("/mcp")}]});
        let gateway = Launch::new(config).trusting(&authority).start().await;
        for name in &names {
            gateway.caller(name, Profile::LEGACY).await.call("up__run").await;
        }
        assert_eq!(up.got("initialize").len(), CALLERS + 1);
        // A request may leave just before the last one's connection is back in the pool.
        let opened = connections.all().len();
        assert!(opened <= CALLERS / 2, "{opened} connections");
    }
}

#[tokio::test]
async fn a_request_that_dies_on_a_reused_connection_is_sent_again_unless_it_runs_a_tool() {
    for is_secure in [false, true] {
        let authority = Authority::new();
        let up = Script::remote("up").start().await;
        let tls = is_secure.then(|| authority.acceptor("127.0.0.1", "http/1.1"));
        let (middlebox, dropped) = closing_on_reuse(tls, up.address).await;
        let config = json!({"upstreams": [{"name": "up", "url": middlebox.url("/mcp")}]});
        let gateway = Launch::new(config).trusting(&authority).start().await;
        let client = gateway.client(Profile::LEGACY).await;
        assert!(client.tools().await.contains(&"up__run".to_owned()));
        assert!(!dropped.all().is_empty());

        // If the first call gets a new connection, it leaves one for the second.
        let mut errors = Vec::new();
        for _ in 0..2 {
            let response = client.run("up__run", &[]).await.response().await;
            errors.extend(response.get("error").map(|error| error["data"].clone()));
        }
        let dropped_calls = dropped.matching(|method| method == "tools/call").len();
        let lost = json!({"reason": "upstream_disconnected", "retryable": false});
        assert!(dropped_calls > 0);
        assert_eq!(errors, vec![lost; dropped_calls]);
    }
}

#[tokio::test]
async fn a_request_to_an_issuer_never_takes_a_used_connection() {
    let issuer = Issuer::start().await;
    let (middlebox, dropped) = closing_on_reuse(None, issuer.url["http://".len()..].parse().unwrap()).await;
    issuer.published.lock().name = middlebox.url("");
    let gateway = issuer.trusted(json!({"issuer": middlebox.url("")}), json!({})).start().await;
    assert_eq!(gateway.status_for_token(&issuer.token(json!({"iss": middlebox.url("")}))).await, 200);
    assert!(dropped.all().is_empty());
}
