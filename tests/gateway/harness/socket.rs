//! Requests on a bare socket, for clients that do not behave.

use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::{Endpoint, within};

impl Endpoint {
    /// Sends only the head of a POST, which declares a body of `length` bytes and accepts only JSON.
    pub async fn announce(&self, length: usize) -> TcpStream {
        let url = reqwest::Url::parse(&self.url).unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        // The default buffer grows, and would take in a reply that the test means to leave unread.
        socket.set_recv_buffer_size(64 << 10).unwrap();
        let mut socket = socket.connect(url.authority().parse().unwrap()).await.unwrap();
        let mut head = format!("POST {} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n", url.path());
        for (name, value) in &self.with("accept", "application/json").headers {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        socket.write_all(format!("{head}content-length: {length}\r\n\r\n").as_bytes()).await.unwrap();
        socket
    }

    /// Sends a whole POST, and reads nothing.
    pub async fn post_unread(&self, body: impl ToString) -> TcpStream {
        let body = body.to_string();
        let mut socket = self.announce(body.len()).await;
        socket.write_all(body.as_bytes()).await.unwrap();
        socket
    }
}

/// The status and the JSON body of the one response that comes before the connection ends.
pub async fn response_on(mut socket: impl AsyncRead + Unpin) -> (u16, Value) {
    let mut bytes = Vec::new();
    drop(within("a response", socket.read_to_end(&mut bytes)).await);
    let text = String::from_utf8(bytes).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").expect("the connection ended without a response");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
}
