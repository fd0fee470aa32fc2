//! The proxy's deadlines, on a clock that skips ahead whenever all is waiting.

use std::collections::BTreeMap;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, pause, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::*;
use crate::network::{policy::Allowlist, variables::OuterProxy};

/// Starts a proxy that allows loopback, and connects to it as a child does.
async fn connect() -> (TcpStream, AbortOnDropHandle<()>) {
    let loopback = || Allowlist(vec!["127.0.0.1".parse().unwrap()]);
    let dialer = Dialer {
        listed: loopback(),
        while_installing: loopback(),
        installed: CancellationToken::new(),
        outer_proxy: OuterProxy::take_from(&mut BTreeMap::new()),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let child = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    child.set_nodelay(true).unwrap();
    let server = Server { upstream: "up".into(), caller: None, dialer };
    (child, AbortOnDropHandle::new(tokio::spawn(server.run(listener))))
}

/// Sends a request for a new site, in whose line `SITE` stands for that. Returns the site's end of the connection.
async fn ask(child: &mut TcpStream, line: &str) -> TcpStream {
    let site = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let line = line.replace("SITE", &site.local_addr().unwrap().to_string());
    child.write_all(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
    site.accept().await.unwrap().0
}

/// Whether the other end closes a connection within this time.
async fn closes_within(limit: Duration, stream: &mut TcpStream) -> bool {
    // The clock moves in steps, so that it cannot pass the limit while the kernel delivers the end.
    let deadline = Instant::now() + limit;
    while Instant::now() < deadline {
        if timeout(limit / 100, stream.read_to_end(&mut Vec::new())).await.is_ok() {
            return true;
        }
    }
    false
}

#[tokio::test]
async fn a_request_whose_head_never_ends_is_dropped() {
    let (mut child, _proxy) = connect().await;
    child.write_all(b"CONNECT ").await.unwrap();
    pause();
    assert!(!closes_within(HEAD_TIMEOUT / 2, &mut child).await);
    assert!(closes_within(HEAD_TIMEOUT * 2, &mut child).await);
}

#[tokio::test]
async fn a_tunnel_lasts_as_long_as_it_is_used() {
    let (mut child, _proxy) = connect().await;
    let mut site = ask(&mut child, "CONNECT SITE").await;
    // This is the start of the proxy's answer.
    child.read_u8().await.unwrap();
    pause();
    for _ in 0..8 {
        child.write_u8(0).await.unwrap();
        assert!(!closes_within(IDLE_INTERVAL / 2, &mut site).await);
    }
    assert!(closes_within(IDLE_INTERVAL * 3, &mut site).await);
    assert!(closes_within(HEAD_TIMEOUT, &mut child).await);
}

#[tokio::test]
async fn a_request_that_is_never_answered_is_given_up() {
    let (mut child, _proxy) = connect().await;
    let mut site = ask(&mut child, "GET http://SITE/").await;
    site.read_u8().await.unwrap();
    pause();
    assert!(!closes_within(IDLE_INTERVAL / 2, &mut child).await);
    assert!(closes_within(IDLE_INTERVAL * 3, &mut child).await);
    assert!(closes_within(HEAD_TIMEOUT, &mut site).await);
}
