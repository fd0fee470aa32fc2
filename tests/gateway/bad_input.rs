//! Bad input from either side gets a specific error, and harms no other call.

use futures_util::{StreamExt, future::ready};
use http::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    fixture::{Script, ServerTransport, Step},
    harness::{Era, Gateway, Launch, Profile, Transport, assert_mentions, lines, within},
};

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[tokio::test]
async fn what_is_no_message_gets_its_error_on_every_transport() {
    let up = Script::child("up").start().await;
    let launch = Launch::new(json!({"body_limit": "64KiB", "upstreams": [up.upstream()]}));
    let ping =
        |value: String| format!(r#"{{"jsonrpc":"2.0","id":99,"method":"ping","params":{{"a":{value}}}}}"#);
    let inputs = [
        (r#"{"jsonrpc":"#.to_owned(), 400, -32700, "Invalid JSON"),
        ("7".into(), 400, -32600, "expected an object"),
        ("[]".into(), 400, -32600, "batch"),
        (r#"{"id":99,"method":"ping"}"#.into(), 400, -32600, "jsonrpc"),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#.into(), 400, -32600, "a string or a number"),
        (ping(nested(20_000)), 400, -32600, "nested"),
        (ping(json!("x".repeat(100_000)).to_string()), 413, -32600, "body_limit"),
    ];
    for transport in [Transport::Http, Transport::Sse, Transport::Stdio] {
        let (_gateway, client) = launch.connect(Profile::LEGACY.over(transport)).await;
        let gate = format!("{transport:?}");
        let spared = client.run("up__run", &[Step::wait(&gate)]).await;
        for (input, status, code, words) in &inputs {
            let reply = if transport == Transport::Stdio {
                client.send(input).await;
                client.inbox.take("an error", |message| message["error"].is_object()).await
            } else {
                let (actual, reply) = client.endpoint().exchange(input).await;
                assert_eq!(actual, *status, "{reply}");
                reply
            };
            assert_eq!(reply["error"]["code"], *code, "{reply}");
            assert_mentions(&reply["error"]["message"], words);
        }
        up.open(&gate);
        spared.call_info().await;
    }
}

#[tokio::test]
async fn a_wrong_media_type_or_method_gets_its_own_status() {
    let gateway = Gateway::of(&[]).await;
    for (path, name, value, status) in [
        ("/mcp", "content-type", "application/json; charset=utf-8", 200),
        ("/mcp", "content-type", "text/plain", 415),
        ("/message", "content-type", "text/plain", 415),
        ("/mcp", "content-encoding", "gzip", 415),
        ("/mcp", "accept", "text/html", 406),
    ] {
        assert_eq!(gateway.endpoint(path).with(name, value).initialize_status().await, status, "{value}");
    }
    assert_eq!(gateway.endpoint("/mcp").send(Method::PUT).await.status(), 405);
}

#[tokio::test]
async fn a_body_of_no_declared_length_is_held_to_the_limit_too() {
    let gateway = Gateway::start(json!({"body_limit": "1KiB"})).await;
    let chunks = futures_util::stream::repeat_with(|| std::io::Result::Ok(" ".repeat(512))).take(8);
    let request = gateway.endpoint("/mcp").request(Method::POST).body(reqwest::Body::wrap_stream(chunks));
    assert_eq!(request.send().await.unwrap().status(), 413);
}

#[tokio::test]
async fn an_oversized_or_unreadable_reply_fails_only_its_own_call() {
    let raw = |result: &str| Step::raw_result(&format!(r#"{{"a":{result}}}"#));
    for server_transport in
        [ServerTransport::Stdio, ServerTransport::Json, ServerTransport::Events, ServerTransport::Sse]
    {
        let up = Script::new("up", server_transport, &[Era::Legacy]).start().await;
        let gateway = Gateway::start(json!({"message_limit": "64KiB", "upstreams": [up.upstream()]})).await;
        let client = gateway.client(Profile::LEGACY).await;
        let spared = client.run("up__run", &[Step::wait("go")]).await;
        for (step, reason) in [
            (Step::Bulk(1 << 20), "message_too_large"),
            (raw(&nested(5000)), "bad_response"),
            (raw("NaN"), "bad_response"),
        ] {
            let error = client.run("up__run", &[step, Step::hang()]).await.error().await;
            assert_eq!(error["data"], json!({"reason": reason, "retryable": false}), "{server_transport:?}");
        }
        up.open("go");
        spared.call_info().await;
        assert_eq!(up.got("initialize").len(), 1 + usize::from(server_transport == ServerTransport::Sse));
    }
}

/// All that arrives before the gateway closes the connection.
async fn remainder(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    drop(within("a disconnect", socket.read_to_end(&mut bytes)).await);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// These all wait out the gateway's real timers, so they share the wait.
#[tokio::test]
async fn clients_that_stall_are_cut_off_while_a_slow_call_gets_headers_and_heartbeats() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(json!({"log_level": "debug", "upstreams": [up.upstream()]})).await;
    let call = |step| Profile::LEGACY.request(1, "tools/call", Step::call("up__run", &[step])).to_string();

    let endpoint = gateway.endpoint("/mcp");
    let stalled_header = async {
        let mut socket = TcpStream::connect(&gateway.address).await.unwrap();
        socket.write_all(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAccept").await.unwrap();
        assert_eq!(remainder(socket).await, "");
    };
    let stalled_body = async {
        let mut socket = endpoint.announce(100).await;
        socket.write_all(b"{").await.unwrap();
        assert_mentions(remainder(socket).await, "HTTP/1.1 408");
    };
    let stopped_reader = async {
        // This is more than the sockets' buffers hold.
        const BYTES: usize = 8 << 20;
        let socket = endpoint.post_unread(call(Step::Bulk(BYTES))).await;
        gateway.logged("it stopped reading").await;
        assert!(remainder(socket).await.len() < BYTES);
    };
    let slow_call = async {
        let response = endpoint.post(call(Step::wait("go"))).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream; charset=utf-8");
        let mut lines = lines(response).filter(|line| ready(!line.is_empty()));
        assert_eq!(lines.by_ref().take(2).collect::<Vec<_>>().await, [": heartbeat"; 2]);
        up.open("go");
        let last = lines.collect::<Vec<_>>().await.pop().unwrap();
        let reply: Value = serde_json::from_str(last.strip_prefix("data: ").unwrap()).unwrap();
        assert_eq!(reply["result"]["structuredContent"]["tool"], "run");
    };
    tokio::join!(stalled_header, stalled_body, stopped_reader, slow_call);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_long_array_of_tiny_values_costs_a_small_multiple_of_its_size() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::of(&[&up]).await;
    let zeros = format!("[{}0]", "0,".repeat(4 << 20));
    let before = gateway.peak_memory();
    for (method, params) in [
        ("subscriptions/listen", json!({"notifications": {"resourceSubscriptions": "ZEROS"}})),
        ("tools/call", json!({"name": "up__run", "requestState": "x", "arguments": {"a": "ZEROS"}})),
    ] {
        let request = Profile::MODERN.request(1, method, params);
        let body = request.to_string().replace(r#""ZEROS""#, &zeros);
        assert_eq!(
            gateway.endpoint("/mcp").mirroring(&request).exchange(body).await.1["error"]["code"],
            -32602
        );
        let rise = gateway.peak_memory() - before;
        assert!(rise < 12 * zeros.len(), "{method} took {rise} bytes");
    }
}
