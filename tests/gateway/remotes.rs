//! Reaching remote upstreams, and reaching them again.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::response::IntoResponse;
use http::StatusCode;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::{
    fixture::{Authority, Received, Script, ServerTransport, Step, tool},
    harness::{Client, Era, Gateway, Launch, Profile, Record, assert_mentions, until},
};

/// A proxy that tunnels every CONNECT to `target`, and its record of request lines.
async fn proxy(target: SocketAddr) -> (String, Record<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let requests = Record::default();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let record = requests.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let record = record.clone();
            tokio::spawn(async move {
                let mut head = BufReader::new(socket).lines();
                record.push(head.next_line().await?.unwrap_or_default());
                while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
                let mut socket = head.into_inner();
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut socket, &mut TcpStream::connect(target).await?).await
            });
        }
    });
    (url, requests)
}

#[tokio::test]
async fn tls_works_on_both_http_versions_with_a_trusted_certificate_for_the_right_name() {
    let trusted = Authority::new();
    let stranger = Authority::new();
    for (authority, host, protocol, works) in [
        (&trusted, "127.0.0.1", "http/1.1", true),
        (&trusted, "127.0.0.1", "h2", true),
        (&trusted, "other.invalid", "h2", false),
        (&stranger, "127.0.0.1", "h2", false),
    ] {
        let up =
            Script { tls: Some(authority.acceptor(host, protocol)), ..Script::remote("up") }.start().await;
        let gateway = Launch::new(json!({"upstreams": [up.upstream()]})).trusting(&trusted).start().await;
        let client = gateway.client(Profile::LEGACY).await;
        let call = client.run("up__run", &[Step::Progress(1)]).await;
        match works {
            true => assert_eq!(call.call_info().await["upstream"], "up"),
            false => assert_mentions(&call.error().await["message"], "certificate"),
        }
    }
}

#[tokio::test]
async fn https_proxy_carries_every_target_but_loopback() {
    let authority = Authority::new();
    let secure = |name, host| {
        Script { tls: Some(authority.acceptor(host, "http/1.1")), ..Script::remote(name) }.start()
    };
    let far = secure("far", "mcp.invalid").await;
    let near = secure("near", "127.0.0.1").await;
    let (url, requests) = proxy(far.address).await;
    let upstreams = [far.with(json!({"url": "https://mcp.invalid/mcp"})), near.upstream()];
    let launch = Launch::new(json!({"upstreams": upstreams})).trusting(&authority);
    let gateway = launch.env("HTTPS_PROXY", url).start().await;
    let client = gateway.client(Profile::LEGACY).await;
    for name in ["far", "near"] {
        assert_eq!(client.call(&format!("{name}__run")).await["upstream"], name);
    }
    let mut requests = requests.all();
    requests.dedup();
    assert_eq!(requests, ["CONNECT mcp.invalid:443 HTTP/1.1"]);
}

#[tokio::test]
async fn an_upstream_gets_its_own_headers_and_none_of_the_callers() {
    for (server_transport, era) in [
        (ServerTransport::Json, Era::Legacy),
        (ServerTransport::Json, Era::Modern),
        (ServerTransport::Sse, Era::Legacy),
    ] {
        let up = Script::new("up", server_transport, &[era]).start().await;
        let gateway =
            Gateway::start(json!({"upstreams": [up.with(json!({"headers": {"X-Team": "blue"}}))]})).await;
        let endpoint = ["authorization", "cookie", "x-api-key"]
            .iter()
            .fold(gateway.endpoint("/mcp"), |endpoint, name| endpoint.with(name, "the-callers-own"));
        for profile in Profile::BOTH {
            Client::over_http(endpoint.clone(), profile).await.call("up__run").await;
        }
        for received in up.received.all() {
            assert_eq!(received.headers["x-team"], "blue");
            assert!(!format!("{received:?}").contains("the-callers-own"));
        }
    }
}

#[tokio::test]
async fn a_call_that_meets_a_forgotten_session_is_sent_again_in_a_new_one() {
    let forgets_the_first = |_: &_, got: &Received| {
        let is_forgotten = got.message["method"] == "tools/call" && got.headers["mcp-session-id"] == "0";
        is_forgotten.then(|| StatusCode::NOT_FOUND.into_response())
    };
    let up = Script::remote("up").intercepting(forgets_the_first).start().await;
    let gateway = Gateway::of(&[&up]).await;
    gateway.client(Profile::LEGACY).await.call("up__run").await;
    assert_eq!([up.got("initialize").len(), up.got("tools/call").len()], [2, 2]);
}

#[tokio::test]
async fn a_restarted_server_is_reconnected_to_unasked_and_its_new_tools_are_announced() {
    for (server_transport, era) in [
        (ServerTransport::Json, Era::Legacy),
        (ServerTransport::Json, Era::Modern),
        (ServerTransport::Sse, Era::Legacy),
    ] {
        let mut up = Script::new("up", server_transport, &[era]).start().await;
        let gateway =
            Gateway::start(json!({"restart": {"initial_backoff": "10ms"}, "upstreams": [up.upstream()]}))
                .await;
        let client = gateway.client(Profile::LEGACY).await;
        up.script.lock().tools.push(tool("new"));
        up.restart().await;
        client.notified("notifications/tools/list_changed").await;
        assert_eq!(client.call("up__new").await["tool"], "new");
    }
}

#[tokio::test]
async fn a_remote_upstream_is_tried_beyond_max_attempts() {
    let up =
        Script::remote("up").intercepting(|_, _| Some(StatusCode::BAD_GATEWAY.into_response())).start().await;
    let restart = json!({"initial_backoff": "5ms", "max_backoff": "20ms", "max_attempts": 1});
    let gateway = Gateway::start(json!({"restart": restart, "upstreams": [up.upstream()]})).await;
    let client = gateway.client(Profile::LEGACY).await;
    up.wait_for(5, "initialize").await;
    up.script.lock().intercept = None;
    client.notified("notifications/tools/list_changed").await;
    assert_eq!(client.tools().await, ["up__run"]);
}

#[tokio::test]
async fn a_server_error_is_not_retried_and_a_refused_credential_is_not_repeated() {
    for (status, reason, retryable) in [
        (StatusCode::INTERNAL_SERVER_ERROR, "upstream_unavailable", false),
        (StatusCode::UNAUTHORIZED, "upstream_unauthorized", true),
    ] {
        let refuse = move |_: &_, got: &Received| {
            (got.message["method"] == "tools/call").then(|| (status, "its own words").into_response())
        };
        let up = Script::remote("up").intercepting(refuse).start().await;
        let gateway = Gateway::of(&[&up]).await;
        let error = gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.error().await;
        assert_eq!(error["data"], json!({"reason": reason, "retryable": retryable}));
        assert_eq!(error["message"].as_str().unwrap().contains("its own words"), status.is_server_error());
        assert_eq!(up.got("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn fifty_refreshes_use_one_session_which_is_deleted_at_shutdown() {
    let up = Script::remote("up").start().await;
    let mut gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    for _ in 0..50 {
        up.announce("notifications/tools/list_changed", json!({}));
        client.notified("notifications/tools/list_changed").await;
    }
    gateway.stop().await;
    assert!(up.got("tools/list").len() > 50);
    assert_eq!([up.got("initialize").len(), up.received.matching(|got| got.verb == "DELETE").len()], [1, 1]);
}

#[tokio::test]
async fn a_change_from_before_a_slow_stream_opened_is_not_missed() {
    for (era, stream) in [(Era::Legacy, "GET"), (Era::Modern, "subscriptions/listen")] {
        let up = Script::new("up", ServerTransport::Json, &[era])
            .before(stream, &[Step::wait("go")])
            .start()
            .await;
        let gateway = Gateway::of(&[&up]).await;
        let client = gateway.client(Profile::LEGACY).await;
        up.script.lock().tools.push(tool("new"));
        up.open("go");
        client.notified("notifications/tools/list_changed").await;
        until("the new tool", async || client.tools().await == ["up__run", "up__new"]).await;
    }
}

#[tokio::test]
async fn event_streams_may_end_their_lines_in_crlf_or_cr() {
    for server_transport in [ServerTransport::Events, ServerTransport::Sse] {
        for line_end in ["\r\n", "\r"] {
            let up = Script { line_end, ..Script::new("up", server_transport, &[Era::Legacy]) }.start().await;
            let gateway = Gateway::of(&[&up]).await;
            assert_eq!(gateway.client(Profile::LEGACY).await.call("up__run").await["tool"], "run");
        }
    }
}

#[tokio::test]
async fn a_reply_that_is_cut_off_after_an_event_id_is_resumed() {
    let id = Arc::new(std::sync::OnceLock::new());
    let up = Script::remote("up").intercepting(move |_, got| {
        let body = if got.message["method"] == "tools/call" {
            id.set(got.message["id"].clone()).unwrap();
            "id: first\nretry: 1\ndata:\n\n".to_owned()
        } else if got.headers.get("last-event-id")? == "first" {
            format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id.get(), "result": {"content": []}}))
        } else {
            return None;
        };
        Some(([("content-type", "text/event-stream")], body).into_response())
    });
    let up = up.start().await;
    let gateway = Gateway::of(&[&up]).await;
    assert_eq!(
        gateway.client(Profile::LEGACY).await.run("up__run", &[]).await.result().await,
        json!({"content": []})
    );
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin() {
    let elsewhere = Script::remote("elsewhere").start().await;
    let redirecting = |name, location: String| {
        let redirect =
            move || (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())]).into_response();
        Script::remote(name).intercepting(move |uri, _| (uri.path() == "/mcp").then(&redirect)).start()
    };
    let near = redirecting("near", "/mcp/".into()).await;
    let far = redirecting("far", format!("http://{}/mcp", elsewhere.address)).await;
    let gateway = Gateway::of(&[&near, &far]).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.call("near__run").await;
    assert_mentions(client.run("far__run", &[]).await.error().await, "another origin");
    assert!(elsewhere.received.all().is_empty());
}

#[tokio::test]
async fn a_404_that_answers_the_request_is_an_error_and_not_a_lost_session() {
    let error = json!({"code": -32002, "message": "No such record"});
    let sent = error.clone();
    let script =
        Script::remote("up").tools(&["run", "find"]).intercepting(move |_, Received { message, .. }| {
            let body = json!({"jsonrpc": "2.0", "id": message["id"], "error": sent}).to_string();
            let response = (StatusCode::NOT_FOUND, [("content-type", "application/json")], body);
            (message["params"]["name"] == "find").then(|| response.into_response())
        });
    let up = script.start().await;
    let gateway = Gateway::of(&[&up]).await;
    let client = gateway.client(Profile::LEGACY).await;
    assert_eq!(client.run("up__find", &[]).await.error().await, error);
    client.call("up__run").await;
    assert_eq!([up.got("tools/call").len(), up.got("initialize").len()], [2, 1]);
}

#[tokio::test]
async fn a_refused_resume_of_the_announcement_stream_keeps_the_session() {
    let is_first = AtomicBool::new(true);
    let script = Script::remote("up").intercepting(move |_, received| {
        if received.headers.contains_key("last-event-id") {
            return Some((StatusCode::BAD_REQUEST, "Invalid event ID").into_response());
        }
        let brief = ([("content-type", "text/event-stream")], "id: 1\ndata: \n\n");
        (received.verb == "GET" && is_first.swap(false, Relaxed)).then(|| brief.into_response())
    });
    let up = script.start().await;
    let _gateway = Gateway::of(&[&up]).await;
    let third = up.received.nth(2, "a third stream", |received| received.verb == "GET").await;
    let streams = up.received.matching(|received| received.verb == "GET");
    assert_eq!(streams[1].headers["last-event-id"], "1");
    assert_eq!(third.headers["mcp-session-id"], streams[0].headers["mcp-session-id"]);
}

#[tokio::test]
async fn an_era_that_fails_while_a_server_is_coming_up_is_tried_again() {
    let is_first = AtomicBool::new(true);
    let script = Script::new("up", ServerTransport::Json, &[Era::Legacy, Era::Modern]).intercepting(
        move |_, received| {
            let fails = received.message["method"] == "initialize" && is_first.swap(false, Relaxed);
            fails.then(|| StatusCode::SERVICE_UNAVAILABLE.into_response())
        },
    );
    let up = script.start().await;
    let gateway = Gateway::of(&[&up]).await;
    for profile in Profile::BOTH {
        assert_eq!(gateway.client(profile).await.call("up__run").await["era"], json!(profile.era()));
    }
}
