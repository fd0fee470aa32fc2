use http_body_util::BodyExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::transport::body::{DecodedBody, EventStream};

const WHOLE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n";

struct Rig {
    listener: TcpListener,
    pool: Arc<DirectPool>,
}

impl Rig {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            pool: DirectPool::of(
                &format!("http://{}/mcp?a", listener.local_addr().unwrap()).parse().unwrap(),
            ),
            listener,
        }
    }

    /// One exchange, which must come on `socket` or else on a new one.
    async fn exchange(
        &self,
        socket: Option<TcpStream>,
        response: &str,
    ) -> (Result<Response<ResponseBody>, TransportError>, TcpStream) {
        let serve = async {
            let mut socket = match socket {
                Some(socket) => socket,
                None => self.listener.accept().await.unwrap().0,
            };
            let expected = format!("GET /mcp?a HTTP/1.1\r\nhost: {}\r\n\r\n", socket.local_addr().unwrap());
            let mut request = vec![0; expected.len()];
            socket.read_exact(&mut request).await.unwrap();
            assert_eq!(request, expected.as_bytes());
            socket.write_all(response.as_bytes()).await.unwrap();
            socket
        };
        let request = Request::get(&self.pool.origin).body(Full::default()).unwrap();
        tokio::time::timeout(IDLE_TIMEOUT * 10, async { tokio::join!(self.pool.send(request), serve) })
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn a_connection_is_used_again_whether_or_not_a_finished_body_was_read() {
    let rig = Rig::new().await;
    let mut socket = None;
    for (response, is_read) in [
        (WHOLE, true),
        (CHUNKED, true),
        (WHOLE, false),
        ("HTTP/1.1 202 OK\r\ncontent-length: 0\r\n\r\n", false),
        (WHOLE, true),
    ] {
        let (response, used) = rig.exchange(socket, response).await;
        socket = Some(used);
        if is_read {
            assert_eq!(response.unwrap().collect().await.unwrap().to_bytes(), "ok");
        }
    }
}

#[tokio::test]
async fn a_connection_is_kept_whether_its_event_stream_ends_with_the_result_or_after_it() {
    const EVENT: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n8\r\ndata:1\n\n\r\n";
    for (with, after) in [("0\r\n\r\n", ""), ("", "0\r\n\r\n")] {
        let rig = Rig::new().await;
        let (response, mut socket) = rig.exchange(None, &format!("{EVENT}{with}")).await;
        let mut events = EventStream::new(DecodedBody::Plain(response.unwrap().into_body()), 100);
        assert!(events.next().await.unwrap().is_some());
        events.finish();
        let is_kept = || !rig.pool.idle.lock().connections.is_empty();
        assert_eq!(is_kept(), after.is_empty());
        socket.write_all(after.as_bytes()).await.unwrap();
        let kept = async {
            while !is_kept() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(IDLE_TIMEOUT * 10, kept).await.unwrap();
        assert!(rig.exchange(Some(socket), WHOLE).await.0.is_ok());
    }
}

#[test]
fn urls_share_a_pool_only_with_the_same_host_and_port() {
    let pools = ["a.test/x", "me@a.test/y?z", "a.test:81/x", "b.test/x"]
        .map(|url| DirectPool::of(&format!("http://{url}").parse().unwrap()));
    assert_eq!(pools.each_ref().map(|pool| Arc::ptr_eq(pool, &pools[0])), [true, true, false, false]);
}

#[tokio::test]
async fn a_connection_that_its_server_has_closed_is_passed_over() {
    let rig = Rig::new().await;
    drop(rig.exchange(None, WHOLE).await);
    while !rig.pool.idle.lock().connections[0].0.waker.was_woken() {
        tokio::task::yield_now().await;
    }
    assert!(rig.exchange(None, WHOLE).await.0.is_ok());
}

#[tokio::test]
async fn a_connection_is_closed_with_an_unfinished_body_and_after_idling() {
    let rig = Rig::new().await;
    for response in [&CHUNKED[..CHUNKED.len() - 5], WHOLE] {
        let (response, mut socket) = rig.exchange(None, response).await;
        drop(response);
        tokio::time::pause();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn a_connection_is_let_go_before_the_time_that_its_server_announces() {
    for (timeout, is_kept) in [(2, false), (60, true)] {
        let rig = Rig::new().await;
        let response = format!("HTTP/1.1 204 OK\r\nkeep-alive: max=5, timeout={timeout}\r\n\r\n");
        let (response, _socket) = rig.exchange(None, &response).await;
        drop(response);
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(2)).await;
        assert_eq!(rig.pool.take_idle().is_some(), is_kept);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn only_a_request_that_found_no_connection_counts_as_unsent() {
    let rig = Rig::new().await;
    assert!(rig.exchange(None, "nonsense\r\n\r\n").await.0.err().unwrap().sent);
    let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let pool = DirectPool::of(&format!("http://{}/", not_listening.local_addr().unwrap()).parse().unwrap());
    assert!(!pool.send(Request::default()).await.err().unwrap().sent);
}
