//! The stdio transport.

use std::{io, sync::Arc};

use futures_util::{FutureExt, StreamExt};
use portico_protocol::{
    Caller, Client, ParseError, RpcError, Via,
    framing::{Frame, Framing, LineDecoder},
};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};

use super::duplex::Duplex;
use crate::{
    Gateway,
    mcp::{Peer, Replies, only},
};

const BUFFER: usize = 64 << 10;

/// Serves one client. The first future ends with its input; the second, once all that it asked for has
/// been written. `start_upstreams` is called once, at its first request, which says what they may be offered.
pub fn serve(
    gateway: Arc<Gateway>,
    start_upstreams: impl Fn(Caller, Client) + Send + Sync + 'static,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> (impl Future<Output = io::Result<()>>, impl Future<Output = io::Result<()>>) {
    let (mut duplex, replies) =
        Duplex::open(Peer::new(Arc::clone(&gateway), Arc::clone(&gateway.current().anonymous), Via::Stdio));
    duplex.on_first_request = Some(Box::new(start_upstreams));
    (read(input, duplex, gateway.current().config.body_limit), write(output, replies))
}

async fn read(input: impl AsyncRead + Unpin, duplex: Duplex, limit: usize) -> io::Result<()> {
    let (mut input, mut decoder) = (BufReader::with_capacity(BUFFER, input), LineDecoder::new(limit));
    loop {
        let mut chunk = input.fill_buf().await?;
        let length = chunk.len();
        while let Some(frame) = if length == 0 { decoder.finish() } else { decoder.next(&mut chunk) } {
            let packet = match frame {
                Frame::Whole(line) => line.parse(),
                Frame::Oversized(summary) => Err(ParseError {
                    error: RpcError::invalid_request(format_args!(
                        "The message is larger than body_limit ({limit} bytes)"
                    )),
                    summary,
                }),
            };
            if let Err(response) = duplex.accept(duplex.peer().clone(), packet).await {
                duplex.send(only(*response)).await;
            }
        }
        if length == 0 {
            return Ok(());
        }
        input.consume(length);
    }
}

async fn write(output: impl AsyncWrite + Unpin, replies: Replies) -> io::Result<()> {
    let (mut output, mut replies) = (BufWriter::with_capacity(BUFFER, output), replies.fuse());
    while let Some(first) = replies.next().await {
        let mut next = Some(first);
        while let Some(reply) = next {
            output.write_all(&reply.encode(Framing::Lines)).await?;
            next = replies.next().now_or_never().flatten();
        }
        output.flush().await?;
    }
    Ok(())
}
