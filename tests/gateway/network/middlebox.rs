//! A server in front of another, which sees the bytes of each connection.

use std::{io, net::SocketAddr, sync::Arc};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{either::Either, task::AbortOnDropHandle};

pub type Socket = BufReader<Either<TlsStream<TcpStream>, TcpStream>>;

pub struct Middlebox {
    pub address: SocketAddr,
    scheme: &'static str,
    _serving: AbortOnDropHandle<()>,
}

impl Middlebox {
    /// Hands each connection to `serve`. Dropping a socket closes it without TLS's close_notify.
    pub async fn start<F: Future<Output = io::Result<()>> + Send>(
        tls: Option<TlsAcceptor>,
        serve: impl Fn(Socket) -> F + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let serve = Arc::new(serve);
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let tls = tls.clone();
                let serve = Arc::clone(&serve);
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let socket = match tls {
                        Some(tls) => Either::Left(tls.accept(socket).await?),
                        None => Either::Right(socket),
                    };
                    serve(BufReader::new(socket)).await
                });
            }
        });
        Self { address, scheme, _serving: AbortOnDropHandle::new(serving) }
    }

    /// Terminates TLS for a plain HTTP server.
    pub async fn terminating_tls(tls: TlsAcceptor, target: SocketAddr) -> Self {
        Self::start(Some(tls), move |socket| pass_on(socket, String::new(), target)).await
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme, self.address)
    }
}

/// A request's line and headers, without the empty line after them.
pub async fn read_head(socket: &mut Socket) -> io::Result<String> {
    let mut head = String::new();
    loop {
        match socket.read_line(&mut head).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            2 => return Ok(head[..head.len() - 2].to_owned()),
            _ => {}
        }
    }
}

pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// Joins a connection to the target, which first gets what has been read from it already.
pub async fn pass_on(mut socket: Socket, read: String, target: SocketAddr) -> io::Result<()> {
    let mut target = TcpStream::connect(target).await?;
    target.set_nodelay(true)?;
    target.write_all(read.as_bytes()).await?;
    copy_bidirectional(&mut socket, &mut target).await.map(drop)
}
