//! Messages as lines of JSON, each with a limit on its size and its time.

use std::{io, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use super::socket::Stream;

const SEND_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Wire(BufReader<Stream>);

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        timeout(SEND_TIMEOUT, self.0.write_all(&line)).await?
    }

    /// A message that cannot be read is an error of the kind `InvalidData`.
    pub async fn receive<T: DeserializeOwned>(&mut self, max_bytes: u64, wait: Duration) -> io::Result<T> {
        let mut line = Vec::new();
        let length = timeout(wait, (&mut self.0).take(max_bytes).read_until(b'\n', &mut line)).await??;
        if length == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"));
        }
        // The parser's own error would quote the input.
        serde_json::from_slice(&line).map_err(|_| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                "the message was not understood; the command and the gateway may be different versions",
            )
        })
    }
}
