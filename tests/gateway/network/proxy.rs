//! A proxy that wants a password, allows CONNECT to port 443 alone, and leads to fixed servers whatever
//! the host.

use std::{io, net::SocketAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::middlebox::{Middlebox, Socket, header, pass_on, read_head};
use crate::{fixture::Authority, harness::Record};

const CREDENTIALS: &str = "ada:hunter2@home";

pub struct Proxy {
    /// The proxy's URL, with the user and the password.
    pub url: String,
    /// The first request on each connection: its line, or `SOCKS host:port`.
    pub requests: Record<String>,
    _front: Middlebox,
}

/// The servers behind the proxy.
#[derive(Clone, Copy)]
pub struct Targets {
    pub port_443: SocketAddr,
    pub other_ports: SocketAddr,
}

impl Targets {
    pub fn all(address: SocketAddr) -> Self {
        Self { port_443: address, other_ports: address }
    }
}

impl Proxy {
    pub async fn start(scheme: &'static str, authority: &Authority, targets: Targets) -> Self {
        let requests = Record::default();
        let record = requests.clone();
        let tls = (scheme == "https").then(|| authority.acceptor("127.0.0.1", "http/1.1"));
        let middlebox = Middlebox::start(tls, move |socket| {
            let record = record.clone();
            async move {
                match scheme.starts_with("socks") {
                    true => socks(socket, record, targets).await,
                    false => http(socket, record, targets).await,
                }
            }
        })
        .await;
        let url = format!("{scheme}://{}@{}", CREDENTIALS.replace('@', "%40"), middlebox.address);
        Self { url, requests, _front: middlebox }
    }

    pub fn saw(&self, request: &str) -> bool {
        self.requests.all().iter().any(|seen| seen.starts_with(request))
    }
}

async fn http(mut socket: Socket, record: Record<String>, targets: Targets) -> io::Result<()> {
    let head = read_head(&mut socket).await?;
    let line = head.lines().next().unwrap();
    record.push(line.to_owned());
    let expected = format!("Basic {}", BASE64_STANDARD.encode(CREDENTIALS));
    let refusal = match line.split(' ').collect::<Vec<_>>()[..] {
        _ if header(&head, "proxy-authorization") != Some(&expected) => "407 Proxy Authentication Required",
        ["CONNECT", host, _] if host.ends_with(":443") => {
            socket.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            return pass_on(socket, String::new(), targets.port_443).await;
        }
        [_, url, _] if url.starts_with("http://") => {
            return pass_on(socket, format!("{head}\r\n"), targets.other_ports).await;
        }
        _ => "403 Forbidden",
    };
    let response = format!("HTTP/1.1 {refusal}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    socket.write_all(response.as_bytes()).await?;
    // Closing with a body unread would reset the connection, and could lose the answer.
    socket.read_to_end(&mut Vec::new()).await.map(drop)
}

async fn socks(mut socket: Socket, record: Record<String>, targets: Targets) -> io::Result<()> {
    const BY_PASSWORD: u8 = 2;
    assert_eq!(socket.read_u8().await?, 5, "this is not SOCKS5");
    assert!(counted(&mut socket).await?.as_bytes().contains(&BY_PASSWORD));
    socket.write_all(&[5, BY_PASSWORD]).await?;
    socket.read_u8().await?;
    assert_eq!(format!("{}:{}", counted(&mut socket).await?, counted(&mut socket).await?), CREDENTIALS);
    socket.write_all(&[1, 0]).await?;
    assert_eq!(
        socket.read_u32().await?.to_be_bytes(),
        [5, 1, 0, 3],
        "this is no request to connect to a name"
    );
    let host = counted(&mut socket).await?;
    let port = socket.read_u16().await?;
    record.push(format!("SOCKS {host}:{port}"));
    socket.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    pass_on(socket, String::new(), if port == 443 { targets.port_443 } else { targets.other_ports }).await
}

/// Reads a length, and then that many bytes.
async fn counted(socket: &mut Socket) -> io::Result<String> {
    let mut bytes = vec![0; socket.read_u8().await?.into()];
    socket.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes).unwrap())
}
