//! The listener with TLS.

use std::{io, time::Duration};

use http::{Request, Version};
use http_body_util::BodyExt;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::client::TlsStream;

use crate::{
    fixture::{Authority, Script, Step},
    harness::{Gateway, Launch, Profile, assert_mentions, assert_omits, merged, text_of, until, within},
};

fn certified(authority: &Authority, settings: Value) -> Launch {
    let (certificate, key) = authority.files("127.0.0.1");
    let config = merged(json!({"tls": {"cert_file": "tls.crt", "key_file": "tls.key"}}), settings);
    Launch::new(config).file("tls.crt", certificate).file("tls.key", key)
}

async fn connect(gateway: &Gateway, trusted: &Authority, protocol: &str) -> io::Result<TlsStream<TcpStream>> {
    let socket = TcpStream::connect(&gateway.address).await?;
    let stream = trusted.connector(protocol).connect("127.0.0.1".try_into().unwrap(), socket).await?;
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
    Ok(stream)
}

/// A connection that pings while it is idle, as proxies' do.
async fn multiplexed(gateway: &Gateway, trusted: &Authority) -> http2::SendRequest<String> {
    let stream = TokioIo::new(connect(gateway, trusted, "h2").await.unwrap());
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(1)).keep_alive_while_idle(true);
    let (sender, connection) = builder.handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

fn call(gateway: &Gateway, steps: &[Step]) -> Request<String> {
    let body = Profile::LEGACY.request(1, "tools/call", Step::call("up__run", steps)).to_string();
    let request = Request::post(format!("https://{}/mcp", gateway.address)).header("host", &gateway.address);
    request.header("content-type", "application/json").body(body).unwrap()
}

#[tokio::test]
async fn calls_are_served_over_both_http_versions_and_not_in_the_clear() {
    let authority = Authority::new();
    let up = Script::child("up").start().await;
    let gateway = certified(&authority, json!({"upstreams": [up.upstream()]})).listening().await;
    let mut sender = multiplexed(&gateway, &authority).await;
    let waiting = sender.send_request(call(&gateway, &[Step::wait("go"), Step::say("hello")]));
    let beside = sender.send_request(call(&gateway, &[Step::say("hello")])).await.unwrap();
    up.open("go");

    let stream = TokioIo::new(connect(&gateway, &authority, "http/1.1").await.unwrap());
    let (mut sender, connection) = http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let old = sender.send_request(call(&gateway, &[Step::say("hello")])).await.unwrap();
    for (response, version) in
        [(waiting.await.unwrap(), Version::HTTP_2), (beside, Version::HTTP_2), (old, Version::HTTP_11)]
    {
        assert_eq!(response.version(), version);
        assert_mentions(response.collect().await.unwrap().to_bytes().escape_ascii(), "hello");
    }
    assert!(gateway.endpoint("/healthz").request(http::Method::GET).send().await.is_err());
}

#[tokio::test]
async fn a_large_result_arrives_whole_over_http2_with_its_length() {
    let authority = Authority::new();
    let up = Script::child("up").start().await;
    let gateway = certified(&authority, json!({"upstreams": [up.upstream()]})).listening().await;
    let mut request = call(&gateway, &[Step::Bulk(4 << 20)]);
    request.headers_mut().insert("accept", "application/json".parse().unwrap());
    let (head, body) =
        multiplexed(&gateway, &authority).await.send_request(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    assert_eq!(head.headers["content-length"], body.len().to_string());
    assert_eq!(text_of(&serde_json::from_slice::<Value>(&body).unwrap()["result"]).len(), 4 << 20);
}

#[tokio::test]
async fn an_http2_client_that_leaves_a_result_unread_is_cut_off_unless_its_connection_is_in_use() {
    let authority = Authority::new();
    let up = Script::child("up").start().await;
    let settings = json!({"log_level": "debug", "upstreams": [up.upstream()]});
    let gateway = certified(&authority, settings).listening().await;
    // This is more than the client's flow-control window.
    let request = || call(&gateway, &[Step::Bulk(4 << 20)]);
    let waiting = multiplexed(&gateway, &authority).await.send_request(request()).await.unwrap();

    let stream = TokioIo::new(connect(&gateway, &authority, "h2").await.unwrap());
    let (mut silent, connection) = http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let unread = silent.send_request(request()).await.unwrap();
    gateway.logged("it stopped reading").await;
    assert!(unread.collect().await.is_err());
    assert!(waiting.collect().await.unwrap().to_bytes().len() > 4 << 20);
}

#[tokio::test]
async fn an_idle_http2_connection_outlives_a_handshake_that_stalls() {
    let authority = Authority::new();
    let gateway = certified(&authority, json!({})).listening().await;
    let mut idle = multiplexed(&gateway, &authority).await;
    idle.send_request(call(&gateway, &[])).await.unwrap().collect().await.unwrap();
    let mut stalled = TcpStream::connect(&gateway.address).await.unwrap();
    assert_eq!(within("the stalled one to be closed", stalled.read(&mut [0])).await.unwrap_or(0), 0);
    assert_eq!(idle.send_request(call(&gateway, &[])).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_once_its_key_has_come_too() {
    let old = Authority::new();
    let new = Authority::new();
    let gateway = certified(&old, json!({})).listening().await;
    let mut established = multiplexed(&gateway, &old).await;
    established.send_request(call(&gateway, &[])).await.unwrap();
    let (certificate, key) = new.files("127.0.0.1");
    let launch = gateway.launch.clone().file("tls.crt", certificate);
    gateway.logged("keeping the current certificate").await;
    connect(&gateway, &old, "h2").await.unwrap();

    launch.file("tls.key", key);
    until("the renewal", async || connect(&gateway, &new, "h2").await.is_ok()).await;
    assert_eq!(established.send_request(call(&gateway, &[])).await.unwrap().status(), 200);
}

#[tokio::test]
async fn unusable_files_stop_the_start_without_being_quoted() {
    let authority = Authority::new();
    for (name, contents, words) in [
        ("tls.crt", "hunter2".to_owned(), "tls.crt holds no PEM certificate"),
        ("tls.key", "-----BEGIN hunter2".into(), "tls.key holds no unencrypted PEM private key"),
        ("tls.key", authority.files("127.0.0.1").1, "does not go with"),
    ] {
        let said = certified(&authority, json!({})).file(name, contents).failure().await;
        assert_mentions(&said, words);
        assert_omits(said, "hunter2");
    }
}

#[tokio::test]
async fn acme_settings_that_cannot_work_stop_the_start_and_say_why() {
    // No order is placed, and if one were, it would not leave this machine.
    let acme = json!({"directory": "https://127.0.0.1:1/dir"});
    let named = |url: &str| json!({"public_url": url, "tls": {"acme": acme}});
    let with_tls = |tls: Value| json!({"public_url": "https://mcp.example.com", "tls": tls});
    for (settings, words) in [
        (json!({"tls": {"acme": acme}}), "needs a `public_url` that begins with https://"),
        (named("http://mcp.example.com"), "needs a `public_url` that begins with https://"),
        (named("https://192.0.2.1"), "not an IP address"),
        (named("https://[::1]"), "not an IP address"),
        (named("https://localhost"), "not localhost"),
        (named("https://gateway"), "a full domain name"),
        (with_tls(json!({"acme": acme, "cert_file": "tls.crt"})), "not both"),
        (with_tls(json!({"cert_file": "tls.crt"})), "`cert_file` and `key_file`, or `acme`"),
        (with_tls(json!({"acme": {"directory": "http://127.0.0.1:1/dir"}})), "begins with https://"),
        (with_tls(json!({"acme": merged(acme.clone(), json!({"email": "ops"}))})), "one address"),
    ] {
        assert_mentions(Launch::new(settings).failure().await, words);
    }
}
