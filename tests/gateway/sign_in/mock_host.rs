//! A mock on loopback that stands in for a named host.

use axum::Router;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::{Authority, host_with},
    harness::Launch,
};

pub struct MockHost {
    authority: Authority,
    proxy: String,
    _serving: [AbortOnDropHandle<()>; 2],
}

impl MockHost {
    /// Serves `router` with a certificate for `name`, behind a proxy whose every tunnel leads to it.
    pub async fn start(name: &str, router: Router) -> Self {
        let authority = Authority::new();
        let (url, serving) = host_with(router, Some(authority.acceptor(name, "http/1.1"))).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = format!("http://{}", listener.local_addr().unwrap());
        let tunnelling = tokio::spawn(async move {
            let mut tunnels = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let target = url.trim_start_matches("https://").to_owned();
                tunnels.spawn(async move {
                    let mut head = BufReader::new(socket).lines();
                    while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
                    let mut socket = head.into_inner();
                    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    copy_bidirectional(&mut socket, &mut TcpStream::connect(target).await?).await
                });
            }
        });
        Self { authority, proxy, _serving: [serving, AbortOnDropHandle::new(tunnelling)] }
    }

    pub fn reached_by(&self, launch: Launch) -> Launch {
        launch.trusting(&self.authority).env("HTTPS_PROXY", &self.proxy)
    }
}
